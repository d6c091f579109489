"""Base classes of the heads that are saved in a model file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Self

from torch import Tensor, nn


class StoredModule(nn.Module, ABC):
    """A module whose file format is independent of its attribute names.

    Attributes:
        STORED_NAMES: The key in saved files of each entry of `state_dict()`. The values must not change.
    """

    STORED_NAMES: ClassVar[Mapping[str, str]]

    @classmethod
    @abstractmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Builds a module from the result of `to_tensors`. Unrelated keys are ignored."""

    def to_tensors(self) -> dict[str, Tensor]:
        return {self.STORED_NAMES[name]: tensor for name, tensor in self.state_dict().items()}

    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        """Copies the result of `to_tensors` into this module. Unrelated keys are ignored."""
        self.load_state_dict({name: tensors[stored_name] for name, stored_name in self.STORED_NAMES.items()})


class ClassifierHead(StoredModule):
    """Maps `Features.head_inputs` to (images, outputs) logits.

    Attributes:
        logit_maps: An identity layer that the (images, outputs, rows, columns) patch logits pass through, so that
            saliency methods can hook it.
    """

    bias: nn.Parameter

    def __init__(self) -> None:
        super().__init__()
        self.logit_maps = nn.Identity()

    @abstractmethod
    def forward(self, patches: Tensor, pooled: Tensor, entity_scores: Tensor) -> Tensor: ...
