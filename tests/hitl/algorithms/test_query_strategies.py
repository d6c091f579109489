import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from modAL import multilabel

from hitl.algorithms.query_strategies.base import PINNED_ATTRIBUTE_WEIGHT, PoolState, QueryResult
from hitl.algorithms.query_strategies.execution import run_query
from hitl.algorithms.query_strategies.multilabel import PrecomputedEstimator
from hitl.algorithms.query_strategies.registry import QUERY_STRATEGIES
from hitl.core.errors import HitlError

EXAMPLE_REFERENCE = f"{Path(__file__).parents[3] / 'docs/examples/margin_strategy.py'}:MarginStrategy"
MAX_ATTRIBUTE_COUNT = 2


class FixedStrategy:
    def __init__(self, selections):
        self.selections = selections

    def query(self, pool_state, count):
        return self.selections


def make_pool_state(scores, labels=None, embeddings=None, **overrides):
    labels = np.full(scores.shape, -1) if labels is None else labels
    embeddings = np.eye(len(scores), dtype=np.float32) if embeddings is None else embeddings
    defaults = {
        "queryable_mask": labels == -1,
        "queried_mask": labels != -1,
        "duplicate_groups": np.arange(len(scores)).astype(str),
        "attribute_weights": np.ones(scores.shape[1]),
        "load_embeddings": lambda rows: embeddings[rows],
        "max_attribute_count": MAX_ATTRIBUTE_COUNT,
        "seed": 0,
    }
    return PoolState(scores=scores, labels=labels, **defaults | overrides)


def query_pool(pool_state, count, reference="balanced"):
    return run_query(QUERY_STRATEGIES.load(reference), pool_state, count)


def list_selected_rows(results):
    return [result.row for result in results]


@pytest.fixture
def small_pool_state():
    """Row 0 is labeled, and so is column 0 of row 1. Rows 2 and 3 are near-duplicates."""
    labels = np.array([[1, 0, 0], [1, -1, -1], [-1, -1, -1], [-1, -1, -1], [-1, -1, -1]])
    scores = np.tile([0.5, 0.1, 0.3], (5, 1))
    return make_pool_state(scores, labels, duplicate_groups=np.array(list("abccd")))


@pytest.mark.parametrize("reference", [*QUERY_STRATEGIES.built_ins, pytest.param(EXAMPLE_REFERENCE, id="example")])
@settings(max_examples=25)
@given(seed=st.integers(0, 1000), count=st.integers(0, 30), image_count=st.sampled_from([1, 40, 300]))
def test_query_strategy_satisfies_contract(reference, seed, count, image_count):
    rng = np.random.default_rng(seed)
    labels = rng.integers(-1, 2, (image_count, 3))
    groups = rng.integers(0, 25, image_count).astype(str)
    scores = rng.random((image_count, 3)).round(1).astype(np.float32)
    original_labels = labels.copy()
    pool_state = make_pool_state(scores, labels, duplicate_groups=groups, seed=seed)

    results = query_pool(pool_state, count, reference)

    assert len(results) == min(count, len(set(groups[pool_state.queryable_rows])))
    assert len(set(groups[list_selected_rows(results)])) == len(results)
    for result in results:
        assert 1 <= len(result.columns) <= MAX_ATTRIBUTE_COUNT
        assert len(set(result.columns)) == len(result.columns)
        assert (labels[result.row, result.columns] == -1).all()
        assert "{attribute}" in result.reason
    assert query_pool(pool_state, count, reference) == results
    assert np.array_equal(labels, original_labels)


def test_loading_built_in_strategies_does_not_import_torch():
    script = (
        "import sys\n"
        "from hitl.algorithms.query_strategies.registry import QUERY_STRATEGIES\n"
        "for name in QUERY_STRATEGIES.built_ins:\n"
        "    QUERY_STRATEGIES.load(name)\n"
        "assert 'torch' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", ["min_confidence", "avg_confidence", "max_score", "avg_score"])
