"""Retraining: a new head on the active model's encoder. An external model gets only new thresholds."""

from dataclasses import replace

from hitl.context import WorkspaceContext
from hitl.inference.model_spec import ModelSpec, create_default_spec, get_refit_spec
from hitl.inference.prompt_set import serialize_prompt_set
from hitl.inference.training_metadata import read_training_metadata
from hitl.modeling.head_fitting import fit_classifier
from hitl.modeling.missing_images import should_repeat_fit
from hitl.modeling.promotion import evaluate_candidate, find_invalidation_reason
from hitl.modeling.recipes.registry import build_classifier
from hitl.schemas.enums import Split
from hitl.storage.database import Session
from hitl.storage.repositories.labels import get_latest_revision_id, list_labeled_images
from hitl.storage.repositories.models import get_active_model
from hitl.storage.tables import ActiveModel, ModelVersion


def retrain_model(context: WorkspaceContext, seed: int | None = None) -> ModelVersion | None:
    """Returns the new model, or None if `seed` is None and the labels, images and prompts were already tried."""
    with context.database.read_transaction() as session:
        state = session.get(ActiveModel, 1)
        active_model = get_active_model(session)
        label_revision_id = get_latest_revision_id(session)
        has_recovered_images = active_model is not None and should_repeat_fit(session, context, active_model)
    if state is None or active_model is None:
        return refit_model(context, create_default_spec(context, seed))
    if reason := find_invalidation_reason(context.paths, active_model):
        return refit_model(context, create_default_spec(context, seed), reason)
    has_new_labels = state.label_revision_id != label_revision_id
    has_new_prompts = state.prompt_set != serialize_prompt_set(context.taxonomy)
    if seed is None and not (has_new_labels or has_new_prompts or has_recovered_images):
        return None
    spec = get_refit_spec(context, ModelSpec.from_stored(active_model.spec))
    return refit_model(context, replace(spec, seed=seed or 0))


def refit_model(context: WorkspaceContext, spec: ModelSpec, forced_reason: str | None = None) -> ModelVersion:
    """Fits a head on the encoder of `spec`, stores the model, and activates it if it is promoted.

    Args:
        forced_reason: Why the active model cannot stay. The new one is then promoted without a comparison.
    """
    with context.database.read_transaction() as session:
        active_model = get_active_model(session)
        label_revision_id = get_latest_revision_id(session)
        images = list_labeled_images(session, Split.POOL)
    finetuning_image_ids = None
    if active_model and spec.finetuned_weights_file:
        finetuning_image_ids = read_training_metadata(context.paths, active_model).finetuning_image_ids
    classifier = build_classifier(context, spec)
    store = classifier.feature_store
    candidate = fit_classifier(context, classifier, spec, store.ensure_cached(images), finetuning_image_ids)
    model = evaluate_candidate(context, candidate, spec, label_revision_id, forced_reason)
    if model.promoted and active_model and ModelSpec.from_stored(active_model.spec).is_cnn:
        store.extract_and_cache(store.find_uncached_image_ids())
    with context.database.write_transaction() as session:
        session.add(model)
        session.flush()
        active_model_id = active_model.id if active_model and not model.promoted else model.id
        save_active_model(session, context, active_model_id, model)
    return model


def save_active_model(session: Session, context: WorkspaceContext, model_id: int, candidate: ModelVersion) -> None:
    """Activates `model_id`, and records that the labels and prompts of `candidate` have been tried."""
    state = session.get(ActiveModel, 1)
    session.merge(
        ActiveModel(
            model_id=model_id,
            label_revision_id=candidate.label_revision_id,
            prompt_set=candidate.prompt_set,
            encoder=state.encoder if state else create_default_spec(context).encoder_setting,
        )
    )
