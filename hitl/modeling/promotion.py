"""Decides whether a candidate replaces the active model, on pool labels that neither was trained on.

The reasons are stored, and appear as `verdict` in JSON output.
"""

import secrets
from dataclasses import dataclass, replace

import numpy as np

from hitl.context import WorkspaceContext
from hitl.core.paths import WorkspacePaths
from hitl.inference.classifier import Classifier
from hitl.inference.classifier_factory import load_classifier
from hitl.inference.evaluation import EvaluationSet, serialize_metrics
from hitl.inference.model_file import write_model_file
from hitl.inference.model_spec import ModelSpec
from hitl.inference.prompt_set import serialize_prompt_set
from hitl.inference.training_metadata import is_model_file_valid, read_training_metadata
from hitl.modeling.head_fitting import fit_localization_head
from hitl.modeling.missing_images import append_missing_count, has_fewer_labels
from hitl.schemas.enums import Split
from hitl.schemas.results import EvaluationMetrics
from hitl.storage.repositories.labels import list_labeled_images, load_label_matrix
from hitl.storage.repositories.models import get_active_model
from hitl.storage.tables import ModelVersion
from training.evaluation.class_balance import is_mostly_positive
from training.evaluation.comparison import ModelComparison, align_fold_logits, compare_models
from training.evaluation.folds import split_into_folds


@dataclass(frozen=True)
class PromotionDecision:
    is_promoted: bool
    reason: str


def evaluate_candidate(
    context: WorkspaceContext,
    candidate: Classifier,
    spec: ModelSpec,
    label_revision_id: int,
    forced_reason: str | None = None,
) -> ModelVersion:
    """Writes the candidate's model file, and returns its row, with the decision, for the caller to store.

    Args:
        forced_reason: Why the active model cannot stay. The candidate is then promoted without a comparison.
    """
    with context.database.read_transaction() as session:
        test_images = list_labeled_images(session, Split.TEST)
    candidate.feature_store.ensure_cached(test_images)
    missing_count = candidate.feature_store.count_missing_images()
    if forced_reason:
        decision = PromotionDecision(True, forced_reason)
    else:
        decision = decide_promotion(context, candidate, spec, has_missing_images=missing_count > 0)
    model = ModelVersion(
        file_name=f"{secrets.token_hex(8)}.safetensors",
        attributes=candidate.attributes,
        spec=replace(spec, encoder_content_hash=candidate.extractor.config.content_hash).to_stored(),
        prompt_set=serialize_prompt_set(context.taxonomy),
        label_revision_id=label_revision_id,
        image_count=len(candidate.training_metadata.image_ids),
        promoted=decision.is_promoted,
        promotion_reason=append_missing_count(decision.reason, missing_count),
        test_metrics=serialize_metrics(compute_test_metrics(context, candidate)),
    )
    candidate = fit_localization_head(context, candidate, spec.seed)
    path = context.paths.models_directory / model.file_name
    write_model_file(path, candidate.head, candidate.localization_head, candidate.training_metadata)
    return model


def compute_test_metrics(context: WorkspaceContext, classifier: Classifier) -> EvaluationMetrics:
    """The metrics are reported, and never decide promotion. This writes nothing, so it needs no lock."""
    with context.database.read_transaction() as session:
        test_images = list_labeled_images(session, Split.TEST)
    image_ids, scores = classifier.predict_available(test_images)
    with context.database.read_transaction() as session:
        test_set = EvaluationSet.from_scores(session, image_ids, classifier.outputs, scores)
    return test_set.summarize(classifier.training_metadata.compute_thresholds(context.settings.model.recall_target))


