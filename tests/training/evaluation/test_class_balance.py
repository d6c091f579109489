import numpy as np
import pytest

from training.evaluation.class_balance import is_one_sided


@pytest.mark.parametrize(
    ("positive_count", "negative_count", "expected"),
    [(0, 0, False), (3, 2, False), (5, 900, False), (90, 10, False), (4, 40, True), (40, 9, True), (900, 20, True)],
)
def test_is_one_sided_requires_a_scarce_class(positive_count, negative_count, expected):
    labels = np.array([1] * positive_count + [0] * negative_count, np.int8)[:, None]
    assert is_one_sided(labels).tolist() == [expected]
