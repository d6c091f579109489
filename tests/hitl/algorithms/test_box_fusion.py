import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hitl.algorithms.box_fusion import fuse_boxes

FACE_BOX = np.array([0.1, 0.1, 0.3, 0.3])
OTHER_BOX = np.array([0.6, 0.6, 0.9, 0.9])


def test_fuse_boxes_returns_median_box_and_drops_minority_box():
    boxes_by_rater = [np.array([FACE_BOX - 0.01]), np.array([OTHER_BOX, FACE_BOX]), np.array([FACE_BOX + 0.03])]
    assert fuse_boxes(boxes_by_rater) == pytest.approx(FACE_BOX[None])


def test_fuse_boxes_keeps_overlapping_boxes_of_one_rater_separate():
    assert len(fuse_boxes([np.array([FACE_BOX, FACE_BOX + 0.01])])) == 2


@given(st.integers(0, 1000), st.permutations(range(4)))
def test_fuse_boxes_is_invariant_to_rater_order(seed, order):
    rng = np.random.default_rng(seed)
    true_boxes = np.array([FACE_BOX, OTHER_BOX])
    boxes_by_rater = [true_boxes[: rng.integers(1, 3)] + rng.normal(0, 0.03, 4) for _ in range(4)]
    assert np.array_equal(fuse_boxes(boxes_by_rater), fuse_boxes([boxes_by_rater[index] for index in order]))
