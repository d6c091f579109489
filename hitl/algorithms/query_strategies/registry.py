"""The query strategies that `selection.strategy` can name."""

from hitl.algorithms.query_strategies.base import QueryStrategy
from hitl.core.plugins import PluginRegistry

_PACKAGE = "hitl.algorithms.query_strategies"

QUERY_STRATEGIES = PluginRegistry[QueryStrategy](
    group="hitl.query_strategies",
    protocol=QueryStrategy,
    built_ins={
        "balanced": f"{_PACKAGE}.balanced:BalancedStrategy",
        "random": f"{_PACKAGE}.baselines:RandomStrategy",
        "entropy": f"{_PACKAGE}.baselines:EntropyStrategy",
        "min_confidence": f"{_PACKAGE}.multilabel:MIN_CONFIDENCE",
        "avg_confidence": f"{_PACKAGE}.multilabel:AVG_CONFIDENCE",
        "max_score": f"{_PACKAGE}.multilabel:MAX_SCORE",
        "avg_score": f"{_PACKAGE}.multilabel:AVG_SCORE",
    },
)
