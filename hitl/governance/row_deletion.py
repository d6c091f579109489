"""An erasure's first phase: one transaction deletes the rows, and records what the cleanup has to delete."""

from collections.abc import Iterable

from hitl.core.errors import HitlError
from hitl.governance.erasure_targets import ErasureTargets
from hitl.labels.derivation import derive_labels
from hitl.schemas.audit import AuditAction
from hitl.storage.database import Session
from hitl.storage.erasure_ledger import ErasureLedger, serialize_copy
from hitl.storage.repositories import erasures, images, path_history
from hitl.storage.repositories.audit import list_derived_files
from hitl.storage.tables import PendingErasure, PendingRemoteDeletion, Rater

UNKNOWN_TASKS_KEY = "tasks sent after the backup"  # a placeholder's stored `PendingRemoteDeletion.key`


def delete_image_rows(session: Session, ledger: ErasureLedger, targets: ErasureTargets) -> None:
    """Deletes the rows of the targets' images and paths."""
    pending_erasures = [_delete_image(session, ledger, content_hash) for content_hash in sorted(targets.content_hashes)]
    path_history.delete_files(session, targets.paths)
    path_history.delete_history(session, targets.paths)
    if not pending_erasures:
        return
    unused_pixel_hashes = _filter_unused_pixel_hashes(session, targets.pixel_hashes)
    pending_erasures[0].keyed_hashes += map(ledger.compute_hmac, unused_pixel_hashes)
    for erasure in pending_erasures:
        session.merge(erasure)
    # A restored project may hold later tasks of these images. The placeholder stays until the server is reconciled.
    if erasures.has_restored_projects(session):
        session.merge(PendingRemoteDeletion(key=UNKNOWN_TASKS_KEY, project_id=None, remote_id=None))


def delete_rater_rows(session: Session, ledger: ErasureLedger, rater: Rater) -> None:
    """The tasks that the rater annotated leave the server. Other raters' annotations of them stay in the database."""
    if rater.is_lead:
        raise HitlError("The lead cannot be erased.")
    keyed_tag = ledger.compute_hmac(get_rater_tag(rater))
    session.merge(PendingErasure(content_hash=keyed_tag, image_id=0, keyed_hashes=[keyed_tag], overlay_paths=[]))
    image_ids = erasures.delete_rater(session, rater)
    derive_labels(session, image_ids)


def get_rater_tag(rater: Rater) -> str:
    """Returns the rater's name in the ledger. Stored receipts depend on this format."""
    return f"rater {rater.id} {rater.name}"


def _delete_image(session: Session, ledger: ErasureLedger, content_hash: str) -> PendingErasure:
    keyed_hash = ledger.compute_hmac(content_hash)
    erasure = PendingErasure(content_hash=content_hash, image_id=0, keyed_hashes=[keyed_hash], overlay_paths=[])
    image = images.get_image_by_hash(session, content_hash)
    if not image:
        return session.get(PendingErasure, content_hash) or erasure
    erasure.image_id = image.id
    erasure.overlay_paths = [overlay.path for overlay in list_derived_files(session, image.id, AuditAction.OVERLAY)]
    erasure.copies = [serialize_copy(copy) for copy in list_derived_files(session, image.id, AuditAction.REDACTED_COPY)]
    pixel_hashes = [pixel_hash for _, _, pixel_hash in images.iter_image_hashes(session, [image.id]) if pixel_hash]
    paths = path_history.delete_image_paths(session, image.id)
    erasures.queue_image_task_deletions(session, image.id)
    session.delete(image)
    images.rename_duplicate_group(session, content_hash, keyed_hash)
    erasure.keyed_hashes += map(ledger.compute_hmac, paths + _filter_unused_pixel_hashes(session, pixel_hashes))
    return erasure


def _filter_unused_pixel_hashes(session: Session, pixel_hashes: Iterable[str]) -> list[str]:
    """Returns the hashes that no remaining image has. Only those may be blocked."""
    return [pixel_hash for pixel_hash in pixel_hashes if not images.find_ids_by_pixel_hash(session, pixel_hash)]
