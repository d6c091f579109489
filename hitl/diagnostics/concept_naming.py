"""Names patches and clusters of images by their nearest phrase in the text encoder's embedding space."""

from collections.abc import Sequence
from functools import cached_property
from importlib.resources import files

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn.functional import normalize

from hitl.context import WorkspaceContext
from hitl.inference.feature_store import FeatureStore
from training.encoders.base import TextEncoder
from training.heads.prompts import BACKGROUND_PHRASES, embed_phrases

MAX_CLUSTER_COUNT = 3
IMAGES_PER_CLUSTER = 6

_CONCEPTS = (files(__package__) / "concepts.txt").read_text(encoding="utf-8").splitlines()


class ConceptLabeler:
    """Vectors must come from its `feature_store`, which is the default encoder's if the model's cannot embed text."""

    def __init__(self, context: WorkspaceContext, model_store: FeatureStore) -> None:
        can_embed_text = isinstance(model_store.encoder, TextEncoder)
        self.feature_store = model_store if can_embed_text else FeatureStore.open_default(context)
        attributes = context.taxonomy.attributes
        self._prompts_by_attribute = {attribute.id: attribute.effective_prompts for attribute in attributes}
        phrases = [*BACKGROUND_PHRASES, *_CONCEPTS]
        for attribute in attributes:
            phrases += [attribute.effective_prompts[0], *attribute.negative_prompts]
        self._phrases = list(dict.fromkeys(phrases))

    @cached_property
    def _phrase_embeddings(self) -> Tensor:
        encoder = self.feature_store.encoder
        assert isinstance(encoder, TextEncoder)
        return embed_phrases(self._phrases, encoder.embed_texts)

    def label_vector(self, vector: Tensor, attribute_id: str) -> str:
        """Returns the nearest phrase that is not one of the attribute's prompts."""
        excluded_phrases = self._prompts_by_attribute.get(attribute_id, ())
        is_excluded = torch.tensor([phrase in excluded_phrases for phrase in self._phrases])
        similarities = self._phrase_embeddings @ vector.cpu()
        return self._phrases[int(similarities.masked_fill(is_excluded, -torch.inf).argmax())]

    def label_clusters(self, pooled: Sequence[Tensor], mean_vector: Tensor, attribute_id: str) -> list[str]:
        """Returns for each image the phrase that distinguishes its K-means cluster from `mean_vector`."""
        vectors = torch.stack(list(pooled)).cpu()
        cluster_count = min(MAX_CLUSTER_COUNT, max(1, len(vectors.unique(dim=0)) // IMAGES_PER_CLUSTER))
        clusters = KMeans(cluster_count, n_init=3, random_state=0).fit_predict(vectors.numpy())
        phrase_by_cluster = {}
        for cluster in np.unique(clusters):
            center = normalize(vectors[clusters == cluster].mean(0), dim=0)
            phrase_by_cluster[cluster] = self.label_vector(center - mean_vector / 2, attribute_id)
        return [phrase_by_cluster[cluster] for cluster in clusters]
