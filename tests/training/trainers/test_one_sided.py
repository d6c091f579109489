"""One-sided labels must not shift an attribute's logits."""

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from training.common.types import UNKNOWN
from training.evaluation.metrics import compute_average_precisions
from training.features.types import Features
from training.heads.inputs import HeadInputs
from training.heads.patch import PatchHead
from training.trainers.patch_head import fit_patch_head

IMAGE_COUNT = 200
WIDTH = 32
GROUPS = [str(row) for row in range(IMAGE_COUNT)]


@pytest.fixture
def problem():
    """An initial head whose prompt matches the positives, their inputs, and the true labels."""
    torch.manual_seed(0)
    true_labels = torch.arange(IMAGE_COUNT) % 2
    patches = torch.randn(IMAGE_COUNT, 16, WIDTH)
    patches[:, :3, 0] += 3 * true_labels[:, None]
    patches = normalize(patches, dim=2)
    head = PatchHead(0.2 * torch.eye(2, WIDTH), torch.tensor([[1.0, 0]]), torch.tensor([[0.0, 1]]))
    inputs = HeadInputs.from_features(head, Features(patches, normalize(patches.mean(1))))
    return head, inputs, true_labels.numpy().astype(np.int8)[:, None]


def fit_subset(problem, positive_count, negative_count):
    head, inputs, true_labels = problem
    labels = np.full_like(true_labels, UNKNOWN)
    labels[np.flatnonzero(true_labels == 1)[:positive_count]] = 1
    labels[np.flatnonzero(true_labels == 0)[:negative_count]] = 0
    return fit_patch_head(head, inputs.select_rows, labels, {}, GROUPS)


@pytest.mark.parametrize(("positive_count", "negative_count"), [(60, 0), (0, 60)])
def test_fit_with_single_class_keeps_initial_logits(problem, positive_count, negative_count):
    head, inputs, _ = problem
    result = fit_subset(problem, positive_count, negative_count)
    assert np.array_equal(inputs.compute_logits(result.head), inputs.compute_logits(head))
    assert result.out_of_fold_logits == pytest.approx(inputs.compute_logits(head), abs=1e-4)


@pytest.mark.parametrize(("positive_count", "negative_count"), [(60, 2), (2, 60)])
def test_fit_with_scarce_class_keeps_mean_logit(problem, positive_count, negative_count):
    head, inputs, true_labels = problem
    before = inputs.compute_logits(head)
    after = inputs.compute_logits(fit_subset(problem, positive_count, negative_count).head)
    assert after.mean() == pytest.approx(before.mean(), abs=0.75)
    assert compute_average_precisions(true_labels, after) >= compute_average_precisions(true_labels, before) - 0.02
