"""Fits the PR-CNN risk head on a workspace's pool."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from hitl.core.errors import HitlError
from hitl.inference.classifier import Classifier
from hitl.schemas.enums import Split
from hitl.storage.database import Database
from hitl.storage.repositories.labels import list_labeled_images, load_label_matrix
from training.common.types import UNKNOWN, FloatArray, Labels, Scores
from training.evaluation.risk import compute_ap_pr_risk
from training.heads.risk import RiskHead

MIN_TRAINING_IMAGE_COUNT = 50


@dataclass(frozen=True)
class LabeledSplit:
    """A split's labeled images that have cached features. `scores` are out-of-fold."""

    image_ids: list[int]
    pooled: Tensor
    scores: Scores
    labels: Labels


def load_labeled_split(database: Database, classifier: Classifier, split: Split) -> LabeledSplit:
    feature_store = classifier.feature_store
    with database.read_transaction() as session:
        images = [image for image in list_labeled_images(session, split) if image.content_hash in feature_store.cache]
        image_ids = [image.id for image in images]
        labels = load_label_matrix(session, image_ids, classifier.attributes)
    if not images:
        raise HitlError(f"The {split} split has no labeled images. Add a label file, or label some.")
    pooled = feature_store.load_pooled([image.content_hash for image in images])
    return LabeledSplit(image_ids, pooled, classifier.predict_out_of_fold(images)[:, :-1], labels)


def fit_risk_head(database: Database, classifier: Classifier, ratings: FloatArray) -> RiskHead:
    """`ratings` has shape (profiles, attributes)."""
    pool = load_labeled_split(database, classifier, Split.POOL)
    image_count = len(pool.image_ids)
    if image_count < MIN_TRAINING_IMAGE_COUNT:
        raise HitlError(f"PR-CNN needs {MIN_TRAINING_IMAGE_COUNT} labeled pool images, got {image_count}. Use ap_pr.")
    # An unknown label is imputed by its probability. Treating it as absent would bias the head toward low risk.
    targets = np.where(pool.labels == UNKNOWN, pool.scores, pool.labels)
    return RiskHead.fit(pool.pooled, pool.scores, compute_ap_pr_risk(targets, ratings))
