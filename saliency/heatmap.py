"""Resizing and normalization of saliency maps."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SaliencyMap = NDArray[np.float32]  # (rows, columns), spanning the model's input

_BASELINE_QUANTILE = 0.25


def normalize_map(saliency_map: SaliencyMap, width: int, height: int) -> SaliencyMap:
    """Resizes the map, and scales it from 0 at its lower quartile to 1 at its maximum. A blank map gives zeros."""
    resized = resize_map(saliency_map, width, height)
    baseline = np.float32(np.quantile(saliency_map, _BASELINE_QUANTILE))
    if is_blank(saliency_map) or resized.max() <= baseline:
        return np.zeros_like(resized)
    return np.asarray(((resized - baseline) / (resized.max() - baseline)).clip(0, 1), np.float32)


def resize_map(saliency_map: SaliencyMap, width: int, height: int) -> SaliencyMap:
    image = Image.fromarray(saliency_map.astype(np.float32))
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def is_blank(saliency_map: SaliencyMap) -> bool:
    """Whether the map has a non-finite value, or no value that stands out from its lower quartile."""
    if not np.isfinite(saliency_map).all():
        return True
    contrast = saliency_map.max() - np.quantile(saliency_map, _BASELINE_QUANTILE)
    return bool(contrast <= 1e-5 * np.abs(saliency_map).max())


def find_peak(saliency_map: SaliencyMap) -> tuple[float, float]:
    """Returns the (x, y) center of the maximum cell, normalized to [0, 1]."""
    row, column = np.unravel_index(saliency_map.argmax(), saliency_map.shape)
    return float((column + 0.5) / saliency_map.shape[1]), float((row + 0.5) / saliency_map.shape[0])
