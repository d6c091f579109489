import numpy as np
import pytest

from hitl.algorithms.agreement import compute_fleiss_kappa, compute_krippendorff_alpha, get_agreement_band


def count_categories(ratings_by_rater):
    """Each string has one character per unit: a category from 1 to 5, or a dot for no vote."""
    units = np.array([list(ratings) for ratings in ratings_by_rater]).T
    return [[(unit == category).sum() for category in "12345"] for unit in units]


@pytest.mark.parametrize(
    ("ratings_by_rater", "expected"),
    [
        (["1211111121", "2221121111"], 0.095),
        (["123321412...", "1233224125.3", ".3332342251.", "12332441251."], 0.743),
    ],
)
def test_compute_krippendorff_alpha_matches_published_examples(ratings_by_rater, expected):
    """From "Computing Krippendorff's Alpha-Reliability" (2011)."""
    assert compute_krippendorff_alpha(count_categories(ratings_by_rater)) == pytest.approx(expected, abs=0.001)


def test_compute_fleiss_kappa_matches_published_example():
    """From Wikipedia's article on Fleiss' kappa."""
    counts = [
        [0, 0, 0, 0, 14],
        [0, 2, 6, 4, 2],
        [0, 0, 3, 5, 6],
        [0, 3, 9, 2, 0],
        [2, 2, 8, 1, 1],
        [7, 7, 0, 0, 0],
        [3, 2, 6, 3, 0],
        [2, 5, 3, 2, 2],
        [6, 5, 2, 1, 0],
        [0, 2, 2, 3, 7],
    ]
    assert compute_fleiss_kappa(counts) == pytest.approx(0.210, abs=0.001)


def test_compute_fleiss_kappa_is_lower_on_marked_images_only():
    marked_counts = [[2, 1]] * 5 + [[0, 3]] * 5
    unmarked_counts = [[3, 0]] * 90
    assert get_agreement_band(compute_fleiss_kappa(marked_counts)) == "fair"
    assert get_agreement_band(compute_fleiss_kappa(marked_counts + unmarked_counts)) == "substantial"


@pytest.mark.parametrize("counts", [[], [[1, 0], [0, 1]], [[3, 0], [2, 0]]])
def test_agreement_is_none_without_vote_pairs_or_variation(counts):
    assert compute_krippendorff_alpha(counts) is None
    assert compute_fleiss_kappa(counts) is None


def test_get_agreement_band_returns_none_for_none():
    assert get_agreement_band(None) is None
