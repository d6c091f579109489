"""Recipes with a linear head on pooled features: the papers' SVM and end-to-end CNN, and an external model."""

from safetensors.torch import load_file

from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.inference.classifier import Classifier
from hitl.inference.feature_store import FeatureStore
from hitl.inference.model_spec import ModelSpec, RecipeName
from hitl.inference.training_metadata import TrainingMetadata
from hitl.modeling.finetuning_files import FinetuningFile, get_finetuning_path
from hitl.modeling.recipes.base import HeadFit, RecipeOptions
from hitl.modeling.training_set import TrainingSet
from training.common.types import UNKNOWN, Scores
from training.encoders.external import ExternalModelEncoder
from training.heads.linear import LinearHead
from training.trainers.svm import fit_svm

DEFAULT_BACKBONE = "resnet50.a1_in1k"
DEFAULT_INPUT_SIZE = 224


class SvmRecipe:
    """A frozen CNN, and a linear SVM for each attribute."""

    def create_spec(self, context: WorkspaceContext, options: RecipeOptions) -> ModelSpec:
        return _create_cnn_spec(RecipeName.SVM, options)

    def build_classifier(self, context: WorkspaceContext, spec: ModelSpec) -> Classifier:
        return _build_linear_classifier(context, spec)

    def fit_head(
        self, context: WorkspaceContext, spec: ModelSpec, classifier: Classifier, training_set: TrainingSet
    ) -> HeadFit:
        pooled = training_set.load_pooled(classifier.feature_store)
        head, logits = fit_svm(pooled, training_set.labels, training_set.duplicate_groups, spec.seed)
        return HeadFit(head, logits, training_set.fit_calibration(logits), training_set.labels)


class CnnRecipe:
    """A CNN that is trained end to end. Fine-tuning trains its head too, so the head is only calibrated."""

    def create_spec(self, context: WorkspaceContext, options: RecipeOptions) -> ModelSpec:
        return _create_cnn_spec(RecipeName.CNN, options).with_finetuning(context.settings.finetune)

    def build_classifier(self, context: WorkspaceContext, spec: ModelSpec) -> Classifier:
        classifier = _build_linear_classifier(context, spec)
        if spec.finetuned_weights_file:
            classifier.head.load_tensors(load_file(get_finetuning_path(context.paths, spec, FinetuningFile.HEAD)))
        return classifier

    def fit_head(
        self, context: WorkspaceContext, spec: ModelSpec, classifier: Classifier, training_set: TrainingSet
    ) -> HeadFit:
        logits = _compute_linear_logits(classifier, training_set)
        return HeadFit(classifier.head, logits, training_set.fit_calibration(logits), training_set.labels)


class ExternalModelRecipe:
    """An adopted model. It stays frozen and keeps its own probabilities, so labels change only its thresholds."""

    def create_spec(self, context: WorkspaceContext, options: RecipeOptions) -> ModelSpec:
        raise HitlError("An external model is not trained. Use `hitl adopt FILE.py:FUNCTION`.")

    def build_classifier(self, context: WorkspaceContext, spec: ModelSpec) -> Classifier:
        """The head selects the model's logits for the attributes that are in the taxonomy."""
        store = FeatureStore.open(context, spec)
        encoder = store.encoder
        assert isinstance(encoder, ExternalModelEncoder)
        matches = [context.taxonomy.find(name) for name in encoder.model.attributes]
        index_by_attribute = {attribute.id: index for index, attribute in enumerate(matches) if attribute}
        feature_width = 2 * len(matches)  # the encoder repeats the logits
        head = LinearHead.from_feature_indices(list(index_by_attribute.values()), feature_width)
        metadata = TrainingMetadata.create_empty(len(index_by_attribute) + 1, slope=1)
        return Classifier(store, head.to(encoder.device), list(index_by_attribute), None, metadata)

    def fit_head(
        self, context: WorkspaceContext, spec: ModelSpec, classifier: Classifier, training_set: TrainingSet
    ) -> HeadFit:
        labels = training_set.labels.copy()
        labels[:, -1] = UNKNOWN  # it has no output for personal data
        logits = _compute_linear_logits(classifier, training_set)
        return HeadFit(classifier.head, logits, classifier.training_metadata.calibration, labels)


def _create_cnn_spec(recipe: RecipeName, options: RecipeOptions) -> ModelSpec:
    backbone = options.backbone or DEFAULT_BACKBONE
    return ModelSpec(recipe, backbone, options.seed, input_size=options.input_size or DEFAULT_INPUT_SIZE)


def _build_linear_classifier(context: WorkspaceContext, spec: ModelSpec) -> Classifier:
    store = FeatureStore.open(context, spec)
    output_count = len(context.taxonomy.attributes) + 1
    head = LinearHead(output_count, store.encoder.warm_up().pooled.shape[1]).to(store.encoder.device)
    return Classifier(store, head, context.taxonomy.ids, None, TrainingMetadata.create_empty(output_count))


def _compute_linear_logits(classifier: Classifier, training_set: TrainingSet) -> Scores:
    head = classifier.head
    assert isinstance(head, LinearHead)
    pooled = training_set.load_pooled(classifier.feature_store)
    return (pooled @ head.weight.T + head.bias).cpu().numpy()
