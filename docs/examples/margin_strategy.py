"""Margin sampling. Copy this file into a workspace, and set in its hitl.toml:

[selection]
strategy = "margin_strategy.py:MarginStrategy"
"""

from collections.abc import Iterator

import numpy as np

from hitl.plugins import PoolState, QueryResult


class MarginStrategy:
    """Selects the images that have a queryable attribute closest to the decision boundary."""

    def query(self, pool_state: PoolState, count: int) -> Iterator[QueryResult]:
        margins = np.where(pool_state.queryable_mask, np.abs(pool_state.scores - 0.5), np.inf)
        rows = pool_state.queryable_rows
        for row in rows[np.argsort(margins[rows].min(axis=1), kind="stable")]:
            yield QueryResult(row, columns=[margins[row].argmin()], reason="smallest margin on {attribute}")
