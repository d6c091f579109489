"""Intersections of boxes with the cells of a square grid."""

import numpy as np

from training.common.types import BoxArray, FloatArray


def compute_overlaps(boxes: BoxArray, grid_size: int) -> tuple[FloatArray, FloatArray]:
    """Returns each box's overlap with each row, (boxes, grid_size, 1), and each column, (boxes, 1, grid_size).

    Overlaps are fractions of the image size. A negative value is the distance to a disjoint row or column.
    """
    edges = np.linspace(0, 1, grid_size + 1)
    left, top, right, bottom = boxes.T[:, :, None]
    vertical = np.minimum(edges[1:], bottom) - np.maximum(edges[:-1], top)
    horizontal = np.minimum(edges[1:], right) - np.maximum(edges[:-1], left)
    return vertical[:, :, None], horizontal[:, None, :]


def compute_cell_coverage(boxes: BoxArray, grid_size: int) -> FloatArray:
    """Returns the fraction of each cell that lies in each box, as (boxes, grid_size, grid_size)."""
    vertical, horizontal = compute_overlaps(boxes, grid_size)
    return np.asarray(vertical.clip(0) * horizontal.clip(0) * grid_size**2)
