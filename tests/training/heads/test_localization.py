"""Synthetic patch grids with one target, and one distractor that has the higher logit."""

import numpy as np
import torch
from torch.nn.functional import normalize

from saliency.heatmap import find_peak
from training.heads.localization import LocalizationHead, LocalizationInput
from training.heads.patch import PatchHead
from training.heads.spurious_features import find_spurious_feature
from training.trainers.localization import train_localization_head

GRID_SIZE = 6
WIDTH = 32
TARGET, DISTRACTOR, BACKGROUND = torch.eye(WIDTH)[:3]


def make_example(seed, has_distractor=True):
    """Returns an image's patches, and the boxes of its target."""
    target_index, distractor_index = np.random.default_rng(seed).permutation(GRID_SIZE**2)[:2]
    patches = normalize(torch.randn(GRID_SIZE**2, WIDTH, generator=torch.Generator().manual_seed(seed)), dim=1) / 3
    patches[target_index] += TARGET
    if has_distractor:
        patches[distractor_index] += DISTRACTOR
    row, column = divmod(target_index, GRID_SIZE)
    return patches, np.array([[column, row, column + 1, row + 1]]) / GRID_SIZE


def make_input(patches):
    patch_logits = (patches @ (3 * TARGET + 4 * DISTRACTOR)).view(1, GRID_SIZE, GRID_SIZE)
    return LocalizationInput.from_logits(patches, patch_logits, [0])


def measure_pointing_accuracy(head):
    is_correct = []
    for patches, ((left, top, right, bottom),) in map(make_example, range(30)):
        x, y = find_peak(head([make_input(patches)])[0].numpy())
        is_correct.append(left <= x <= right and top <= y <= bottom)
    return np.mean(is_correct)


def test_train_localization_head_learns_to_ignore_distractor():
    head = LocalizationHead(1, WIDTH)
    assert measure_pointing_accuracy(head) < 0.3
    examples = [(make_input(patches), {0: boxes}) for patches, boxes in map(make_example, range(100, 400))]
    train_localization_head(head, examples, seed=0)
    assert measure_pointing_accuracy(head) > 0.9


def test_find_spurious_feature_requires_learned_distractor_outside_boxes():
    head = PatchHead(torch.stack([TARGET, BACKGROUND]), torch.tensor([[1.0, 0]]), torch.tensor([[0, 1.0]]))
    patch_grids, boxes = zip(*map(make_example, range(12)), strict=True)
    patches = torch.stack(patch_grids)
    head.pooled_weight[0] = 4 * TARGET
    assert find_spurious_feature(head, 0, patches, boxes) is None

    head.pooled_weight[0] = 4 * DISTRACTOR
    feature = find_spurious_feature(head, 0, patches, boxes)
    test_patches = torch.stack([make_example(50)[0], make_example(51, has_distractor=False)[0]])
    assert feature.is_present(test_patches).tolist() == [True, False]
    assert find_spurious_feature(head, 0, patches, [np.array([[0, 0, 1, 1]])] * 12) is None
