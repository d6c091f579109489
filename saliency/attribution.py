"""Captum attribution methods. `pixels` is always one image, as (1, channels, height, width)."""

from collections.abc import Callable, Sequence
from math import ceil

import torch
from captum.attr import IntegratedGradients, LayerActivation, LayerGradCam, NoiseTunnel, Occlusion, Saliency
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from saliency.heatmap import SaliencyMap

SAMPLE_COUNT = 24  # integration steps for Integrated Gradients, and noisy copies for SmoothGrad
GRADIENT_MAP_SIZE = 32  # gradients are pooled to this size, because those of single pixels are mostly noise
OCCLUSION_MAP_SIZE = 12  # strides per axis; the window is two strides wide
BATCH_SIZE = 8


def compute_layer_activation(model: nn.Module, layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    """Returns the output of `layer`. If its channels are per-target logits, this gives all maps in one pass."""
    output: Tensor = LayerActivation(model, layer).attribute(inputs)
    return output


def compute_grad_cam(
    model: nn.Module, layer: nn.Module, inputs: tuple[Tensor, ...], targets: Sequence[int]
) -> SaliencyMap:
    """Returns (targets, rows, columns): a signed map of the first image for each target.

    `layer` must output (images, channels, height, width). Captum silently misinterprets any other layout.
    """
    with torch.enable_grad():
        repeated_inputs = tuple(tensor[[0] * len(targets)].detach().requires_grad_() for tensor in inputs)
        maps: Tensor = LayerGradCam(model, layer).attribute(repeated_inputs, target=list(targets))
    if maps.ndim != 4:
        raise ValueError(f"layer must output (images, channels, height, width), got {maps.ndim} dimensions")
    return _convert_to_array(maps[:, 0])


def compute_integrated_gradients(model: nn.Module, pixels: Tensor, target: int) -> SaliencyMap:
    attribution = IntegratedGradients(model).attribute(
        pixels, _build_baseline(pixels), target, n_steps=SAMPLE_COUNT, internal_batch_size=BATCH_SIZE
    )
    return _pool_attribution(attribution)


def compute_smoothgrad(model: nn.Module, pixels: Tensor, target: int) -> SaliencyMap:
    with torch.random.fork_rng(devices=[pixels.device] if pixels.is_cuda else []):
        torch.manual_seed(0)
        attribution = NoiseTunnel(Saliency(model)).attribute(
            pixels.clone().requires_grad_(),
            target=target,
            nt_samples=SAMPLE_COUNT,
            nt_samples_batch_size=BATCH_SIZE,
            stdevs=0.1 * float(pixels.max() - pixels.min()),
        )
    return _pool_attribution(attribution)


def compute_occlusion(model: nn.Module, pixels: Tensor, target: int) -> SaliencyMap:
    _, channel_count, height, width = pixels.shape
    row_stride = ceil(height / OCCLUSION_MAP_SIZE)
    column_stride = ceil(width / OCCLUSION_MAP_SIZE)
    logit_drops = Occlusion(model).attribute(
        pixels,
        sliding_window_shapes=(channel_count, 2 * row_stride, 2 * column_stride),
        strides=(channel_count, row_stride, column_stride),
        baselines=_build_baseline(pixels),
        target=target,
        perturbations_per_eval=BATCH_SIZE,
    )
    return _convert_to_array(adaptive_avg_pool2d(logit_drops.mean(1), OCCLUSION_MAP_SIZE)[0])


PIXEL_ATTRIBUTION_METHODS: dict[str, Callable[[nn.Module, Tensor, int], SaliencyMap]] = {
    "integrated_gradients": compute_integrated_gradients,
    "smoothgrad": compute_smoothgrad,
    "occlusion": compute_occlusion,
}


def find_last_feature_map_layer(model: nn.Module, pixels: Tensor) -> nn.Module | None:
    """Returns the last module that runs once and outputs a spatial feature map, or None if `model` is not a CNN."""
    convolutions = [module for module in model.modules() if isinstance(module, nn.Conv2d)]
    if len(convolutions) < 2:
        return None
    layers: list[nn.Module] = []

    def record_layer(module: nn.Module, _: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim == 4 and min(output.shape[2:]) > 1:
            layers.append(module)

    hooks = [module.register_forward_hook(record_layer) for module in model.modules()]
    with torch.no_grad():
        model(pixels)
    for hook in hooks:
        hook.remove()
    return next((layer for layer in reversed(layers) if layers.count(layer) == 1), None)


def _build_baseline(pixels: Tensor) -> Tensor:
    """Returns an image filled with the mean color of `pixels`."""
    return pixels.mean((2, 3), keepdim=True).expand_as(pixels)


def _pool_attribution(attribution: Tensor) -> SaliencyMap:
    return _convert_to_array(adaptive_avg_pool2d(attribution.sum(1).abs().float(), GRADIENT_MAP_SIZE)[0])


def _convert_to_array(tensor: Tensor) -> SaliencyMap:
    return tensor.detach().float().cpu().numpy()
