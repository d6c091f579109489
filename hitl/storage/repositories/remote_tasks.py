"""Label Studio projects, and the stored state of each task's copy on the server."""

from collections.abc import Collection
from itertools import batched

from sqlmodel import Session, col, delete, func, select, update

from hitl.schemas.enums import TaskPurpose
from hitl.storage.repositories.conditions import IS_DELIVERABLE, IS_OPEN, IS_ORDINARY, IS_WAITING
from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT, count_rows
from hitl.storage.repositories.tasks import count_tasks_by_form
from hitl.storage.tables import SKIPPED, Annotation, Image, LabelStudioProject, PendingRemoteDeletion, Task

_IS_ON_SERVER = col(Task.remote_id).is_not(None)
_HAS_REMOTE_IMAGE = _IS_ON_SERVER & col(Task.has_remote_image)


def list_active_projects(session: Session) -> list[LabelStudioProject]:
    query = select(LabelStudioProject).where(LabelStudioProject.active)
    return list(session.exec(query.order_by(col(LabelStudioProject.id))))


def find_active_project(session: Session, form: str) -> LabelStudioProject | None:
    return next((project for project in list_active_projects(session) if project.form == form), None)


def retire_project(session: Session, project_id: int) -> None:
    """Deactivates the project and withdraws its tasks."""
    session.get_one(LabelStudioProject, project_id).active = False
    session.exec(update(Task).where(col(Task.project_id) == project_id).values(withdrawn=True))


def get_staging_directory_name(session: Session) -> str:
    """Returns the name of this workspace's image directory on a server. The first project's token never changes."""
    return f"hitl-{session.get_one(LabelStudioProject, 1).project_token}"


def find_task_by_key(session: Session, key: str) -> Task | None:
    return session.exec(select(Task).where(Task.key == key)).first()


def get_task_by_key(session: Session, key: str) -> Task:
    return session.exec(select(Task).where(Task.key == key)).one()


def find_project_task(session: Session, project_id: int, remote_id: int) -> Task | None:
    return session.exec(select(Task).where(Task.project_id == project_id, Task.remote_id == remote_id)).first()


def find_active_task(session: Session, remote_id: int) -> Task | None:
    """Returns the task with this remote id in any active project."""
    is_active = col(Task.project_id).in_(select(LabelStudioProject.id).where(LabelStudioProject.active))
    return session.exec(select(Task).where(is_active, Task.remote_id == remote_id)).first()


def has_tasks(session: Session, form: str) -> bool:
    return count_rows(session, Task, Task.form == form) > 0


def count_open_ordinary_tasks(session: Session) -> dict[str, int]:
    """Counts them by form."""
    return count_tasks_by_form(session, IS_OPEN, IS_ORDINARY)


def count_waiting_sensitive_tasks(session: Session) -> dict[str, int]:
    """Counts, by form, the sensitive labeling tasks that wait for their first annotation."""
    return count_tasks_by_form(session, IS_WAITING, Task.purpose == TaskPurpose.LABEL, col(Task.sensitive).is_(True))


def get_uploaded_task_summary(session: Session, project_id: int) -> tuple[int, int]:
    """Returns the number of the project's tasks that are not withdrawn, and their highest remote id or 0."""
    query = select(func.count(), func.max(Task.remote_id)).where(Task.project_id == project_id, ~col(Task.withdrawn))
    task_count, max_remote_id = session.exec(query).one()
    return task_count, max_remote_id or 0


def list_remote_ids(session: Session, project_id: int) -> set[int]:
    """Returns the remote ids of the project's tasks that are not withdrawn."""
    query = select(Task.remote_id).where(Task.project_id == project_id, ~col(Task.withdrawn))
    return {remote_id for remote_id in session.exec(query) if remote_id}


def mark_remotely_deleted(session: Session, project_id: int, remote_ids: Collection[int]) -> None:
    for batch in batched(sorted(remote_ids), MAX_PARAMETER_COUNT):
        statement = update(Task).where(col(Task.project_id) == project_id, col(Task.remote_id).in_(batch))
        session.exec(statement.values(withdrawn=True, remote_id=None))


def list_tasks_to_upload(session: Session, form: str, *, include_sensitive: bool) -> list[Task]:
    query = select(Task).where(Task.form == form, col(Task.project_id).is_(None), IS_OPEN, IS_DELIVERABLE)
    if not include_sensitive:
        query = query.where(~col(Task.sensitive))
    return list(session.exec(query.order_by(col(Task.id))))


def list_tasks_to_delete(session: Session, project_id: int, *, include_sensitive: bool) -> list[Task]:
    """Returns the uploaded tasks that are withdrawn, show a reported image or, optionally, are sensitive."""
    must_delete = col(Task.withdrawn) | col(Task.image_id).in_(select(Image.id).where(Image.reported))
    if include_sensitive:
        must_delete = must_delete | col(Task.sensitive)
    return list(session.exec(select(Task).where(Task.project_id == project_id, _IS_ON_SERVER, must_delete)))


def list_open_uploaded_tasks(session: Session, project_id: int) -> list[tuple[Task, int]]:
    """Returns each with the number of annotations that the server counts against its overlap: all but skips."""
    is_not_skipped = col(Annotation.invalid_reason).is_distinct_from(SKIPPED)
    annotation_count = select(func.count()).where(Annotation.task_id == Task.id, is_not_skipped).scalar_subquery()
    query = select(Task, annotation_count).where(Task.project_id == project_id, _IS_ON_SERVER, IS_OPEN)
    return list(session.exec(query))


def list_closed_tasks_with_images(session: Session, project_id: int) -> list[Task]:
    return list(session.exec(select(Task).where(Task.project_id == project_id, _HAS_REMOTE_IMAGE, ~IS_OPEN)))


def clear_closed_task_images(session: Session) -> None:
    """Clears `has_remote_image` on all closed tasks."""
    session.exec(update(Task).where(_HAS_REMOTE_IMAGE, ~IS_OPEN).values(has_remote_image=False))


def list_keys_with_images(session: Session) -> list[str]:
    """Returns the keys of the tasks whose images should be on the server."""
    return list(session.exec(select(Task.key).where(_HAS_REMOTE_IMAGE)))


def list_pending_deletion_keys(session: Session) -> list[str]:
    return list(session.exec(select(PendingRemoteDeletion.key)))


def list_pending_deletion_remote_ids(session: Session, project_id: int) -> list[int]:
    """Returns those remote ids of the project's erased tasks that are known."""
    query = select(PendingRemoteDeletion.remote_id).where(PendingRemoteDeletion.project_id == project_id)
    return [remote_id for remote_id in session.exec(query) if remote_id]


def clear_pending_deletions(session: Session, keys: Collection[str]) -> None:
    for batch in batched(keys, MAX_PARAMETER_COUNT):
        session.exec(delete(PendingRemoteDeletion).where(col(PendingRemoteDeletion.key).in_(batch)))
