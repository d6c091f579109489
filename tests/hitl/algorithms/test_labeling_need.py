import numpy as np

from hitl.algorithms.labeling_need import compute_labeling_advice

LABELS = np.array([[1, 1, 0]] * 30 + [[0, 0, 0]] * 30 + [[-1, -1, -1]] * 40)
SCORES = np.array([[0.98, 0.6, 0]] * 30 + [[0.01, 0.4, 0]] * 30 + [[0.01, 0.5, 0.001]] * 40)


def test_compute_labeling_advice_distinguishes_accurate_inaccurate_and_absent_attributes():
    assert compute_labeling_advice(LABELS, SCORES) == ["done", "keep labelling", "add images"]


def test_compute_labeling_advice_is_unchanged_by_batching_unlabeled_scores():
    batched_advice = compute_labeling_advice(LABELS[:60], SCORES[:60], [SCORES[60:70], SCORES[70:]])
    assert batched_advice == compute_labeling_advice(LABELS, SCORES)
