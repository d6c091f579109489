"""Keeps the stored predictions up to date with the active model."""

from itertools import batched, islice

import numpy as np

from hitl.context import WorkspaceContext
from hitl.core.progress import show_progress
from hitl.inference.classifier import Classifier
from hitl.inference.classifier_factory import load_classifier
from hitl.inference.model_spec import ModelSpec
from hitl.storage.database import Session
from hitl.storage.repositories import scoring
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.predictions import PredictionMatrix
from hitl.storage.tables import ModelVersion

_IMAGES_PER_TRANSACTION = 1024


def update_predictions(
    context: WorkspaceContext, classifier: Classifier | None = None, *, rescore_all: bool = False
) -> int:
    """Scores cached images that have no prediction from the active model, and returns their number.

    Args:
        classifier: The active model, if it is already loaded.
        rescore_all: Lifts the limit of `model.rescored` on unlabeled images that an older model has scored.
    """
    with context.database.read_transaction() as session:
        model = get_active_model(session)
        if model is None:
            return 0
        limit = None if rescore_all else context.settings.model.rescored
        hash_by_image_id = scoring.find_urgent_images(session, model)
        hash_by_image_id |= _select_deferrable_images(session, model, limit, context.settings.selection.window)
    if not hash_by_image_id:
        return 0
    if classifier is None:
        if ModelSpec.from_stored(model.spec).has_encoder_changed():  # the next training replaces the model
            return 0
        classifier = load_classifier(context, model)
        classifier.feature_store.repair_shards(list(hash_by_image_id.values()))
    cache = classifier.feature_store.cache
    image_ids = sorted(image_id for image_id, content_hash in hash_by_image_id.items() if content_hash in cache)
    with show_progress("Scoring", len(image_ids)) as advance:
        for batch in batched(image_ids, _IMAGES_PER_TRANSACTION):
            scores = classifier.predict_out_of_fold_by_id(batch, [hash_by_image_id[image_id] for image_id in batch])
            with context.database.write_transaction() as session:
                scoring.save_predictions(session, model.id, batch, scores)
            advance(len(batch))
    return len(image_ids)


def _select_deferrable_images(
    session: Session, model: ModelVersion, limit: int | None, window_size: int
) -> dict[int, str]:
    """Up to half of `limit` are selection's likeliest candidates. The others have the oldest predictions."""
    oldest = scoring.find_deferrable_images(session, model, limit)
    if limit is None or len(oldest) < limit:
        return oldest
    window = scoring.load_stale_window_predictions(session, model, window_size)
    candidates = scoring.filter_deferrable_images(session, model, _find_top_image_ids(window, limit // 2))
    return dict(islice((candidates | oldest).items(), limit))


def _find_top_image_ids(predictions: PredictionMatrix, max_count: int) -> list[int]:
    """Returns the images with the highest scores, equally many for each attribute."""
    count_per_attribute = min(len(predictions.image_ids), max_count // len(predictions.attributes))
    if not count_per_attribute:
        return []
    rows = np.argpartition(-predictions.scores, count_per_attribute - 1, axis=0)[:count_per_attribute]
    return list(np.unique(predictions.image_ids[rows]).tolist())
