"""Assigns images to groups of near-duplicates."""

from collections.abc import Mapping, Sequence

from hitl.algorithms.near_duplicates import assign_groups
from hitl.datasets.availability import mark_unavailable
from hitl.datasets.signatures import FileSignature, inspect_files
from hitl.storage.database import Database, Session
from hitl.storage.repositories.images import (
    get_detail_signatures,
    list_ids_without_signature,
    load_representative_hashes,
)
from hitl.storage.repositories.rows import update_rows, upsert_rows
from hitl.storage.repositories.source_files import list_linked_files
from hitl.storage.tables import Image, ImageSignature

BACKFILL_BATCH_SIZE = 5000


def find_representatives(session: Session, signatures: Sequence[FileSignature]) -> list[Image | int | None]:
    """Returns, for each signature, the stored image or the index of the earlier signature whose group it joins.

    None means that it starts a new group.
    """
    if not signatures:
        return []
    stored_ids, stored_hashes = load_representative_hashes(session)
    stored_count = len(stored_ids)

    def load_details(indices: list[int]) -> list[bytes | None]:
        stored_details = get_detail_signatures(session, [stored_ids[i] for i in indices if i < stored_count])
        return [
            stored_details.get(stored_ids[index]) if index < stored_count else signatures[index - stored_count].detail
            for index in indices
        ]

    new_hashes = b"".join(signature.perceptual_hash for signature in signatures)
    representatives: list[Image | int | None] = []
    for index in assign_groups(stored_hashes, new_hashes, load_details):
        if index is None:
            representatives.append(None)
        elif index < stored_count:
            representatives.append(session.get_one(Image, stored_ids[index]))
        else:
            representatives.append(index - stored_count)
    return representatives


def backfill_signatures(database: Database) -> None:
    """Computes the signatures of images from format 0001, and regroups them. Their splits do not change."""
    while True:
        with database.read_transaction() as session:
            image_ids = list_ids_without_signature(session, BACKFILL_BATCH_SIZE)
            files = list_linked_files(session, image_ids)
        if not files:
            return
        results = inspect_files([file.path for file in files])
        signatures = {
            file.image_id: result
            for file, result in zip(files, results, strict=True)
            if isinstance(result, FileSignature) and result.content_hash == file.content_hash
        }
        if signatures:
            _regroup_images(database, dict(sorted(signatures.items())))
        mark_unavailable(database, [image_id for image_id in image_ids if image_id not in signatures])


def _regroup_images(database: Database, signatures_by_id: Mapping[int, FileSignature]) -> None:
    signatures = list(signatures_by_id.values())
    with database.read_transaction() as session:
        representatives = find_representatives(session, signatures)
    image_rows = []
    signature_rows = []
    for (image_id, signature), representative in zip(signatures_by_id.items(), representatives, strict=True):
        if representative is None:
            group = signature.content_hash
        elif isinstance(representative, Image):
            group = representative.duplicate_group
        else:
            group = signatures[representative].content_hash
        image_rows.append({"id": image_id, "duplicate_group": group, "perceptual_hash": signature.perceptual_hash})
        signature_rows.append(signature.to_stored(image_id))
    with database.write_transaction() as session:
        update_rows(session, Image, image_rows)
        upsert_rows(session, ImageSignature, signature_rows)
