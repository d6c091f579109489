"""Patterns in a model's out-of-fold errors. A column is an attribute, and a row is an image."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from hitl.schemas.verdicts import Outcome
from training.common.types import Labels, Scores
from training.evaluation.sampling import compute_wilson_interval

type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]

MIN_CASE_COUNT = 3  # for a pattern
MAX_CONFUSION_COUNT = 3  # per attribute
SIGNIFICANCE_LEVEL = 0.05  # before the Bonferroni correction
MIN_SWAP_RATE = 0.1  # in each direction, at the lower bound of its 95% interval
MIN_SWAP_SCORE = 0.2  # of the attribute that an image is not labeled with
AREA_RANGES = {
    "under 1% of the image": (0, 0.01),
    "1% to 10% of the image": (0.01, 0.1),
    "over 10% of the image": (0.1, 2),
}


@dataclass(frozen=True)
class LabelSwap:
    """Of `total_count` images labeled with just one of two attributes, `swapped_rows` score higher on the other."""

    other_column: int
    swapped_rows: Indices
    total_count: int


@dataclass(frozen=True)
class ErrorAnalyzer:
    """`labels` and `scores` have shape (images, attributes). Rows are returned most confident first."""

    labels: Labels
    scores: Scores
    thresholds: NDArray[np.float64]

    def find_true_positives(self, column: int) -> Indices:
        return self._find_sorted_rows(column, label=1, is_predicted=True)

    def find_false_negatives(self, column: int) -> Indices:
        return self._find_sorted_rows(column, label=1, is_predicted=False)[::-1]

    def find_false_positives(self, column: int) -> Indices:
        return self._find_sorted_rows(column, label=0, is_predicted=True)

    def find_rows(self, column: int, outcome: Outcome) -> Indices:
        """`outcome` is that of a labeled image."""
        finders = {
            Outcome.TRUE_POSITIVE: self.find_true_positives,
            Outcome.FALSE_NEGATIVE: self.find_false_negatives,
            Outcome.FALSE_POSITIVE: self.find_false_positives,
        }
        return finders[outcome](column)

    def iter_confusions(self, column: int) -> Iterator[tuple[int, Indices]]:
        """Yields the columns that are overrepresented in the false positives, each with the rows that have it.

        Such a column is at least twice as frequent there as among all negatives, and passes a binomial test.
        """
        false_positives = self.find_false_positives(column)
        is_negative = self.labels[:, column] == 0
        counts = (self.labels[false_positives] == 1).sum(0)
        base_rates = ((self.labels[is_negative] == 1).sum(0) + 1) / (is_negative.sum() + 2)
        p_values = bdtrc(counts - 1, len(false_positives), base_rates)
        for other_column in np.argsort(p_values)[:MAX_CONFUSION_COUNT].tolist():
            min_count = max(MIN_CASE_COUNT, 2 * base_rates[other_column] * len(false_positives))
            if counts[other_column] >= min_count and p_values[other_column] < SIGNIFICANCE_LEVEL / len(base_rates):
                yield other_column, false_positives[self.labels[false_positives, other_column] == 1]

    def iter_missed_sizes(self, column: int, box_areas: NDArray[np.float64]) -> Iterator[tuple[str, Indices, int]]:
        """Yields each size whose false negative rate is at least twice that of the other sizes.

        Args:
            box_areas: By row, the largest box as a fraction of the image, or NaN.

        Yields:
            A key of `AREA_RANGES`, the false negatives of that size, and the number of positives of that size.
        """
        false_negatives = self.find_false_negatives(column)
        is_boxed_positive = (self.labels[:, column] == 1) & ~np.isnan(box_areas)
        for size_name, (min_area, max_area) in AREA_RANGES.items():
            is_in_range = is_boxed_positive & (min_area <= box_areas) & (box_areas < max_area)
            is_out_of_range = is_boxed_positive & ~is_in_range
            rows = false_negatives[is_in_range[false_negatives]]
            base_rate = (is_out_of_range[false_negatives].sum() + 1) / (is_out_of_range.sum() + 2)
            if len(rows) >= MIN_CASE_COUNT and len(rows) / is_in_range.sum() >= 2 * base_rate:
                yield size_name, rows, int(is_in_range.sum())

    def find_label_swap(self, column: int) -> LabelSwap | None:
        """Requires errors in both directions: similar objects are mostly confused in one, toward the more common."""
        has_only_this = (self.labels[:, [column]] == 1) & (self.labels == 0)
        has_only_other = (self.labels[:, [column]] == 0) & (self.labels == 1)
        column_scores = self.scores[:, [column]]
        resembles_other = has_only_this & (self.scores > np.maximum(column_scores, MIN_SWAP_SCORE))
        resembles_this = has_only_other & (column_scores > np.maximum(self.scores, MIN_SWAP_SCORE))
        swap_rates = np.minimum(
            _compute_rate_lower_bounds(resembles_other, has_only_this),
            _compute_rate_lower_bounds(resembles_this, has_only_other),
        )
        other_column = int(swap_rates.argmax())
        case_count = min(resembles_other[:, other_column].sum(), resembles_this[:, other_column].sum())
        if swap_rates[other_column] < MIN_SWAP_RATE or case_count < MIN_CASE_COUNT:
            return None
        swapped_rows = np.flatnonzero(resembles_other[:, other_column] | resembles_this[:, other_column])
        total_count = int((has_only_this | has_only_other)[:, other_column].sum())
        return LabelSwap(other_column, swapped_rows, total_count)

    def _find_sorted_rows(self, column: int, *, label: int, is_predicted: bool) -> Indices:
        """Returns rows in order of descending score."""
        scores = self.scores[:, column]
        predictions = scores >= self.thresholds[column]
        rows = np.flatnonzero((self.labels[:, column] == label) & (predictions == is_predicted))
        return rows[np.argsort(-scores[rows], kind="stable")]


def _compute_rate_lower_bounds(is_case: Mask, is_eligible: Mask) -> NDArray[np.float64]:
    """Returns, by column, the lower bound of the 95% interval for the fraction of eligible rows that are cases."""
    eligible_counts = is_eligible.sum(0).clip(1)
    lower_bounds, _ = compute_wilson_interval(is_case.sum(0) / eligible_counts, 1 / eligible_counts)
    return np.asarray(lower_bounds)
