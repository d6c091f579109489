"""The entities that were extracted from images."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from typing import Any

from sqlmodel import Session, col, delete, select

from hitl.storage.repositories.conditions import HAS_FILE
from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT, upsert_rows
from hitl.storage.tables import EntityExtraction, Image, Prediction


def iter_extractions(session: Session, content_hashes: Sequence[str]) -> Iterator[tuple[str, str, Sequence[Any]]]:
    """Yields the content hash, the searched entity types and the entities of each image that has an extraction."""
    query = select(Image.content_hash, EntityExtraction.entity_types, EntityExtraction.entities).join(EntityExtraction)
    for batch in batched(content_hashes, MAX_PARAMETER_COUNT):
        yield from session.exec(query.where(col(Image.content_hash).in_(batch)))


def iter_extraction_states(session: Session, image_ids: Sequence[int] | None) -> Iterator[Sequence[Any]]:
    """Yields the id, the content hash and the searched entity types (or None) of each image that has a file.

    Args:
        image_ids: The images to consider, or None for all.
    """
    query = select(Image.id, Image.content_hash, EntityExtraction.entity_types).outerjoin(EntityExtraction)
    query = query.where(HAS_FILE)
    if image_ids is None:
        yield from session.connection().execute(query)
        return
    for batch in batched(image_ids, MAX_PARAMETER_COUNT):
        yield from session.connection().execute(query.where(col(Image.id).in_(batch)))


def save_extractions(session: Session, entity_types: str, entities_by_image_id: Mapping[int, list[Any]]) -> None:
    """Replaces the images' extractions, and deletes their predictions, which used the previous entities."""
    rows = [
        {"image_id": image_id, "entity_types": entity_types, "entities": entities}
        for image_id, entities in entities_by_image_id.items()
    ]
    upsert_rows(session, EntityExtraction, rows)
    session.exec(delete(Prediction).where(col(Prediction.image_id).in_(entities_by_image_id)))
