import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve

from training.common.types import UNKNOWN
from training.evaluation.curves import compute_calibration_curve, compute_precision_recall_curve


def test_precision_recall_curve_matches_sklearn_with_ties_and_weights():
    rng = np.random.default_rng(0)
    labels = rng.integers(-1, 2, 200)
    scores = rng.integers(0, 8, 200) / 8
    weights = rng.exponential(size=200)
    is_known = labels != UNKNOWN
    precisions, recalls, _ = precision_recall_curve(labels[is_known], scores[is_known], sample_weight=weights[is_known])
    expected = np.column_stack([recalls, precisions])[-2::-1]
    assert np.array(compute_precision_recall_curve(labels, scores, weights)) == pytest.approx(expected)


def test_precision_recall_curve_is_limited_to_max_points_and_reaches_full_recall():
    curve = compute_precision_recall_curve(np.arange(400) % 2, np.linspace(0, 1, 400), np.ones(400), max_points=10)
    assert len(curve) == 10
    assert curve[-1][0] == 1


def test_calibration_curve_has_weighted_means_of_non_empty_bins():
    curve = compute_calibration_curve(
        np.array([0, 1, 1, UNKNOWN]), np.array([0.12, 0.16, 1.0, 0.5]), np.array([3.0, 1, 1, 1])
    )
    assert curve == [pytest.approx((0.13, 0.25, 2)), (1, 1, 1)]


@pytest.mark.parametrize("compute_curve", [compute_precision_recall_curve, compute_calibration_curve])
@pytest.mark.parametrize("label", [0, 1, UNKNOWN])
def test_curve_is_empty_without_both_classes(compute_curve, label):
    assert compute_curve(np.array([label, UNKNOWN]), np.ones(2), np.ones(2)) == []
