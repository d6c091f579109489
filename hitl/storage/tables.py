"""The schema. Deleting an image deletes every row that derives from it."""

import secrets
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import JSON, Index, UniqueConstraint, text
from sqlmodel import Field, SQLModel

from hitl.schemas.enums import TaskPurpose

SQLModel.metadata.naming_convention = {"ix": "ix_%(column_0_N_label)s"}

MIN_TIMESTAMP = datetime(2000, 1, 1, tzinfo=UTC)
SKIPPED = "skipped"  # the `invalid_reason` of a skipped task
_IS_OPEN = text("valid_annotation_count < required_annotation_count")
_NEVER_REUSE_IDS = ({"sqlite_autoincrement": True},)


def utc_now() -> datetime:
    return datetime.now(UTC)


def _generate_token() -> str:
    return secrets.token_hex(12)


def _image_id_field(**options: Any) -> Any:
    return Field(foreign_key="image.id", ondelete="CASCADE", **options)


class Image(SQLModel, table=True):
    """An image, identified by its file's SHA-256. `duplicate_group` is the hash of its first near-duplicate."""

    __table_args__ = _NEVER_REUSE_IDS  # model files refer to images by id

    id: int = Field(default=None, primary_key=True)
    content_hash: str = Field(unique=True)
    width: int
    height: int
    perceptual_hash: bytes
    duplicate_group: str = Field(index=True)
    split: str = Field(index=True)
    provided_split: str | None = None  # as a label file named it: train and val are both pool
    added_at: datetime = Field(default_factory=utc_now, index=True)
    reported: bool = False  # by a rater: it is not shown until the lead releases it


class SourceFile(SQLModel, table=True):
    """A path that the user added. It is unread until it has an image or an error."""

    __tablename__ = "source_file"

    path: str = Field(primary_key=True)
    stat_signature: str = ""  # size and modification time, when it was read
    image_id: int | None = _image_id_field(default=None, index=True)
    error: str | None = None
    last_image_id: int | None = Field(default=None, index=True)  # set while it is unread or unavailable


class PathHistory(SQLModel, table=True):
    """An image that a path held before the file was edited, replaced or moved."""

    __tablename__ = "path_history"

    path: str = Field(primary_key=True)
    image_id: int = _image_id_field(primary_key=True, index=True)


class ImageSignature(SQLModel, table=True):
    """`pixel_hash` ignores metadata, and `detail` verifies near-duplicates. Images of format 0001 may have no row."""

    __tablename__ = "image_signature"

    image_id: int = _image_id_field(primary_key=True)
    pixel_hash: str = Field(index=True)
    detail: bytes


class ImportedLabel(SQLModel, table=True):
    """A label as the label file `source` provided it."""

    __tablename__ = "imported_label"

    image_id: int = _image_id_field(primary_key=True)
    attribute: str = Field(primary_key=True)
    present: bool
    boxes: list[list[float]] = Field(sa_type=JSON)
    source: str


class Label(SQLModel, table=True):
    """Derived from annotations and imported labels. An attribute with no row is unknown."""

    __table_args__ = (Index(None, "attribute", "present", "image_id"),)

    image_id: int = _image_id_field(primary_key=True)
    attribute: str = Field(primary_key=True)
    present: bool
    boxes: list[list[float]] = Field(sa_type=JSON)
    origin: str
    probability: float
    confirmed: bool  # by a label file or the lead


class AggregationState(SQLModel, table=True):
    """One row: the consensus rule and the fitted rater model. `input_signature` identifies the votes of that fit."""

    __tablename__ = "aggregation_state"

    id: int = Field(default=1, primary_key=True)
    rule: str
    rater_model: dict[str, Any] = Field(sa_type=JSON)
    input_signature: str = ""


class LabelRevision(SQLModel, table=True):
    """The latest change to an image's labels. Ids increase, so they order changes against training runs."""

    __tablename__ = "label_revision"
    __table_args__ = _NEVER_REUSE_IDS

    id: int = Field(default=None, primary_key=True)
    image_id: int = _image_id_field(unique=True)
    created_at: datetime = Field(default_factory=utc_now)


class LabelStudioProject(SQLModel, table=True):
    """A form's project on a server. `project_token` is stored before the project is created, and identifies it."""

    __tablename__ = "label_studio_project"

    id: int = Field(default=None, primary_key=True)
    server: str
    form: str
    project_token: str = Field(default_factory=_generate_token)
    remote_id: int | None = None
    sync_cursor: datetime = MIN_TIMESTAMP
    active: bool = True
    is_restored: bool = False  # from a backup, so the server may hold tasks that were sent after it


class Campaign(SQLModel, table=True):
    """A link for paid participants, each of whom does `task_count` tasks of one form for `pay`."""

    id: int = Field(default=None, primary_key=True)
    token_hash: str = Field(unique=True)
    form: str
    task_count: int
    max_participants: int
    pay: float
    completion_code: str
    can_view_sensitive: bool
    closes_at: datetime


