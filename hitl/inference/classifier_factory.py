"""Builds classifiers from the taxonomy's prompts and from model files."""

import logging
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.inference.classifier import Classifier
from hitl.inference.entity_search import list_entity_columns
from hitl.inference.feature_store import FeatureStore
from hitl.inference.model_file import read_heads
from hitl.inference.model_spec import ModelSpec, create_default_spec
from hitl.inference.training_metadata import TrainingMetadata, read_training_metadata
from hitl.storage.repositories.models import get_active_model
from hitl.storage.tables import ModelVersion
from hitl.taxonomy import Attribute, Taxonomy
from training.encoders.base import TextEncoder
from training.heads.localization import LocalizationHead
from training.heads.patch import PatchHead
from training.heads.prompts import PromptSet

logger = logging.getLogger(__name__)

# The zero-shot prior of the GDPR judgment, which raters' labels then train.
_PERSONAL_DATA_PROMPTS = PromptSet(
    ("a person's face", "a document with personal details", "an identity card", "a license plate"), logit_bias=1.0
)


def create_zero_shot_classifier(context: WorkspaceContext, spec: ModelSpec | None = None) -> Classifier:
    """Returns an untrained patch head for the taxonomy, on the encoder of `spec` or the configured one."""
    spec = spec or create_default_spec(context)
    store = FeatureStore.open(context, spec)
    encoder = store.encoder
    if not isinstance(encoder, TextEncoder):
        raise HitlError(f"A patch head needs a TextEncoder for its prompts, and {spec.encoder_setting} is not one.")
    taxonomy = context.taxonomy
    prompt_sets = [_create_prompt_set(taxonomy, attribute) for attribute in taxonomy.attributes]
    prompt_sets.append(_PERSONAL_DATA_PROMPTS)
    head = PatchHead.from_prompts(prompt_sets, encoder.embed_texts, store.extractor.entity_columns)
    localization_head = LocalizationHead(*head.patch_weight.shape).to(encoder.device)
    metadata = TrainingMetadata.create_empty(len(prompt_sets))
    return Classifier(store, head.to(encoder.device), taxonomy.ids, localization_head, metadata)


def load_classifier(context: WorkspaceContext, model: ModelVersion) -> Classifier:
    """Raises `HitlError` if the model's file is damaged or its encoder's files have changed."""
    metadata = read_training_metadata(context.paths, model)
    spec = ModelSpec.from_stored(model.spec)
    if spec.has_encoder_changed():
        raise HitlError(
            f"The files in {spec.encoder} have changed since model {model.id} was trained. "
            "Restore them, or run `hitl train`."
        )
    head, localization_head = read_heads(context.paths.models_directory / model.file_name)
    store = FeatureStore.open(context, spec)
    if isinstance(head, PatchHead):
        store = store.with_entity_columns(head.entity_types)
    device = store.encoder.device
    if localization_head:
        localization_head.to(device)
    return Classifier(store, head.to(device), model.attributes, localization_head, metadata)


def load_active_classifier(context: WorkspaceContext) -> Classifier:
    """Returns the active model, extended to the current taxonomy. Before the first training, the zero-shot model."""
    with context.database.read_transaction() as session:
        model = get_active_model(session)
    if model is None:
        return create_zero_shot_classifier(context)
    return extend_to_taxonomy(context, load_classifier(context, model))


def extend_to_taxonomy(context: WorkspaceContext, classifier: Classifier) -> Classifier:
    """Appends a zero-shot output for each attribute that has none. For a head without prompts, logs a warning."""
    taxonomy = context.taxonomy
    scored_attributes = {taxonomy.find(name) for name in classifier.attributes}
    new_attributes = [attribute for attribute in taxonomy.attributes if attribute not in scored_attributes]
    if not new_attributes:
        return classifier
    new_ids = [attribute.id for attribute in new_attributes]
    encoder = classifier.feature_store.encoder
    if not (isinstance(classifier.head, PatchHead) and isinstance(encoder, TextEncoder)):
        _warn_unscored_once(context.paths.root, ", ".join(new_ids))
        return classifier
    prompt_sets = [_create_prompt_set(taxonomy, attribute) for attribute in new_attributes]
    new_head = PatchHead.from_prompts(prompt_sets, encoder.embed_texts, list_entity_columns(taxonomy))
    index = len(classifier.attributes)
    head = classifier.head.insert_outputs(new_head.to(encoder.device), index)
    localization_head = classifier.localization_head
    return replace(
        classifier,
        feature_store=classifier.feature_store.with_entity_columns(head.entity_types),
        head=head,
        attributes=classifier.attributes + new_ids,
        localization_head=localization_head.insert_outputs(len(new_ids), index) if localization_head else None,
        training_metadata=classifier.training_metadata.insert_outputs(len(new_ids), index),
    )


def _create_prompt_set(taxonomy: Taxonomy, attribute: Attribute) -> PromptSet:
    negative_prompts = taxonomy.get_negative_prompts(attribute)
    return PromptSet(attribute.effective_prompts, negative_prompts, attribute.logit_bias, attribute.entity_types)


@lru_cache  # `serve` and the pipeline load the model repeatedly
def _warn_unscored_once(workspace_directory: Path, attribute_ids: str) -> None:
    logger.warning(
        "These attributes are not scored, because the active model has no output for them: %s", attribute_ids
    )
