"""Nearest-neighbor search in the pool. It imports torch when called, so it runs in a worker."""

from collections.abc import Hashable
from functools import lru_cache
from itertools import batched
from typing import TYPE_CHECKING, cast

from connectors.media.images import InMemoryImage, read_image
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.reporting.thumbnails import load_thumbnail
from hitl.schemas.dashboard import ScoredImage
from hitl.storage.repositories.reporting import get_pool_content_hashes

if TYPE_CHECKING:
    from torch import Tensor

    from hitl.inference.feature_store import FeatureStore
    from training.encoders.base import ImageEncoder, TextEmbedder, TextEncoder

type SearchQuery = str | int | InMemoryImage  # a text, a stored image's id, or an upload

_embeddings_by_key: dict[object, Tensor] = {}


def search_pool(context: WorkspaceContext, query: SearchQuery, count: int) -> list[ScoredImage]:
    """Returns the `count` nearest pool images, each with its cosine similarity."""
    from hitl.inference.feature_store import FeatureStore

    feature_store = FeatureStore.open_default(context)
    query_embedding = _embed_query(context, feature_store.encoder, query)
    image_ids, embeddings = _load_pool_embeddings(context, feature_store)
    if not image_ids:
        return []
    similarities, rows = (embeddings @ query_embedding.half()).topk(min(count, len(image_ids)))
    return [ScoredImage(image_ids[row], score) for row, score in zip(rows.tolist(), similarities.tolist(), strict=True)]


def _embed_query(context: WorkspaceContext, encoder: ImageEncoder, query: SearchQuery) -> Tensor:
    from hitl.inference.feature_extractor import MIN_DECODE_SIZE
    from training.encoders.base import TextEncoder
    from training.heads.prompts import embed_phrases

    if isinstance(query, str):
        if not isinstance(encoder, TextEncoder):
            raise HitlError(f"The encoder {encoder.model_name} cannot embed text. Search with an image.")
        return embed_phrases([query], _load_text_embedder(cast(Hashable, encoder)))[0]
    if isinstance(query, int):
        _, pixels = load_thumbnail(context, query, 2 * MIN_DECODE_SIZE)
    else:
        pixels = read_image(query, min_side=MIN_DECODE_SIZE).pixels
    return encoder.encode([pixels]).pooled[0].cpu()


@lru_cache(maxsize=1)
def _load_text_embedder(encoder: TextEncoder) -> TextEmbedder:
    """Bypasses the text cache on disk, since a query may be a person's name."""
    return encoder.load_text_embedder()


def _load_pool_embeddings(context: WorkspaceContext, feature_store: FeatureStore) -> tuple[list[int], Tensor]:
    """Returns the ids and pooled vectors of the cached pool images. The vectors are kept until that set changes."""
    import torch

    with context.database.read_transaction() as session:
        pool_hashes = get_pool_content_hashes(session)
    hash_by_id = {image_id: value for image_id, value in pool_hashes.items() if value in feature_store.cache}
    content_hashes = tuple(hash_by_id.values())
    key = (feature_store.encoder.cache_key, content_hashes)
    if key not in _embeddings_by_key:
        _embeddings_by_key.clear()
        damaged_hashes = feature_store.cache.verify(content_hashes, pooled_only=True)
        if damaged_hashes:
            return _load_pool_embeddings(context, feature_store)
        batches = [feature_store.load_pooled(batch).half() for batch in batched(content_hashes, 4096)]
        _embeddings_by_key[key] = torch.cat(batches or [torch.zeros(0)])
    return list(hash_by_id), _embeddings_by_key[key]
