"""The tasks that a rater may be assigned, and the assignments that exist. Each `find_` returns the lowest task id."""

from datetime import timedelta

from sqlalchemy import ColumnElement
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, exists, func, select

from hitl.schemas.enums import TaskPurpose
from hitl.storage.repositories.conditions import IS_OPEN, IS_ORDINARY
from hitl.storage.repositories.rows import count_rows
from hitl.storage.tables import Annotation, Rater, Task, TaskAssignment, utc_now

type _Condition = ColumnElement[bool] | bool

ASSIGNMENT_TIMEOUT = timedelta(minutes=15)  # after which an abandoned task goes to another rater

_IS_TRAINING = col(Task.purpose) == TaskPurpose.TRAINING
_IS_GOLD = col(Task.purpose) == TaskPurpose.GOLD
_IS_ON_SERVER = col(Task.remote_id).is_not(None)
_IS_NOT_WITHDRAWN = ~col(Task.withdrawn)


def find_assigned_task(session: Session, rater: Rater, form: str) -> Task | None:
    """Returns an unannotated task whose assignment to `rater` has not timed out."""
    return _find_available_task(session, rater, form, _is_assigned_to(rater))


def find_training_task(session: Session, rater: Rater, form: str) -> Task | None:
    return _find_available_task(session, rater, form, _IS_TRAINING)


def find_study_task(session: Session, rater: Rater, form: str) -> Task | None:
    return _find_available_task(session, rater, form, *_is_in_study_set(rater))


def find_ordinary_task(session: Session, rater: Rater, form: str) -> Task | None:
    return _find_available_task(session, rater, form, IS_ORDINARY, _has_capacity())


def find_gold_task(session: Session, rater: Rater, form: str) -> Task | None:
    """Returns a gold task on an image that was never assigned to `rater`."""
    return _find_available_task(session, rater, form, _IS_GOLD, _has_capacity(), _has_unseen_image(rater))


def find_pending_assignment(session: Session, rater: Rater, task_id: int) -> TaskAssignment | None:
    """Returns the task's assignment to `rater` if they may still annotate it, even after its timeout."""
    query = select(TaskAssignment).join(Task).where(TaskAssignment.rater_id == rater.id, Task.id == task_id)
    return session.exec(query.where(_IS_NOT_WITHDRAWN, ~_is_annotated_by(rater), _is_viewable_by(rater))).first()


def has_training_tasks(session: Session, rater: Rater, form: str) -> bool:
    """Whether the form has training tasks that `rater` may view, including those that they have annotated."""
    conditions = (Task.form == form, _IS_TRAINING, IS_OPEN, _IS_ON_SERVER, _is_viewable_by(rater))
    return count_rows(session, Task, *conditions) > 0


def count_available_training_tasks(session: Session, rater: Rater, form: str) -> int:
    return count_rows(session, Task, *_is_available_to(rater, form), _IS_TRAINING)


def count_available_study_tasks(session: Session, rater: Rater, form: str) -> int:
    return count_rows(session, Task, *_is_available_to(rater, form), *_is_in_study_set(rater))


def count_available_ordinary_tasks(session: Session, rater: Rater, form: str) -> int:
    is_assignable = _has_capacity() | _is_assigned_to(rater)
    return count_rows(session, Task, *_is_available_to(rater, form), IS_ORDINARY, is_assignable)


def count_remaining_study_tasks(session: Session, rater: Rater) -> int:
    """Counts the tasks of the rater's study set that they have yet to annotate, uploaded or not."""
    conditions = (_IS_NOT_WITHDRAWN, ~_is_annotated_by(rater), _is_viewable_by(rater))
    return count_rows(session, Task, *_is_in_study_set(rater), *conditions)


def count_gold_assignments(session: Session) -> int:
    return session.exec(select(func.count()).select_from(TaskAssignment).join(Task).where(_IS_GOLD)).one()


def _find_available_task(session: Session, rater: Rater, form: str, *conditions: _Condition) -> Task | None:
    query = select(Task).where(*_is_available_to(rater, form), *conditions)
    return session.exec(query.order_by(col(Task.id)).limit(1)).first()


def _is_available_to(rater: Rater, form: str) -> list[_Condition]:
    is_displayable = _IS_ON_SERVER & col(Task.has_remote_image)
    return [Task.form == form, IS_OPEN, is_displayable, ~_is_annotated_by(rater), _is_viewable_by(rater)]


def _is_annotated_by(rater: Rater) -> ColumnElement[bool]:
    return exists().where(col(Annotation.task_id) == Task.id, col(Annotation.rater_id) == rater.id)


def _is_viewable_by(rater: Rater) -> ColumnElement[bool]:
    """A sensitive task needs both the rater's clearance and its content warning on the server."""
    if rater.can_view_sensitive:
        return ~col(Task.sensitive) | col(Task.has_content_warning)
    return ~col(Task.sensitive)


def _is_assigned_to(rater: Rater) -> ColumnElement[bool]:
    return exists().where(
        col(TaskAssignment.task_id) == Task.id, col(TaskAssignment.rater_id) == rater.id, _is_within_timeout()
    )


def _is_in_study_set(rater: Rater) -> list[_Condition]:
    return [Task.campaign_id == rater.campaign_id, Task.study_set == rater.study_set]


def _is_within_timeout() -> ColumnElement[bool]:
    return col(TaskAssignment.assigned_at) > utc_now() - ASSIGNMENT_TIMEOUT


def _has_capacity() -> ColumnElement[bool]:
    """Whether the task needs more annotations than it has, counting the assignments that are in progress."""
    is_completed = exists().where(
        col(Annotation.task_id) == TaskAssignment.task_id, col(Annotation.rater_id) == TaskAssignment.rater_id
    )
    in_progress = select(func.count()).where(TaskAssignment.task_id == Task.id, _is_within_timeout(), ~is_completed)
    return col(Task.valid_annotation_count) + in_progress.scalar_subquery() < Task.required_annotation_count


def _has_unseen_image(rater: Rater) -> ColumnElement[bool]:
    assigned_task = aliased(Task)
    seen_ids = select(assigned_task.image_id).join(TaskAssignment, col(TaskAssignment.task_id) == assigned_task.id)
    return col(Task.image_id).not_in(seen_ids.where(TaskAssignment.rater_id == rater.id))
