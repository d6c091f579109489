"""Queries on a simulation's temporary database."""

from sqlmodel import Session, col, func, select, update

from hitl.schemas.enums import TaskPurpose
from hitl.storage.repositories.conditions import IS_OPEN, IS_ORDINARY
from hitl.storage.repositories.rows import count_rows
from hitl.storage.repositories.tasks import count_tasks_by_form
from hitl.storage.tables import Annotation, Label, Task


def mark_all_tasks_sent(session: Session) -> None:
    session.exec(update(Task).values(remote_id=Task.id))
    add_content_warnings(session)


def add_content_warnings(session: Session) -> None:
    session.exec(update(Task).values(has_content_warning=Task.sensitive))


def count_open_tasks_by_form(session: Session) -> dict[str, int]:
    """Counts ordinary tasks only."""
    return count_tasks_by_form(session, IS_OPEN, IS_ORDINARY)


def list_ordinary_tasks(session: Session) -> list[Task]:
    return list(session.exec(select(Task).where(IS_ORDINARY).order_by(col(Task.id))))


def find_queried_pool_image_ids(session: Session) -> set[int]:
    return set(session.exec(select(Task.image_id).where(Task.purpose == TaskPurpose.LABEL)))


def find_positive_label_keys(session: Session) -> set[tuple[int, str]]:
    """Returns the (image id, attribute) pairs that are labeled present."""
    return set(session.exec(select(Label.image_id, Label.attribute).where(Label.present)))


def count_annotations_by_purpose(session: Session) -> dict[TaskPurpose, int]:
    counts = dict(session.exec(select(Task.purpose, func.count()).join(Annotation).group_by(Task.purpose)).all())
    return {purpose: counts.get(purpose, 0) for purpose in TaskPurpose}


def count_rater_annotations(session: Session, rater_id: int) -> int:
    return count_rows(session, Annotation, Annotation.rater_id == rater_id)
