"""Maximum a posteriori estimation of the patch head, with a Gaussian prior centered on the initial head."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from training.common.types import UNKNOWN
from training.heads.patch import PatchHead
from training.trainers.lbfgs import minimize_loss
from training.trainers.patch_batches import TrainingBatch

MAX_ITERATIONS = 20
# The prior's standard deviation for each parameter. Its influence decreases as labels are added.
PRIOR_STD = {
    "patch_weight": 4.5,
    "pooled_weight": 2.0,
    "patch_gain": 0.25,
    "pooled_gain": 0.25,
    "entity_weight": 1.5,
    "bias": 2.5,
}
# The zero-shot logit of a top patch near the threshold. Centering on it decorrelates the patch gain from the bias.
_TYPICAL_PATCH_PRIOR = 4.0


def optimize_head(initial_head: PatchHead, batches: Sequence[TrainingBatch], noise_rate: float) -> PatchHead:
    """Returns a fitted copy of `initial_head`. `noise_rate` is the assumed fraction of wrong labels."""
    head = copy.deepcopy(initial_head)
    if not batches:
        return head
    objective = _Objective(initial_head, batches, noise_rate)
    labels = torch.cat([batch.labels for batch in batches])
    minority_counts = torch.minimum((labels == 1).sum(0), (labels == 0).sum(0))
    loss_weights = 1 / (4 + minority_counts)  # equalizes the curvature of the attributes' independent losses
    initial_deltas = torch.zeros(len(head.bias), sum(objective.parameter_sizes), device=head.bias.device)
    weight_deltas = minimize_loss(
        lambda deltas: objective.compute_losses(deltas) @ loss_weights, initial_deltas, MAX_ITERATIONS
    )
    head.load_state_dict(objective.compute_parameters(weight_deltas), strict=False)
    return head


class _Objective:
    """A function of `weight_deltas`: one row per attribute of offsets from the initial head, in units of PRIOR_STD."""

    def __init__(self, initial_head: PatchHead, batches: Sequence[TrainingBatch], noise_rate: float) -> None:
        self._initial_head = initial_head
        self._batches = batches
        self._noise_rate = noise_rate
        self._mean_patch = torch.stack([batch.mean_patch.mean(0) for batch in batches]).mean(0)
        self._mean_pooled = torch.cat([batch.inputs.pooled for batch in batches]).mean(0)
        self.parameter_sizes = [initial_head.get_parameter(name)[0].numel() for name in PRIOR_STD]

    def compute_parameters(self, weight_deltas: Tensor) -> dict[str, Tensor]:
        """Returns the head's parameters by name. Centering of the inputs is folded into the bias."""
        shrinkage = 1 / (1 + 20 * self._noise_rate)  # with the full prior variance, a head memorizes wrong labels
        parts = weight_deltas.split(self.parameter_sizes, dim=1)
        deltas = {
            name: shrinkage * std * part.squeeze(1) for (name, std), part in zip(PRIOR_STD.items(), parts, strict=True)
        }
        centering = deltas["patch_weight"] @ self._mean_patch + deltas["pooled_weight"] @ self._mean_pooled
        deltas["bias"] = deltas["bias"] - centering - _TYPICAL_PATCH_PRIOR * deltas["patch_gain"]
        return {name: self._initial_head.get_parameter(name) + delta for name, delta in deltas.items()}

    def compute_losses(self, weight_deltas: Tensor) -> Tensor:
        """Per attribute: the log loss over its known labels, plus half the squared norm of its deltas."""
        parameters = self.compute_parameters(weight_deltas)
        losses = weight_deltas.square().sum(1) / 2
        for batch in self._batches:
            patch_term = batch.inputs.compute_patch_term(parameters, batch.columns, batch.excluded_patches)
            if batch.columns is not None:
                approximate_term = (
                    parameters["patch_gain"] * batch.top_prior + batch.mean_patch @ parameters["patch_weight"].T
                )
                patch_term = approximate_term.scatter(1, batch.columns, patch_term)
            logits = patch_term + batch.inputs.compute_global_term(parameters)
            log_likelihoods = logsigmoid(logits * (2 * batch.labels - 1))
            if self._noise_rate:
                log_likelihoods = (self._noise_rate + (1 - 2 * self._noise_rate) * log_likelihoods.exp()).log()
            losses = losses - (log_likelihoods * (batch.labels != UNKNOWN)).sum(0)
        return losses
