"""Maintains one Label Studio project per form, and reconciles its tasks with the database."""

import re
from dataclasses import dataclass, field

from connectors.labelstudio.client import LabelStudioClient
from connectors.labelstudio.delivery import EMPTY_IMAGE_URL
from connectors.labelstudio.forms import Form
from hitl.annotation.task_data import build_option
from hitl.context import WorkspaceContext
from hitl.storage.database import Database, Session
from hitl.storage.repositories import remote_tasks
from hitl.storage.tables import MIN_TIMESTAMP, LabelStudioProject, PendingRemoteDeletion

_TASK_KEY_PATTERN = re.compile(r"[0-9a-f]{24}")


@dataclass
class _SurplusTasks:
    """Remote ids of the server's tasks that must not stay as they are."""

    erased_task_ids: list[int] = field(default_factory=list)
    duplicate_task_ids: list[int] = field(default_factory=list)
    # Uploaded after the restored backup was made. Their images are not in the database, so no erasure can reach them.
    post_backup_task_ids: list[int] = field(default_factory=list)


def open_project(context: WorkspaceContext, client: LabelStudioClient, server: str, form: Form) -> LabelStudioProject:
    """Returns the form's project, created and configured as needed.

    A stored project that the server lacks is retired. One whose server only changed its address is kept.
    """
    database = context.database
    with database.read_transaction() as session:
        project = remote_tasks.find_active_project(session, form)
    if project and project.remote_id and not client.has_project(project.remote_id, project.project_token):
        with database.write_transaction() as session:
            remote_tasks.retire_project(session, project.id)
        project = None
    if project is None:
        project = LabelStudioProject(server=server, form=form)
        with database.write_transaction() as session:
            session.add(project)
    if project.remote_id is None:
        project.remote_id = client.ensure_project(form, project.project_token)
        project.server = server
        with database.write_transaction() as session:
            session.merge(project)
    instructions = form.build_instructions([build_option(attribute) for attribute in context.taxonomy.attributes])
    client.configure_project(project.remote_id, form, project.project_token, instructions)
    return project


def delete_erased_tasks(database: Database, client: LabelStudioClient, project: LabelStudioProject) -> None:
    """Deletes the erased tasks whose remote ids are known. `reconcile_project` finds the others by their keys."""
    with database.read_transaction() as session:
        remote_ids = remote_tasks.list_pending_deletion_remote_ids(session, project.id)
    for remote_id in remote_ids:
        client.delete_task(remote_id)


def reconcile_project(database: Database, client: LabelStudioClient, project: LabelStudioProject) -> None:
    """Links tasks whose import response was lost, records remote deletions, and deletes surplus tasks."""
    assert project.remote_id
    remote_ids = client.list_task_ids(project.remote_id)
    with database.read_transaction() as session:
        stored_remote_ids = remote_tasks.list_remote_ids(session, project.id)
    unknown_task_ids = remote_ids - stored_remote_ids
    keys = client.get_task_keys_after(project.remote_id, min(unknown_task_ids) - 1) if unknown_task_ids else {}
    unknown_keys = {remote_id: keys[remote_id] for remote_id in sorted(unknown_task_ids) if remote_id in keys}
    with database.write_transaction() as session:
        remote_tasks.mark_remotely_deleted(session, project.id, stored_remote_ids - remote_ids)
        surplus = _link_unknown_tasks(session, project, unknown_keys)
    _delete_surplus_tasks(client, surplus)
    if project.is_restored:
        with database.write_transaction() as session:
            session.get_one(LabelStudioProject, project.id).is_restored = False
        project.is_restored = False


def _link_unknown_tasks(
    session: Session, project: LabelStudioProject, key_by_remote_id: dict[int, str]
) -> _SurplusTasks:
    """Links each remote task to the unlinked stored task with its key, and classifies the others."""
    surplus = _SurplusTasks()
    for remote_id, key in key_by_remote_id.items():
        if session.get(PendingRemoteDeletion, key):
            surplus.erased_task_ids.append(remote_id)
            continue
        task = remote_tasks.find_task_by_key(session, key)
        if task is None:
            if project.is_restored and _TASK_KEY_PATTERN.fullmatch(str(key)):
                surplus.post_backup_task_ids.append(remote_id)
        elif task.remote_id is None:
            task.project_id = project.id
            task.remote_id = remote_id
            task.withdrawn = False
            # The task may already have annotations that the cursor has passed.
            session.get_one(LabelStudioProject, project.id).sync_cursor = MIN_TIMESTAMP
        else:
            surplus.duplicate_task_ids.append(remote_id)
    return surplus


def _delete_surplus_tasks(client: LabelStudioClient, surplus: _SurplusTasks) -> None:
    for remote_id in surplus.erased_task_ids:
        client.delete_task(remote_id)
    for remote_id in surplus.duplicate_task_ids:
        client.delete_task_if_unannotated(remote_id)
    for remote_id in surplus.post_backup_task_ids:
        client.replace_task_image(remote_id, EMPTY_IMAGE_URL)
        client.delete_task_if_unannotated(remote_id)
