"""Detection of spurious features: image content, other than the attribute, that a head has learned to rely on."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt

import torch
from torch import Tensor
from torch.nn.functional import normalize

from training.common.grid import compute_cell_coverage
from training.common.types import BoolArray, BoxArray
from training.heads.patch import PatchHead

MIN_POSITIVE_COUNT = 8
MIN_MEDIAN_SIMILARITY = 0.75  # cosine similarity between the feature and the positives' top patches
MATCH_SIMILARITY = 0.6  # the cosine similarity from which any patch counts as the feature
MIN_LEARNED_MARGIN = 1.0  # in logits: how far the learned weights prefer the feature to the zero-shot top patch
MIN_PRIOR_MARGIN = 2.0  # in logits: how far the zero-shot prior prefers its top patch to the feature


@dataclass(frozen=True)
class SpuriousFeature:
    patch: Tensor
    mean_patch: Tensor  # the origin for cosine similarities

    def is_present(self, patches: Tensor) -> BoolArray:
        """Per image of (images, patches, width), whether any patch matches the feature."""
        return (self.compute_similarity(patches).amax(1) >= MATCH_SIMILARITY).cpu().numpy()

    def compute_similarity(self, patches: Tensor) -> Tensor:
        return normalize(patches - self.mean_patch, dim=-1) @ normalize(self.patch - self.mean_patch, dim=0)


def find_spurious_feature(
    head: PatchHead, column: int, patches: Tensor, boxes: Sequence[BoxArray]
) -> SpuriousFeature | None:
    """Returns the mean of the patches that the learned weights of output `column` score highest, if it is spurious.

    It is spurious if those patches are similar across images, mostly lie outside the boxes, and do not match the
    prompts. `patches` and `boxes` have one entry per positive image.
    """
    if len(patches) < MIN_POSITIVE_COUNT:
        return None
    learned_logits = patches @ (head.patch_weight[column] + head.pooled_weight[column])
    rows = torch.arange(len(patches))
    top_indices = learned_logits.argmax(1)
    top_patches = patches[rows, top_indices]
    feature = SpuriousFeature(top_patches.mean(0), patches.mean((0, 1)))
    if feature.compute_similarity(top_patches).median() < MIN_MEDIAN_SIMILARITY:
        return None

    prior = head.compute_prior(patches)[..., column]
    learned_margin = (learned_logits[rows, top_indices] - learned_logits[rows, prior.argmax(1)]).median()
    prior_margin = (prior.amax(1) - prior[rows, top_indices]).median()
    grid_size = isqrt(patches.shape[1])
    is_inside_box = [
        compute_cell_coverage(image_boxes, grid_size).max(0).flat[top_index] > 0
        for image_boxes, top_index in zip(boxes, top_indices.tolist(), strict=True)
        if len(image_boxes)
    ]
    is_mostly_outside = is_inside_box.count(True) <= len(is_inside_box) / 2
    if learned_margin >= MIN_LEARNED_MARGIN and prior_margin >= MIN_PRIOR_MARGIN and is_mostly_outside:
        return feature
    return None
