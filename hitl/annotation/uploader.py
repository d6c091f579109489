"""Uploads, updates and deletes the server's tasks and images to match the database."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import batched

from connectors.labelstudio.client import LabelStudioClient, NewTask
from connectors.labelstudio.delivery import EMPTY_IMAGE_URL, SharedDirectory
from connectors.labelstudio.results import build_box_items
from hitl.annotation.task_data import build_task_data, has_known_attributes, iter_task_images, prepare_tasks
from hitl.context import WorkspaceContext
from hitl.raters.sensitivity import can_show_sensitive
from hitl.storage.database import Database
from hitl.storage.repositories import remote_tasks
from hitl.storage.repositories.rows import update_rows
from hitl.storage.tables import LabelStudioProject, Task
from scheduler.prefetch import prefetch_map

# Tasks per request, with embedded or with linked images. Both are far below the server's limit on request size.
EMBEDDED_BATCH_SIZE = 25
LINKED_BATCH_SIZE = 250


def upload_tasks(
    context: WorkspaceContext,
    client: LabelStudioClient,
    project: LabelStudioProject,
    shared_directory: SharedDirectory | None,
) -> int:
    """Uploads the form's unsent tasks, and returns their number.

    The project must have been reconciled since the last failure, or a task could be uploaded twice.
    """
    assert project.remote_id
    include_sensitive = can_show_sensitive(context.settings)
    with context.database.read_transaction() as session:
        tasks = remote_tasks.list_tasks_to_upload(session, project.form, include_sensitive=include_sensitive)

    def prepare_batch(batch: Sequence[Task]) -> dict[int, NewTask]:
        prepared = prepare_tasks(context, batch, shared_directory)
        return {task.id: NewTask(data, build_box_items(task.prefill)) for task, data in prepared}

    batches = list(batched(tasks, LINKED_BATCH_SIZE if shared_directory else EMBEDDED_BATCH_SIZE))
    uploaded_count = 0
    # Closing joins the prefetch thread, which could otherwise stage an image during a later erasure.
    with closing(prefetch_map(prepare_batch, batches)) as prepared_batches:
        for batch, new_tasks in zip(batches, prepared_batches, strict=True):
            remote_ids = client.import_tasks(project.remote_id, list(new_tasks.values())) if new_tasks else []
            _record_upload(context, project, batch, dict(zip(new_tasks, remote_ids, strict=True)))
            uploaded_count += len(new_tasks)
    return uploaded_count


def delete_withdrawn_tasks(context: WorkspaceContext, client: LabelStudioClient, project: LabelStudioProject) -> None:
    """Deletes the tasks that are withdrawn, reported, or too sensitive for the server. Stored annotations stay."""
    include_sensitive = not can_show_sensitive(context.settings)
    with context.database.read_transaction() as session:
        tasks = remote_tasks.list_tasks_to_delete(session, project.id, include_sensitive=include_sensitive)
    for task in tasks:
        client.delete_task(_get_remote_id(task))
        with _edit_task(context.database, task.id) as stored_task:
            stored_task.withdrawn = True
            stored_task.remote_id = None


def update_open_tasks(
    context: WorkspaceContext,
    client: LabelStudioClient,
    project: LabelStudioProject,
    shared_directory: SharedDirectory | None,
) -> None:
    """Updates the uploaded tasks that need a content warning, their image again, or another annotation."""
    with context.database.read_transaction() as session:
        rows = remote_tasks.list_open_uploaded_tasks(session, project.id)
    outdated_tasks = [task for task, _ in rows if _has_outdated_data(task)]
    for task, data in prepare_tasks(context, outdated_tasks, shared_directory):
        client.replace_task_data(_get_remote_id(task), data)
        with _edit_task(context.database, task.id) as stored_task:
            stored_task.has_content_warning = task.sensitive
            stored_task.has_remote_image = True
    for task, annotation_count in rows:
        if annotation_count >= task.remote_overlap:
            client.reopen_task(_get_remote_id(task), annotation_count + 1)
            with _edit_task(context.database, task.id) as stored_task:
                stored_task.remote_overlap = annotation_count + 1


def remove_embedded_images(context: WorkspaceContext, client: LabelStudioClient, project: LabelStudioProject) -> None:
    """Removes the image from each closed task on the server."""
    with context.database.read_transaction() as session:
        tasks = remote_tasks.list_closed_tasks_with_images(session, project.id)
    for task in tasks:
        data = build_task_data(context.taxonomy, task, EMPTY_IMAGE_URL, task.has_content_warning)
        client.replace_task_data(_get_remote_id(task), data)
        with _edit_task(context.database, task.id) as stored_task:
            stored_task.has_remote_image = False


def sync_staged_images(database: Database, shared_directory: SharedDirectory) -> None:
    """Makes `shared_directory` hold the images of all open tasks, and no others."""
    with database.write_transaction() as session:  # first, so that a task which reopens waits for its image
        remote_tasks.clear_closed_task_images(session)
    with database.read_transaction() as session:
        missing_keys = shared_directory.prune_images(remote_tasks.list_keys_with_images(session))
        tasks = [remote_tasks.get_task_by_key(session, key) for key in missing_keys]
    for task, jpeg in iter_task_images(database, tasks):
        shared_directory.stage_image(task.key, jpeg)


def _record_upload(
    context: WorkspaceContext, project: LabelStudioProject, batch: Sequence[Task], remote_ids: Mapping[int, int]
) -> None:
    """Stores `remote_ids`, which are by task id.

    A task whose attribute was removed from the taxonomy is withdrawn. One whose file is unavailable stays unsent.
    """
    updates = [
        {
            "id": task.id,
            "project_id": project.id,
            "remote_id": remote_ids[task.id],
            "has_content_warning": task.sensitive,
        }
        for task in batch
        if task.id in remote_ids
    ]
    updates += [
        {"id": task.id, "withdrawn": True} for task in batch if not has_known_attributes(context.taxonomy, task)
    ]
    if updates:
        with context.database.write_transaction() as session:
            update_rows(session, Task, updates)


def _has_outdated_data(task: Task) -> bool:
    lacks_warning = task.sensitive and not task.has_content_warning
    return lacks_warning or not task.has_remote_image


def _get_remote_id(task: Task) -> int:
    assert task.remote_id is not None
    return task.remote_id


@contextmanager
def _edit_task(database: Database, task_id: int) -> Iterator[Task]:
    with database.write_transaction() as session:
        yield session.get_one(Task, task_id)
