"""Multi-label classification metrics. UNKNOWN labels are excluded from all of them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from training.common.types import UNKNOWN, BoolArray, FloatArray, Labels, Scores
from training.evaluation.class_balance import is_measurable
from training.evaluation.ranking import ThresholdCounts

CALIBRATION_BIN_COUNT = 10


def compute_average_precisions(labels: Labels, scores: Scores, weights: FloatArray | None = None) -> FloatArray:
    """Returns each attribute's AP as scikit-learn defines it, or NaN with too few positives or no negative.

    With bootstrap `weights` of shape (resamples, images), the result is (resamples, attributes).
    """
    resample_weights = np.ones((1, len(labels))) if weights is None else weights
    average_precisions = np.full((len(resample_weights), labels.shape[1]), np.nan)
    for column in np.flatnonzero(is_measurable(labels)):
        rows = np.flatnonzero(labels[:, column] != UNKNOWN)
        counts = ThresholdCounts.from_scores(labels[rows, column] == 1, scores[rows, column], resample_weights[:, rows])
        increments = np.diff(counts.true_positives, prepend=0)
        average_precisions[:, column] = (increments * counts.precisions).sum(1) / counts.true_positives[:, -1]
    return average_precisions[0] if weights is None else average_precisions


def compute_nan_mean(values: ArrayLike) -> float | None:
    """Returns the mean of the values that are not NaN, or None if there are none."""
    array = np.asarray(values)
    defined_values = array[~np.isnan(array)]
    return float(defined_values.mean()) if len(defined_values) else None


def compute_precision_recall(
    labels: Labels, predicted: BoolArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Per attribute. Precision is 0 without a predicted positive. `weights` has the shape of `labels`."""
    true_positives = (weights * (predicted & (labels == 1))).sum(0)
    predicted_positives = (weights * (predicted & (labels != UNKNOWN))).sum(0)
    positives = (weights * (labels == 1)).sum(0)
    return true_positives / np.maximum(predicted_positives, 1), true_positives / np.maximum(positives, 1)


def compute_jaccard_index(labels: Labels, predicted: BoolArray, weights: FloatArray) -> float | None:
    """Returns the mean over labeled images of the IoU of predicted and true attributes. An empty union scores 1."""
    is_known = labels != UNKNOWN
    if not is_known.any():
        return None
    intersection_sizes = (predicted & (labels == 1)).sum(1)
    union_sizes = ((predicted & is_known) | (labels == 1)).sum(1)
    image_scores = np.where(union_sizes > 0, intersection_sizes / np.maximum(union_sizes, 1), 1)
    image_weights = (weights * is_known).sum(1) / is_known.sum(1).clip(1)
    return float(np.average(image_scores, weights=image_weights))


def compute_calibration_errors(labels: Labels, scores: Scores, weights: FloatArray) -> FloatArray:
    """Returns each attribute's expected calibration error."""
    known_weights = weights * (labels != UNKNOWN)
    residuals = known_weights * (scores - labels)
    bins = assign_calibration_bins(scores)
    total_errors = sum(np.abs((residuals * (bins == index)).sum(0)) for index in range(CALIBRATION_BIN_COUNT))
    return np.asarray(total_errors / known_weights.sum(0).clip(1))


def assign_calibration_bins(scores: Scores) -> NDArray[np.int_]:
    """Returns the index of each probability's equal-width bin."""
    return np.minimum((scores * CALIBRATION_BIN_COUNT).astype(int), CALIBRATION_BIN_COUNT - 1)
