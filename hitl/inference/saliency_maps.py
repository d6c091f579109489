"""Computes saliency maps for a model of any recipe."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from connectors.media.images import Pixels
from hitl.datasets.image_loader import StoredImage
from hitl.inference.classifier import Classifier
from hitl.inference.feature_extractor import MIN_DECODE_SIZE, FeatureExtractor, PixelLoader
from hitl.inference.feature_store import FeatureStore
from hitl.inference.model_file import Head
from saliency import attribution
from saliency.heatmap import SaliencyMap, resize_map
from training.common.entities import DetectedEntity
from training.common.grid import compute_cell_coverage
from training.common.preprocessing import resize_to_batch
from training.encoders.base import VisionBackbone
from training.encoders.external import ExternalModelEncoder
from training.features.types import Features
from training.heads.localization import LocalizationHead, LocalizationInput
from training.heads.patch import PatchHead

TEMPERATURE = 7.0  # a cell this many logits below the peak has 1/e of its value
ENTITY_MAP_SIZE = 128  # the rows and columns of a map with entities: enough to resolve a line of text
_PEAK_ENTITY_LOGIT = 1.5  # an entity that adds this much to the logit is as salient as the best patch


@dataclass(frozen=True)
class SaliencyInput:
    """One image. `load_pixels` is called only by the methods that need pixels."""

    features: Features
    entities: Sequence[DetectedEntity]
    load_pixels: PixelLoader

    @classmethod
    def from_cache(cls, feature_store: FeatureStore, image: StoredImage) -> Self:
        entities = feature_store.load_entities([image.content_hash]).get(image.content_hash, [])
        quantized = feature_store.load_quantized([image.content_hash])
        return cls(feature_store.extractor.build_features(quantized, [entities]), entities, image.load_pixels)


@dataclass(frozen=True)
class SaliencyModel:
    """The parts of a classifier that saliency maps need. It can be pickled for another machine."""

    extractor: FeatureExtractor
    head: Head
    localization_head: LocalizationHead | None

    @classmethod
    def from_classifier(cls, classifier: Classifier) -> Self:
        return cls(classifier.extractor, classifier.head, classifier.localization_head)


def compute_saliency_maps(
    model: Classifier | SaliencyModel, saliency_input: SaliencyInput, columns: Sequence[int], method: str = "fast"
) -> list[SaliencyMap]:
    """Returns a map for each of the output `columns`, spanning the upright image.

    Args:
        method: A value of `saliency.method`.
    """
    head = model.head
    encoder = model.extractor.encoder
    columns = [int(column) for column in columns]
    if isinstance(encoder, ExternalModelEncoder):
        return _compute_external_maps(encoder, head, saliency_input.load_pixels(MIN_DECODE_SIZE), columns, method)
    head_inputs = saliency_input.features.head_inputs
    if method == "grad_cam":
        maps = list(attribution.compute_grad_cam(head, head.logit_maps, head_inputs, columns))
    elif method == "fast":
        maps = list(_compute_fast_maps(model, saliency_input.features, columns).cpu().numpy())
    else:
        network = _EndToEndNetwork(encoder.backbone, head, entity_scores=head_inputs[2])
        image = saliency_input.load_pixels(MIN_DECODE_SIZE)
        pixels = resize_to_batch([image], encoder.backbone.input_size, encoder.device)
        maps = [attribution.PIXEL_ATTRIBUTION_METHODS[method](network, pixels, column) for column in columns]
    if not isinstance(head, PatchHead):
        return maps
    return [
        _add_entities(saliency_map, _list_salient_entities(head, column, saliency_input.entities))
        for saliency_map, column in zip(maps, columns, strict=True)
    ]


class _EndToEndNetwork(nn.Module):
    """Maps pixels to logits, with the entity scores held constant."""

    def __init__(self, backbone: VisionBackbone, head: Head, entity_scores: Tensor) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.entity_scores = entity_scores

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.head(*self.backbone(pixels), self.entity_scores)
        return logits


def _compute_fast_maps(model: Classifier | SaliencyModel, features: Features, columns: list[int]) -> Tensor:
    patch_logits = attribution.compute_layer_activation(model.head, model.head.logit_maps, features.head_inputs)[0]
    if model.localization_head is None:
        return patch_logits[columns]
    logits = model.localization_head([LocalizationInput.from_logits(features.patches[0], patch_logits, columns)])
    return torch.exp((logits - logits.amax((1, 2), keepdim=True)) / TEMPERATURE)


def _list_salient_entities(
    head: PatchHead, column: int, entities: Sequence[DetectedEntity]
) -> list[tuple[DetectedEntity, float]]:
    """Returns the entities that add enough to the logit of `column`, each with its contribution."""
    weights = head.entity_weight[column]
    contributions = [
        (entity, entity.score * float(weights[head.entity_types.index(entity.type)]))
        for entity in entities
        if entity.type in head.entity_types
    ]
    return [(entity, logit) for entity, logit in contributions if logit >= _PEAK_ENTITY_LOGIT / 2]


def _add_entities(saliency_map: SaliencyMap, contributions: Sequence[tuple[DetectedEntity, float]]) -> SaliencyMap:
    """Raises each entity's box according to its contribution to the logit, with the maximum at the box's center."""
    if not contributions:
        return saliency_map
    minimum = saliency_map.min()
    value_range = float(np.ptp(saliency_map)) or 1.0
    result = resize_map(saliency_map, ENTITY_MAP_SIZE, ENTITY_MAP_SIZE)
    cell_centers = (np.arange(ENTITY_MAP_SIZE) + 0.5) / ENTITY_MAP_SIZE
    for entity, logit in contributions:
        left, top, right, bottom = entity.box
        falloff = 1 - 0.1 * np.hypot(cell_centers[:, None] - (top + bottom) / 2, cell_centers - (left + right) / 2)
        (coverage,) = compute_cell_coverage(np.array([entity.box]), ENTITY_MAP_SIZE)
        peak = value_range * np.exp((logit - _PEAK_ENTITY_LOGIT) / TEMPERATURE)
        result = np.maximum(result, minimum + peak * falloff * coverage / max(coverage.max(), 1e-9))
    return result.astype(np.float32)


def _compute_external_maps(
    encoder: ExternalModelEncoder, head: Head, image: Pixels, columns: list[int], method: str
) -> list[SaliencyMap]:
    """For an external model, "fast" and "grad_cam" mean Grad-CAM if it is a CNN, and occlusion otherwise."""
    module = encoder.model.module
    pixels = encoder.model.prepare_input(image).to(encoder.device)
    targets = torch.argmax(head.get_parameter("weight")[columns], dim=1).tolist()
    pixel_methods = attribution.PIXEL_ATTRIBUTION_METHODS
    layer = None if method in pixel_methods else attribution.find_last_feature_map_layer(module, pixels)
    if layer:
        maps = [attribution.compute_grad_cam(module, layer, (pixels,), [target])[0] for target in targets]
    else:
        compute_map = pixel_methods.get(method, attribution.compute_occlusion)
        maps = [compute_map(module, pixels, target) for target in targets]
    return [encoder.model.project_map_to_image(saliency_map, *image.shape[:2]) for saliency_map in maps]
