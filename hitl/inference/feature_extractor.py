"""Turns image files into features and entities, in three batch steps: decoding, encoding and entity extraction."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import batched
from typing import cast

import torch

from connectors.media.images import ImageSource, Pixels, UnreadableImageError, downscale_image
from hitl.datasets.image_loader import load_first_matching
from hitl.inference.components import load_ocr_engine, load_recognizers
from hitl.inference.encoder_loading import EncoderConfig, load_encoder
from hitl.inference.entity_search import EntitySearch
from scheduler.prefetch import prefetch_map
from training.common.entities import DetectedEntity, compute_entity_scores
from training.encoders.base import ImageEncoder, TextEncoder
from training.evidence.extractor import EvidenceExtractor
from training.features.quantization import QuantizedFeatures
from training.features.types import Features

MIN_DECODE_SIZE = 320  # in pixels: a large JPEG is decoded at a reduced scale, with no side below this
_MAX_DECODE_SIZE = 8 * MIN_DECODE_SIZE  # a batch of huge PNGs would exhaust the memory

type PixelLoader = Callable[[int], Pixels]  # returns an image with no side below the argument
type DecodedItem = tuple[ExtractionItem, Pixels | None]  # no pixels if the item has features or an error


@dataclass(frozen=True)
class ExtractionItem:
    """One image and the results so far. Each step fills in its own fields, unless they are set.

    Attributes:
        sources: The image is read from the first of these that matches `content_hash`.
        size: Width and height in pixels.
        error: Why the image could not be read.
    """

    sources: Sequence[ImageSource]
    content_hash: str | None = None
    size: tuple[int, int] | None = None
    features: QuantizedFeatures | None = None
    entities: list[DetectedEntity] | None = None
    error: str | None = None

    def load_pixels(self, min_side: int) -> Pixels:
        return load_first_matching(self.sources, self.content_hash, min_side).pixels


@dataclass(frozen=True)
class FeatureExtractor:
    """It holds no database and no weights, so it can be pickled for another machine.

    Attributes:
        entity_columns: The entity types of `Features.entity_scores`, as the head expects them.
    """

    config: EncoderConfig
    entity_search: EntitySearch
    entity_columns: tuple[str, ...]

    @property
    def encoder(self) -> ImageEncoder:
        return load_encoder(self.config)

    @property
    def batch_size(self) -> int:
        return 8 if self.encoder.device.type == "cpu" else 64

    def encode_images(self, images: Sequence[Pixels]) -> QuantizedFeatures:
        """Quantizes even features that are not cached, so that an image scores the same in and out of a workspace."""
        return QuantizedFeatures.from_features(self.encoder.encode(images))

    def extract_entities(self, features: QuantizedFeatures, load_pixels: PixelLoader) -> list[DetectedEntity]:
        """`features` are one image's."""
        search = self.entity_search
        encoder = self.encoder
        if not (search.entity_types and isinstance(encoder, TextEncoder)):
            return []
        extractor = _load_evidence_extractor(cast(Hashable, encoder), search.recognizer_references)
        return extractor.extract_entities(features.dequantize(encoder.device), load_pixels, search.entity_types)

    def build_features(
        self, quantized: QuantizedFeatures, entities_by_image: Sequence[Sequence[DetectedEntity]]
    ) -> Features:
        """Returns the head's input, on the encoder's device."""
        device = self.encoder.device
        entity_scores = torch.from_numpy(compute_entity_scores(entities_by_image, self.entity_columns))
        return replace(quantized.dequantize(device), entity_scores=entity_scores.to(device))

    def extract_batch(self, items: Sequence[ExtractionItem]) -> list[ExtractionItem]:
        """Returns each item with its features and entities, or with an error."""
        return list(self.iter_extracted([items]))

    def iter_extracted(self, item_groups: Iterable[Sequence[ExtractionItem]]) -> Iterator[ExtractionItem]:
        """Runs all steps in order. The next batch is decoded while this one is encoded, so a GPU does not wait."""
        batches = (batch for items in item_groups for batch in batched(items, self.batch_size))
        with ThreadPoolExecutor(torch.get_num_threads()) as thread_pool:
            for decoded_items in prefetch_map(partial(decode_batch, thread_pool), batches):
                yield from self.iter_with_entities(self.encode_batch(decoded_items))

    def encode_batch(self, decoded_items: Sequence[DecodedItem]) -> list[ExtractionItem]:
        """Adds features to the items that have pixels."""
        items = [item for item, _ in decoded_items]
        pixels_by_index = {index: pixels for index, (_, pixels) in enumerate(decoded_items) if pixels is not None}
        if pixels_by_index:
            features = self.encode_images(list(pixels_by_index.values()))
            for row, index in enumerate(pixels_by_index):
                items[index] = replace(items[index], features=features.select_rows(torch.tensor([row])))
        return items

    def iter_with_entities(self, items: Sequence[ExtractionItem]) -> Iterator[ExtractionItem]:
        """Adds entities to a batch of encoded items. OCR is slow, so each is yielded as soon as it is complete."""
        return map(self._add_entities, items)

    def _add_entities(self, item: ExtractionItem) -> ExtractionItem:
        if item.features is None or item.entities is not None:
            return item
        try:
            return replace(item, entities=self.extract_entities(item.features, item.load_pixels))
        except UnreadableImageError as error:
            return replace(item, error=str(error))


def decode_batch(thread_pool: ThreadPoolExecutor, items: Sequence[ExtractionItem]) -> list[DecodedItem]:
    """Reads the files of the items that have no features, and sets their content hash and size."""
    return list(thread_pool.map(_decode_item, items))


def _decode_item(item: ExtractionItem) -> DecodedItem:
    if item.features is not None:
        return item, None
    try:
        image = load_first_matching(item.sources, item.content_hash, MIN_DECODE_SIZE)
    except UnreadableImageError as error:
        return replace(item, error=str(error)), None
    item = replace(item, content_hash=image.content_hash, size=(image.width, image.height))
    return item, downscale_image(image.pixels, _MAX_DECODE_SIZE)


@lru_cache(maxsize=1)
def _load_evidence_extractor(encoder: TextEncoder, recognizer_references: tuple[str, ...]) -> EvidenceExtractor:
    return EvidenceExtractor(encoder, load_recognizers(recognizer_references), load_ocr_engine())
