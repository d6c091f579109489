"""Stores new, edited and deleted annotations."""

from collections.abc import Collection
from datetime import timedelta
from enum import StrEnum

from connectors.labelstudio.client import ChangedTask, LabelStudioClient, RemoteAnnotation
from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import IMAGE_REPORTED_REASON, InvalidAnnotationError, ParsedAnnotation
from hitl.context import WorkspaceContext
from hitl.labels.derivation import derive_labels
from hitl.labels.parsing import parse_annotation
from hitl.labels.sensitivity import mark_flagged_images
from hitl.raters.accounts import get_or_create_rater
from hitl.raters.screening import screen_rater
from hitl.raters.signatures import compute_signature, get_invalid_signature
from hitl.storage.database import Session
from hitl.storage.repositories.annotations import find_annotation, list_other_annotations, withdraw_image_tasks
from hitl.storage.repositories.remote_tasks import find_project_task
from hitl.storage.repositories.tasks import update_annotation_counts
from hitl.storage.tables import SKIPPED, Annotation, Image, LabelStudioProject, Rater, Task, utc_now

# An annotation can become visible after one with a later timestamp, so changes this recent are fetched again.
CURSOR_LAG = timedelta(seconds=30)


class InvalidReason(StrEnum):
    """Stored values of `Annotation.invalid_reason`, besides those of the form's parser."""

    SKIP = SKIPPED
    EDITED_BY_OTHER_USER = "edited by someone else"
    REVIEW_BY_NON_LEAD = "a review, but not the lead's"


def collect_annotations(context: WorkspaceContext, client: LabelStudioClient, project: LabelStudioProject) -> int:
    """Stores the project's changes and derives labels in one transaction. Returns the relabeled image count."""
    assert project.remote_id
    with context.database.read_transaction() as session:
        cursor = session.get_one(LabelStudioProject, project.id).sync_cursor
    max_cursor = utc_now() - CURSOR_LAG
    changes = client.list_changed_tasks(project.remote_id, cursor)
    if not changes:
        return 0
    with context.database.write_transaction() as session:
        image_ids: set[int] = set()
        rater_ids: set[int] = set()
        for change in changes:
            task = find_project_task(session, project.id, change.id)
            if task is None:
                continue
            changed_rater_ids = _mirror_annotations(session, task, project.server, change)
            if changed_rater_ids:
                image_ids.add(task.image_id)
                rater_ids |= changed_rater_ids
        latest_update = max(change.updated_at for change in changes)
        session.get_one(LabelStudioProject, project.id).sync_cursor = min(max_cursor, latest_update)
        return process_new_annotations(session, context, image_ids, rater_ids)


def record_annotation(session: Session, task: Task, rater: Rater, remote_annotation: RemoteAnnotation) -> bool:
    """Inserts or updates an annotation, and returns whether that changed anything. A report withdraws the image."""
    stored = find_annotation(session, task.id, remote_annotation.id)
    if stored and stored.submitted_at == remote_annotation.updated_at and stored.result == remote_annotation.result:
        return False
    annotation = _build_annotation(task, rater, remote_annotation)
    if stored:
        stored.sqlmodel_update(annotation.model_dump(exclude={"id"}))
    else:
        session.add(annotation)
    update_annotation_counts(session, [task.id])
    if annotation.invalid_reason == IMAGE_REPORTED_REASON:
        session.get_one(Image, task.image_id).reported = True
        withdraw_image_tasks(session, task.image_id)
    return True


def process_new_annotations(
    session: Session, context: WorkspaceContext, image_ids: Collection[int], rater_ids: Collection[int]
) -> int:
    """Screens the raters, marks sensitive images and derives labels. Returns the relabeled image count."""
    for rater_id in rater_ids:
        screen_rater(session, session.get_one(Rater, rater_id), context.settings.raters.fastest_seconds)
    mark_flagged_images(session, context.taxonomy, list(image_ids))
    return derive_labels(session, image_ids)


def _mirror_annotations(session: Session, task: Task, server: str, change: ChangedTask) -> set[int]:
    """Makes the task's annotations equal the server's, and returns the ids of the raters whose annotations differed."""
    rater_ids = set()
    for remote_annotation in change.annotations:
        rater = get_or_create_rater(session, server, remote_annotation.author_id)
        if record_annotation(session, task, rater, remote_annotation):
            rater_ids.add(rater.id)
    # The built-in server also reports each annotation at once, so a stored one can be newer than `change`.
    remote_ids = [remote_annotation.id for remote_annotation in change.annotations]
    for deleted in list_other_annotations(session, task.id, remote_ids, submitted_by=change.updated_at):
        session.delete(deleted)
        update_annotation_counts(session, [task.id])
        rater_ids.add(deleted.rater_id)
    return rater_ids


def _build_annotation(task: Task, rater: Rater, remote_annotation: RemoteAnnotation) -> Annotation:
    invalid_reason = None
    try:
        signature = compute_signature(task, _validate_annotation(task, rater, remote_annotation))
    except InvalidAnnotationError as error:
        invalid_reason = str(error)
        signature = get_invalid_signature(invalid_reason)
    return Annotation(
        task_id=task.id,
        remote_id=remote_annotation.id,
        rater_id=rater.id,
        result=remote_annotation.result,
        invalid_reason=invalid_reason,
        response_signature=str(signature),
        duration_seconds=remote_annotation.duration_seconds,
        submitted_at=remote_annotation.updated_at,
    )


def _validate_annotation(task: Task, rater: Rater, remote_annotation: RemoteAnnotation) -> ParsedAnnotation:
    """Raises `InvalidAnnotationError` with the reason why the annotation casts no votes."""
    if remote_annotation.skipped:
        raise InvalidAnnotationError(InvalidReason.SKIP)
    if remote_annotation.editor_id not in (None, remote_annotation.author_id):
        raise InvalidAnnotationError(InvalidReason.EDITED_BY_OTHER_USER)
    if task.form == Form.REVIEW and not rater.is_lead:
        raise InvalidAnnotationError(InvalidReason.REVIEW_BY_NON_LEAD)
    return parse_annotation(task, remote_annotation.result, task.has_content_warning)
