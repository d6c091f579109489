"""Training batches for the patch head, with box supervision and hard negative mining."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import isqrt

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from training.common.grid import compute_overlaps
from training.common.types import BoolArray, BoxArray, IndexArray, Labels
from training.heads.inputs import HeadInputs
from training.heads.patch import TOP_PATCH_COUNT, PatchHead

type BoxesByLabel = Mapping[tuple[int, int], BoxArray]  # by (row, column) of the label matrix

MAX_HARD_NEGATIVES = 28  # per image: the negative attributes whose top patches are recomputed at each step


@dataclass(frozen=True)
class TrainingBatch:
    """A few images. With many attributes, top patches are searched only for each image's most informative ones.

    Attributes:
        inputs: Its `patch_prior` is reduced to `columns`.
        columns: (images, count): the attributes with an exact patch term. None means all.
        excluded_patches: Shaped like `inputs.patch_prior`: the patches outside a positive's boxes.
        labels: (images, attributes).
        top_prior: (images, attributes). With `mean_patch`, it approximates the patch term of the other attributes.
        mean_patch: (images, width).
    """

    inputs: HeadInputs
    columns: Tensor | None
    excluded_patches: Tensor
    labels: Tensor
    top_prior: Tensor
    mean_patch: Tensor


def count_exact_columns(labels: Labels) -> NDArray[np.int_]:
    """Per image, the number of attributes that need an exact patch term: its positives and hard negatives."""
    return np.asarray((labels == 1).sum(1) + (labels == 0).sum(1).clip(max=MAX_HARD_NEGATIVES))


def build_training_batch(
    initial_head: PatchHead, inputs: HeadInputs, rows: IndexArray, labels: Labels, boxes: BoxesByLabel
) -> TrainingBatch:
    """`inputs` has the features of `rows` of `labels`."""
    prior = inputs.patch_prior
    is_excluded = np.zeros(prior.shape, bool)
    for index, column in np.argwhere(labels[rows] == 1).tolist():
        label_boxes = boxes.get((rows[index], column), ())
        if len(label_boxes):
            is_excluded[index, column] = ~_find_patches_in_boxes(np.asarray(label_boxes), isqrt(prior.shape[2]))
    batch = TrainingBatch(
        inputs=inputs,
        columns=None,
        excluded_patches=torch.from_numpy(is_excluded).to(prior.device),
        labels=torch.from_numpy(labels[rows]).to(prior.device),
        top_prior=prior.topk(TOP_PATCH_COUNT, dim=2).values.mean(2),
        mean_patch=inputs.patches.mean(1, dtype=torch.float32),
    )
    column_count = max(1, int(count_exact_columns(labels[rows]).max()))
    if 3 * column_count > 2 * labels.shape[1]:  # selecting columns would save too little
        return batch
    return _select_columns(batch, initial_head, column_count)


def _select_columns(batch: TrainingBatch, head: PatchHead, column_count: int) -> TrainingBatch:
    """Keeps each image's positives, then its negatives by descending initial logit, then its unknown attributes."""
    inputs = batch.inputs
    pooled_term = head.pooled_gain * inputs.pooled_prior
    initial_logits = batch.top_prior + pooled_term + inputs.entity_scores @ head.entity_weight.T + head.bias
    columns = (initial_logits + 1000 * batch.labels.float()).topk(column_count, dim=1).indices
    rows = torch.arange(len(columns))[:, None]
    return replace(
        batch,
        inputs=replace(inputs, patch_prior=inputs.patch_prior[rows, columns]),
        columns=columns,
        excluded_patches=batch.excluded_patches[rows, columns],
    )


def _find_patches_in_boxes(boxes: BoxArray, grid_size: int) -> BoolArray:
    """Returns a flat mask of the patches that substantially overlap a box, and at least the TOP_PATCH_COUNT nearest."""
    vertical, horizontal = compute_overlaps(boxes, grid_size)
    areas = vertical.clip(0) * horizontal.clip(0)
    is_inside = (areas >= 0.3 * areas.max((1, 2), keepdims=True)).any(0).ravel()
    proximities = (np.minimum(vertical, 0) + np.minimum(horizontal, 0) + areas).max(0).ravel()
    is_inside[np.argsort(-proximities, kind="stable")[:TOP_PATCH_COUNT]] = True
    return np.asarray(is_inside)
