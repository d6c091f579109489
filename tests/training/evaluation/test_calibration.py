import numpy as np
import pytest
from scipy.special import expit

from training.common.types import UNKNOWN
from training.evaluation.calibration import (
    INITIAL_SLOPE,
    apply_calibration,
    compute_thresholds,
    estimate_label_noise,
    fit_calibration,
)
from training.evaluation.metrics import compute_calibration_errors, compute_precision_recall

UNIT_WEIGHTS = np.ones((1, 1))


def make_calibrated_sample(seed):
    """Returns labels, and logits that are perfectly calibrated for them."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(-4, 4, (20_000, 2))
    return (rng.random(logits.shape) < expit(logits)).astype(np.int8), logits


def flip_labels(labels, noise_rate):
    return np.where(np.random.default_rng(9).random(labels.shape) < noise_rate, 1 - labels, labels)


@pytest.mark.parametrize("noise_rate", [0, 0.1])
def test_fit_calibration_corrects_overconfident_logits(noise_rate):
    labels, logits = make_calibrated_sample(0)
    test_labels, test_logits = make_calibrated_sample(1)
    calibration = fit_calibration(flip_labels(labels, noise_rate), 2 * logits + 3, noise_rate)
    calibrated_scores = apply_calibration(2 * test_logits + 3, calibration)
    assert compute_calibration_errors(test_labels, expit(2 * test_logits + 3), UNIT_WEIGHTS).min() > 0.08
    assert compute_calibration_errors(test_labels, calibrated_scores, UNIT_WEIGHTS).max() < 0.025


def test_fit_calibration_without_labels_returns_initial_parameters():
    assert fit_calibration(np.full((5, 1), UNKNOWN), np.zeros((5, 1)), 0).tolist() == [[INITIAL_SLOPE], [0]]


@pytest.mark.parametrize("target_recall", [0.85, 0.95])
def test_thresholds_reach_target_recall_on_test_images(target_recall):
    labels, logits = make_calibrated_sample(0)
    test_labels, test_logits = make_calibrated_sample(1)
    predicted = expit(test_logits) >= compute_thresholds(labels, expit(logits), target_recall)
    _, recalls = compute_precision_recall(test_labels, predicted, UNIT_WEIGHTS)
    assert recalls == pytest.approx([target_recall] * 2, abs=0.03)


@pytest.mark.parametrize("column", [[UNKNOWN] * 5, [1] * 40, [1] * 40 + [0] * 2])
def test_thresholds_keep_default_for_unknown_or_mostly_positive_labels(column):
    labels = np.array(column, np.int8)[:, None]
    assert compute_thresholds(labels, np.full(labels.shape, 0.02), 0.9) == pytest.approx([0.3])


def test_estimate_label_noise_recovers_flip_rate():
    labels, logits = make_calibrated_sample(0)
    assert estimate_label_noise(labels, logits, logits) == 0
    assert estimate_label_noise(flip_labels(labels, 0.1), logits, logits) == pytest.approx(0.1, abs=0.02)


def test_estimate_label_noise_is_zero_for_uninformative_prompts():
    labels, logits = make_calibrated_sample(0)
    assert estimate_label_noise(labels, np.full(labels.shape, -9), logits) == 0
