"""The localization head: refines patch logits into saliency maps. It is trained on boxes, and affects no score.

Raw patch logits localize poorly, because an encoder spreads an object over neighboring patches and stores global
information in background patches.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, gelu, interpolate, normalize, pad, pixel_shuffle

from training.heads.base import StoredModule

UPSAMPLING_FACTOR = 2  # output cells per patch, along each axis
_PROJECTION_CHANNELS = 4
_DESCRIPTOR_CHANNELS = 5
_HIDDEN_CHANNELS = 16
_SMOOTHING_STD = 0.6  # in patches


@dataclass(frozen=True)
class LocalizationInput:
    """One image, prepared for localizing the classifier outputs in `columns`."""

    centered_patches: Tensor  # (grid size, grid size, width)
    columns: list[int]
    smoothed_logits: Tensor  # (columns, grid size, grid size)
    descriptors: Tensor  # (columns, descriptor channels, grid size, grid size)

    @classmethod
    def from_logits(cls, patches: Tensor, patch_logits: Tensor, columns: Sequence[int]) -> Self:
        """`patches` is (patches, width), and `patch_logits` has a grid for every output of the classifier head."""
        logits = patch_logits[list(columns)]
        smoothed_logits = _apply_gaussian_blur(logits)
        mean_patch = patches.mean(0)
        centered = (patches - mean_patch).unflatten(0, logits.shape[1:])
        unit_patches = normalize(centered, dim=2)
        prototypes = smoothed_logits.flatten(1).softmax(1) @ unit_patches.flatten(0, 1)
        channels_first = unit_patches[None].permute(0, 3, 1, 2)
        neighborhood_means = avg_pool2d(channels_first, 3, 1, 1, count_include_pad=False)[0].permute(1, 2, 0)

        margin_to_peak = (logits - logits.amax((1, 2), keepdim=True)).clamp(min=-12) / 4 + 1
        margin_to_top_attribute = (logits - patch_logits.amax(0)).clamp(min=-12) / 4
        prototype_similarity = 3 * (unit_patches @ prototypes.T).permute(2, 0, 1)
        neighbor_similarity = 3 * (unit_patches * neighborhood_means).sum(2).expand_as(logits)
        mean_alignment = 3 * (centered @ normalize(mean_patch, dim=0)).expand_as(logits)
        descriptors = torch.stack(
            [margin_to_peak, margin_to_top_attribute, prototype_similarity, neighbor_similarity, mean_alignment], dim=1
        )
        return cls(centered.half(), list(columns), smoothed_logits, descriptors)


class LocalizationHead(StoredModule):
    """Before training, it only smooths and upsamples the patch logits."""

    STORED_NAMES: ClassVar[Mapping[str, str]] = {
        "attribute_projection": "direction",
        "shared_projection": "traits",
        "input_conv.weight": "first.weight",
        "input_conv.bias": "first.bias",
        "hidden_conv.weight": "second.weight",
        "hidden_conv.bias": "second.bias",
        "output_conv.weight": "last.weight",
    }

    def __init__(self, output_count: int, width: int) -> None:
        super().__init__()
        self.attribute_projection = nn.Parameter(torch.zeros(output_count, width))
        self.shared_projection = nn.Parameter(torch.zeros(_PROJECTION_CHANNELS, width))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.input_conv = nn.Conv2d(_DESCRIPTOR_CHANNELS + _PROJECTION_CHANNELS, _HIDDEN_CHANNELS, 3, padding=1)
            self.hidden_conv = nn.Conv2d(_HIDDEN_CHANNELS, _HIDDEN_CHANNELS, 3, padding=1)
            self.output_conv = nn.Conv2d(_HIDDEN_CHANNELS, UPSAMPLING_FACTOR**2, 3, padding=1, bias=False)
        nn.init.zeros_(self.output_conv.weight)
        self.requires_grad_(False)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        head = cls(*tensors["direction"].shape)
        head.load_tensors(tensors)
        return head

    def insert_outputs(self, count: int, index: int) -> Self:
        """Returns a copy with `count` untrained outputs inserted before output `index`."""
        rows = self.attribute_projection
        projection = torch.cat([rows[:index], rows.new_zeros(count, rows.shape[1]), rows[index:]])
        head = type(self)(*projection.shape)
        head.load_state_dict(self.state_dict() | {"attribute_projection": projection})
        return head.to(rows.device)

    def forward(self, inputs: Sequence[LocalizationInput]) -> Tensor:
        """Returns an upsampled grid of location logits for each column of each input, concatenated in order."""
        coarse_logits = []
        conv_inputs = []
        for item in inputs:
            projection = torch.cat([self.shared_projection, self.attribute_projection[item.columns]])
            projected = 3 * (item.centered_patches.float() @ projection.T).permute(2, 0, 1)
            coarse_logits.append(item.smoothed_logits + projected[_PROJECTION_CHANNELS:])
            shared_channels = projected[:_PROJECTION_CHANNELS].expand(len(item.columns), -1, -1, -1)
            conv_inputs.append(torch.cat([item.descriptors, shared_channels], dim=1))
        hidden = gelu(self.input_conv(torch.cat(conv_inputs)))
        residual = pixel_shuffle(self.output_conv(hidden + gelu(self.hidden_conv(hidden))), UPSAMPLING_FACTOR)
        upsampled = interpolate(torch.cat(coarse_logits)[:, None], scale_factor=UPSAMPLING_FACTOR, mode="bilinear")
        return (upsampled + residual)[:, 0]


def _apply_gaussian_blur(grids: Tensor) -> Tensor:
    kernel = (grids.new_tensor([-1, 0, -1]) / (2 * _SMOOTHING_STD**2)).softmax(0)
    return conv2d(pad(grids[:, None], (1, 1, 1, 1), "reflect"), kernel.outer(kernel)[None, None])[:, 0]
