"""Images, their signatures and their duplicate groups."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from itertools import batched

from sqlmodel import Session, col, exists, func, select, update

from hitl.schemas.enums import Split
from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT, count_rows
from hitl.storage.tables import Image, ImageSignature, Label, SourceFile, Task

_IS_LINKED = col(Image.id).in_(select(SourceFile.image_id).where(col(SourceFile.image_id).is_not(None)))
_NEEDS_SIGNATURE = ~exists().where(col(ImageSignature.image_id) == Image.id) & _IS_LINKED


def count_images(session: Session, split: Split | None = None) -> int:
    return count_rows(session, Image, Image.split == split) if split else count_rows(session, Image)


def get_max_image_id(session: Session) -> int:
    return session.exec(select(func.max(Image.id))).one() or 0


def get_image_by_hash(session: Session, content_hash: str) -> Image | None:
    return session.exec(select(Image).where(Image.content_hash == content_hash)).first()


def get_image_ids_by_hash(session: Session, content_hashes: Iterable[str]) -> dict[str, int]:
    """Hashes that are not stored are omitted."""
    image_ids: dict[str, int] = {}
    for batch in batched(content_hashes, MAX_PARAMETER_COUNT):
        query = select(Image.content_hash, Image.id).where(col(Image.content_hash).in_(batch))
        image_ids.update(session.exec(query).all())
    return image_ids


def get_content_hashes(session: Session, image_ids: Iterable[int] | None = None) -> dict[int, str]:
    """Returns hashes by image id. Without `image_ids`, it returns those of all images."""
    query = select(Image.id, Image.content_hash)
    if image_ids is None:
        return dict(session.exec(query).all())
    content_hashes: dict[int, str] = {}
    for batch in batched(image_ids, MAX_PARAMETER_COUNT):
        content_hashes.update(session.exec(query.where(col(Image.id).in_(batch))).all())
    return content_hashes


def list_images(session: Session, image_ids: Iterable[int]) -> list[Image]:
    """Returns the images in id order."""
    images: list[Image] = []
    for batch in batched(sorted(set(image_ids)), MAX_PARAMETER_COUNT):
        images += session.exec(select(Image).where(col(Image.id).in_(batch)).order_by(col(Image.id)))
    return images


def list_images_by_hash(session: Session, content_hashes: Iterable[str]) -> list[Image]:
    images: list[Image] = []
    for batch in batched(content_hashes, MAX_PARAMETER_COUNT):
        images += session.exec(select(Image).where(col(Image.content_hash).in_(batch)))
    return images


def find_ids_by_hash_prefix(session: Session, prefix: str) -> list[int]:
    """`prefix` is lowercase hexadecimal."""
    return list(session.exec(select(Image.id).where(col(Image.content_hash).between(prefix, f"{prefix}g"))))


def find_hashes_added_before(session: Session, cutoff: datetime) -> set[str]:
    return set(session.exec(select(Image.content_hash).where(Image.added_at < cutoff)))


def has_label_or_task(session: Session, image_id: int) -> bool:
    queries = (select(table.image_id).where(table.image_id == image_id) for table in (Label, Task))
    return any(session.exec(query).first() for query in queries)


def iter_image_hashes(
    session: Session, image_ids: Iterable[int] | None = None
) -> Iterator[tuple[int, str, str | None]]:
    """Yields id, content hash and pixel hash, for `image_ids` or for all images. Format 0001 has no pixel hashes."""
    query = select(Image.id, Image.content_hash, ImageSignature.pixel_hash).outerjoin(ImageSignature)
    if image_ids is None:
        yield from session.exec(query)
        return
    for batch in batched(image_ids, MAX_PARAMETER_COUNT):
        yield from session.exec(query.where(col(Image.id).in_(batch))).all()


def find_ids_by_pixel_hash(session: Session, pixel_hash: str) -> list[int]:
    return list(session.exec(select(ImageSignature.image_id).where(ImageSignature.pixel_hash == pixel_hash)))


def find_metadata_variants(session: Session, image_ids: Iterable[int]) -> set[int]:
    """Returns the ids of the images that have the same pixels as one of `image_ids`."""
    variant_ids: set[int] = set()
    for batch in batched(image_ids, MAX_PARAMETER_COUNT):
        pixel_hashes = select(ImageSignature.pixel_hash).where(col(ImageSignature.image_id).in_(batch))
        query = select(ImageSignature.image_id).where(col(ImageSignature.pixel_hash).in_(pixel_hashes))
        variant_ids.update(session.exec(query))
    return variant_ids


def get_detail_signatures(session: Session, image_ids: Collection[int]) -> dict[int, bytes]:
    """`image_ids` holds at most `MAX_PARAMETER_COUNT` ids."""
    if not image_ids:
        return {}
    query = select(ImageSignature.image_id, ImageSignature.detail).where(col(ImageSignature.image_id).in_(image_ids))
    return dict(session.exec(query).all())


def list_ids_without_signature(session: Session, limit: int) -> list[int]:
    """Returns the lowest ids among the images that have a file and no signature."""
    return list(session.exec(select(Image.id).where(_NEEDS_SIGNATURE).order_by(col(Image.id)).limit(limit)))


def load_representative_hashes(session: Session) -> tuple[list[int], bytes]:
    """Returns the ids and the concatenated perceptual hashes of the duplicate groups' representatives.

    A group's first image represents it or, once that is erased, the next one.
    """
    group = col(Image.duplicate_group)
    has_first_image = group.in_(select(Image.content_hash).correlate(None))
    successor_ids = select(func.min(Image.id)).where(group != Image.content_hash, ~has_first_image)
    successor_ids = successor_ids.group_by(group).correlate(None)
    is_representative = (group == Image.content_hash) | col(Image.id).in_(successor_ids)
    query = select(Image.id, Image.perceptual_hash).where(is_representative, ~_NEEDS_SIGNATURE)
    image_ids = []
    perceptual_hashes = bytearray()
    for image_id, perceptual_hash in session.connection().execute(query):
        image_ids.append(image_id)
        perceptual_hashes += perceptual_hash
    return image_ids, bytes(perceptual_hashes)


def find_groups_in_both_splits(session: Session) -> set[str]:
    query = select(Image.duplicate_group).group_by(Image.duplicate_group)
    return set(session.exec(query.having(func.count(col(Image.split).distinct()) > 1)))


def rename_duplicate_group(session: Session, old_name: str, new_name: str) -> None:
    session.exec(update(Image).where(col(Image.duplicate_group) == old_name).values(duplicate_group=new_name))
