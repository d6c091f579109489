"""How much each attribute is expected to gain from more labels. Arrays have shape (images, attributes)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hitl.schemas.verdicts import LabelingAdvice
from training.common.types import UNKNOWN, Labels, Scores
from training.evaluation.class_balance import has_too_few_negatives

type Floats = NDArray[np.float64]

HALF_GAIN_POSITIVE_COUNT = 15  # at which another label is worth half as much as the first
MIN_POSITIVE_COUNT = 10  # to assess an attribute
MIN_EXPECTED_GAIN = 0.04  # below which an attribute is done
MIN_CANDIDATE_SCORE = 0.1  # from which an unlabeled image may be a positive


@dataclass(frozen=True)
class _Totals:
    """Sums by attribute. An unlabeled image contributes its expected squared error and its expected positive."""

    squared_errors: Floats
    positive_counts: Floats
    candidate_counts: Floats
    unlabeled_counts: Floats

    @classmethod
    def from_unlabeled(cls, scores: Scores) -> Self:
        """A score of 0 contributes nothing."""
        return cls(
            squared_errors=(scores * (1 - scores)).sum(0, dtype=np.float64),
            positive_counts=scores.sum(0, dtype=np.float64),
            candidate_counts=(scores >= MIN_CANDIDATE_SCORE).sum(0, dtype=np.float64),
            unlabeled_counts=(scores > 0).sum(0, dtype=np.float64),
        )

    @classmethod
    def from_pool(cls, labels: Labels, scores: Scores) -> Self:
        is_known = labels != UNKNOWN
        rows = is_known.any(1)
        squared_errors = np.where(is_known[rows], (scores[rows] - labels[rows]) ** 2, 0).sum(0)
        unlabeled = cls.from_unlabeled(np.where(is_known, 0, scores))
        return cls(
            squared_errors=unlabeled.squared_errors + squared_errors,
            positive_counts=unlabeled.positive_counts + (labels[rows] == 1).sum(0),
            candidate_counts=unlabeled.candidate_counts,
            unlabeled_counts=unlabeled.unlabeled_counts,
        )

    def __add__(self, other: _Totals) -> _Totals:
        return _Totals(
            squared_errors=self.squared_errors + other.squared_errors,
            positive_counts=self.positive_counts + other.positive_counts,
            candidate_counts=self.candidate_counts + other.candidate_counts,
            unlabeled_counts=self.unlabeled_counts + other.unlabeled_counts,
        )

    @property
    def error_per_positive(self) -> Floats:
        return np.asarray(np.minimum(1, 2 * (self.squared_errors + 1) / (self.positive_counts + 2)))


def compute_error_per_positive(labels: Labels, scores: Scores) -> Floats:
    """Returns each attribute's smoothed squared error per positive, from 0 to 1.

    The error is measured where there is a label, and expected under the score elsewhere.
    """
    return _Totals.from_pool(labels, scores).error_per_positive


def compute_marginal_gain(positive_counts: Floats) -> Floats:
    """Returns the value of another label, relative to that of the first."""
    return HALF_GAIN_POSITIVE_COUNT / (HALF_GAIN_POSITIVE_COUNT + positive_counts)


def compute_labeling_advice(
    labels: Labels, scores: Scores, unlabeled_score_batches: Iterable[Scores] = ()
) -> list[LabelingAdvice]:
    """Returns advice by attribute. `unlabeled_score_batches` are the rest of the pool, and are read one at a time."""
    totals = _Totals.from_pool(labels, scores)
    for batch in unlabeled_score_batches:
        totals += _Totals.from_unlabeled(batch)
    positive_counts = (labels == 1).sum(0).astype(np.float64)
    expected_gains = totals.error_per_positive * compute_marginal_gain(positive_counts)
    has_enough_positives = positive_counts >= MIN_POSITIVE_COUNT
    needs_negatives = has_enough_positives & has_too_few_negatives(positive_counts, (labels == 0).sum(0))
    is_done = (expected_gains < MIN_EXPECTED_GAIN) & has_enough_positives & ~needs_negatives
    has_candidates = np.where(needs_negatives, totals.unlabeled_counts, totals.candidate_counts) > 0
    return list(map(_choose_advice, is_done, has_candidates, strict=True))


def _choose_advice(is_done: bool, has_candidates: bool) -> LabelingAdvice:
    if is_done:
        return LabelingAdvice.DONE
    return LabelingAdvice.KEEP_LABELING if has_candidates else LabelingAdvice.ADD_IMAGES
