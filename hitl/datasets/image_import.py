"""Registers the files that the user added, and then reads them into images with a duplicate group and a split."""

from collections.abc import Container, Mapping, Sequence
from itertools import batched
from pathlib import Path

from connectors.io.files import resolve_path
from hitl.context import WorkspaceContext
from hitl.datasets.availability import FileError, delete_stale_paths, read_stat_signature
from hitl.datasets.duplicate_groups import backfill_signatures, find_representatives
from hitl.datasets.signatures import FileSignature, inspect_files
from hitl.datasets.splits import get_default_split, set_provided_split
from hitl.schemas.results import AddResult, RejectedFile
from hitl.storage.database import Database, Session
from hitl.storage.erasure_ledger import ErasureLedger
from hitl.storage.repositories.images import get_image_ids_by_hash
from hitl.storage.repositories.path_history import delete_files, link_files
from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT, update_rows, upsert_rows
from hitl.storage.repositories.source_files import get_file_states
from hitl.storage.tables import Image, ImageSignature, SourceFile


def register_files(database: Database, paths: Sequence[Path]) -> tuple[list[str], AddResult]:
    """Marks new, changed and previously rejected files as unread, and returns them. The rest count as duplicates."""
    stat_signatures = {str(path): read_stat_signature(path) for path in paths if _is_utf8(path)}
    unread_paths: list[str] = []
    for batch in batched(stat_signatures, MAX_PARAMETER_COUNT):
        with database.write_transaction() as session:
            states = get_file_states(session, batch)
            rows = []
            for path in batch:
                stored_signature, image_id, last_image_id = states.get(path, ("", None, None))
                is_unchanged_or_unreachable = stat_signatures[path] in (stored_signature, "")
                if not (image_id and is_unchanged_or_unreachable):
                    rows.append({"path": path, "stat_signature": "", "last_image_id": image_id or last_image_id})
                    unread_paths.append(path)
            upsert_rows(session, SourceFile, rows)
    rejected_files = [
        RejectedFile(ascii(str(path)), "its name is not UTF-8: rename it") for path in paths if not _is_utf8(path)
    ]
    return unread_paths, AddResult(duplicates=len(stat_signatures) - len(unread_paths), rejected=rejected_files)


def import_images(context: WorkspaceContext, paths: Sequence[str], splits: Mapping[str, str] = {}) -> AddResult:
    """Decodes registered files and stores their images. `splits` has those that a label file provides, by path."""
    database = context.database
    backfill_signatures(database)
    stat_signatures = {path: read_stat_signature(resolve_path(path)) for path in paths}
    results = dict(zip(paths, inspect_files(paths), strict=True))
    signatures = {path: result for path, result in results.items() if isinstance(result, FileSignature)}
    errors = {path: result.reason for path, result in results.items() if isinstance(result, RejectedFile)}

    ledger = ErasureLedger(context.paths.erasure_directory)
    with database.read_transaction() as session:
        stored_ids = get_image_ids_by_hash(session, [signature.content_hash for signature in signatures.values()])
        erased_paths = [path for path, signature in signatures.items() if _is_erased(signature, ledger, stored_ids)]
        for path in erased_paths:
            errors[path] = FileError.ERASED.value
            del signatures[path]
        new_signatures = {path: item for path, item in signatures.items() if item.content_hash not in stored_ids}
        new_images = _create_images(session, new_signatures, splits, context.settings.intake.test_share)

    with database.write_transaction() as session:
        new_ids = _insert_images(session, new_images, new_signatures)
        ids_by_hash = stored_ids | new_ids
        ids_by_path = {path: ids_by_hash[signature.content_hash] for path, signature in signatures.items()}
        link_files(session, ids_by_path, stat_signatures)
        rows = [{"path": path, "stat_signature": stat_signatures[path], "error": errors[path]} for path in errors]
        update_rows(session, SourceFile, rows)
        delete_files(session, erased_paths)
    delete_stale_paths(database, {ids_by_path[path]: path for path in signatures if path not in new_signatures})
    return AddResult(
        added=len(new_images),
        duplicates=len(signatures) - len(new_images),
        rejected=[RejectedFile(path, errors[path]) for path in paths if path in errors],
    )


def _is_erased(signature: FileSignature, ledger: ErasureLedger, stored_hashes: Container[str]) -> bool:
    if signature.content_hash in ledger:
        return True
    return signature.pixel_hash in ledger and signature.content_hash not in stored_hashes


def _create_images(
    session: Session, signatures: Mapping[str, FileSignature], splits: Mapping[str, str], test_fraction: float
) -> list[Image]:
    """An image joins its near-duplicate's group and, unless `splits` has its path, that image's split."""
    images_by_hash: dict[str, Image] = {}
    for path, signature in signatures.items():
        if signature.content_hash not in images_by_hash:
            images_by_hash[signature.content_hash] = _create_image(signature)
        image = images_by_hash[signature.content_hash]
        if path in splits and not image.provided_split:
            set_provided_split(image, splits[path])
    # Images with a provided split come first, so that their near-duplicates inherit it.
    images = sorted(images_by_hash.values(), key=lambda image: not image.provided_split)
    signatures_by_hash = {signature.content_hash: signature for signature in signatures.values()}
    representatives = find_representatives(session, [signatures_by_hash[image.content_hash] for image in images])
    for image, representative in zip(images, representatives, strict=True):
        if representative is None:
            image.split = image.split or get_default_split(image.content_hash, test_fraction).value
            continue
        first_image = representative if isinstance(representative, Image) else images[representative]
        image.duplicate_group = first_image.duplicate_group
        image.split = image.split or first_image.split
    return list(images_by_hash.values())


def _create_image(signature: FileSignature) -> Image:
    """Returns an image that is alone in its group, and has no split yet."""
    return Image(
        content_hash=signature.content_hash,
        width=signature.width,
        height=signature.height,
        perceptual_hash=signature.perceptual_hash,
        duplicate_group=signature.content_hash,
        split="",
    )


def _insert_images(
    session: Session, images: Sequence[Image], signatures: Mapping[str, FileSignature]
) -> dict[str, int]:
    """Returns the new ids by content hash."""
    session.add_all(images)
    session.flush()
    signatures_by_hash = {signature.content_hash: signature for signature in signatures.values()}
    upsert_rows(
        session, ImageSignature, [signatures_by_hash[image.content_hash].to_stored(image.id) for image in images]
    )
    return {image.content_hash: image.id for image in images}


def _is_utf8(path: Path) -> bool:
    """Python decodes other bytes in a file name as surrogates."""
    return not any("\ud800" <= character <= "\udfff" for character in str(path))
