"""What a model was trained on. It is part of the model file, and is read without torch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from hitl.core.errors import HitlError
from hitl.core.paths import WorkspacePaths
from hitl.storage.tables import ModelVersion
from training.common.types import UNKNOWN, FloatArray, Labels, Scores
from training.evaluation.calibration import INITIAL_SLOPE, compute_thresholds
from training.evaluation.class_balance import MIN_POSITIVE_COUNT

MODEL_FILE_ERRORS = (SafetensorError, FileNotFoundError)
KEY_PREFIX = "training."
_KEY_BY_FIELD = {
    "image_ids": f"{KEY_PREFIX}images",
    "labels": f"{KEY_PREFIX}labels",
    "out_of_fold_scores": f"{KEY_PREFIX}held_out",
    "calibration": f"{KEY_PREFIX}calibration",
    "finetuning_image_ids": f"{KEY_PREFIX}tuned_on",
    "fixed_thresholds": f"{KEY_PREFIX}fixed_thresholds",
}


@dataclass(frozen=True)
class TrainingMetadata:
    """The outputs are the attributes, then personal data.

    Attributes:
        image_ids: The training images, in ascending order.
        labels: Shape (images, outputs).
        out_of_fold_scores: Probabilities of shape (images, outputs). They are optimistic for `finetuning_image_ids`.
        calibration: Platt scaling's slopes and intercepts, of shape (2, outputs).
        finetuning_image_ids: The images that the encoder was fine-tuned on.
        fixed_thresholds: Shape (outputs,) for an exported model, which has no labels. Otherwise empty.
    """

    image_ids: NDArray[np.int64]
    labels: Labels
    out_of_fold_scores: Scores
    calibration: Scores
    finetuning_image_ids: NDArray[np.int64]
    fixed_thresholds: FloatArray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def create_empty(cls, output_count: int, slope: float = INITIAL_SLOPE) -> Self:
        """Returns the metadata of an untrained model, whose calibration multiplies logits by `slope`."""
        return cls(
            image_ids=np.zeros(0, np.int64),
            labels=np.zeros((0, output_count), np.int8),
            out_of_fold_scores=np.zeros((0, output_count), np.float32),
            calibration=np.array([[slope] * output_count, [0] * output_count], np.float32),
            finetuning_image_ids=np.zeros(0, np.int64),
        )

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Raises one of `MODEL_FILE_ERRORS` if the model file is missing or damaged."""
        with safe_open(path, "numpy") as file:
            return cls(**{name: file.get_tensor(key) for name, key in _KEY_BY_FIELD.items()})

    def to_stored(self) -> dict[str, NDArray[Any]]:
        """Returns the arrays by their keys in the model file."""
        return {key: getattr(self, name) for name, key in _KEY_BY_FIELD.items()}

    def insert_outputs(self, count: int, index: int) -> Self:
        """Returns a copy with `count` untrained outputs before output `index`. Their scores and thresholds are NaN."""
        indices = [index] * count
        fixed_thresholds = self.fixed_thresholds
        if len(fixed_thresholds):
            fixed_thresholds = np.insert(fixed_thresholds, indices, np.nan)
        return replace(
            self,
            labels=np.insert(self.labels, indices, UNKNOWN, axis=1),
            out_of_fold_scores=np.insert(self.out_of_fold_scores, indices, np.nan, axis=1),
            calibration=np.insert(self.calibration, indices, self.create_empty(count).calibration, axis=1),
            fixed_thresholds=fixed_thresholds,
        )

    @property
    def has_personal_data_labels(self) -> bool:
        """Whether the personal data output was trained on enough positives and negatives."""
        return all((self.labels[:, -1] == label).sum() >= MIN_POSITIVE_COUNT for label in (0, 1))

    def compute_thresholds(self, target_recall: float) -> FloatArray:
        """Returns each output's decision threshold, from the images that the encoder was not fine-tuned on."""
        is_held_out = ~np.isin(self.image_ids, self.finetuning_image_ids)
        thresholds = compute_thresholds(self.labels[is_held_out], self.out_of_fold_scores[is_held_out], target_recall)
        if len(self.fixed_thresholds):
            return np.where(np.isnan(self.fixed_thresholds), thresholds, self.fixed_thresholds)
        return thresholds


def read_training_metadata(paths: WorkspacePaths, model: ModelVersion) -> TrainingMetadata:
    try:
        return TrainingMetadata.from_file(paths.models_directory / model.file_name)
    except MODEL_FILE_ERRORS:
        raise HitlError(f"The file of model {model.id} is missing or damaged. Run `hitl train`.") from None


def is_model_file_valid(paths: WorkspacePaths, model: ModelVersion) -> bool:
    try:
        read_training_metadata(paths, model)
    except HitlError:
        return False
    return True
