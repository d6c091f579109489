"""Erases images and raters: their rows, then their files and models, then their tasks on the server."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from hitl.context import WorkspaceContext
from hitl.core.errors import USER_FACING_ERRORS, HitlError
from hitl.governance.erasure_cleanup import count_pending_remote_deletions, finish_erasures, has_pending_erasures
from hitl.governance.erasure_targets import ErasureRequest, ErasureTargets, resolve_targets
from hitl.governance.retention import find_expired_images
from hitl.governance.row_deletion import delete_image_rows, delete_rater_rows
from hitl.raters.accounts import get_rater_by_name
from hitl.schemas.audit import AuditAction
from hitl.schemas.results import ErasureResult
from hitl.storage.database import Session
from hitl.storage.erasure_ledger import ErasureLedger
from hitl.storage.repositories.audit import list_derived_files, list_exports_since
from hitl.storage.repositories.images import list_images_by_hash
from hitl.storage.repositories.source_files import list_files_of_images, list_paths_in_groups
from scheduler.executors import Executor

if TYPE_CHECKING:
    from hitl.annotation.synchronizer import LabelStudioSynchronizer

_EMPTY_REQUEST = ErasureRequest()

log = logging.getLogger(__name__)


def erase(
    context: WorkspaceContext,
    executor: Executor[WorkspaceContext],
    synchronizer: LabelStudioSynchronizer | None,
    request: ErasureRequest = _EMPTY_REQUEST,
) -> ErasureResult:
    """Erases what `request` names and what has expired, and completes any interrupted erasure.

    Args:
        executor: Runs the cleanup, which may refit a model.
        synchronizer: Without an open one, one is opened only if there are tasks to delete.
    """
    targets = _resolve_with_expired(context, request)
    _check_confirmed(targets)
    with synchronizer.lock if synchronizer else nullcontext():  # or one of the tasks could be uploading
        summary = _delete_rows(context, targets, request.rater_names)
    cleanup_result = executor(finish_erasures)
    if count_pending_remote_deletions(context):
        _delete_remote_tasks(context, synchronizer)
    return replace(
        summary,
        images=cleanup_result.images,
        receipt=cleanup_result.receipt,
        copies=cleanup_result.copies,
        retired_models=cleanup_result.retired_models,
        tasks_left=count_pending_remote_deletions(context),
    )


def preview_erasure(context: WorkspaceContext, request: ErasureRequest) -> ErasureResult:
    """Returns what `erase` would erase, and changes nothing."""
    targets = _resolve_with_expired(context, request)
    with context.database.read_transaction() as session:
        for name in request.rater_names:
            get_rater_by_name(session, name)  # raises for an unknown name
        return replace(_summarize_targets(session, targets), dry_run=True)


def resume_pending_erasures(context: WorkspaceContext) -> None:
    """Erases expired images and completes any interrupted erasure, except on the server."""
    _delete_rows(context, _resolve_with_expired(context, _EMPTY_REQUEST), rater_names=())
    if has_pending_erasures(context):
        finish_erasures(context)


def _resolve_with_expired(context: WorkspaceContext, request: ErasureRequest) -> ErasureTargets:
    targets = resolve_targets(context, request)
    targets.content_hashes |= find_expired_images(context)
    return targets


def _check_confirmed(targets: ErasureTargets) -> None:
    if paths := targets.unconfirmed_paths:
        raise HitlError(
            f"{len(paths)} files elsewhere hold the same images, such as {paths[0]}. "
            "Nothing was erased. --everywhere erases these images and their labels; --dry-run lists them."
        )
    if (paths := targets.retained_paths) and not targets.content_hashes:
        raise HitlError(
            f"The images have moved to {len(paths)} other paths, such as {paths[0]}. Nothing was erased. "
            "To erase them and their labels, name the new paths or add --everywhere."
        )
    if paths := targets.unnamed_paths:
        log.warning("Erasing images that %d other files hold too, such as %s", len(paths), paths[0])


def _delete_rows(context: WorkspaceContext, targets: ErasureTargets, rater_names: Sequence[str]) -> ErasureResult:
    ledger = ErasureLedger(context.paths.erasure_directory)
    with context.database.write_transaction() as session:
        summary = _summarize_targets(session, targets)
        for name in dict.fromkeys(rater_names):
            delete_rater_rows(session, ledger, get_rater_by_name(session, name))
        delete_image_rows(session, ledger, targets)
    return summary


def _summarize_targets(session: Session, targets: ErasureTargets) -> ErasureResult:
    """Returns what erasing the targets would delete and leave."""
    images = list_images_by_hash(session, targets.content_hashes)
    image_ids = {image.id for image in images}
    group_members = list_paths_in_groups(session, {image.duplicate_group for image in images})
    copies = list_exports_since(session, min(image_ids)) if images else []
    for image in images:
        copies += list_derived_files(session, image.id, AuditAction.REDACTED_COPY)
    return ErasureResult(
        images=len(images),
        receipt=None,
        copies=copies,
        retired_models=[],
        near_duplicates=sorted(path for path, image_id in group_members if image_id not in image_ids),
        paths=sorted(file.path for file in list_files_of_images(session, image_ids)),
        elsewhere=targets.unnamed_paths,
        kept=targets.retained_paths,
    )


def _delete_remote_tasks(context: WorkspaceContext, synchronizer: LabelStudioSynchronizer | None) -> None:
    """An unreachable server causes a warning, and the deletions stay pending."""
    from hitl.annotation.synchronizer import LabelStudioSynchronizer  # loads the Label Studio SDK

    try:
        with nullcontext(synchronizer) if synchronizer else LabelStudioSynchronizer.open(context) as open_synchronizer:
            open_synchronizer.synchronize()
    except USER_FACING_ERRORS as error:
        log.warning("%s Its tasks are deleted by the next `hitl forget`, `round` or `up`", error)