class Rater(SQLModel, table=True):
    """`account` is SERVER#USER_ID. The annotations of a rater with a `ban_reason` cast no votes."""

    __table_args__ = _NEVER_REUSE_IDS

    id: int = Field(default=None, primary_key=True)
    name: str = Field(unique=True)
    account: str | None = Field(default=None, unique=True)
    is_lead: bool = False
    can_view_sensitive: bool = False
    ban_reason: str | None = None
    screening_start_at: datetime = MIN_TIMESTAMP  # earlier annotations are not screened
    trained_forms: list[str] = Field(default_factory=list, sa_type=JSON)
    invitation_hash: str | None = Field(default=None, unique=True)  # of an unused token
    invited_at: datetime | None = None
    consented_at: datetime | None = None
    campaign_id: int | None = Field(default=None, foreign_key="campaign.id")
    study_set: int | None = None


class Task(SQLModel, table=True):
    """A question about an image. It is unsent until it has a `project_id`."""

    __table_args__ = (
        Index(None, "project_id", "remote_id"),
        Index(None, "form", sqlite_where=_IS_OPEN, postgresql_where=_IS_OPEN),
    )

    id: int = Field(default=None, primary_key=True)
    key: str = Field(default_factory=_generate_token, unique=True)
    image_id: int = _image_id_field(index=True)
    round_number: int | None = Field(default=None, foreign_key="round.number")
    form: str
    purpose: str = TaskPurpose.LABEL
    attributes: list[str] = Field(sa_type=JSON)
    # The ids that its form and annotations use, if an attribute was renamed after it was sent.
    form_attributes: list[str] | None = Field(default=None, sa_type=JSON(none_as_null=True))
    reason: str
    created_at: datetime = Field(default_factory=utc_now)
    required_annotation_count: int = 1
    valid_annotation_count: int = 0  # by distinct raters who are not banned
    sensitive: bool = False
    inclusion_probability: float | None = None  # of a test image, over all draws so far
    prefill: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)  # boxes, by attribute
    gold_positives: list[str] = Field(default_factory=list, sa_type=JSON)  # a gold task's present attributes
    campaign_id: int | None = Field(default=None, foreign_key="campaign.id")
    study_set: int | None = None
    saliency: list[list[float]] | None = Field(default=None, sa_type=JSON(none_as_null=True))
    project_id: int | None = Field(default=None, foreign_key="label_studio_project.id")
    remote_id: int | None = None
    remote_overlap: int = 1  # the annotation count that the server accepts
    has_remote_image: bool = True
    has_content_warning: bool = False
    withdrawn: bool = False  # deleted from the server, or impossible to send; its annotations stay


class Annotation(SQLModel, table=True):
    """A rater's submission, unmodified. One with an `invalid_reason` casts no votes."""

    __table_args__ = (UniqueConstraint("task_id", "remote_id"),)

    id: int = Field(default=None, primary_key=True)
    task_id: int = Field(foreign_key="task.id", ondelete="CASCADE")
    remote_id: int
    rater_id: int = Field(foreign_key="rater.id", index=True)
    result: Any = Field(sa_type=JSON)
    invalid_reason: str | None
    response_signature: str  # equal for annotations that took the same keystrokes
    duration_seconds: float | None
    submitted_at: datetime = Field(index=True)


class TaskAssignment(SQLModel, table=True):
    """A task that the built-in server assigned to a rater."""

    __tablename__ = "task_assignment"

    task_id: int = Field(foreign_key="task.id", ondelete="CASCADE", primary_key=True)
    rater_id: int = Field(foreign_key="rater.id", primary_key=True, index=True)
    assigned_at: datetime = Field(default_factory=utc_now)


class EntityExtraction(SQLModel, table=True):
    """An image's entities, each as type, box and score. `entity_types` lists the types that were searched for."""

    __tablename__ = "entity_extraction"

    image_id: int = _image_id_field(primary_key=True)
    entity_types: str  # separated by spaces
    entities: list[Any] = Field(sa_type=JSON)


class ModelVersion(SQLModel, table=True):
    """A fitted head, whose weights and labels are in a file. It was trained on labels up to `label_revision_id`."""

    __tablename__ = "model_version"
    __table_args__ = _NEVER_REUSE_IDS

    id: int = Field(default=None, primary_key=True)
    file_name: str
    attributes: list[str] = Field(sa_type=JSON)
    spec: dict[str, Any] = Field(sa_type=JSON)
    prompt_set: list[Any] = Field(sa_type=JSON)
    label_revision_id: int
    image_count: int
    promoted: bool
    promotion_reason: str
    test_metrics: dict[str, Any] = Field(sa_type=JSON)  # at the time of training
    created_at: datetime = Field(default_factory=utc_now)
    retired: bool = False  # it was trained on an erased image, and its file is deleted


