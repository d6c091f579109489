"""An erasure's second phase: the receipt, files, features and models. It is idempotent, so a crash loses nothing."""

from collections.abc import Sequence
from pathlib import Path

from hitl.context import WorkspaceContext
from hitl.schemas.results import ErasureResult
from hitl.storage.erasure_ledger import ErasureLedger, deserialize_copy
from hitl.storage.repositories.audit import list_exports_since
from hitl.storage.repositories.erasures import clear_failure_messages
from hitl.storage.repositories.remote_tasks import get_staging_directory_name
from hitl.storage.repositories.rows import count_rows, delete_all_rows, list_rows
from hitl.storage.tables import PendingErasure, PendingRemoteDeletion
from hitl.storage.upgrade import delete_snapshot


def has_pending_erasures(context: WorkspaceContext) -> bool:
    with context.database.read_transaction() as session:
        return count_rows(session, PendingErasure) > 0


def count_pending_remote_deletions(context: WorkspaceContext) -> int:
    with context.database.read_transaction() as session:
        return count_rows(session, PendingRemoteDeletion)


def finish_erasures(context: WorkspaceContext) -> ErasureResult:
    """Completes every pending erasure, except on the Label Studio server."""
    with context.database.read_transaction() as session:
        erasures = list_rows(session, PendingErasure)
        task_keys = [deletion.key for deletion in list_rows(session, PendingRemoteDeletion)]
        image_ids = {erasure.image_id for erasure in erasures if erasure.image_id}
        copies = list_exports_since(session, min(image_ids, default=0)) if erasures else []
    copies += [deserialize_copy(fields) for erasure in erasures for fields in erasure.copies]
    receipt_path = None
    if erasures:
        keyed_hashes = {keyed_hash for erasure in erasures for keyed_hash in erasure.keyed_hashes}
        receipt_path = str(ErasureLedger(context.paths.erasure_directory).write_receipt(keyed_hashes, copies))
        delete_snapshot(context.paths)
        _delete_staged_images(context, task_keys)
        _delete_overlays([Path(path) for erasure in erasures for path in erasure.overlay_paths])
    retired_model_ids = []
    if image_ids:
        from hitl.governance.unlearning import unlearn_images  # loads torch

        retired_model_ids = unlearn_images(context, image_ids, {erasure.content_hash for erasure in erasures})
    context.paths.failure_log_file.unlink(missing_ok=True)  # a traceback may name a file
    with context.database.write_transaction() as session:
        clear_failure_messages(session)
        delete_all_rows(session, PendingErasure)
    context.database.purge_deleted_pages()
    return ErasureResult(images=len(image_ids), receipt=receipt_path, copies=copies, retired_models=retired_model_ids)


def _delete_staged_images(context: WorkspaceContext, task_keys: Sequence[str]) -> None:
    if not task_keys:
        return
    with context.database.read_transaction() as session:
        directory_name = get_staging_directory_name(session)
    roots = [context.paths.label_studio_directory / "files"]
    if context.settings.label_studio.shared_folder:
        roots.append(Path(context.settings.label_studio.shared_folder))
    for root in roots:
        directory = root / directory_name
        paths = list(directory.glob(".*.part"))
        paths += [directory / f"{key}.jpg" for key in task_keys]
        for path in paths:
            path.unlink(missing_ok=True)


def _delete_overlays(overlay_paths: Sequence[Path]) -> None:
    """Each overlay has its saliency map beside it."""
    for path in overlay_paths:
        path.unlink(missing_ok=True)
        path.with_suffix(".npy").unlink(missing_ok=True)
