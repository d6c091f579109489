"""A model in memory: a head, with the feature store of the encoder that it was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hitl.inference.feature_extractor import FeatureExtractor
from hitl.inference.feature_store import FeatureStore
from hitl.inference.model_file import Head
from hitl.inference.training_metadata import TrainingMetadata
from hitl.storage.tables import Image
from hitl.taxonomy import PERSONAL_DATA, Taxonomy
from training.common.types import Scores
from training.evaluation.calibration import apply_calibration
from training.features.types import Features
from training.heads.inputs import HeadInputs
from training.heads.localization import LocalizationHead
from training.heads.patch import PatchHead

BATCH_SIZE = 32  # images whose dequantized features are in memory at once


@dataclass(frozen=True)
class Classifier:
    """Its predictions are calibrated probabilities of shape (images, outputs). No method writes to the workspace."""

    feature_store: FeatureStore
    head: Head
    attributes: list[str]
    localization_head: LocalizationHead | None
    training_metadata: TrainingMetadata

    @property
    def outputs(self) -> list[str]:
        return [*self.attributes, PERSONAL_DATA]

    @property
    def extractor(self) -> FeatureExtractor:
        return self.feature_store.extractor

    def list_taxonomy_columns(self, taxonomy: Taxonomy) -> list[int]:
        """Returns the columns whose attributes are still in `taxonomy`."""
        return [column for column, name in enumerate(self.attributes) if taxonomy.find(name)]

    def predict(self, features: Features) -> Scores:
        logits = self.head(*features.head_inputs).cpu().numpy()
        return apply_calibration(logits, self.training_metadata.calibration)

    def predict_cached(self, content_hashes: Sequence[str]) -> Scores:
        return self.predict(self.feature_store.load_features(content_hashes))

    def predict_out_of_fold(self, images: Sequence[Image]) -> Scores:
        """Scores cached images. Those that the head was trained on get their out-of-fold scores."""
        content_hashes = [image.content_hash for image in images]
        return self.predict_out_of_fold_by_id([image.id for image in images], content_hashes)

    def predict_out_of_fold_by_id(self, image_ids: Sequence[int], content_hashes: Sequence[str]) -> Scores:
        metadata = self.training_metadata
        ids = np.array(image_ids, np.int64)
        scores = np.full((len(ids), len(self.outputs)), np.nan, np.float32)
        is_training_image = np.isin(ids, metadata.image_ids)
        training_rows = np.searchsorted(metadata.image_ids, ids[is_training_image])
        scores[is_training_image] = metadata.out_of_fold_scores[training_rows]
        incomplete_rows = np.flatnonzero(np.isnan(scores).any(1))
        for start in range(0, len(incomplete_rows), BATCH_SIZE):
            rows = incomplete_rows[start : start + BATCH_SIZE]
            predicted = self.predict_cached([content_hashes[row] for row in rows.tolist()])
            scores[rows] = np.where(np.isnan(scores[rows]), predicted, scores[rows])
        return scores

    def predict_available(self, images: Sequence[Image]) -> tuple[list[int], Scores]:
        """Returns the ids, in ascending order, and the scores of those `images` that have features or a file."""
        store = self.feature_store
        store.cache.verify([image.content_hash for image in images])
        image_id_by_hash = {image.content_hash: image.id for image in images}
        scores_by_id = {}
        for item in store.extract_images(store.find_uncached_image_ids(images)):
            if item.content_hash and item.features is not None:
                features = self.extractor.build_features(item.features, [item.entities or []])
                scores_by_id[image_id_by_hash[item.content_hash]] = self.predict(features)[0]
        cached = [image for image in images if image.id not in scores_by_id and image.content_hash in store.cache]
        scores_by_id.update(zip([image.id for image in cached], self.predict_out_of_fold(cached), strict=True))
        image_ids = sorted(scores_by_id)
        scores = np.array([scores_by_id[image_id] for image_id in image_ids], np.float32)
        return image_ids, scores.reshape(-1, len(self.outputs))

    def load_head_inputs(self, content_hashes: Sequence[str]) -> HeadInputs:
        """Returns the precomputed inputs on which a patch head is trained."""
        assert isinstance(self.head, PatchHead)
        return HeadInputs.from_features(self.head, self.feature_store.load_features(content_hashes))