class ActiveModel(SQLModel, table=True):
    """One row: the model in use, and the labels, prompts and encoder setting of the latest candidate."""

    __tablename__ = "active_model"

    id: int = Field(default=1, primary_key=True)
    model_id: int = Field(foreign_key="model_version.id")
    label_revision_id: int
    prompt_set: list[Any] = Field(sa_type=JSON)
    encoder: str
    analysis_signature: str = ""  # identifies the model and the labels of the error analysis


class EncoderUpgrade(SQLModel, table=True):
    """A candidate encoder's progress, in steps between which rounds continue."""

    __tablename__ = "encoder_upgrade"

    id: int = Field(default=None, primary_key=True)
    spec: dict[str, Any] = Field(sa_type=JSON)
    prompt_set: list[Any] = Field(sa_type=JSON)
    stage: str
    label_revision_id: int
    epoch_count: int = 0
    failure_count: int = 0
    model_id: int | None = Field(default=None, foreign_key="model_version.id")
    error: str | None = None


class Prediction(SQLModel, table=True):
    """An image's float32 probabilities: the model's attributes, then personal data. Out-of-fold for training images."""

    image_id: int = _image_id_field(primary_key=True)
    model_id: int = Field(foreign_key="model_version.id", index=True)
    probabilities: bytes


class ErrorAnalysisRecord(SQLModel, table=True):
    """The active model's outcome on one pool image and attribute, with the evidence about its cause."""

    __tablename__ = "error_analysis_record"

    image_id: int = _image_id_field(primary_key=True)
    attribute: str = Field(primary_key=True)
    outcome: str
    coverage: int | None = None  # its saliency map's rating, computed from its boxes
    peak_concept: str | None = None  # what lies under the map's peak
    cluster: str | None = None
    spurious_feature: str | None = None


class Round(SQLModel, table=True):
    """`stage` is the `RoundStage` that is due."""

    number: int = Field(default=None, primary_key=True)
    stage: str
    started_at: datetime = Field(default_factory=utc_now)
    model_id: int | None = Field(default=None, foreign_key="model_version.id")
    pool_signature: str = ""  # identifies its candidates, so that a round with no new ones is not repeated
    waiting_task_counts: dict[str, int] = Field(default_factory=dict, sa_type=JSON)  # by form, at its end
    annotation_count: int = 0
    test_ap: dict[str, float] = Field(default_factory=dict, sa_type=JSON)


class PipelineSettings(SQLModel, table=True):
    """One row: the settings that the dashboard changes while the pipeline runs."""

    __tablename__ = "pipeline_settings"

    id: int = Field(default=1, primary_key=True)
    paused: bool = False
    pinned_attributes: list[str] = Field(default_factory=list, sa_type=JSON)


class KnownAttribute(SQLModel, table=True):
    """An attribute id that the taxonomy has or had. Comparing the two reveals a renamed id."""

    __tablename__ = "known_attribute"

    id: str = Field(primary_key=True)
    is_removed: bool = False


class PipelineActivity(SQLModel, table=True):
    """A pipeline step's current work, and the cause of its latest failure."""

    __tablename__ = "pipeline_activity"

    name: str = Field(primary_key=True)
    description: str | None = None
    started_at: datetime = Field(default_factory=utc_now)
    failure: str | None = None


class AuditEvent(SQLModel, table=True):
    """A display or an export: of one image, or of all images up to `max_image_id`."""

    __tablename__ = "audit_event"

    id: int = Field(default=None, primary_key=True)
    created_at: datetime = Field(default_factory=utc_now)
    actor: str
    action: str
    image_id: int | None = _image_id_field(default=None, index=True)
    max_image_id: int | None = None
    output_path: str | None = None


class PendingErasure(SQLModel, table=True):
    """An image whose rows are deleted, and whose features and models are not yet."""

    __tablename__ = "pending_erasure"

    content_hash: str = Field(primary_key=True)
    image_id: int  # 0 for a rater, or for an image that was never stored
    keyed_hashes: list[str] = Field(sa_type=JSON)
    overlay_paths: list[str] = Field(sa_type=JSON)
    copies: list[dict[str, str]] = Field(default_factory=list, sa_type=JSON)  # redacted copies, for the receipt


class PendingRemoteDeletion(SQLModel, table=True):
    """A task that is erased locally, and may still be on the server."""

    __tablename__ = "pending_remote_deletion"

    key: str = Field(primary_key=True)
    project_id: int | None = Field(foreign_key="label_studio_project.id")
    remote_id: int | None


class Job(SQLModel, table=True):
    """A command that waits for the process which holds the write lock."""

    __table_args__ = _NEVER_REUSE_IDS  # or a sender whose job was deleted could read another's outcome

    id: int = Field(default=None, primary_key=True)
    command: str
    arguments: dict[str, Any] = Field(sa_type=JSON)
    outcome: dict[str, Any] | None = Field(default=None, sa_type=JSON(none_as_null=True))
    finished_at: datetime | None = None
