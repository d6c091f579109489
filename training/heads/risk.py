"""PR-CNN: direct regression of privacy risk, for a fixed set of profiles."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, normalize

from training.common.types import FloatArray, Scores
from training.evaluation.risk import MAX_RISK, MIN_RISK

HIDDEN_SIZE = 128
STEP_COUNT = 1500
BATCH_SIZE = 64


class RiskHead(nn.Sequential):
    """An MLP with two sigmoid layers on an image's pooled vector and attribute probabilities. It runs on the CPU."""

    @classmethod
    def fit(cls, pooled: Tensor, scores: Scores, risks: FloatArray) -> Self:
        """Returns a head trained to predict `risks`, which is (images, profiles)."""
        inputs = _build_inputs(pooled, scores)
        targets = torch.tensor(risks, dtype=torch.float32)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            head = cls(
                nn.Linear(inputs.shape[1], HIDDEN_SIZE),
                nn.Sigmoid(),
                nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE),
                nn.Sigmoid(),
                nn.Linear(HIDDEN_SIZE, targets.shape[1]),
            )
            batches = torch.randint(len(inputs), (STEP_COUNT, BATCH_SIZE))
        optimizer = torch.optim.Adam(head.parameters(), fused=True)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=STEP_COUNT)
        for rows in batches:
            optimizer.zero_grad()
            mse_loss(head(inputs[rows]), targets[rows]).backward()
            optimizer.step()
            scheduler.step()
        return head.requires_grad_(False)

    def predict(self, pooled: Tensor, scores: Scores) -> FloatArray:
        """Returns (images, profiles) risks."""
        risks: Tensor = self(_build_inputs(pooled, scores))
        return risks.clamp(MIN_RISK, MAX_RISK).double().numpy()


def _build_inputs(pooled: Tensor, scores: Scores) -> Tensor:
    return torch.cat([normalize(pooled.cpu(), dim=1), 4 * torch.tensor(scores, dtype=torch.float32)], dim=1)
