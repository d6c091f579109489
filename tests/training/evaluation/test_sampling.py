import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from training.common.types import UNKNOWN
from training.evaluation.metrics import compute_average_precisions
from training.evaluation.sampling import compute_sampling_weights, draw_priority_sample, estimate_average_precisions


def estimate_perfect_ranking(positive_count):
    labels = np.array([[1]] * positive_count + [[0]] * 20)
    return estimate_average_precisions(labels, labels.astype(np.float32), np.ones(labels.shape))[0]


def test_estimate_requires_five_positives_and_interval_requires_ten():
    assert estimate_perfect_ranking(4) is None
    assert estimate_perfect_ranking(9).ap == 1
    assert estimate_perfect_ranking(9).interval is None


def test_interval_of_perfect_ap_narrows_with_more_positives():
    assert estimate_perfect_ranking(10).interval == pytest.approx((0.722, 1), abs=1e-3)
    assert estimate_perfect_ranking(10).split_interval == (1, 1)
    assert estimate_perfect_ranking(500).interval[0] > 0.99


@given(st.integers(0, 10_000))
def test_estimate_with_unit_weights_equals_average_precision(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(-1, 2, (80, 1))
    scores = rng.integers(0, 12, (80, 1)) / 12  # many ties
    (estimate,) = estimate_average_precisions(labels, scores, np.ones((80, 1)))
    assert estimate.ap == pytest.approx(compute_average_precisions(labels, scores)[0])


def test_priority_sampling_with_changing_scores_oversamples_positives_without_bias():
    rng = np.random.default_rng(0)
    image_count = 1500
    true_labels = (rng.random((image_count, 1)) < 0.04).astype(np.int8)
    logits = 2.2 * true_labels + rng.normal(size=true_labels.shape)
    true_ap = compute_average_precisions(true_labels, logits)[0]
    sampled_counts, estimated_counts, is_covered = [], [], []
    for _ in range(150):
        uniform_keys = rng.random(image_count)
        eligible = np.ones(image_count, bool)
        inclusion_probabilities = np.zeros(image_count)
        for noise_std in (1, 0.5, 0):
            scores = expit(2.2 * (logits + noise_std * rng.normal(size=true_labels.shape)) - 5.6)
            sampling_weights = compute_sampling_weights(scores, [[0]])[:, 0]
            indices, probabilities = draw_priority_sample(sampling_weights, uniform_keys, eligible, 70)
            eligible[indices] = False
            inclusion_probabilities = np.maximum(inclusion_probabilities, probabilities)
        labels = np.where(eligible[:, None], UNKNOWN, true_labels)
        low, high = estimate_average_precisions(labels, logits, 1 / inclusion_probabilities[:, None])[0].split_interval
        sampled_counts.append((labels == 1).sum())
        estimated_counts.append((1 / inclusion_probabilities[labels[:, 0] == 1]).sum())
        is_covered.append(low <= true_ap <= high)
    assert np.mean(sampled_counts) > 3 * true_labels.sum() * 210 / image_count
    assert np.mean(estimated_counts) == pytest.approx(true_labels.sum(), rel=0.04)
    assert np.mean(is_covered) >= 0.9
