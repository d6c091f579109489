"""Priority sampling of test images, and inverse-probability-weighted estimates of average precision."""

from dataclasses import dataclass

import numpy as np

from training.common.types import UNKNOWN, BoolArray, FloatArray, IndexArray, Labels, Scores
from training.evaluation.metrics import compute_average_precisions
from training.evaluation.ranking import ThresholdCounts

MIN_POSITIVES_FOR_INTERVAL = 10
_UNIFORM_WEIGHT = 0.3  # added to every weight, as a fraction of the mean, so that false negatives are sampled too


@dataclass(frozen=True)
class AveragePrecisionEstimate:
    """An estimate with 95% confidence intervals, which are None with too few positives.

    Attributes:
        interval: For new images from the distribution of the test split.
        split_interval: For the test split itself, if it were fully labeled.
    """

    ap: float
    interval: tuple[float, float] | None
    split_interval: tuple[float, float] | None


def compute_sampling_weights(scores: Scores, attribute_groups: list[list[int]]) -> FloatArray:
    """Returns (images, groups): how much labeling that group of columns would reduce the variance of the estimates.

    Rare attributes have the largest weights.
    """
    contributions = scores / (scores.sum(0) + 3) ** 2
    group_totals = [contributions[:, columns].sum(1, dtype=np.float64) for columns in attribute_groups]
    weights = np.sqrt(np.stack(group_totals, axis=1))
    return np.asarray(weights + _UNIFORM_WEIGHT * weights.mean() + 1e-12)


def draw_priority_sample(
    sampling_weights: FloatArray, uniform_keys: FloatArray, eligible: BoolArray, count: int
) -> tuple[IndexArray, FloatArray]:
    """Returns the indices of `count` of the `eligible` items, and every item's inclusion probability.

    `uniform_keys` must be the same in every call. Then, however `sampling_weights` change, an item's inclusion
    probability over all calls is the maximum of those returned.
    """
    priorities = np.where(eligible, uniform_keys / sampling_weights, np.inf)
    ranked_indices = np.argsort(priorities)[: eligible.sum()]
    cutoff = priorities[ranked_indices[count]] if count < len(ranked_indices) else np.inf
    return ranked_indices[:count], np.minimum(1, cutoff * sampling_weights)


def estimate_average_precisions(
    labels: Labels, scores: Scores, weights: FloatArray
) -> list[AveragePrecisionEstimate | None]:
    """Per attribute; None with too few labels. `weights` are inverse inclusion probabilities, shaped like `labels`."""
    estimates: list[AveragePrecisionEstimate | None] = [None] * labels.shape[1]
    for column in np.flatnonzero(~np.isnan(compute_average_precisions(labels, scores))):
        rows = labels[:, column] != UNKNOWN
        estimates[column] = _estimate_attribute(labels[rows, column] == 1, scores[rows, column], weights[rows, column])
    return estimates


def _estimate_attribute(is_positive: BoolArray, scores: Scores, weights: FloatArray) -> AveragePrecisionEstimate:
    counts = ThresholdCounts.from_scores(is_positive, scores, weights)
    indices = counts.find_threshold_indices(scores[is_positive])
    positive_weights = weights[is_positive]
    # A positive counts once in the precision at its rank: the images that it represents do not all rank above it.
    true_positives = counts.true_positives[indices] - positive_weights + 1
    predicted_positives = counts.predicted_positives[indices] - positive_weights + 1
    ap = float(np.average(true_positives / predicted_positives, weights=positive_weights).clip(0, 1))
    if len(positive_weights) < MIN_POSITIVES_FOR_INTERVAL:
        return AveragePrecisionEstimate(ap, None, None)
    # AP is treated as a proportion of the effective number of positives. A bootstrap interval is too narrow on few.
    total_weight = positive_weights.sum()
    inverse_split_count = (positive_weights * (positive_weights - 1)).sum() / total_weight**2
    low, high = compute_wilson_interval(ap, inverse_split_count + 1 / total_weight).tolist()
    split_low, split_high = compute_wilson_interval(ap, inverse_split_count).tolist()
    return AveragePrecisionEstimate(ap, (low, high), (split_low, split_high))


def compute_wilson_interval(proportion: float | FloatArray, inverse_count: float | FloatArray) -> FloatArray:
    """Returns the lower and upper bounds of the 95% Wilson score interval. `inverse_count` is 1 / sample size."""
    correction = 1.96**2 * inverse_count
    center = proportion + correction / 2
    half_width = np.sqrt(correction * proportion * (1 - proportion) + correction**2 / 4)
    lower = np.clip((center - half_width) / (1 + correction), 0, proportion)
    upper = np.clip((center + half_width) / (1 + correction), proportion, 1)
    return np.array([lower, upper])
