"""The interface of a recipe."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from hitl.context import WorkspaceContext
from hitl.inference.classifier import Classifier
from hitl.inference.model_file import Head
from hitl.inference.model_spec import ModelSpec
from hitl.modeling.training_set import TrainingSet
from training.common.types import Labels, Scores


@dataclass(frozen=True)
class RecipeOptions:
    """The options of `hitl train`: `--backbone`, `--size` in pixels, and `--seed`."""

    backbone: str | None = None
    input_size: int | None = None
    seed: int = 0


@dataclass(frozen=True)
class HeadFit:
    """The result of fitting a head.

    Attributes:
        logits: Shape (images, outputs). They must be out-of-fold, since thresholds and promotion rely on them.
        calibration: Usually `TrainingSet.fit_calibration(logits)`.
        labels: The labels that thresholds are computed from; usually the training set's.
    """

    head: Head
    logits: Scores
    calibration: Scores
    labels: Labels


@runtime_checkable
class Recipe(Protocol):
    """Builds a model and fits its head, a `PatchHead` or a `LinearHead`. Scoring does not need the recipe."""

    def create_spec(self, context: WorkspaceContext, options: RecipeOptions) -> ModelSpec:
        """Chooses the encoder. With `ModelSpec.with_finetuning`, hitl fine-tunes it before the head is fitted."""

    def build_classifier(self, context: WorkspaceContext, spec: ModelSpec) -> Classifier:
        """Returns the model before its head is fitted, on the encoder's device."""

    def fit_head(
        self, context: WorkspaceContext, spec: ModelSpec, classifier: Classifier, training_set: TrainingSet
    ) -> HeadFit:
        """Fits a head on at least one image, reproducibly for `spec.seed`, without modifying `classifier`."""
