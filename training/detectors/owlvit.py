"""The built-in region detector: OWL-ViT, with thresholds and margins tuned for redaction."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_area, nms

from training.common.types import Pixels
from training.detectors.base import Detection, DetectionQuery
from training.detectors.owlvit_proposals import CONTEXT_THRESHOLD, LEAF_TILE_MULTIPLIER, ProposalGenerator, Proposals
from training.detectors.signatures import SIGNATURE_PROMPT, SignatureVerifier
from training.encoders.base import TextEncoder

UNEXPECTED_MULTIPLIER = 6  # of the threshold, for an object that neither the classifier nor its context suggests
LARGE_BOX_MULTIPLIER = 5  # for a box above its class's `max_typical_area`


@dataclass(frozen=True)
class _ClassConfig:
    """Detection parameters for one object class.

    Attributes:
        threshold: The score above which a box is kept, before multipliers.
        margin: How much a box grows, as a fraction of its shorter side.
        max_typical_area: A fraction of the tile's area.
        context_prompts: The object is expected in an image in which these are detected.
    """

    prompts: tuple[str, ...]
    threshold: float
    margin: float
    max_typical_area: float = 0.03
    context_prompts: tuple[str, ...] = ()


_CLASS_CONFIGS: dict[str | None, _ClassConfig] = {
    "face": _ClassConfig(("human face", "a photo of a face"), 0.015, margin=0.45, context_prompts=("a person",)),
    "plate": _ClassConfig(("license plate", "vehicle registration plate"), 0.025, margin=0.25),
    "signature": _ClassConfig((SIGNATURE_PROMPT,), 0.003, margin=0.12, max_typical_area=0.08),
}


class OwlVitDetector:
    """Runs on the device of `encoder`, which also verifies signatures."""

    def __init__(self, model_name: str, encoder: TextEncoder) -> None:
        self._generator = ProposalGenerator(model_name, encoder.device)
        self._signature_verifier = SignatureVerifier(encoder)

    def detect(self, images: Sequence[Pixels], queries: Sequence[DetectionQuery]) -> list[list[list[Detection]]]:
        detections = []
        for image in images:
            proposals = self._generator.generate_proposals(image)
            detections.append([self._run_query(image, proposals, query) for query in queries])
        return detections

    def _run_query(self, image: Pixels, proposals: Proposals, query: DetectionQuery) -> list[Detection]:
        generic_config = _ClassConfig(query.prompts[:1], threshold=0.05, margin=0.1, max_typical_area=1)
        config = _CLASS_CONFIGS.get(query.object_class, generic_config)
        is_expected = query.is_expected or self._has_context(proposals, config)
        scores = self._generator.score_proposals(proposals, config.prompts)
        if query.object_class == "signature":
            is_candidate = (scores > config.threshold) & (proposals.area_fractions < config.max_typical_area)
            if not (is_expected and is_candidate.any()):
                return []
            boxes, scores = self._signature_verifier.verify_boxes(
                image, proposals.boxes[is_candidate], scores[is_candidate]
            )
        else:
            is_kept = scores > _compute_thresholds(proposals, config, is_expected)
            boxes, scores = proposals.boxes[is_kept], scores[is_kept]
        indices = _suppress_redundant_boxes(boxes, scores)
        height, width = image.shape[:2]
        corners = (_add_margin(boxes, config.margin) / torch.tensor([width, height] * 2)).clamp(0, 1)
        return [Detection(tuple(corners[index].tolist()), float(scores[index])) for index in indices]

    def _has_context(self, proposals: Proposals, config: _ClassConfig) -> bool:
        if not config.context_prompts:
            return False
        return bool(self._generator.score_proposals(proposals, config.context_prompts).max() > CONTEXT_THRESHOLD)


def _compute_thresholds(proposals: Proposals, config: _ClassConfig, is_expected: bool) -> Tensor:
    """A split tile leaves small objects to its quadrants, but not large ones, which may fit into no quadrant."""
    large_box_multipliers = LARGE_BOX_MULTIPLIER * proposals.threshold_multipliers.clamp(max=LEAF_TILE_MULTIPLIER)
    is_large = proposals.area_fractions > config.max_typical_area
    thresholds = config.threshold * torch.where(is_large, large_box_multipliers, proposals.threshold_multipliers)
    return thresholds if is_expected else thresholds * UNEXPECTED_MULTIPLIER


def _add_margin(boxes: Tensor, margin: float) -> Tensor:
    shorter_sides = (boxes[:, 2:] - boxes[:, :2]).amin(1, keepdim=True)
    return boxes + margin / 2 * shorter_sides * torch.tensor([-1, -1, 1, 1])


def _suppress_redundant_boxes(boxes: Tensor, scores: Tensor) -> list[int]:
    """Returns the indices that remain after non-maximum suppression.

    It also drops a box that contains a much smaller one with a higher score, such as the car around a plate.
    """
    kept: list[int] = []
    areas = box_area(boxes)
    for index in nms(boxes, scores, 0.7).tolist():
        top_left = torch.maximum(boxes[kept, :2], boxes[index, :2])
        bottom_right = torch.minimum(boxes[kept, 2:], boxes[index, 2:])
        contains_kept = (bottom_right - top_left).clamp(min=0).prod(1) > areas[kept] / 2
        if not (contains_kept & (areas[index] > 2.5 * areas[kept])).any():
            kept.append(index)
    return kept
