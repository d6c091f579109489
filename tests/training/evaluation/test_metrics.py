import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, jaccard_score

from training.common.types import UNKNOWN
from training.evaluation.metrics import compute_average_precisions, compute_jaccard_index


@given(st.integers(0, 10_000))
def test_average_precision_matches_sklearn_on_known_labels(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(-1, 2, (80, 1))
    scores = rng.integers(0, 12, (80, 1)) / 12  # many ties
    weights = rng.exponential(size=(1, 80))
    is_known = labels[:, 0] != UNKNOWN
    expected = average_precision_score(labels[is_known], scores[is_known], sample_weight=weights[0, is_known])
    assert compute_average_precisions(labels, scores, weights)[0, 0] == pytest.approx(expected)


def test_average_precision_is_nan_with_four_positives_or_no_negative():
    labels = np.array([[1, 1, 1]] * 4 + [[0, 1, 1], [0, UNKNOWN, 0]])
    assert np.isnan(compute_average_precisions(labels, np.ones((6, 3)))).tolist() == [True, True, False]


def test_jaccard_index_matches_sklearn():
    labels, predicted = np.random.default_rng(0).integers(0, 2, (2, 50, 3))
    expected = jaccard_score(labels, predicted, average="samples", zero_division=1)
    assert compute_jaccard_index(labels, predicted == 1, np.ones((50, 3))) == pytest.approx(expected)


def test_jaccard_index_ignores_unknown_labels():
    assert compute_jaccard_index(np.array([[1, UNKNOWN]]), np.array([[True, True]]), np.ones((1, 2))) == 1
