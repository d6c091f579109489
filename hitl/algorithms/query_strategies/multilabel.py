"""modAL's multilabel query strategies."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hitl.algorithms.query_strategies.base import Indices, PoolState, QueryResult
from hitl.algorithms.query_strategies.baselines import iter_ranked_results, shuffle_queryable_rows
from training.common.types import Scores


@dataclass(frozen=True)
class PrecomputedEstimator:
    """The estimator that modAL queries. Its samples are row indices, because the pool is already scored."""

    scores: Scores

    def predict_proba(self, rows: Indices) -> Scores:
        return self.scores[rows]

    def predict(self, rows: Indices) -> NDArray[np.bool_]:
        return self.scores[rows] >= 0.5


@dataclass(frozen=True)
class MultilabelStrategy:
    """Ranks images by the metric of a function from `modAL.multilabel`."""

    function_name: str
    prefers_low_values: bool = False

    def query(self, pool_state: PoolState, count: int) -> Iterator[QueryResult]:
        # modAL imports torch if it is installed, and the process that runs `up` loads a strategy to validate it.
        from modAL import multilabel
        from modAL.models import ActiveLearner

        query_function = getattr(multilabel, self.function_name)
        rows = shuffle_queryable_rows(pool_state)
        learner = ActiveLearner(PrecomputedEstimator(pool_state.scores), query_strategy=query_function)
        # All rows are requested because near-duplicates are skipped later. modAL returns them unsorted.
        indices, _, metrics = learner.query(rows, return_metrics=True, n_instances=len(rows), random_tie_break=False)
        ranking = np.argsort(metrics if self.prefers_low_values else -metrics, kind="stable")
        return iter_ranked_results(rows[indices[ranking]], self.function_name)


MIN_CONFIDENCE = MultilabelStrategy("min_confidence", prefers_low_values=True)
AVG_CONFIDENCE = MultilabelStrategy("avg_confidence")
MAX_SCORE = MultilabelStrategy("max_score")
AVG_SCORE = MultilabelStrategy("avg_score")
