"""One-versus-rest linear SVMs on pooled features."""

from collections.abc import Sequence

import torch
from torch import Tensor

from training.common.types import UNKNOWN, Labels, Scores
from training.evaluation.folds import split_into_folds
from training.heads.linear import LinearHead
from training.trainers.lbfgs import minimize_loss

SVM_COST = 1.0  # the parameter C, for features scaled to a mean norm of 1
MAX_ITERATIONS = 100
_MARGIN_TO_LOGIT = 3.0  # the initial scale for calibration


def fit_svm(pooled: Tensor, labels: Labels, groups: Sequence[str], seed: int) -> tuple[LinearHead, Scores]:
    """Returns a head fitted on all images, and out-of-fold logits. Images of one group share a fold."""
    targets = torch.from_numpy(labels).to(pooled.device)
    signs = torch.where(targets == UNKNOWN, 0.0, 2.0 * targets - 1)
    out_of_fold_logits = torch.zeros_like(signs)
    for rows in split_into_folds(groups, seed):
        training_signs = signs.index_fill(0, torch.from_numpy(rows).to(pooled.device), 0)
        head = _solve_svm(pooled, training_signs)
        out_of_fold_logits[rows] = pooled[rows] @ head.weight.T + head.bias
    return _solve_svm(pooled, signs), out_of_fold_logits.cpu().numpy()


def _solve_svm(pooled: Tensor, signs: Tensor) -> LinearHead:
    """Minimizes the smoothed hinge loss, which is quadratic within one unit of the margin. A sign of 0 is unknown."""
    mean = pooled.mean(0)
    centered = pooled - mean
    mean_norm = centered.norm(dim=1).mean().clamp(min=1e-6)
    inputs = torch.cat([centered / mean_norm, torch.ones_like(pooled[:, :1])], dim=1)

    def compute_loss(weights: Tensor) -> Tensor:
        violations = (1 - signs * (inputs @ weights.T)).clamp(min=0) * signs.abs()
        hinge_losses = torch.where(violations < 1, violations.square() / 2, violations - 0.5)
        return SVM_COST * hinge_losses.sum() + weights.square().sum() / 2

    initial_weights = torch.zeros(signs.shape[1], inputs.shape[1], device=pooled.device)
    solution = _MARGIN_TO_LOGIT * minimize_loss(compute_loss, initial_weights, MAX_ITERATIONS)
    weight = solution[:, :-1] / mean_norm
    bias = solution[:, -1] - weight @ mean
    return LinearHead.from_tensors({"weight": weight, "bias": bias}).to(pooled.device)