def test_multilabel_strategy_selects_same_rows_as_modal(name):
    scores = np.random.default_rng(0).random((50, 4))
    expected_rows, _ = getattr(multilabel, name)(PrecomputedEstimator(scores), np.arange(50), 7, random_tie_break=False)
    assert set(list_selected_rows(query_pool(make_pool_state(scores), 7, name))) == set(expected_rows)


def test_balanced_selects_uncertain_image_and_probable_rare_positive():
    scores = np.array([[0.99, 0]] * 40 + [[0.5, 0], [0, 0.98], [0.01, 0]])
    reason_by_row = {result.row: result.reason for result in query_pool(make_pool_state(scores), 2)}
    assert reason_by_row == {40: "uncertain about {attribute}", 41: "may show {attribute}, which needs positives"}


def test_balanced_prefers_attribute_with_higher_error():
    scores = np.array([[0.99, 0]] * 30 + [[0.01, 0]] * 30 + [[0.5, 0.001], [0.001, 0.1]])
    labels = np.array([[1, 0]] * 30 + [[0, 0]] * 30 + [[-1, -1]] * 2)
    (result,) = query_pool(make_pool_state(scores, labels), 1)
    assert result.row == 61
    assert result.columns[0] == 1


@pytest.mark.parametrize(("weight", "min_count", "max_count"), [(1, 18, 22), (PINNED_ATTRIBUTE_WEIGHT, 36, 40)])
def test_balanced_divides_batch_by_attribute_weight(weight, min_count, max_count):
    scores = np.array([[0.5, 0]] * 100 + [[0, 0.5]] * 100)
    results = query_pool(make_pool_state(scores, attribute_weights=np.array([weight, 1.0])), 40)
    assert min_count <= sum(result.row < 100 for result in results) <= max_count


def test_balanced_selects_one_image_per_embedding_cluster():
    embeddings = np.repeat(np.eye(4, dtype=np.float32), 10, axis=0)
    scores = np.linspace(0.5, 0.3, 40)[:, None]
    results = query_pool(make_pool_state(scores, embeddings=embeddings), 4)
    assert {result.row // 10 for result in results} == {0, 1, 2, 3}


def test_run_query_completes_row_indices_with_most_uncertain_queryable_columns(small_pool_state):
    results = run_query(FixedStrategy(np.array([1, 4])), small_pool_state, 2)
    assert results == [QueryResult(1, [2, 1]), QueryResult(4, [0, 2])]


def test_run_query_skips_near_duplicates_and_stops_at_count(small_pool_state):
    results = run_query(FixedStrategy([3, 3, 2, 4, 1]), small_pool_state, 2)
    assert list_selected_rows(results) == [3, 4]


@pytest.mark.parametrize(
    ("selections", "message"),
    [
        ([0], "row 0, which is not in pool_state.queryable_rows"),
        ([-1], "row -1; expected an index in [0, 5)"),
        ([5], "row 5; expected an index in [0, 5)"),
        ([1.0], "a row of type float"),
        ([True], "a row of type bool"),
        (np.array([False, True]), "a row of type bool"),
        (None, "NoneType; expected an iterable"),
        ([QueryResult(1, [0])], "column 0 for row 1, where pool_state.queryable_mask is False"),
        ([QueryResult(1, [3])], "column 3; expected an index in [0, 3)"),
        ([QueryResult(1, 2)], "columns=2 for row 1"),
        ([QueryResult(1, [1, 1])], "columns=[1, 1] for row 1; expected at most 2 distinct columns"),
        ([QueryResult(2, [0, 1, 2])], "columns=[0, 1, 2] for row 2; expected at most 2 distinct columns"),
        ([QueryResult(1, reason=None)], "reason=None for row 1"),
    ],
)
def test_run_query_rejects_invalid_result(small_pool_state, selections, message):
    with pytest.raises(HitlError, match=re.escape(f"The query strategy FixedStrategy returned {message}")):
        run_query(FixedStrategy(selections), small_pool_state, 2)


def test_run_query_passes_read_only_arrays(small_pool_state):
    class MutatingStrategy:
        def query(self, pool_state, count):
            pool_state.queryable_mask[0] = True
            return [0]

    with pytest.raises(ValueError, match="read-only"):
        run_query(MutatingStrategy(), small_pool_state, 1)