def decide_promotion(
    context: WorkspaceContext, candidate: Classifier, spec: ModelSpec, *, has_missing_images: bool
) -> PromotionDecision:
    """A new head is promoted unless it is significantly worse. A new encoder must be significantly better.

    Neither is promoted if missing images leave it with fewer labels than the active model had.
    """
    with context.database.read_transaction() as session:
        active_model = get_active_model(session)
    has_same_encoder = active_model is not None and spec.has_same_encoder(ModelSpec.from_stored(active_model.spec))
    is_newly_adopted = spec.is_external and not has_same_encoder
    if active_model and not is_newly_adopted:
        if reason := find_invalidation_reason(context.paths, active_model):
            return PromotionDecision(True, reason)
        if has_missing_images and _has_fewer_training_labels(context, candidate, active_model):
            return PromotionDecision(False, f"it learned from fewer labels than model {active_model.id}")
    if spec.is_external:
        return PromotionDecision(True, "an adopted model, left frozen")
    if active_model is None:
        return PromotionDecision(True, "the first model")
    has_taxonomy_changed = active_model.prompt_set != serialize_prompt_set(context.taxonomy)
    if has_taxonomy_changed and (has_same_encoder or not spec.is_cnn):
        return PromotionDecision(True, "the taxonomy has changed")
    if spec.is_cnn:
        columns = np.flatnonzero(is_mostly_positive(candidate.training_metadata.labels[:, :-1]))
        if columns.size:
            names = ", ".join(candidate.attributes[column] for column in columns)
            return PromotionDecision(False, f"too few negatives for {names}")
    return _decide_by_comparison(context, candidate, spec, active_model, has_same_encoder)


def find_invalidation_reason(paths: WorkspacePaths, model: ModelVersion) -> str | None:
    """Returns why `model` can no longer score images, so that any candidate replaces it, or None."""
    if not is_model_file_valid(paths, model):
        return "the model before it was damaged"
    if ModelSpec.from_stored(model.spec).has_encoder_changed():
        return "the encoder's files have changed"
    return None


def _has_fewer_training_labels(context: WorkspaceContext, candidate: Classifier, active_model: ModelVersion) -> bool:
    """Counts the current labels of each model's training images, so that corrected labels have no effect."""
    attributes = [name for name in candidate.attributes if name in active_model.attributes]
    active_image_ids = read_training_metadata(context.paths, active_model).image_ids.tolist()
    with context.database.read_transaction() as session:
        candidate_labels = load_label_matrix(session, candidate.training_metadata.image_ids.tolist(), attributes)
        active_labels = load_label_matrix(session, active_image_ids, attributes)
    return has_fewer_labels(candidate_labels, active_labels)


def _decide_by_comparison(
    context: WorkspaceContext,
    candidate: Classifier,
    spec: ModelSpec,
    active_model: ModelVersion,
    has_same_encoder: bool,
) -> PromotionDecision:
    active = load_classifier(context, active_model)
    attributes = [name for name in candidate.attributes if name in active.attributes]
    comparison = _compare_out_of_fold(context, candidate, active, attributes, spec.seed)
    if comparison is None:
        return PromotionDecision(has_same_encoder or spec.is_default_recipe, "too few labels to compare models on")
    gain = f"{100 * comparison.map_gain:+.1f} ± {100 * comparison.standard_error:.1f}"
    reason = f"held-out mAP {gain} against model {active_model.id}"
    if comparison.regressed_columns:
        reason += f", and clearly worse for {', '.join(attributes[column] for column in comparison.regressed_columns)}"
    elif not (has_same_encoder or comparison.is_significantly_better):
        reason += ", where a new encoder must be clearly better"
    if has_same_encoder:
        return PromotionDecision(not comparison.is_significantly_worse, reason)
    return PromotionDecision(comparison.is_significantly_better, reason)


def _compare_out_of_fold(
    context: WorkspaceContext, candidate: Classifier, active: Classifier, attributes: list[str], seed: int
) -> ModelComparison | None:
    """Compares `attributes` on the candidate's training images that neither encoder was fine-tuned on."""
    metadata = candidate.training_metadata
    held_out_ids = set(metadata.image_ids.tolist()).difference(
        metadata.finetuning_image_ids.tolist(), active.training_metadata.finetuning_image_ids.tolist()
    )
    with context.database.read_transaction() as session:
        pool_images = list_labeled_images(session, Split.POOL)
    images = active.feature_store.ensure_cached([image for image in pool_images if image.id in held_out_ids])
    rows = np.searchsorted(metadata.image_ids, [image.id for image in images])
    candidate_columns = [candidate.attributes.index(name) for name in attributes]
    active_columns = [active.attributes.index(name) for name in attributes]
    labels = metadata.labels[rows][:, candidate_columns]
    active_scores = active.predict_out_of_fold(images)[:, active_columns]
    candidate_scores = metadata.out_of_fold_scores[rows][:, candidate_columns]
    folds = split_into_folds([image.duplicate_group for image in images], seed)
    return compare_models(labels, *align_fold_logits(labels, active_scores, candidate_scores, folds))
