"""Platt scaling, recall-targeted thresholds and label noise estimation, all from out-of-fold predictions."""

import numpy as np
from scipy.special import expit, logit

from training.common.types import UNKNOWN, FloatArray, Labels, Scores
from training.evaluation.class_balance import is_mostly_positive

INITIAL_SLOPE = 1.5  # a zero-shot head is underconfident
_PRIOR_STD = np.array([0.3, 0.7])  # of the log slope and the intercept, so that few labels change little
_THRESHOLD_RANGE = (0.01, 0.5)
_THRESHOLD_PRIOR_COUNT = 5  # with this many positives, a threshold is halfway from the default to the empirical one


def fit_calibration(labels: Labels, logits: Scores, noise_rate: float) -> Scores:
    """Returns (2, attributes) slopes and intercepts. `noise_rate` is the estimated fraction of wrong labels."""
    from scipy.optimize import minimize  # slow to import, and commands that only read a model do not need it

    def compute_loss(standardized_parameters: FloatArray, known_logits: FloatArray, signs: FloatArray) -> float:
        log_slope, intercept = standardized_parameters * _PRIOR_STD
        likelihoods = expit(signs * (INITIAL_SLOPE * np.exp(log_slope) * known_logits + intercept))
        log_likelihood = np.log(noise_rate + (1 - 2 * noise_rate) * likelihoods + 1e-12).sum()
        return float(standardized_parameters @ standardized_parameters / 2 - log_likelihood)

    parameters = []
    for column in range(labels.shape[1]):
        is_known = labels[:, column] != UNKNOWN
        known_logits = logits[is_known, column].astype(np.float64)
        signs = 2.0 * labels[is_known, column] - 1
        log_slope, intercept = minimize(compute_loss, np.zeros(2), (known_logits, signs)).x * _PRIOR_STD
        parameters.append((INITIAL_SLOPE * np.exp(log_slope), intercept))
    return np.array(parameters, np.float32).T.copy()


def apply_calibration(logits: Scores, calibration: Scores) -> Scores:
    """Returns probabilities. `calibration` is the result of `fit_calibration`."""
    slopes, intercepts = calibration
    return np.asarray(expit(slopes * logits + intercepts), np.float32)


def compute_thresholds(labels: Labels, out_of_fold_scores: Scores, target_recall: float) -> FloatArray:
    """Returns each attribute's highest threshold that reaches `target_recall`, clipped to [0.01, 0.5].

    An attribute without positives, or with almost only positives, keeps the default threshold.
    """
    default_threshold = np.clip(3 * (1 - target_recall), *_THRESHOLD_RANGE)
    thresholds = np.full(labels.shape[1], default_threshold)
    for column in np.flatnonzero((labels == 1).any(0) & ~is_mostly_positive(labels)):
        positive_scores = out_of_fold_scores[labels[:, column] == 1, column]
        # A new positive exceeds the quantile at the Weibull plotting position with probability `target_recall`.
        quantile = np.quantile(positive_scores, 1 - target_recall, method="weibull")
        empirical_threshold = np.clip(quantile, *_THRESHOLD_RANGE)
        weight = len(positive_scores) / (len(positive_scores) + _THRESHOLD_PRIOR_COUNT)
        thresholds[column] = expit(weight * logit(empirical_threshold) + (1 - weight) * logit(default_threshold))
    return thresholds


def estimate_label_noise(labels: Labels, zero_shot_logits: Scores, out_of_fold_logits: Scores) -> float:
    """Returns a conservative estimate of the fraction of wrong labels.

    It is the rate of positive labels among the images that both sets of logits confidently score as negative.
    """
    is_usable = (labels != UNKNOWN) & ~is_mostly_positive(labels)
    medians = [
        np.median(logits[rows]) if rows.any() else 0
        for logits, rows in zip(out_of_fold_logits.T, is_usable.T, strict=True)
    ]
    is_confident_negative = is_usable & (zero_shot_logits < logit(0.002)) & (out_of_fold_logits < medians)
    conflict_count = (labels[is_confident_negative] == 1).sum()
    noise_rate = (conflict_count - 2 * np.sqrt(conflict_count)) / max(is_confident_negative.sum(), 1)
    return float(min(noise_rate, 0.25)) if noise_rate > 0.005 else 0.0
