"""Extraction of salient regions from a map."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from saliency.heatmap import SaliencyMap, normalize_map

REGION_THRESHOLD = 0.45  # the normalized saliency at a region's boundary
GRID_SIZE = 128  # the resolution at which regions are measured
_MIN_RELATIVE_MASS = 0.15  # of the largest region's mass


def find_regions(saliency_map: SaliencyMap) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Returns the box and the peak normalized saliency of each connected region, by descending mass.

    Boxes are (regions, 4): left, top, right and bottom in [0, 1]. Mass is the total saliency above REGION_THRESHOLD.
    """
    heatmap = normalize_map(saliency_map, GRID_SIZE, GRID_SIZE)
    components, component_count = ndimage.label(heatmap >= REGION_THRESHOLD)
    component_ids = range(1, component_count + 1)
    boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(components)]) / GRID_SIZE
    peaks = np.array(ndimage.maximum(heatmap, components, component_ids), np.float64)
    masses = np.array(ndimage.sum_labels(heatmap - REGION_THRESHOLD, components, component_ids), np.float64)
    order = np.argsort(-masses, kind="stable")
    kept_indices = order[masses[order] >= _MIN_RELATIVE_MASS * masses.max(initial=0)]
    return boxes.reshape(-1, 4)[kept_indices], peaks[kept_indices]
