"""Dynamic int8 quantization of linear layers, for x86 CPUs without bfloat16.

It needs no calibration data, and an image's result is independent of its batch.
"""

from math import gcd

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

ROTATION_BLOCK_SIZE = 32
_MAX_WEIGHT_CODE = 63  # AVX2 sums pairs of products in 16 bits, which full 8-bit weights would overflow
_MAX_INPUT_CODE = 127
_INPUT_ZERO_POINT = 128


class Int8Linear(nn.Module):
    """Has one scale per token and one per output channel.

    Inputs and weights are first rotated by a block Hadamard matrix. That preserves their product, and spreads a
    transformer's few outlier channels over their neighbors.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        block_size = gcd(layer.in_features, ROTATION_BLOCK_SIZE)
        self._rotation = torch.tensor(hadamard(block_size) / block_size**0.5, dtype=torch.float32)
        self._bias = layer.bias.detach()
        weight = self._rotate_rows(layer.weight.detach())
        self._weight_scales = _compute_row_scales(weight, _MAX_WEIGHT_CODE)
        weight_codes = weight.div_(self._weight_scales).round_().to(torch.int8)
        self._packed_weight = torch.ops.onednn.qlinear_prepack(weight_codes, None)
        self._weight_zero_points = torch.zeros(layer.out_features, dtype=torch.long)

    def forward(self, inputs: Tensor) -> Tensor:
        rotated = self._rotate_rows(inputs)
        scales = _compute_row_scales(rotated, _MAX_INPUT_CODE)
        rounding_offset = torch.tensor(_INPUT_ZERO_POINT + 0.5)
        codes = torch.addcmul(rounding_offset, rotated, 1 / scales, out=rotated).to(torch.uint8)
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
            codes,
            1.0,  # input scale; the per-token scales are applied below
            _INPUT_ZERO_POINT,
            self._packed_weight,
            self._weight_scales[:, 0],
            self._weight_zero_points,
            None,  # bias
            1.0,  # output scale
            0,  # output zero point
            torch.float32,
            "none",  # fused post-operation
            [],  # its arguments
            "",  # its algorithm
        )
        torch.addcmul(self._bias, outputs, scales, out=outputs)
        return torch.unflatten(outputs, 0, inputs.shape[:-1])

    def _rotate_rows(self, rows: Tensor) -> Tensor:
        """Maps (..., width) to (rows, width)."""
        return (rows.reshape(-1, len(self._rotation)) @ self._rotation).view(-1, rows.shape[-1])


def _compute_row_scales(rows: Tensor, max_code: int) -> Tensor:
    max_magnitudes = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    return max_magnitudes.clamp_(min=1e-12) / max_code


def quantize_linear_layers(module: nn.Module) -> None:
    """Replaces every `nn.Linear` in `module` with an `Int8Linear`, in place."""
    for name, child in module.named_children():
        if type(child) is nn.Linear:
            setattr(module, name, Int8Linear(child))
        else:
            quantize_linear_layers(child)
