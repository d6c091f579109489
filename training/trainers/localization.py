"""Training of the localization head on bounding boxes."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from training.common.grid import compute_cell_coverage
from training.common.types import BoxArray
from training.heads.localization import UPSAMPLING_FACTOR, LocalizationHead, LocalizationInput

EPOCH_COUNT = 4
BATCH_SIZE = 8
MAX_STEPS = 800


def train_localization_head(
    head: LocalizationHead, examples: Sequence[tuple[LocalizationInput, Mapping[int, BoxArray]]], seed: int
) -> None:
    """Trains `head` in place. Each example has the boxes of its columns. Few examples lower the learning rate."""
    inputs = [item for item, _ in examples]
    grid_size = UPSAMPLING_FACTOR * inputs[0].smoothed_logits.shape[1]
    device = head.attribute_projection.device
    masks = [
        torch.stack([_rasterize_boxes(boxes[column], grid_size) for column in item.columns]).to(device)
        for item, boxes in examples
    ]
    example_counts = np.bincount([column for item in inputs for column in item.columns])
    column_weights = (
        torch.tensor(example_counts + 3, device=device) ** -0.7
    )  # keeps frequent attributes from dominating

    step_count = min(MAX_STEPS, EPOCH_COUNT * len(inputs) // BATCH_SIZE + 10)
    learning_rate = 0.01 * min(1, len(inputs) / 1000) ** 0.5
    optimizer = torch.optim.AdamW(head.requires_grad_(True).parameters(), weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, total_steps=step_count)
    for indices in np.random.default_rng(seed).integers(len(inputs), size=(step_count, BATCH_SIZE)):
        batch = [inputs[index] for index in indices]
        losses = _compute_losses(head(batch), torch.cat([masks[index] for index in indices]))
        weights = column_weights[[column for item in batch for column in item.columns]]
        optimizer.zero_grad()
        ((losses * weights).sum() / weights.sum()).backward()
        optimizer.step()
        scheduler.step()
    head.requires_grad_(False)


def _compute_losses(logits: Tensor, masks: Tensor) -> Tensor:
    """Per map: the negative log of the probability inside the mask, plus a cross-entropy that spreads it evenly."""
    log_probabilities = logits.flatten(1).log_softmax(1)
    pointing_loss = -((log_probabilities.exp() * masks).sum(1) + 1e-3).log()
    coverage_loss = -(log_probabilities * masks).sum(1) / masks.sum(1)
    return pointing_loss + 0.3 * coverage_loss


def _rasterize_boxes(boxes: BoxArray, grid_size: int) -> Tensor:
    """Returns a flattened mask: the largest fraction of each cell that any one box covers."""
    return torch.tensor(compute_cell_coverage(boxes, grid_size).max(0) + 1e-9, dtype=torch.float32).flatten()
