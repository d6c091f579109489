"""Labeled images that a fit omitted because they have neither a file nor features. Loads no torch."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from hitl.context import WorkspaceContext
from hitl.inference.model_spec import ModelSpec, get_refit_spec
from hitl.inference.training_metadata import MODEL_FILE_ERRORS, TrainingMetadata
from hitl.storage.database import Database, Session
from hitl.storage.repositories import training_data
from hitl.storage.tables import ModelVersion
from training.common.types import Labels

MAX_LOST_FRACTION = 0.1
MAX_LOST_LABELS_PER_CLASS = 2  # tolerated even above MAX_LOST_FRACTION, so that one deleted file blocks no fit


def append_missing_count(promotion_reason: str, missing_count: int) -> str:
    """Adds the number of missing labeled images, if any, and the remedy."""
    if not missing_count:
        return promotion_reason
    subject, pronoun = ("image is", "it") if missing_count == 1 else ("images are", "them")
    remedy = f"`hitl relocate OLD NEW` or `hitl add` brings {pronoun} back"
    return f"{promotion_reason}; {missing_count} labelled {subject} missing ({remedy})"


def has_fewer_labels(candidate_labels: Labels, active_labels: Labels) -> bool:
    """Whether the candidate has materially fewer images, or fewer positives or negatives of some attribute."""
    if len(candidate_labels) < (1 - MAX_LOST_FRACTION) * len(active_labels):
        return True
    for label in (0, 1):
        active_counts = (active_labels == label).sum(0)
        deficits = active_counts - (candidate_labels == label).sum(0)
        if (deficits > np.maximum(MAX_LOST_LABELS_PER_CLASS, MAX_LOST_FRACTION * active_counts)).any():
            return True
    return False


def has_enough_files(session: Session, model: ModelVersion) -> bool:
    """Whether enough labeled pool images have a file for a new encoder to compete with `model`."""
    if not training_data.count_labeled_pool_images(session, has_file=False):
        return True
    available_count = training_data.count_labeled_pool_images(session, has_file=True)
    return available_count >= (1 - MAX_LOST_FRACTION) * model.image_count


def has_recovered_images(session: Session, context: WorkspaceContext, model: ModelVersion) -> bool:
    """Whether an image that the fit of `model` omitted has a file again.

    A fit detaches every file that it cannot read, so this is false right after the fit.
    """
    model_path = context.paths.models_directory / model.file_name
    omitted_ids = _find_omitted_image_ids(context.database, model_path, model.label_revision_id)
    return training_data.has_any_file(session, omitted_ids)


def should_repeat_fit(session: Session, context: WorkspaceContext, active_model: ModelVersion) -> bool:
    """Whether the latest head fit, promoted or not, lacked images that are available now."""
    latest_fit = _find_latest_fit(session, context, active_model)
    if latest_fit.retired:  # its file, which lists its images, is deleted
        return not latest_fit.promoted
    return has_recovered_images(session, context, latest_fit)


def _find_latest_fit(session: Session, context: WorkspaceContext, active_model: ModelVersion) -> ModelVersion:
    """Returns the newest model on the encoder that retraining uses, or `active_model` if none is newer."""
    refit_spec = get_refit_spec(context, ModelSpec.from_stored(active_model.spec))
    for model_id, stored_spec in training_data.list_newer_model_specs(session, active_model.id):
        if refit_spec.has_same_encoder(ModelSpec.from_stored(stored_spec)):
            return session.get_one(ModelVersion, model_id)
    return active_model


@lru_cache(maxsize=4)  # the pipeline polls this, and a model file is immutable
def _find_omitted_image_ids(database: Database, model_path: Path, label_revision_id: int) -> list[int]:
    try:
        training_image_ids = TrainingMetadata.from_file(model_path).image_ids.tolist()
    except MODEL_FILE_ERRORS:
        return []
    with database.read_transaction() as session:
        labeled_ids = training_data.list_labeled_pool_ids(session, label_revision_id)
    return sorted(set(labeled_ids).difference(training_image_ids))
