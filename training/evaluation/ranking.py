"""Weighted counts at every distinct score threshold: the basis of average precision and its curve."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from training.common.types import BoolArray, FloatArray, IndexArray, Scores


@dataclass(frozen=True)
class ThresholdCounts:
    """Cumulative counts for one attribute. Images with tied scores cross a threshold together.

    Attributes:
        thresholds: The distinct scores, in descending order.
        true_positives: (..., thresholds): the total weight of the positives that score at least each threshold.
        predicted_positives: (..., thresholds): the same total over all images.
    """

    thresholds: Scores
    true_positives: FloatArray
    predicted_positives: FloatArray

    @classmethod
    def from_scores(cls, is_positive: BoolArray, scores: Scores, weights: FloatArray) -> Self:
        """`is_positive` and `scores` are (images,), and `weights` is (..., images)."""
        order = np.argsort(-scores)
        ranked_scores = scores[order]
        ranked_weights = weights[..., order]
        tie_ends = np.append(np.flatnonzero(np.diff(ranked_scores)), len(order) - 1)
        true_positives = (ranked_weights * is_positive[order]).cumsum(-1)[..., tie_ends]
        predicted_positives = ranked_weights.cumsum(-1)[..., tie_ends]
        return cls(ranked_scores[tie_ends], true_positives, predicted_positives)

    @property
    def precisions(self) -> FloatArray:
        return self.true_positives / self.predicted_positives

    @property
    def recalls(self) -> FloatArray:
        return self.true_positives / self.true_positives[..., -1:]

    def find_threshold_indices(self, scores: Scores) -> IndexArray:
        """Returns the index in `thresholds` of each of `scores`."""
        return np.searchsorted(-self.thresholds, -scores, side="right") - 1
