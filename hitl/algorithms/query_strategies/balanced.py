"""The default strategy: uncertainty sampling over (image, attribute) pairs, with class weights and diversity."""

import numpy as np
from numpy.typing import NDArray

from hitl.algorithms.labeling_need import compute_error_per_positive, compute_marginal_gain
from hitl.algorithms.query_strategies.base import Indices, PoolState, QueryResult
from training.common.types import UNKNOWN, Scores

RARITY_WEIGHT = 0.3  # the bonus for a certain positive at median prevalence; the maximum uncertainty is 0.25
PRIOR_POSITIVE_COUNT = 3
POSITIVES_PER_QUERY = 0.05  # credited for any query, so that an attribute that is never found loses priority
MAX_SIMILARITY = 0.99
MIN_SHORTLIST_SIZE = 200  # rows per attribute
SHORTLIST_FACTOR = 3  # shortlisted rows per attribute, and per requested image

_SELECTED = -1  # an upper bound below any utility


class BalancedStrategy:
    """Greedily maximizes the utility (uncertainty + rarity bonus) * class weight * novelty.

    Each selection lowers the class weights of its attributes, and their novelty on similar images.
    """

    def query(self, pool_state: PoolState, count: int) -> list[QueryResult]:
        selector = _GreedySelector(pool_state, count)
        results: list[QueryResult] = []
        while len(results) < count and selector.has_candidates:
            results.append(selector.select_next())
        return results


class _GreedySelector:
    """Lazy greedy selection: an image's utility never rises, so its last value is an upper bound.

    An index refers to the shortlist `_rows`, and a row to the pool.
    """

    def __init__(self, pool_state: PoolState, count: int) -> None:
        self._pool_state = pool_state
        self._scores = scores = pool_state.scores.clip(1e-6, 1 - 1e-6)
        labels = pool_state.labels
        is_unknown = labels == UNKNOWN

        expected_positives = np.where(is_unknown, scores, labels).sum(0) + PRIOR_POSITIVE_COUNT
        rarities = (RARITY_WEIGHT * np.median(expected_positives) / expected_positives).astype(np.float32)
        self._uncertainties = scores * (1 - scores)
        self._rarity_bonuses = scores * rarities
        base_utilities = np.where(pool_state.queryable_mask, self._uncertainties + self._rarity_bonuses, 0)

        self._attribute_errors = compute_error_per_positive(labels, scores) * pool_state.attribute_weights
        queried_scores = np.where(pool_state.queried_mask, scores, 0)
        query_counts = pool_state.queried_mask.sum(0)
        self._positive_counts = np.where(is_unknown, queried_scores, labels).sum(0) + POSITIVES_PER_QUERY * query_counts

        shortlist_size = max(SHORTLIST_FACTOR * count, MIN_SHORTLIST_SIZE)
        self._rows = _shortlist_rows(base_utilities, pool_state.duplicate_groups, shortlist_size)
        self._base_utilities = base_utilities[self._rows]
        _, self._group_indices = np.unique(pool_state.duplicate_groups[self._rows], return_inverse=True)
        self._embeddings = _load_normalized_embeddings(pool_state, self._rows)
        self._novelties = np.ones_like(self._base_utilities)
        self._upper_bounds = np.full(len(self._rows), np.inf)

    @property
    def has_candidates(self) -> bool:
        return bool((self._upper_bounds != _SELECTED).any())

    def select_next(self) -> QueryResult:
        index = self._find_best_index()
        row = int(self._rows[index])
        columns = self._pool_state.select_columns(row, self._compute_pair_utilities(index))

        self._positive_counts[columns] += self._scores[row, columns] + POSITIVES_PER_QUERY
        similarities = (self._embeddings @ self._embeddings[index]).clip(0, MAX_SIMILARITY)
        self._novelties[:, columns] = np.minimum(self._novelties[:, columns], 1 - similarities[:, None] ** 2)
        self._upper_bounds[self._group_indices == self._group_indices[index]] = _SELECTED

        if self._rarity_bonuses[row, columns[0]] > self._uncertainties[row, columns[0]]:
            return QueryResult(row, columns, "may show {attribute}, which needs positives")
        return QueryResult(row, columns, "uncertain about {attribute}")

    def _find_best_index(self) -> int:
        """Recomputes only the images whose upper bound reaches the current utility of the leading one."""
        leading_utility = self._compute_image_utilities(self._upper_bounds.argmax(0, keepdims=True))
        indices = np.flatnonzero(self._upper_bounds >= leading_utility)
        self._upper_bounds[indices] = self._compute_image_utilities(indices)
        return int(self._upper_bounds.argmax())

    def _compute_pair_utilities(self, indices: Indices | int) -> NDArray[np.float64]:
        class_weights = self._attribute_errors * compute_marginal_gain(self._positive_counts)
        return np.asarray(self._base_utilities[indices] * self._novelties[indices] * class_weights)

    def _compute_image_utilities(self, indices: Indices) -> NDArray[np.float64]:
        """Sums the utilities of each image's best `max_attribute_count` columns."""
        sorted_utilities = np.sort(self._compute_pair_utilities(indices), axis=1)
        return np.asarray(sorted_utilities[:, -self._pool_state.max_attribute_count :].sum(1))


def _shortlist_rows(utilities: Scores, duplicate_groups: NDArray[np.str_], size: int) -> Indices:
    """Returns the rows that are in the top `size` for some attribute, which bounds the cost of a large pool."""
    rows = np.flatnonzero(utilities.any(1))
    while size < len(rows):
        top_rows = rows[np.unique(np.argpartition(-utilities[rows], size, axis=0)[:size])]
        if SHORTLIST_FACTOR * len(set(duplicate_groups[top_rows])) >= size:
            return top_rows
        size *= 2  # near-duplicates filled the shortlist
    return rows


def _load_normalized_embeddings(pool_state: PoolState, rows: Indices) -> NDArray[np.float32]:
    """Returns centered unit vectors, whose dot products are cosine similarities."""
    if not len(rows):
        return np.zeros((0, 1), np.float32)
    embeddings = pool_state.load_embeddings(rows)
    centered = embeddings - embeddings.mean(0)
    return np.asarray(centered / (np.linalg.norm(centered, axis=1, keepdims=True) + 1e-6))
