"""Low-rank adaptation (LoRA) of linear layers, as a torch parametrization.

peft is not used: it requires accelerate, which transformers would then import whenever it loads a model.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

LORA_RANK = 8
LORA_SCALE = 10  # lets adapters use the same learning rate as full weights


class _LowRankUpdate(nn.Module):
    """The names `down` and `up` are part of the checkpoint format."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(LORA_RANK, layer.in_features) / layer.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(layer.out_features, LORA_RANK))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + LORA_SCALE * self.up @ self.down


def add_lora_adapters(module: nn.Module) -> None:
    """Adds a trainable adapter to every linear layer of `module`."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    for layer in layers:
        parametrize.register_parametrization(layer, "weight", _LowRankUpdate(layer))


def merge_lora_adapters(module: nn.Module) -> None:
    """Folds each adapter into its layer's weight, and marks that weight as trainable."""
    layers = [layer for layer in module.modules() if parametrize.is_parametrized(layer)]
    for layer in layers:
        parametrize.remove_parametrizations(layer, "weight")
        layer.get_parameter("weight").requires_grad_(True)
