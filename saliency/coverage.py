"""The categorical 0 to 5 coverage rating of a saliency map, computed from ground-truth boxes."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from saliency.heatmap import SaliencyMap, normalize_map
from saliency.regions import GRID_SIZE, REGION_THRESHOLD


class CoverageCategory(IntEnum):
    MISLOCALIZED = 0
    PARTIAL = 1
    ACCURATE = 2
    OVEREXTENDED = 3


CATEGORY_BY_RATING = (
    CoverageCategory.MISLOCALIZED,
    CoverageCategory.PARTIAL,
    CoverageCategory.PARTIAL,
    CoverageCategory.ACCURATE,
    CoverageCategory.OVEREXTENDED,
    CoverageCategory.OVEREXTENDED,
)


def rate_coverage(saliency_map: SaliencyMap, boxes: ArrayLike) -> int:
    """Returns an index into CATEGORY_BY_RATING; 3 is best. `boxes` is (boxes, 4) corners in [0, 1]."""
    is_salient = normalize_map(saliency_map, GRID_SIZE, GRID_SIZE) >= REGION_THRESHOLD
    is_in_box = np.zeros((GRID_SIZE, GRID_SIZE), bool)
    for left, top, right, bottom in np.asarray(boxes) * GRID_SIZE:
        is_in_box[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))] = True
    intersection_area = (is_salient & is_in_box).sum()
    recall = intersection_area / is_in_box.sum()
    precision = intersection_area / max(int(is_salient.sum()), 1)
    if max(recall, precision) < 0.25:
        return 0
    if recall < 0.3:
        return 1
    if recall < 0.6:
        return 2
    if precision >= 0.5:
        return 3
    return 4 if precision >= 0.2 else 5
