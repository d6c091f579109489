"""Selects square crops from a grid of patch scores."""

import numpy as np
import torch
from torch import Tensor


def find_peak(grid: Tensor) -> tuple[float, float]:
    """Returns x and y of the highest cell's center, from 0 to 1."""
    row, column = divmod(int(grid.argmax()), grid.shape[1])
    return (column + 0.5) / grid.shape[1], (row + 0.5) / grid.shape[0]


def select_crops(
    candidate_scores: Tensor, width: int, height: int, crop_size: int, max_count: int
) -> list[tuple[int, int]]:
    """Returns left and top, in pixels, of crops around the best patches that no earlier crop contains."""
    min_score = (candidate_scores.max() + candidate_scores.median()) / 2
    remaining_scores = candidate_scores.clone()
    row_count, column_count = candidate_scores.shape
    center_ys = (torch.arange(row_count) + 0.5) / row_count * height
    center_xs = (torch.arange(column_count) + 0.5) / column_count * width
    origins: list[tuple[int, int]] = []
    while len(origins) < max_count and remaining_scores.max() >= min_score:
        x, y = find_peak(remaining_scores)
        left = int(np.clip(x * width - crop_size / 2, 0, width - crop_size))
        top = int(np.clip(y * height - crop_size / 2, 0, height - crop_size))
        origins.append((left, top))
        is_row_inside = (top <= center_ys) & (center_ys <= top + crop_size)
        is_column_inside = (left <= center_xs) & (center_xs <= left + crop_size)
        remaining_scores[is_row_inside[:, None] & is_column_inside] = -torch.inf
    return origins
