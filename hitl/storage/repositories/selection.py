"""The task history and the images that selection depends on."""

from collections import Counter
from collections.abc import Collection, Iterable

from sqlmodel import Session, col, exists, func, or_, select, update

from connectors.labelstudio.forms import Form
from hitl.schemas.enums import Split, TaskPurpose
from hitl.storage.repositories.conditions import HAS_FILE, IS_OPEN, IS_ORDINARY, IS_VALID, IS_WAITING
from hitl.storage.repositories.predictions import build_window_condition
from hitl.storage.repositories.rows import count_rows
from hitl.storage.tables import SKIPPED, Annotation, Campaign, Image, Prediction, Rater, Task

_IS_GOLD = col(Task.purpose) == TaskPurpose.GOLD


def iter_task_history(session: Session) -> Iterable[tuple[Task, bool, bool]]:
    """Yields each ordinary task, whether it is waiting, and whether it is open or has a valid annotation or a skip."""
    is_valid_or_skipped = or_(IS_VALID, col(Annotation.invalid_reason) == SKIPPED)
    has_response = exists().where(col(Annotation.task_id) == Task.id, is_valid_or_skipped)
    return session.exec(select(Task, IS_WAITING, IS_OPEN | has_response).where(IS_ORDINARY))


def list_undisplayable_image_ids(session: Session) -> list[int]:
    """Returns the images that are reported or have no file."""
    return list(session.exec(select(Image.id).where(col(Image.reported) | ~HAS_FILE)))


def list_window_images(session: Session, window_size: int, *, unscored_only: bool) -> list[tuple[int, str, str]]:
    """Returns the id, content hash and duplicate group of the pool images that this round selects from."""
    query = select(Image.id, Image.content_hash, Image.duplicate_group).where(Image.split == Split.POOL)
    if unscored_only:
        query = query.where(~exists().where(col(Prediction.image_id) == Image.id))
    return list(session.exec(query.where(build_window_condition(session, window_size)).order_by(col(Image.id))))


def list_tasks_by_purpose(session: Session, purpose: TaskPurpose) -> list[Task]:
    return list(session.exec(select(Task).where(Task.purpose == purpose)))


def find_label_keys_with_review(session: Session) -> set[tuple[int, str]]:
    """Returns the (image id, attribute) pairs that have a review task."""
    rows = session.exec(select(Task.image_id, Task.attributes).where(Task.form == Form.REVIEW))
    return {(image_id, attribute) for image_id, attributes in rows for attribute in attributes}


def count_extra_annotations(session: Session, purpose: TaskPurpose, min_annotation_count: int) -> tuple[int, int]:
    """Returns the number of annotated tasks, and of the annotations that they require beyond the minimum."""
    required_count = col(Task.required_annotation_count)
    extra_count = func.sum(required_count - min_annotation_count).filter(required_count > min_annotation_count)
    query = select(func.count(), func.coalesce(extra_count, 0))
    is_annotated = col(Task.valid_annotation_count) > 0
    return session.exec(query.where(Task.purpose == purpose, Task.form != Form.REVIEW, is_annotated)).one()


def reopen_tasks(session: Session, task_ids: Collection[int]) -> None:
    """Makes each task require one more annotation than it has."""
    statement = update(Task).where(col(Task.id).in_(task_ids))
    session.exec(statement.values(required_annotation_count=Task.valid_annotation_count + 1))


def has_team(session: Session) -> bool:
    """Whether there is a campaign, or a rater other than the lead."""
    return bool(count_rows(session, Rater, ~col(Rater.is_lead)) or count_rows(session, Campaign))


def count_ordinary_tasks(session: Session, form: Form) -> int:
    return count_rows(session, Task, Task.form == form, IS_ORDINARY)


def count_open_training_tasks(session: Session, form: Form) -> int:
    """Sensitive tasks are not counted."""
    is_training = Task.purpose == TaskPurpose.TRAINING
    return count_rows(session, Task, Task.form == form, IS_OPEN, is_training, ~col(Task.sensitive))


def count_gold_tasks(session: Session, form: Form) -> int:
    return count_rows(session, Task, Task.form == form, _IS_GOLD)


def count_waiting_gold_tasks(session: Session, form: Form, min_round_number: int) -> int:
    is_recent = col(Task.round_number) >= min_round_number
    return count_rows(session, Task, Task.form == form, _IS_GOLD, IS_WAITING, is_recent)


def list_waiting_gold_tasks_before(session: Session, round_number: int) -> list[Task]:
    return list(session.exec(select(Task).where(IS_WAITING, _IS_GOLD, col(Task.round_number) < round_number)))


def count_gold_uses_by_image(session: Session) -> Counter[int]:
    """Counts gold and training tasks by image id."""
    query = select(Task.image_id).where(col(Task.purpose).in_([TaskPurpose.GOLD, TaskPurpose.TRAINING]))
    return Counter(session.exec(query))
