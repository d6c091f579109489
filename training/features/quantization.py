"""4-bit quantization of patch features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from training.features.types import Features

POOLED_KEY = "pooled"
_STEP_SIZE = 0.335  # in standard deviations: the optimal 16-level uniform quantizer for a normal distribution


@dataclass(frozen=True)
class QuantizedFeatures:
    """Features on the CPU, in their stored form. A patch value is `offset + scale * code`.

    Attributes:
        codes: (images, patches, width / 2) uint8. The high 4 bits hold the first half of the channels.
        offset: (images, 1, width) float16.
        scale: (images, 1, width) float16.
        pooled: (images, width) float16.
    """

    codes: Tensor
    offset: Tensor
    scale: Tensor
    pooled: Tensor

    @classmethod
    def from_features(cls, features: Features) -> Self:
        """Uses each image's mean and standard deviation per channel, so the result is independent of the batch."""
        patches = features.patches.float()
        mean = patches.mean(1, keepdim=True)
        scale = (patches.std(1, keepdim=True) * _STEP_SIZE).clamp(min=1e-6)
        levels = ((patches - mean) / scale + 8).floor().clamp(0, 15).to(torch.uint8)
        high_bits, low_bits = levels.chunk(2, dim=2)
        return cls(
            codes=(high_bits << 4 | low_bits).cpu(),
            offset=(mean - 7.5 * scale).half().cpu(),
            scale=scale.half().cpu(),
            pooled=features.pooled.half().cpu(),
        )

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        return cls(codes=tensors["codes"], offset=tensors["lowest"], scale=tensors["step"], pooled=tensors[POOLED_KEY])

    def to_tensors(self) -> dict[str, Tensor]:
        """Returns the tensors by their names in a cache shard."""
        return {"codes": self.codes, "lowest": self.offset, "step": self.scale, POOLED_KEY: self.pooled}

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            codes=torch.cat([part.codes for part in parts]),
            offset=torch.cat([part.offset for part in parts]),
            scale=torch.cat([part.scale for part in parts]),
            pooled=torch.cat([part.pooled for part in parts]),
        )

    def select_rows(self, rows: slice | Tensor) -> Self:
        return type(self)(self.codes[rows], self.offset[rows], self.scale[rows], self.pooled[rows])

    def dequantize(self, device: torch.device) -> Features:
        codes = self.codes.to(device)
        patches = torch.cat([codes >> 4, codes & 15], dim=2).float()
        patches.mul_(self.scale.to(device).float()).add_(self.offset.to(device).float())
        return Features(patches, self.pooled.to(device).float())
