"""Annotations, raters' workloads, and the reads that corrections need."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np
from sqlmodel import Session, case, col, func, or_, select, update

from connectors.labelstudio.results import IMAGE_REPORTED_REASON
from hitl.schemas.enums import TaskPurpose
from hitl.storage.repositories.conditions import IS_DELIVERABLE, IS_OPEN, IS_ORDINARY, IS_VALID
from hitl.storage.tables import Annotation, Label, ModelVersion, Prediction, Rater, SourceFile, Task
from hitl.taxonomy import PERSONAL_DATA

MAX_BILLED_SECONDS = 600  # per annotation: a longer duration means that the rater was idle

_DURATION = col(Annotation.duration_seconds)
_BILLED_SECONDS = func.coalesce(
    func.sum(case((_DURATION > MAX_BILLED_SECONDS, MAX_BILLED_SECONDS), (_DURATION > 0, _DURATION), else_=0)), 0
)
_IS_REPORT = col(Annotation.invalid_reason) == IMAGE_REPORTED_REASON
_HAS_SIGNATURE = col(Annotation.response_signature) != ""


class Workload(NamedTuple):
    annotation_count: int
    billed_seconds: float


class SignatureCount(NamedTuple):
    form: str
    match_count: int
    total_count: int


def find_annotation(session: Session, task_id: int, remote_id: int) -> Annotation | None:
    query = select(Annotation).where(Annotation.task_id == task_id, Annotation.remote_id == remote_id)
    return session.exec(query).first()


def list_other_annotations(
    session: Session, task_id: int, excluded_remote_ids: Collection[int], submitted_by: datetime
) -> list[Annotation]:
    """Returns the task's annotations up to the time `submitted_by`, except those with `excluded_remote_ids`."""
    query = select(Annotation).where(Annotation.task_id == task_id, Annotation.submitted_at <= submitted_by)
    return list(session.exec(query.where(col(Annotation.remote_id).not_in(excluded_remote_ids))))


def get_annotated_image_ids(session: Session, rater_id: int) -> dict[int, int]:
    """Returns the image id of each task that the rater has annotated, by task id."""
    is_annotated = col(Task.id).in_(select(Annotation.task_id).where(Annotation.rater_id == rater_id))
    return dict(session.exec(select(Task.id, Task.image_id).where(is_annotated)).all())


def list_screened_annotations(
    session: Session, rater: Rater, purposes: Collection[TaskPurpose], limit: int
) -> list[tuple[Annotation, Task]]:
    """Returns the rater's annotations that have a signature and follow `screening_start_at`, newest first."""
    query = select(Annotation, Task).join(Task).where(col(Task.purpose).in_(purposes), _HAS_SIGNATURE)
    query = query.where(Annotation.rater_id == rater.id, Annotation.submitted_at > rater.screening_start_at)
    return list(session.exec(query.order_by(col(Annotation.submitted_at).desc()).limit(limit)))


def count_peer_signatures(session: Session, rater_id: int, signature: str, since: datetime) -> list[SignatureCount]:
    """Counts, by form, the other raters' annotations after `since`, and those of them that have `signature`."""
    match_count = func.count().filter(col(Annotation.response_signature) == signature)
    query = select(Task.form, match_count, func.count()).join(Annotation)
    query = query.where(Annotation.rater_id != rater_id, Annotation.submitted_at > since, _HAS_SIGNATURE)
    return [SignatureCount(*row) for row in session.exec(query.group_by(Task.form))]


def list_training_annotations(session: Session, rater_id: int, form: str) -> list[tuple[Annotation, Task]]:
    """Returns the rater's annotations of training tasks that are neither withdrawn nor sensitive, in task order."""
    query = select(Annotation, Task).join(Task).where(Annotation.rater_id == rater_id, Task.form == form)
    query = query.where(Task.purpose == TaskPurpose.TRAINING, ~col(Task.withdrawn), ~col(Task.sensitive))
    return list(session.exec(query.order_by(col(Task.id))))


def iter_annotations_by_rater(session: Session) -> Iterator[tuple[Annotation, Task, str, str | None]]:
    """Yields each annotation with its task, its rater's name and its image's first path, by name and time."""
    first_path = select(func.min(SourceFile.path)).where(SourceFile.image_id == Task.image_id).scalar_subquery()
    query = select(Annotation, Task, Rater.name, first_path).join(Task, col(Task.id) == Annotation.task_id).join(Rater)
    yield from session.exec(query.order_by(Rater.name, col(Annotation.submitted_at)))


def count_completed_tasks(session: Session, rater_id: int) -> int:
    """Counts the tasks that the rater annotated validly or reported. Training tasks and skips do not count."""
    query = select(func.count(col(Annotation.task_id).distinct())).join(Task).where(Annotation.rater_id == rater_id)
    return session.exec(query.where(or_(IS_VALID, _IS_REPORT), Task.purpose != TaskPurpose.TRAINING)).one()


def count_non_training_annotations(session: Session) -> int:
    query = select(func.count()).select_from(Annotation).join(Task)
    return session.exec(query.where(Task.purpose != TaskPurpose.TRAINING)).one()


def count_outstanding_annotations(session: Session) -> int:
    """Counts the annotations that open, deliverable, ordinary tasks still require."""
    query = select(func.coalesce(func.sum(Task.required_annotation_count - Task.valid_annotation_count), 0))
    return session.exec(query.where(IS_OPEN, IS_DELIVERABLE, IS_ORDINARY)).one()


def get_total_workload(session: Session, *, include_participants: bool) -> Workload:
    """Sums all raters' work or, without `include_participants`, that of the raters who are in no campaign."""
    query = select(func.count(), _BILLED_SECONDS).select_from(Annotation).join(Rater)
    if not include_participants:
        query = query.where(col(Rater.campaign_id).is_(None))
    return Workload(*session.exec(query).one())


def get_workloads_by_rater(session: Session) -> dict[int, Workload]:
    query = select(Annotation.rater_id, func.count(), _BILLED_SECONDS).group_by(col(Annotation.rater_id))
    return {rater_id: Workload(count, seconds) for rater_id, count, seconds in session.exec(query)}


def count_reports_by_rater(session: Session) -> dict[int, int]:
    query = select(Annotation.rater_id, func.count()).where(_IS_REPORT).group_by(col(Annotation.rater_id))
    return dict(session.exec(query).all())


def withdraw_image_tasks(session: Session, image_id: int) -> None:
    session.exec(update(Task).where(col(Task.image_id) == image_id).values(withdrawn=True))


def list_open_ordinary_tasks(session: Session, image_id: int) -> list[Task]:
    return list(session.exec(select(Task).where(Task.image_id == image_id, IS_OPEN, IS_ORDINARY)))


def list_open_tasks(session: Session, image_id: int, form: str) -> list[Task]:
    return list(session.exec(select(Task).where(Task.image_id == image_id, Task.form == form, IS_OPEN)))


def list_image_labels(session: Session, image_id: int) -> list[Label]:
    return list(session.exec(select(Label).where(Label.image_id == image_id)))


def load_image_scores(session: Session, image_id: int) -> dict[str, float]:
    """Returns the image's stored probability for each attribute and for personal data, or {} if it has none."""
    query = select(Prediction.probabilities, ModelVersion.attributes).join(ModelVersion)
    row = session.exec(query.where(Prediction.image_id == image_id)).first()
    if row is None:
        return {}
    probabilities, attributes = row
    return dict(zip([*attributes, PERSONAL_DATA], np.frombuffer(probabilities, np.float32).tolist(), strict=True))
