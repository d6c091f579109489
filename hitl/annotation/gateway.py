"""Handles the calls that the built-in server's authorization middleware makes for each request of a rater."""

import random
from enum import StrEnum
from typing import Any

from connectors.labelstudio.client import RemoteAnnotation
from connectors.labelstudio.forms import Form
from hitl.annotation.collector import process_new_annotations, record_annotation
from hitl.annotation.rater_pages import PageRequest, get_allowed_project_ids, handle_page_request
from hitl.context import WorkspaceContext
from hitl.raters.accounts import BUILT_IN_SERVER, format_account, get_or_create_rater
from hitl.raters.assignment import assign_next_task
from hitl.schemas.enums import TaskPurpose
from hitl.storage.database import Session
from hitl.storage.repositories.assignments import find_pending_assignment
from hitl.storage.repositories.raters import find_rater_by_account
from hitl.storage.repositories.remote_tasks import find_active_task, find_task_by_key, list_active_projects
from hitl.storage.tables import Rater, TaskAssignment, utc_now


class GatewayCall(StrEnum):
    """The values, like the calls' field names, belong to the protocol of connectors/labelstudio/site."""

    LIST_PROJECTS = "projects"
    AUTHORIZE_IMAGE = "may_see"
    AUTHORIZE_ANNOTATION = "may_answer"
    ASSIGN_TASK = "next_task"
    STORE_ANNOTATION = "answered"
    RENDER_PAGE = "page"


_READ_ONLY_CALLS = (GatewayCall.LIST_PROJECTS, GatewayCall.AUTHORIZE_IMAGE, GatewayCall.AUTHORIZE_ANNOTATION)


class RaterGateway:
    def __init__(self, context: WorkspaceContext) -> None:
        self._context = context
        self._rng = random.SystemRandom()

    def handle_call(self, call: str, **fields: Any) -> object:
        """Handles one call in one transaction, and returns its JSON result. None denies the request."""
        database = self._context.database
        transaction = database.read_transaction() if call in _READ_ONLY_CALLS else database.write_transaction()
        with transaction as session:
            return self._dispatch(session, GatewayCall(call), fields)

    def _dispatch(self, session: Session, call: GatewayCall, fields: dict[str, Any]) -> object:
        if call is GatewayCall.STORE_ANNOTATION:
            self._store_annotation(session, fields["task"], fields["annotation"])
            return None
        rater = find_rater_by_account(session, format_account(BUILT_IN_SERVER, fields["account"]))
        if call is GatewayCall.RENDER_PAGE:
            request = PageRequest(rater, fields["path"], fields["query"], is_post=fields["posted"] is not None)
            return handle_page_request(session, self._context, request).to_message()
        if rater is None or rater.ban_reason:
            return None
        match call:
            case GatewayCall.LIST_PROJECTS:
                return list(get_allowed_project_ids(session, rater).values())
            case GatewayCall.AUTHORIZE_IMAGE:
                return _can_view_image(session, rater, fields["file"])
            case GatewayCall.AUTHORIZE_ANNOTATION:
                return _get_assignment_age_seconds(session, rater, fields["task"])
            case GatewayCall.ASSIGN_TASK:
                return self._assign_task(session, rater, fields["project"])

    def _assign_task(self, session: Session, rater: Rater, remote_project_id: int) -> int | None:
        """Returns the remote id of the rater's next task."""
        for project in list_active_projects(session):
            if project.remote_id == remote_project_id:
                task = assign_next_task(session, self._context.settings, rater, Form(project.form), self._rng)
                return task.remote_id if task else None
        return None

    def _store_annotation(self, session: Session, remote_task_id: int, response: dict[str, Any]) -> None:
        task = find_active_task(session, remote_task_id)
        if task is None:
            return
        annotation = RemoteAnnotation.from_response(response)
        rater = get_or_create_rater(session, BUILT_IN_SERVER, annotation.author_id)
        record_annotation(session, task, rater, annotation)
        process_new_annotations(session, self._context, [task.image_id], [rater.id])


def _can_view_image(session: Session, rater: Rater, staged_path: str) -> bool:
    """Allows the image of a task that the rater may still annotate, and those of their training tasks."""
    task = find_task_by_key(session, staged_path.rpartition("/")[2].removesuffix(".jpg"))
    if task is None:
        return False
    if find_pending_assignment(session, rater, task.id):
        return True
    if task.purpose != TaskPurpose.TRAINING or task.withdrawn or task.sensitive:
        return False
    return session.get(TaskAssignment, (task.id, rater.id)) is not None


def _get_assignment_age_seconds(session: Session, rater: Rater, remote_task_id: int) -> float | None:
    """Returns the annotation's duration so far, or None if the rater may not annotate the task."""
    task = find_active_task(session, remote_task_id)
    assignment = find_pending_assignment(session, rater, task.id) if task else None
    return (utc_now() - assignment.assigned_at).total_seconds() if assignment else None
