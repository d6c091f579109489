"""Paired significance tests between two models' scores on the same images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit, ndtri

from training.common.types import UNKNOWN, FloatArray, IndexArray, Labels, Scores
from training.evaluation.metrics import compute_average_precisions

SIGNIFICANCE_LEVEL = 0.025  # one-sided
MIN_AP_REGRESSION = 0.05  # the smallest decrease in one attribute's AP for which a model is rejected
MIN_MAP_REGRESSION = 0.01  # the same for mAP
RESAMPLE_COUNT = 60


@dataclass(frozen=True)
class ModelComparison:
    """The change in mAP, its standard error, and the columns whose AP decreased significantly."""

    map_gain: float
    standard_error: float
    regressed_columns: list[int]

    @property
    def is_significantly_worse(self) -> bool:
        lower_bound = min(ndtri(SIGNIFICANCE_LEVEL) * self.standard_error, -MIN_MAP_REGRESSION)
        return bool(self.regressed_columns or self.map_gain < lower_bound)

    @property
    def is_significantly_better(self) -> bool:
        upper_bound = -ndtri(SIGNIFICANCE_LEVEL) * self.standard_error
        return bool(not self.regressed_columns and self.map_gain > upper_bound)


def align_fold_logits(
    labels: Labels, old_scores: Scores, new_scores: Scores, folds: Sequence[IndexArray]
) -> tuple[Scores, Scores]:
    """Converts both to logits, and shifts the new ones to the old ones' mean per fold and attribute.

    A fold with many positives is scored by a head that was trained on few. Without this shift, that bias makes any
    trained head look worse than the zero-shot one.
    """
    old_logits = _convert_to_logits(old_scores)
    new_logits = _convert_to_logits(new_scores)
    for rows in folds:
        is_known = labels[rows] != UNKNOWN
        new_logits[rows] -= ((new_logits[rows] - old_logits[rows]) * is_known).sum(0) / is_known.sum(0).clip(1)
    return old_logits.astype(np.float32), new_logits.astype(np.float32)


def compare_models(labels: Labels, old_scores: Scores, new_scores: Scores) -> ModelComparison | None:
    """Runs a Bayesian bootstrap over images. Returns None if no attribute has enough labels."""

    def compute_gains(weights: FloatArray | None = None) -> FloatArray:
        new_aps = compute_average_precisions(labels, new_scores, weights)
        return new_aps - compute_average_precisions(labels, old_scores, weights)

    gains = compute_gains()
    columns = np.flatnonzero(~np.isnan(gains))
    if not len(columns):
        return None
    bootstrap_weights = np.random.default_rng(0).exponential(size=(RESAMPLE_COUNT, len(labels)))
    resampled_gains = compute_gains(bootstrap_weights)[:, columns]
    critical_value = ndtri(SIGNIFICANCE_LEVEL / len(columns))  # Bonferroni correction over the attributes
    lower_bounds = np.minimum(critical_value * resampled_gains.std(0), -MIN_AP_REGRESSION)
    return ModelComparison(
        map_gain=float(gains[columns].mean()),
        standard_error=float(resampled_gains.mean(1).std()),
        regressed_columns=columns[gains[columns] < lower_bounds].tolist(),
    )


def _convert_to_logits(probabilities: Scores) -> FloatArray:
    return np.asarray(logit(probabilities.astype(np.float64).clip(1e-12, 1 - 1e-8)))
