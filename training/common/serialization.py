"""Reading and writing the safetensors format."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor


def serialize_tensors(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    return save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, metadata)


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Writes atomically: readers see either the previous file or the complete new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.getpid()}.part")
    try:
        with temporary_path.open("wb") as file:
            file.write(serialize_tensors(tensors, metadata))
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def encode_json_tensor(value: object) -> Tensor:
    """Returns `value` as a uint8 tensor of JSON text, so that it can be stored among other tensors."""
    return torch.tensor(list(json.dumps(value).encode()), dtype=torch.uint8)


def decode_json_tensor(tensor: Tensor) -> Any:
    return json.loads(bytes(tensor.tolist()))
