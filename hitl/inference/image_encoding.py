"""Encodes image files, in or out of the workspace, and stores nothing about them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched

from connectors.io.files import is_remote
from connectors.media.images import ImageSource, InMemoryImage, UnreadableImageError, compute_content_hash, open_image
from hitl.context import WorkspaceContext
from hitl.core.progress import show_progress
from hitl.datasets.availability import read_stat_signature
from hitl.inference.feature_extractor import ExtractionItem
from hitl.inference.feature_store import FeatureStore
from hitl.inference.saliency_maps import SaliencyInput
from hitl.schemas.results import ImageError
from hitl.storage.database import Session
from hitl.storage.repositories.images import get_image_by_hash
from hitl.storage.repositories.source_files import get_source_file
from hitl.storage.tables import Image


@dataclass(frozen=True)
class EncodedImage:
    source: ImageSource
    content_hash: str
    width: int
    height: int
    saliency_input: SaliencyInput


def iter_encoded_images(
    context: WorkspaceContext, feature_store: FeatureStore, sources: Sequence[ImageSource]
) -> Iterator[EncodedImage | ImageError]:
    """Yields in order. An unchanged file of the workspace is not opened, and a cached image is not encoded again."""
    extractor = feature_store.extractor
    batches = (_create_items(context, feature_store, batch) for batch in batched(sources, extractor.batch_size))
    with show_progress("Scanning", len(sources)) as advance:
        for source, item in zip(sources, feature_store.extract_items(batches), strict=True):
            if item.error or item.features is None or item.size is None:
                yield ImageError(str(source), str(item.error))
            else:
                entities = item.entities or []
                features = extractor.build_features(item.features, [entities])
                saliency_input = SaliencyInput(features, entities, item.load_pixels)
                yield EncodedImage(source, str(item.content_hash), *item.size, saliency_input)
            advance(1)


def _create_items(
    context: WorkspaceContext, feature_store: FeatureStore, sources: Sequence[ImageSource]
) -> list[ExtractionItem]:
    if not len(feature_store.cache):
        return [ExtractionItem([source]) for source in sources]
    with context.database.read_transaction() as session:
        images = [_find_stored_image(session, source) for source in sources]
    entities_by_hash = feature_store.load_entities([image.content_hash for image in images if image])
    items = []
    for source, image in zip(sources, images, strict=True):
        if image:
            item = feature_store.create_item([source], image.content_hash, entities_by_hash.get(image.content_hash))
            items.append(replace(item, size=(image.width, image.height)))
        else:
            items.append(ExtractionItem([source]))
    return items


def _find_stored_image(session: Session, source: ImageSource) -> Image | None:
    """Looks up the path if the file is unchanged, or else the content hash if that needs no download."""
    if not isinstance(source, InMemoryImage):
        file = get_source_file(session, source)
        if file and file.image_id and file.stat_signature == read_stat_signature(source):
            return session.get(Image, file.image_id)
        if is_remote(source):
            return None
    with suppress(UnreadableImageError), open_image(source):
        return get_image_by_hash(session, compute_content_hash(source))
    return None
