"""Fuses and compares bounding boxes. A box is (left, top, right, bottom)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

type Boxes = NDArray[np.float64]

MIN_MATCH_IOU = 0.3  # from which two raters' boxes mark the same object


def fuse_boxes(boxes_by_rater: Sequence[Boxes]) -> Boxes:
    """Returns one box, with median edges, for each object that at least half of the raters marked.

    If there is no such object, all objects are kept.

    Args:
        boxes_by_rater: Each with shape (boxes, 4). Their order does not affect the result.
    """
    sorted_boxes = sorted((boxes for boxes in boxes_by_rater if len(boxes)), key=lambda boxes: boxes.tolist())
    clusters: list[list[Boxes]] = []
    for boxes in sorted_boxes:
        unmatched_clusters = list(clusters)  # a rater adds at most one box to a cluster
        for box in boxes:
            ious = [compute_iou(box, np.median(cluster, axis=0)) for cluster in unmatched_clusters]
            if max(ious, default=0) >= MIN_MATCH_IOU:
                unmatched_clusters.pop(int(np.argmax(ious))).append(box)
            else:
                clusters.append([box])
    supported_clusters = [cluster for cluster in clusters if 2 * len(cluster) >= len(sorted_boxes)]
    return np.array([np.median(cluster, axis=0) for cluster in supported_clusters or clusters]).reshape(-1, 4)


def is_unedited_prefill(boxes: Sequence[Sequence[float]], prefill: Sequence[Sequence[float]]) -> bool:
    """Compares coordinates, because the origin that a rater's browser reports for a box cannot be trusted."""
    if not prefill or len(boxes) != len(prefill):
        return False
    return np.allclose(sorted(map(list, boxes)), sorted(map(list, prefill)), atol=1e-4)


def compute_iou(first: Boxes, second: Boxes) -> float:
    """Returns the intersection over union of two boxes."""
    intersection = np.prod((np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0))
    union = np.prod(first[2:] - first[:2]) + np.prod(second[2:] - second[:2]) - intersection
    return float(intersection / union)
