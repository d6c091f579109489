"""The cached features and the stored entities of a workspace's images, for one encoder."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched, chain, islice
from typing import Self

from torch import Tensor

from connectors.media.images import ImageSource
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.core.progress import show_progress
from hitl.datasets.availability import mark_unavailable
from hitl.datasets.image_loader import list_stored_images
from hitl.inference.encoder_loading import EncoderConfig
from hitl.inference.entity_search import EntitySearch, list_entity_columns
from hitl.inference.feature_caches import bind_unversioned_cache, open_cache
from hitl.inference.feature_extractor import ExtractionItem, FeatureExtractor
from hitl.inference.model_spec import ModelSpec, create_default_spec
from hitl.storage.repositories.entities import iter_extraction_states, iter_extractions, save_extractions
from hitl.storage.repositories.images import get_content_hashes, get_image_ids_by_hash
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.training_data import list_labeled_hashes_without_file
from hitl.storage.tables import Image
from scheduler.ray_backend import map_distributed
from training.common.entities import DetectedEntity
from training.encoders.base import ImageEncoder
from training.features.cache import DamagedShardError, FeatureCache
from training.features.quantization import QuantizedFeatures
from training.features.types import Features

SHARD_SIZE = 64  # images


@dataclass(frozen=True, eq=False)
class FeatureStore:
    """`extract_and_cache`, `repair_shards` and `ensure_cached` require the write lock. No other method writes."""

    context: WorkspaceContext
    spec: ModelSpec
    extractor: FeatureExtractor
    cache: FeatureCache

    @classmethod
    def open(cls, context: WorkspaceContext, spec: ModelSpec) -> Self:
        entity_search = EntitySearch.from_context(context) if spec.uses_encoder_component else EntitySearch()
        config = EncoderConfig.from_spec(context, spec)
        extractor = FeatureExtractor(config, entity_search, list_entity_columns(context.taxonomy))
        return cls(context, spec, extractor, open_cache(context, spec, extractor.encoder))

    @classmethod
    def open_default(cls, context: WorkspaceContext) -> Self:
        """Opens the store of the configured encoder, without fine-tuning."""
        return cls.open(context, create_default_spec(context))

    @classmethod
    def open_active(cls, context: WorkspaceContext) -> Self:
        """Opens the store of the active model's encoder or, without a model, the default one."""
        with context.database.read_transaction() as session:
            model = get_active_model(session)
        return cls.open(context, ModelSpec.from_stored(model.spec)) if model else cls.open_default(context)

    def with_entity_columns(self, entity_columns: tuple[str, ...]) -> Self:
        """Returns a copy whose features fit a head with these entity columns."""
        return replace(self, extractor=replace(self.extractor, entity_columns=entity_columns))

    @property
    def encoder(self) -> ImageEncoder:
        return self.extractor.encoder

    def load_entities(self, content_hashes: Sequence[str]) -> dict[str, list[DetectedEntity]]:
        """Returns entities by content hash, omitting the images that need a new extraction."""
        search = self.extractor.entity_search
        if not search.entity_types:
            return {content_hash: [] for content_hash in content_hashes}
        with self.context.database.read_transaction() as session:
            return {
                content_hash: [DetectedEntity.from_stored(entity) for entity in entities]
                for content_hash, searched_types, entities in iter_extractions(session, content_hashes)
                if search.is_covered_by(searched_types)
            }

    def load_quantized(self, content_hashes: Sequence[str]) -> QuantizedFeatures:
        """If the cache lacks any of the features, they are computed from the image files, and not stored."""
        with suppress(DamagedShardError):
            if self._is_cached(content_hashes):
                return self.cache.load(content_hashes)
        return self._recompute_features(content_hashes)

    def load_pooled(self, content_hashes: Sequence[str]) -> Tensor:
        """Returns float32 vectors of shape (images, width), without reading the patches from the cache."""
        with suppress(DamagedShardError):
            if self._is_cached(content_hashes):
                return self.cache.load_pooled(content_hashes).float()
        return self._recompute_features(content_hashes).pooled.float()

    def load_features(self, content_hashes: Sequence[str]) -> Features:
        entities_by_hash = self.load_entities(content_hashes)
        entities_by_image = [entities_by_hash.get(content_hash, []) for content_hash in content_hashes]
        return self.extractor.build_features(self.load_quantized(content_hashes), entities_by_image)

    def find_uncached_image_ids(self, images: Sequence[Image] | None = None) -> list[int]:
        """Returns the images, of `images` or of all, that have a file and lack features or entities."""
        search = self.extractor.entity_search
        image_ids = None if images is None else [image.id for image in images]
        with self.context.database.read_transaction() as session:
            return sorted(
                image_id
                for image_id, content_hash, searched_types in iter_extraction_states(session, image_ids)
                if content_hash not in self.cache or not search.is_covered_by(searched_types)
            )

    def count_missing_images(self) -> int:
        """Returns the number of labeled images that have neither a file nor cached features."""
        with self.context.database.read_transaction() as session:
            content_hashes = list_labeled_hashes_without_file(session)
        return sum(content_hash not in self.cache for content_hash in content_hashes)

    def create_item(
        self, sources: Sequence[ImageSource], content_hash: str, entities: list[DetectedEntity] | None
    ) -> ExtractionItem:
        """Returns a stored image's item, with its cached features if they are readable."""
        features = None
        with suppress(DamagedShardError):
            if content_hash in self.cache:
                features = self.cache.load([content_hash])
        return ExtractionItem(sources, content_hash, features=features, entities=entities)

    def extract_items(self, batches: Iterable[Sequence[ExtractionItem]]) -> Iterator[ExtractionItem]:
        """Completes the items in order, in this process or on the Ray cluster."""
        ray_address = self.context.settings.compute.ray
        if ray_address:
            return chain.from_iterable(map_distributed(self.extractor.extract_batch, batches, ray_address))
        return self.extractor.iter_extracted(batches)

    def extract_images(self, image_ids: Sequence[int]) -> Iterator[ExtractionItem]:
        """Yields the features and entities of stored images, from the cache or their files. Skips erased images."""
        return self.extract_items(map(self._create_items, batched(image_ids, 2 * self.extractor.batch_size)))

    def extract_and_cache(self, image_ids: Sequence[int]) -> None:
        """Stores the images' features and entities, and marks unreadable files as unavailable."""
        bind_unversioned_cache(self.context, self.spec, self.encoder)
        results = zip(image_ids, self.extract_images(image_ids), strict=True)
        with show_progress("Encoding images", len(image_ids)) as advance:
            while item_by_image_id := dict(islice(results, SHARD_SIZE)):
                self._save_features(item_by_image_id.values())
                self._save_entities(item_by_image_id)
                unreadable_ids = [image_id for image_id, item in item_by_image_id.items() if item.error]
                if unreadable_ids:
                    mark_unavailable(self.context.database, unreadable_ids)
                advance(len(item_by_image_id))
        self.cache.remove_known_damaged()

    def repair_shards(self, content_hashes: Sequence[str]) -> None:
        """Encodes again the images of any damaged shard among those that hold `content_hashes`."""
        if damaged_hashes := self.cache.verify(content_hashes):
            self.extract_and_cache(self._find_image_ids(damaged_hashes))

    def ensure_cached(self, images: Sequence[Image]) -> list[Image]:
        """Encodes the uncached images, and returns `images` without those that have neither features nor a file."""
        self.repair_shards([image.content_hash for image in images])
        self.extract_and_cache(self.find_uncached_image_ids(images))
        return [image for image in images if image.content_hash in self.cache]

    def _is_cached(self, content_hashes: Sequence[str]) -> bool:
        return all(content_hash in self.cache for content_hash in content_hashes)

    def _recompute_features(self, content_hashes: Sequence[str]) -> QuantizedFeatures:
        items = self.extract_images(self._find_image_ids(content_hashes))
        features_by_hash = {item.content_hash: item.features for item in items if item.features is not None}
        if missing_count := len(set(content_hashes).difference(features_by_hash)):
            raise HitlError(
                f"{missing_count} images have neither readable features nor a file. Run `hitl doctor`, then try again."
            )
        return QuantizedFeatures.concatenate([features_by_hash[content_hash] for content_hash in content_hashes])

    def _find_image_ids(self, content_hashes: Sequence[str]) -> list[int]:
        with self.context.database.read_transaction() as session:
            return list(get_image_ids_by_hash(session, content_hashes).values())

    def _create_items(self, image_ids: Sequence[int]) -> list[ExtractionItem]:
        with self.context.database.read_transaction() as session:
            hash_by_image_id = get_content_hashes(session, image_ids)
            images = list_stored_images(session, [image_id for image_id in image_ids if image_id in hash_by_image_id])
        entities_by_hash = self.load_entities([image.content_hash for image in images])
        return [
            self.create_item(image.sources, image.content_hash, entities_by_hash.get(image.content_hash))
            for image in images
        ]

    def _save_features(self, items: Iterable[ExtractionItem]) -> None:
        new_features = {
            item.content_hash: item.features
            for item in items
            if item.content_hash and item.features is not None and item.content_hash not in self.cache
        }
        if new_features:
            self.cache.add(list(new_features), QuantizedFeatures.concatenate(list(new_features.values())))

    def _save_entities(self, item_by_image_id: dict[int, ExtractionItem]) -> None:
        stored_entities = self.load_entities([str(item.content_hash) for item in item_by_image_id.values()])
        new_entities = {
            image_id: [entity.to_stored() for entity in item.entities or []]
            for image_id, item in item_by_image_id.items()
            if not item.error and item.content_hash not in stored_entities
        }
        with self.context.database.write_transaction() as session:
            save_extractions(session, self.extractor.entity_search.to_stored(), new_entities)
