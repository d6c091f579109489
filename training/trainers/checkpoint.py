"""The fine-tuning checkpoint and its file format."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Any, Self

from safetensors.torch import load
from torch import Tensor

from training.common.serialization import decode_json_tensor, encode_json_tensor, serialize_tensors


@dataclass
class TrainerState:
    micro_batch_size: int  # the most images per forward pass that fit in memory
    epoch: int = 0  # the number of completed epochs
    best_epoch: int = 0
    best_loss: float = inf

    def to_stored(self) -> dict[str, float]:
        return {
            "at_once": self.micro_batch_size,
            "epoch": self.epoch,
            "best_epoch": self.best_epoch,
            "best_loss": self.best_loss,
        }

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(stored["at_once"], stored["epoch"], stored["best_epoch"], stored["best_loss"])


@dataclass(frozen=True)
class Checkpoint:
    """Stored as safetensors with keys `SECTION/NAME`. The sections are now, best, progress and parameter indices.

    Attributes:
        weights: The trainable parameters by stored name.
        best_weights: The same, from the epoch with the lowest validation loss.
        optimizer_state: Adam's state by parameter index.
    """

    state: TrainerState
    weights: Mapping[str, Tensor]
    best_weights: Mapping[str, Tensor]
    optimizer_state: Mapping[int, Mapping[str, Tensor]]

    def to_bytes(self) -> bytes:
        sections = {str(index): tensors for index, tensors in self.optimizer_state.items()}
        sections["now"] = self.weights
        sections["best"] = self.best_weights
        sections["progress"] = {"json": encode_json_tensor(self.state.to_stored())}
        return serialize_tensors(
            {f"{section}/{name}": tensor for section, tensors in sections.items() for name, tensor in tensors.items()}
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in load(data).items():
            section, name = key.split("/")
            sections[section][name] = tensor.clone()
        return cls(
            state=TrainerState.from_stored(decode_json_tensor(sections["progress"]["json"])),
            weights=sections["now"],
            best_weights=sections["best"],
            optimizer_state={int(section): tensors for section, tensors in sections.items() if section.isdigit()},
        )
