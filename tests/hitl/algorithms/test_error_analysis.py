import numpy as np
import pytest

from hitl.algorithms.error_analysis import ErrorAnalyzer

THRESHOLDS = np.full(4, 0.5)


@pytest.fixture
def labels_and_scores():
    """600 images and four attributes, with no errors."""
    rng = np.random.default_rng(0)
    labels = (rng.random((600, 4)) < 0.15).astype(np.int8)
    return labels, (0.7 * labels + 0.2 * rng.random(labels.shape)).astype(np.float32)


def test_analyzer_distinguishes_swapped_labels_from_a_one_way_confusion(labels_and_scores):
    labels, scores = labels_and_scores
    scores[(labels[:, 3] == 1) & (np.arange(600) % 2 == 0), 2] = 0.95
    labels[:200, [0, 1]] = labels[:200, [1, 0]]
    analyzer = ErrorAnalyzer(labels, scores, THRESHOLDS)
    assert analyzer.find_label_swap(0).other_column == 1
    assert analyzer.find_label_swap(0).swapped_rows.max() < 200
    assert analyzer.find_label_swap(1).other_column == 0
    assert analyzer.find_label_swap(2) is None
    assert analyzer.find_label_swap(3) is None
    assert [other_column for other_column, _ in analyzer.iter_confusions(2)] == [3]
    assert list(analyzer.iter_confusions(3)) == []


def test_iter_missed_sizes_names_the_size_of_the_false_negatives(labels_and_scores):
    labels, scores = labels_and_scores
    box_areas = np.where(np.arange(600) < 200, 0.005, 0.2)
    scores[:200, 0] = 0.1
    analyzer = ErrorAnalyzer(labels, scores, THRESHOLDS)
    ((size_name, rows, total_count),) = analyzer.iter_missed_sizes(0, box_areas)
    assert size_name == "under 1% of the image"
    assert len(rows) == total_count
    assert list(analyzer.iter_missed_sizes(1, box_areas)) == []
