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

IMAGE_COUNT = 240
WIDTH = 256
GROUPS = [str(row) for row in range(IMAGE_COUNT)]


def make_uninformative_head(output_count):
    return PatchHead(torch.zeros(1, WIDTH), torch.ones(output_count, 1), torch.ones(output_count, 1))


@pytest.fixture
def problem():
    """A head with uninformative prompts, an input loader, and labels. Positives have a signal at the top left."""
    torch.manual_seed(0)
    labels = (torch.rand(IMAGE_COUNT, 2) < 0.3).to(torch.int8)
    patches = torch.randn(IMAGE_COUNT, 16, WIDTH)
    patches[:, [0, 1, 4], :2] += 12 * labels[:, None]
    patches = normalize(patches, dim=2)
    head = make_uninformative_head(2)

    def load_inputs(rows):
        return HeadInputs.from_features(head, Features(patches[rows], normalize(patches[rows].mean(1))))

    return head, load_inputs, labels.numpy()


def test_fit_learns_signal_that_prompts_miss(problem):
    head, load_inputs, labels = problem
    result = fit_patch_head(head, load_inputs, labels, {}, GROUPS)
    assert compute_average_precisions(labels, result.out_of_fold_logits).min() > 0.95


def test_out_of_fold_logits_do_not_leak_random_labels(problem):
    head, load_inputs, _ = problem
    random_labels = np.random.default_rng(0).integers(0, 2, (IMAGE_COUNT, 2), np.int8)
    result = fit_patch_head(head, load_inputs, random_labels, {}, GROUPS)
    assert compute_average_precisions(random_labels, result.out_of_fold_logits).max() < 0.62


def test_fit_leaves_attribute_with_only_unknown_labels_unchanged(problem):
    head, load_inputs, labels = problem
    labels[:, 1] = UNKNOWN
    inputs = load_inputs([0, 1, 2])
    before = inputs.compute_logits(head)
    after = inputs.compute_logits(fit_patch_head(head, load_inputs, labels, {}, GROUPS).head)
    assert np.array_equal(before[:, 1], after[:, 1])
    assert not np.array_equal(before[:, 0], after[:, 0])


def test_fit_on_sparse_labels_matches_dense_fit(problem, monkeypatch):
    _, load_inputs, labels = problem
    monkeypatch.setattr("training.heads.inputs.get_fast_dtype", lambda device: torch.float32)
    sparse_labels = np.full((IMAGE_COUNT, 8), UNKNOWN, np.int8)
    sparse_labels[:, [2, 5]] = labels

    def compute_out_of_fold_logits(label_matrix):
        head = make_uninformative_head(label_matrix.shape[1])

        def load_head_inputs(rows):
            inputs = load_inputs(rows)
            return HeadInputs.from_features(head, Features(inputs.patches.float(), inputs.pooled))

        return fit_patch_head(head, load_head_inputs, label_matrix, {}, GROUPS).out_of_fold_logits

    expected = compute_out_of_fold_logits(labels)
    assert compute_out_of_fold_logits(sparse_labels)[:, [2, 5]] == pytest.approx(expected, abs=0.15)


def test_fit_learns_only_from_patches_inside_boxes(problem):
    head, load_inputs, labels = problem

    def fit_signal_weight(box):
        boxes = {(row, 0): np.array([box]) for row in range(IMAGE_COUNT)}
        return fit_patch_head(head, load_inputs, labels, boxes, GROUPS).head.patch_weight[0, 0]

    assert fit_signal_weight([0, 0, 0.5, 0.5]) > 1
    assert fit_signal_weight([0.5, 0.5, 1, 1]) < 1


def test_fit_detects_and_tolerates_label_noise(problem):
    head, load_inputs, labels = problem
    head.patch_weight[:, :2] = 10 * torch.eye(2)  # equivalent to informative prompts
    head.bias.fill_(-7)
    noisy_labels = np.where(np.random.default_rng(0).random(labels.shape) < 0.15, 1 - labels, labels).astype(np.int8)
    result = fit_patch_head(head, load_inputs, noisy_labels, {}, GROUPS)
    assert fit_patch_head(head, load_inputs, labels, {}, GROUPS).noise_rate == 0
    assert result.noise_rate > 0.03
    assert compute_average_precisions(labels, result.out_of_fold_logits).min() > 0.95


def test_fit_on_one_image_keeps_initial_bias(problem):
    head, load_inputs, _ = problem
    result = fit_patch_head(head, load_inputs, np.array([[1, 0]], np.int8), {}, ["only"])
    assert torch.equal(result.head.bias, head.bias)
    assert result.out_of_fold_logits.tolist() == [head.bias.tolist()]
