"""Random sampling and entropy sampling."""

from collections.abc import Iterator

import numpy as np
from scipy.special import entr

from hitl.algorithms.query_strategies.base import ATTRIBUTE_PLACEHOLDER, Indices, PoolState, QueryResult


class RandomStrategy:
    def query(self, pool_state: PoolState, count: int) -> Iterator[QueryResult]:
        return iter_ranked_results(shuffle_queryable_rows(pool_state), "random")


class EntropyStrategy:
    """Ranks images by the sum of their queryable attributes' binary entropies."""

    def query(self, pool_state: PoolState, count: int) -> Iterator[QueryResult]:
        rows = shuffle_queryable_rows(pool_state)
        scores = pool_state.scores[rows]
        entropies = np.where(pool_state.queryable_mask[rows], entr(scores) + entr(1 - scores), 0).sum(1)
        return iter_ranked_results(rows[np.argsort(-entropies, kind="stable")], "entropy")


def shuffle_queryable_rows(pool_state: PoolState) -> Indices:
    """Returns a seeded permutation, which also breaks the ties of a stable sort at random."""
    return np.random.default_rng(pool_state.seed).permutation(pool_state.queryable_rows)


def iter_ranked_results(rows: Indices, strategy_name: str) -> Iterator[QueryResult]:
    """Yields each of `rows` with the default columns, and with a reason that names the strategy."""
    reason = f"{strategy_name}; asks of {ATTRIBUTE_PLACEHOLDER}"
    return (QueryResult(int(row), reason=reason) for row in rows)
