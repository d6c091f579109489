"""Chart data for one attribute. Arguments are (images,), and each curve is empty unless both classes are labeled."""

import numpy as np

from training.common.types import UNKNOWN, FloatArray, Labels, Scores
from training.evaluation.class_balance import has_both_classes
from training.evaluation.metrics import assign_calibration_bins
from training.evaluation.ranking import ThresholdCounts


def compute_precision_recall_curve(
    labels: Labels, scores: Scores, weights: FloatArray, max_points: int = 80
) -> list[tuple[float, float]]:
    """Returns (recall, precision) at the scores of up to `max_points` evenly spaced positives, by ascending recall."""
    if not has_both_classes(labels):
        return []
    is_known = labels != UNKNOWN
    counts = ThresholdCounts.from_scores(labels[is_known] == 1, scores[is_known], weights[is_known])
    positive_indices = np.sort(counts.find_threshold_indices(scores[labels == 1]))
    subsample = np.linspace(0, len(positive_indices) - 1, max_points).round().astype(int)
    indices = np.unique(positive_indices[subsample])
    return list(zip(counts.recalls[indices].tolist(), counts.precisions[indices].tolist(), strict=True))


def compute_calibration_curve(labels: Labels, scores: Scores, weights: FloatArray) -> list[tuple[float, float, int]]:
    """Returns (mean probability, fraction of positives, image count) for each non-empty bin."""
    if not has_both_classes(labels):
        return []
    known_rows = np.flatnonzero(labels != UNKNOWN)
    bins = assign_calibration_bins(scores[known_rows])
    points = []
    for bin_index in np.unique(bins):
        rows = known_rows[bins == bin_index]
        mean_score = float(np.average(scores[rows], weights=weights[rows]))
        positive_fraction = float(np.average(labels[rows], weights=weights[rows]))
        points.append((mean_score, positive_fraction, len(rows)))
    return points
