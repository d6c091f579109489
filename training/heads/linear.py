"""The baseline head: one linear layer on a CNN's average-pooled feature map."""

from collections.abc import Mapping
from math import isqrt
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from training.heads.base import ClassifierHead


class LinearHead(ClassifierHead):
    STORED_NAMES: ClassVar[Mapping[str, str]] = {"weight": "weight", "bias": "bias"}

    def __init__(self, output_count: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(output_count, width))
        self.bias = nn.Parameter(torch.full((output_count,), -3.0))
        self.requires_grad_(False)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        head = cls(*tensors["weight"].shape)
        head.load_tensors(tensors)
        return head

    @classmethod
    def from_feature_indices(cls, feature_indices: list[int], width: int) -> Self:
        """Returns a head whose logits are the pooled features at `feature_indices`, followed by one constant output."""
        head = cls(len(feature_indices) + 1, width)
        head.weight[range(len(feature_indices)), feature_indices] = 1
        head.bias[:-1] = 0
        return head

    def forward(self, patches: Tensor, pooled: Tensor, entity_scores: Tensor) -> Tensor:
        """`patches` are quantized and `pooled` is not, so the patches only distribute its logit over the grid."""
        grid_size = isqrt(patches.shape[1])
        recentered = patches - patches.mean(1, keepdim=True) + pooled[:, None]
        patch_logits = (recentered @ self.weight.T).transpose(1, 2).unflatten(2, (grid_size, grid_size))
        logit_maps: Tensor = self.logit_maps(patch_logits)
        return logit_maps.mean((2, 3)) + self.bias
