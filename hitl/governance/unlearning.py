"""Removes erased images from the feature caches and the models."""

import logging
from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from hitl.context import WorkspaceContext
from hitl.core.errors import USER_FACING_ERRORS
from hitl.core.paths import WorkspacePaths
from hitl.inference.feature_caches import clear_finetuned_caches, list_caches
from hitl.inference.feature_store import FeatureStore
from hitl.inference.model_spec import ModelSpec, create_default_spec
from hitl.inference.scoring import update_predictions
from hitl.inference.training_metadata import is_model_file_valid, read_training_metadata
from hitl.modeling.encoder_upgrade import cancel_upgrade
from hitl.modeling.training import refit_model
from hitl.storage.repositories.erasures import retire_models
from hitl.storage.repositories.models import get_active_model, list_unretired_models
from hitl.storage.repositories.rows import list_rows
from hitl.storage.tables import ModelVersion
from training.common.errors import TrainingError

PROMOTION_REASON = "the model before it learned from an erased image"  # stored

log = logging.getLogger(__name__)


def unlearn_images(context: WorkspaceContext, image_ids: Collection[int], content_hashes: Collection[str]) -> list[int]:
    """Returns the ids of the retired models. Features are erased first, since that step needs no encoder."""
    erase_features(context, content_hashes)
    return retire_affected_models(context, image_ids)


def erase_features(context: WorkspaceContext, content_hashes: Collection[str]) -> None:
    for cache in list_caches(context):
        cache.erase(content_hashes)


def retire_affected_models(context: WorkspaceContext, image_ids: Collection[int]) -> list[int]:
    """Retires each model that was trained on one of the images, and returns their ids.

    The active model is replaced first, so that there always is one.
    """
    cancel_upgrade(context, "images were erased")
    with context.database.read_transaction() as session:
        models = list_unretired_models(session)
        active_model = get_active_model(session)
    affected_ids = [model.id for model in models if _is_model_affected(context.paths, model, image_ids)]
    if active_model and active_model.id in affected_ids:
        _replace_model(context, active_model, image_ids)
        _try_update_predictions(context, encode_pool=True)
    else:
        _try_update_predictions(context, encode_pool=False)
    with context.database.write_transaction() as session:
        retire_models(session, affected_ids)
    _delete_unused_files(context)
    return affected_ids


def _is_model_affected(paths: WorkspacePaths, model: ModelVersion, image_ids: Collection[int]) -> bool:
    """A model whose file cannot be read counts as affected."""
    if not is_model_file_valid(paths, model):
        return True
    metadata = read_training_metadata(paths, model)
    return _contains_any(metadata.image_ids, image_ids) or _contains_any(metadata.finetuning_image_ids, image_ids)


def _is_encoder_affected(paths: WorkspacePaths, model: ModelVersion, image_ids: Collection[int]) -> bool:
    if not ModelSpec.from_stored(model.spec).finetuned_weights_file:
        return False
    if not is_model_file_valid(paths, model):
        return True
    return _contains_any(read_training_metadata(paths, model).finetuning_image_ids, image_ids)


def _contains_any(training_ids: ArrayLike, image_ids: Collection[int]) -> bool:
    return bool(np.isin(training_ids, list(image_ids)).any())


def _replace_model(context: WorkspaceContext, model: ModelVersion, image_ids: Collection[int]) -> None:
    """Refits the head on the same encoder where that is possible, and otherwise uses the default recipe."""
    spec = ModelSpec.from_stored(model.spec)
    is_encoder_affected = _is_encoder_affected(context.paths, model, image_ids)
    if spec.is_cnn or is_encoder_affected or spec.has_encoder_changed() or not _try_refit(context, spec):
        refit_model(context, create_default_spec(context, seed=spec.seed), forced_reason=PROMOTION_REASON)


def _try_refit(context: WorkspaceContext, spec: ModelSpec) -> bool:
    """Returns False, with a warning, if the encoder of `spec` cannot be loaded."""
    try:
        if spec.is_external:
            FeatureStore.open(context, spec).encoder.check_loadable()
        refit_model(context, spec, forced_reason=PROMOTION_REASON)
    except TrainingError as error:
        log.warning("Falling back to the default recipe: %s", error)
        return False
    return True


def _try_update_predictions(context: WorkspaceContext, *, encode_pool: bool) -> None:
    """A model that cannot be loaded must not block the erasure."""
    try:
        if encode_pool:
            feature_store = FeatureStore.open_active(context)
            feature_store.extract_and_cache(feature_store.find_uncached_image_ids())
        update_predictions(context)
    except USER_FACING_ERRORS as error:
        log.warning("Scores were not updated after the erasure: %s", error)


def _delete_unused_files(context: WorkspaceContext) -> None:
    """Deletes every file that no unretired model needs, since a killed fit leaves files that no row names."""
    with context.database.read_transaction() as session:
        models = list_rows(session, ModelVersion)
    specs = {model.id: ModelSpec.from_stored(model.spec) for model in models}
    unretired_models = [model for model in models if not model.retired]
    required_names = {model.file_name for model in unretired_models}
    required_names.update(filter(None, (specs[model.id].finetuned_weights_file for model in unretired_models)))
    for spec in specs.values():
        if spec.finetuned_weights_file and spec.finetuned_weights_file not in required_names:
            clear_finetuned_caches(context, spec)
    for path in context.paths.models_directory.glob("*"):
        if path.name not in required_names:
            path.unlink()
