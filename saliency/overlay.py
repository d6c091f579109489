"""Rendering of a saliency map over its image."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from saliency.heatmap import SaliencyMap, normalize_map
from saliency.regions import REGION_THRESHOLD

Pixels = NDArray[np.uint8]

_HIGHLIGHT_COLOR = np.array([255, 200, 0], np.float32)
_SEPARATOR_PIXELS = 8


def render_overlay(image: Pixels, saliency_map: SaliencyMap, background_brightness: float = 0.35) -> Pixels:
    """Dims the background, and tints and outlines the salient regions. Reading it depends on lightness, not hue."""
    height, width = image.shape[:2]
    heatmap = normalize_map(saliency_map, width, height)
    foreground_alpha = ((heatmap - REGION_THRESHOLD) * 5 + 0.75).clip(0, 1)[..., None]
    brightness = background_brightness + (1 - background_brightness) * foreground_alpha
    tint_alpha = 0.35 * ((heatmap - REGION_THRESHOLD) / (1 - REGION_THRESHOLD)).clip(0, 1)[..., None]
    rendered = image * brightness * (1 - tint_alpha) + _HIGHLIGHT_COLOR * tint_alpha

    is_salient = heatmap >= REGION_THRESHOLD
    outline_width = max(1, round(max(width, height) / 300))
    is_interior = ndimage.minimum_filter(is_salient, size=2 * outline_width + 1)
    rendered[is_salient & ~is_interior] = _HIGHLIGHT_COLOR
    return np.asarray(rendered.round(), np.uint8)


def render_comparison(image: Pixels, saliency_map: SaliencyMap) -> Pixels:
    """Returns the image and its overlay as one image: side by side if it is portrait, otherwise stacked."""
    height, width = image.shape[:2]
    overlay = render_overlay(image, saliency_map)
    if width >= height:
        return np.vstack([image, np.full((_SEPARATOR_PIXELS, width, 3), 255, np.uint8), overlay])
    return np.hstack([image, np.full((height, _SEPARATOR_PIXELS, 3), 255, np.uint8), overlay])
