"""The model file: one safetensors file with the head, the localization head and the training metadata."""

from pathlib import Path

import torch
from safetensors.torch import load_file

from hitl.inference.training_metadata import KEY_PREFIX as METADATA_PREFIX
from hitl.inference.training_metadata import TrainingMetadata
from training.common.serialization import save_tensors
from training.heads.linear import LinearHead
from training.heads.localization import LocalizationHead
from training.heads.patch import PatchHead

type Head = PatchHead | LinearHead

_LOCALIZATION_PREFIX = "focus."
_PATCH_HEAD_KEY = "phrases"  # only a patch head's file has this tensor


def write_model_file(
    path: Path, head: Head, localization_head: LocalizationHead | None, metadata: TrainingMetadata
) -> None:
    tensors = dict(head.to_tensors())
    if localization_head:
        tensors |= {_LOCALIZATION_PREFIX + key: tensor for key, tensor in localization_head.to_tensors().items()}
    tensors |= {key: torch.tensor(array) for key, array in metadata.to_stored().items()}
    save_tensors(path, tensors)


def read_heads(path: Path) -> tuple[Head, LocalizationHead | None]:
    """Returns the head and the localization head, on the CPU."""
    head_tensors = {}
    localization_tensors = {}
    for key, tensor in load_file(path).items():
        if key.startswith(_LOCALIZATION_PREFIX):
            localization_tensors[key.removeprefix(_LOCALIZATION_PREFIX)] = tensor
        elif not key.startswith(METADATA_PREFIX):
            head_tensors[key] = tensor
    head_class = PatchHead if _PATCH_HEAD_KEY in head_tensors else LinearHead
    localization_head = LocalizationHead.from_tensors(localization_tensors) if localization_tensors else None
    return head_class.from_tensors(head_tensors), localization_head
