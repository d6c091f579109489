import torch

from training.common.types import UNKNOWN
from training.evaluation.metrics import compute_average_precisions
from training.trainers.svm import fit_svm


def test_fit_svm_separates_classes_and_ignores_unknown_labels():
    pooled = torch.randn(200, 8, generator=torch.Generator().manual_seed(0))
    true_labels = (pooled[:, :2] > 0.5).to(torch.int8).numpy()
    labels = true_labels.copy()
    labels[::3] = UNKNOWN
    _, out_of_fold_logits = fit_svm(pooled, labels, [str(row) for row in range(200)], seed=0)
    assert compute_average_precisions(true_labels, out_of_fold_logits).min() > 0.9
