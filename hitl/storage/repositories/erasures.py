"""The database's part of an erasure."""

from collections.abc import Collection
from itertools import batched

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, delete, select, update

from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT, count_rows, upsert_rows
from hitl.storage.repositories.tasks import update_annotation_counts
from hitl.storage.tables import (
    Annotation,
    LabelStudioProject,
    ModelVersion,
    PendingRemoteDeletion,
    PipelineActivity,
    Rater,
    Task,
    TaskAssignment,
)


def queue_image_task_deletions(session: Session, image_id: int) -> None:
    """Records that the image's tasks must be deleted from the server."""
    _queue_remote_deletions(session, col(Task.image_id) == image_id)


def delete_rater(session: Session, rater: Rater) -> set[int]:
    """Deletes a rater and their annotations, and withdraws the annotated tasks. Returns those tasks' image ids."""
    annotated_task_ids = select(Annotation.task_id).where(Annotation.rater_id == rater.id)
    tasks = session.exec(select(Task).where(col(Task.id).in_(annotated_task_ids))).all()
    for table in (Annotation, TaskAssignment):
        session.exec(delete(table).where(col(table.rater_id) == rater.id))
    session.delete(rater)
    for task_ids in batched([task.id for task in tasks], MAX_PARAMETER_COUNT):
        is_selected = col(Task.id).in_(task_ids)
        _queue_remote_deletions(session, is_selected)
        session.exec(update(Task).where(is_selected).values(withdrawn=True, remote_id=None))
        update_annotation_counts(session, task_ids)
    return {task.image_id for task in tasks}


def has_restored_projects(session: Session) -> bool:
    is_restored = col(LabelStudioProject.is_restored) & col(LabelStudioProject.active)
    return count_rows(session, LabelStudioProject, is_restored) > 0


def mark_projects_restored(session: Session, excluded_server: str) -> None:
    statement = update(LabelStudioProject).where(col(LabelStudioProject.server) != excluded_server)
    session.exec(statement.values(is_restored=True))


def retire_models(session: Session, model_ids: Collection[int]) -> None:
    session.exec(update(ModelVersion).where(col(ModelVersion.id).in_(model_ids)).values(retired=True))


def clear_failure_messages(session: Session) -> None:
    session.exec(update(PipelineActivity).values(failure=None))


def _queue_remote_deletions(session: Session, condition: ColumnElement[bool]) -> None:
    """Unsent tasks are included: one is on the server if the response to its import was lost."""
    if not count_rows(session, LabelStudioProject):
        return
    tasks = session.exec(select(Task.key, Task.project_id, Task.remote_id).where(condition))
    rows = [{"key": key, "project_id": project_id, "remote_id": remote_id} for key, project_id, remote_id in tasks]
    upsert_rows(session, PendingRemoteDeletion, rows)
