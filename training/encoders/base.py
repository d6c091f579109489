"""The encoder protocols, and a base class that implements `ImageEncoder` from a torch backbone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from training.common.hardware import get_fast_dtype
from training.common.hashing import hash_strings
from training.common.hub import translate_load_errors
from training.common.preprocessing import resize_to_batch
from training.common.types import Pixels
from training.features.types import Features

type TextEmbedder = Callable[[Sequence[Sequence[str]]], Tensor]

PREPROCESSING_VERSION = "squashed-bilinear-4bit"  # part of every cache key: change it with resizing or quantization


class VisionBackbone(nn.Module):
    """Maps float32 (images, 3, input_size, input_size) in [0, 1] to (images, patches, width) and (images, width).

    Its parameter names are the keys of fine-tuned weight files, so submodules must not be renamed.

    Attributes:
        blocks: The modules that partial fine-tuning selects from, in forward order.
    """

    input_size: int
    blocks: Sequence[nn.Module]

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype


@runtime_checkable
class ImageEncoder(Protocol):
    """Maps images to a square grid of patch vectors and a pooled vector.

    A plug-in class is constructed with the positional arguments `(model_name: str, device: torch.device,
    cache_directory: Path, finetuned_weights_path: Path | None, precision: str)`. It should load weights lazily.

    Attributes:
        revision: Commit or content hash of the pretrained weights; empty if `model_name` determines them, None if
            unknown.
        precision: Name of the data type in which images are encoded.
        model_key: The part of `cache_key` that all revisions and precisions share. It starts with the result of
            `get_model_key`, by which the caches of deleted fine-tuned weights are found.
    """

    model_name: str
    device: torch.device
    revision: str | None
    precision: str
    model_key: str

    @property
    def variant_key(self) -> str:
        """The part of `cache_key` that identifies the revision and precision."""

    @property
    def cache_key(self) -> str:
        """Identifies this encoder's features: `model_key` and `variant_key`, joined by a hyphen."""

    @property
    def backbone(self) -> VisionBackbone:
        """The differentiable backbone on `device`, with any fine-tuned weights, for pixel attributions."""

    def load_pretrained_backbone(self) -> VisionBackbone:
        """Returns a new float32 copy on the CPU, without fine-tuned weights."""

    def encode(self, images: Sequence[Pixels]) -> Features:
        """Returns float32 features of even width on `device`. An image's features must not depend on the batch."""

    def warm_up(self) -> Features:
        """Loads the weights, and returns the features of one blank image."""

    def check_loadable(self) -> None:
        """Raises TrainingError unless the weights can be loaded."""


@runtime_checkable
class TextEncoder(ImageEncoder, Protocol):
    """An image encoder whose unit vectors share a space with text, which enables zero-shot prompts and search."""

    def embed_texts(self, groups: Sequence[Sequence[str]]) -> Tensor:
        """Returns (groups, width) on the CPU: the mean unit vector of each group of sentences. It may be cached."""

    def load_text_embedder(self) -> TextEmbedder:
        """Returns an equivalent of `embed_texts` that stores nothing, for text that may be personal data."""


class BaseImageEncoder(ABC):
    """Implements `ImageEncoder` for a subclass that defines `load_pretrained_backbone`.

    Args:
        finetuned_weights_path: A safetensors file whose weights replace the pretrained ones of the same names.
        key_parts: Any other values that the features depend on.
    """

    revision: str | None = ""
    precision = "float32"

    def __init__(
        self, model_name: str, device: torch.device, finetuned_weights_path: Path | None, *key_parts: object
    ) -> None:
        self.model_name = model_name
        self.device = device
        self._finetuned_weights_path = finetuned_weights_path
        weights_file = finetuned_weights_path.name if finetuned_weights_path else None
        self.model_key = get_model_key(model_name, weights_file, *key_parts)
        if not type(self).__module__.startswith(f"{__package__}."):
            # A plug-in must not share a cache with another class that loads the same model.
            self.model_key += hash_strings(type(self).__qualname__)

    @property
    def variant_key(self) -> str:
        return hash_strings(str(self.revision), self.precision)

    @property
    def cache_key(self) -> str:
        return f"{self.model_key}-{self.variant_key}"

    @abstractmethod
    def load_pretrained_backbone(self) -> VisionBackbone: ...

    @cached_property
    def backbone(self) -> VisionBackbone:
        return self._load_backbone().to(self.device, get_fast_dtype(self.device))

    @cached_property
    def _inference_backbone(self) -> VisionBackbone:
        """The backbone that `encode` uses. A subclass may substitute a faster one that is not differentiable."""
        return self.backbone

    def _load_backbone(self) -> VisionBackbone:
        backbone = self.load_pretrained_backbone()
        if self._finetuned_weights_path:
            with translate_load_errors(self._finetuned_weights_path.name):
                backbone.load_state_dict(load_file(self._finetuned_weights_path), strict=False)
        return backbone.eval().requires_grad_(False)

    def check_loadable(self) -> None:
        self.warm_up()

    def warm_up(self) -> Features:
        return self.encode([np.zeros((8, 8, 3), np.uint8)])

    @torch.no_grad()
    def encode(self, images: Sequence[Pixels]) -> Features:
        # One image per thread on a CPU: with larger batches, the allocator maps new pages at every layer.
        batch_size = max(2, torch.get_num_threads()) if self.device.type == "cpu" else len(images)
        backbone = self._inference_backbone
        pixels = resize_to_batch(images, backbone.input_size, self.device)
        patches, pooled = zip(*map(backbone, pixels.split(batch_size)), strict=True)
        return Features(torch.cat(patches), torch.cat(pooled))


def get_model_key(model_name: str, finetuned_weights_file: str | None, *key_parts: object) -> str:
    """Returns the part of a cache key that is common to all revisions and precisions of a model."""
    parts = [model_name, PREPROCESSING_VERSION, *map(str, key_parts)]
    if finetuned_weights_file:
        parts.append(finetuned_weights_file)
    return hash_strings(*parts)
