"""Previews the next quick checks, without changing the workspace."""

import numpy as np

from hitl.context import WorkspaceContext
from hitl.datasets.image_loader import list_stored_images
from hitl.inference.classifier import Classifier
from hitl.inference.classifier_factory import create_zero_shot_classifier, load_classifier
from hitl.schemas.results import SelectedImage
from hitl.selection.planner import TaskPlanner
from hitl.storage.repositories.labels import load_label_matrix
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.predictions import PredictionMatrix, load_selection_window
from hitl.storage.repositories.rounds import get_latest_round
from hitl.storage.repositories.selection import list_window_images
from hitl.storage.tables import ModelVersion


def preview_selection(context: WorkspaceContext, count: int) -> list[SelectedImage]:
    with context.database.read_transaction() as session:
        model = get_active_model(session)
        latest_round = get_latest_round(session)
    # The classifier is not extended to new attributes: its outputs must match the stored predictions.
    classifier = load_classifier(context, model) if model else create_zero_shot_classifier(context)
    pool = _predict_window(context, classifier, model)
    next_round_number = latest_round.number + 1 if latest_round else 1
    tasks = TaskPlanner(context, classifier, pool, seed=next_round_number).plan_quick_checks(count)
    with context.database.read_transaction() as session:
        images = list_stored_images(session, [task.image_id for task in tasks])
    return [
        SelectedImage(image.paths[0], task.reason, task.attributes) for task, image in zip(tasks, images, strict=True)
    ]


def _predict_window(context: WorkspaceContext, classifier: Classifier, model: ModelVersion | None) -> PredictionMatrix:
    """Returns the stored predictions, followed by new ones for the unscored images that have cached features."""
    window_size = context.settings.selection.window
    with context.database.read_transaction() as session:
        stored_predictions = load_selection_window(session, model, window_size) if model else None
        image_ids, content_hashes, groups = [], [], []
        for image_id, content_hash, group in list_window_images(session, window_size, unscored_only=model is not None):
            if content_hash in classifier.feature_store.cache:
                image_ids.append(image_id)
                content_hashes.append(content_hash)
                groups.append(group)
        labels = load_label_matrix(session, image_ids, classifier.attributes)
    if stored_predictions and not image_ids:
        return stored_predictions
    new_predictions = PredictionMatrix(
        image_ids=np.array(image_ids, np.int64),
        content_hashes=content_hashes,
        duplicate_groups=np.array(groups, np.str_),
        attributes=classifier.attributes,
        scores=classifier.predict_out_of_fold_by_id(image_ids, content_hashes)[:, :-1],
        labels=labels,
    )
    return stored_predictions.concatenate(new_predictions) if stored_predictions else new_predictions
