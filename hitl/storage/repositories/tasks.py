"""Task counts. A task is waiting for its first annotation, open for another, or closed."""

from collections.abc import Collection
from itertools import batched

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, func, or_, select, update

from connectors.labelstudio.forms import Form
from hitl.storage.repositories.conditions import IS_ORDINARY, IS_WAITING
from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT
from hitl.storage.tables import SKIPPED, Annotation, Rater, Task


def update_annotation_counts(session: Session, task_ids: Collection[int]) -> None:
    """Recomputes `valid_annotation_count`, after a change to the tasks' annotations or to their raters' bans."""
    rater_count = select(func.count(col(Annotation.rater_id).distinct())).join(Rater)
    rater_count = rater_count.where(
        Annotation.task_id == Task.id,
        col(Annotation.invalid_reason).is_distinct_from(SKIPPED),
        col(Rater.ban_reason).is_(None),
        or_(col(Task.form) != Form.REVIEW, col(Rater.is_lead)),
    )
    for batch in batched(task_ids, MAX_PARAMETER_COUNT):
        statement = update(Task).where(col(Task.id).in_(batch))
        session.exec(statement.values(valid_annotation_count=rater_count.scalar_subquery()))


def count_tasks_by_form(session: Session, *conditions: ColumnElement[bool] | bool) -> dict[str, int]:
    """For other repositories."""
    return dict(session.exec(select(Task.form, func.count()).where(*conditions).group_by(Task.form)).all())


def count_queued_tasks(session: Session) -> dict[str, int]:
    """Counts, by form, the waiting tasks that any rater may take. Only these fill a queue."""
    return count_tasks_by_form(session, IS_WAITING, IS_ORDINARY, ~col(Task.sensitive))
