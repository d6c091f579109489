"""An adapter for a user's frozen classifier: an encoder whose features are that classifier's logits."""

import hashlib
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from scipy.ndimage import map_coordinates
from torch import Tensor, nn

from training.common.errors import TrainingError
from training.common.types import FloatArray, Pixels
from training.encoders.base import BaseImageEncoder, VisionBackbone
from training.features.types import Features

_PROJECTED_MAP_SIZE = 64


@dataclass(frozen=True)
class ExternalModel:
    """`preprocess` converts a Pillow image to (channels, height, width), and `module` a batch of those to logits."""

    module: nn.Module
    preprocess: Callable[[Image.Image], Tensor]
    attributes: list[str]

    @classmethod
    def load(cls, source: str) -> Self:
        """`source` is FILE.py:FUNCTION. The function returns the three fields."""
        file_name, _, function_name = source.rpartition(":")
        try:
            module, preprocess, attributes = runpy.run_path(file_name)[function_name]()
            model = cls(module.eval().requires_grad_(False), preprocess, list(map(str, attributes)))
            shape = tuple(module.cpu()(model.prepare_input(np.zeros((300, 400, 3), np.uint8))).shape)
        except Exception as error:  # the user's code can fail in any way
            raise TrainingError(
                f"{source} must return a torch module, its preprocessing and its attribute names. It gave {error!r}."
            ) from error
        if shape != (1, len(model.attributes)):
            raise TrainingError(f"{source} names {len(model.attributes)} attributes, but one image gives {shape}.")
        return model

    @property
    def fingerprint(self) -> str:
        """A hash of the attribute names, the weights, and the preprocessed form of a fixed image."""
        probe_image = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
        hasher = hashlib.sha256(repr(self.attributes).encode())
        hasher.update(self.prepare_input(probe_image).numpy().round(2).tobytes())
        for weight in self.module.state_dict().values():
            hasher.update(weight.cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes())
        return hasher.hexdigest()[:24]

    def prepare_input(self, image: Pixels) -> Tensor:
        """Returns a batch of one preprocessed image."""
        return self.preprocess(Image.fromarray(image))[None]

    def project_map_to_image(self, saliency_map: NDArray[np.float32], height: int, width: int) -> NDArray[np.float32]:
        """Resamples a map of the module's input to span the whole image. Cropped areas get the map's minimum."""
        y, x = np.meshgrid(*self._estimate_input_coordinates(height, width), indexing="ij")
        coordinates = [y * saliency_map.shape[0] - 0.5, x * saliency_map.shape[1] - 0.5]
        projected = map_coordinates(saliency_map, coordinates, order=1, mode="nearest")
        is_cropped = (np.abs(y - 0.5) > 0.5) | (np.abs(x - 0.5) > 0.5)
        projected[is_cropped] = saliency_map.min()
        return np.asarray(projected, np.float32)

    def _estimate_input_coordinates(self, height: int, width: int) -> list[FloatArray]:
        """Returns the normalized input coordinates of the projected map's rows, and those of its columns.

        Preprocessing a linear gradient along each axis reveals what `preprocess` crops or pads.
        """

        def preprocess_gray_levels(levels: ArrayLike) -> Tensor:
            image = np.broadcast_to(np.round(np.asarray(levels))[..., None], (height, width, 3)).astype(np.uint8)
            return self.prepare_input(image)[0].mean(0)

        black = preprocess_gray_levels(0)
        value_range = preprocess_gray_levels(255) - black
        is_image_content = value_range.abs() > 0.9 * value_range.abs().max()
        gradients = np.meshgrid(np.linspace(0, 255, height), np.linspace(0, 255, width), indexing="ij")
        cell_centers = (np.arange(_PROJECTED_MAP_SIZE) + 0.5) / _PROJECTED_MAP_SIZE
        coordinates = []
        for axis, gradient in enumerate(gradients):
            image_positions = ((preprocess_gray_levels(gradient) - black) / value_range)[is_image_content]
            input_positions = (is_image_content.nonzero()[:, axis] + 0.5) / is_image_content.shape[axis]
            coefficients = np.polyfit(image_positions, input_positions, 1)
            coordinates.append(np.asarray(np.polyval(coefficients, cell_centers)))
        return coordinates


class ExternalModelEncoder(BaseImageEncoder):
    """Refuses to load the model at `source` unless it still has the given `fingerprint`."""

    def __init__(self, source: str, fingerprint: str, device: torch.device) -> None:
        super().__init__(source, device, None, fingerprint)
        self._fingerprint = fingerprint

    @cached_property
    def model(self) -> ExternalModel:
        model = self._load_verified_model()
        model.module.to(self.device)
        return model

    def check_loadable(self) -> None:
        """Runs the source again, since it may have changed after `model` was loaded."""
        self._load_verified_model()

    def _load_verified_model(self) -> ExternalModel:
        model = ExternalModel.load(self.model_name)
        if model.fingerprint != self._fingerprint:
            raise TrainingError(f"{self.model_name} has changed since it was adopted. Run `hitl adopt` on it again.")
        return model

    def load_pretrained_backbone(self) -> VisionBackbone:
        raise TrainingError("An adopted model is frozen, and cannot be fine-tuned.")

    @torch.no_grad()
    def encode(self, images: Sequence[Pixels]) -> Features:
        """Runs one image at a time, since preprocessed sizes may differ.

        The cache requires an even width and a patch grid, so the logits are duplicated and tiled over 2 x 2 patches.
        """
        logits = torch.cat([self.model.module(self.model.prepare_input(image).to(self.device)) for image in images])
        pooled = logits.float().repeat(1, 2)
        return Features(pooled[:, None].expand(-1, 4, -1), pooled)
