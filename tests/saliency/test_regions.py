import numpy as np
import pytest

from saliency.coverage import rate_coverage
from saliency.overlay import render_overlay
from saliency.regions import find_regions

SALIENT_BOX = [0.6, 0.1, 0.8, 0.4]


@pytest.fixture
def saliency_map():
    """1 inside SALIENT_BOX, and 0 elsewhere."""
    values = np.zeros((10, 10), np.float32)
    values[1:4, 6:8] = 1
    return values


def test_find_regions_returns_box_of_salient_area(saliency_map):
    boxes, _ = find_regions(saliency_map)
    assert boxes.tolist() == [pytest.approx(SALIENT_BOX, abs=0.03)]


def test_find_regions_returns_no_box_for_constant_map():
    boxes, _ = find_regions(np.ones((10, 10), np.float32))
    assert boxes.shape == (0, 4)


def test_render_overlay_keeps_shape_and_highlights_salient_area(saliency_map):
    overlay = render_overlay(np.full((100, 300, 3), 128, np.uint8), saliency_map)
    assert overlay.shape == (100, 300, 3)
    assert overlay[25, 210].mean() > 2 * overlay[80, 50].mean()


@pytest.mark.parametrize(
    ("box", "expected_rating"),
    [([0, 0.6, 0.3, 1], 0), ([0, 0, 1, 1], 1), (SALIENT_BOX, 3), ([0.68, 0.2, 0.72, 0.3], 5)],
)
def test_rate_coverage_distinguishes_categories(saliency_map, box, expected_rating):
    assert rate_coverage(saliency_map, [box]) == expected_rating
