"""Verifies signature boxes with a vision-language encoder: OWL-ViT hardly separates handwriting from print."""

from functools import cached_property

import torch
from torch import Tensor
from torchvision.ops import nms

from training.common.types import Pixels
from training.encoders.base import TextEncoder
from training.heads.prompts import embed_phrases

SIGNATURE_PROMPT = "a handwritten signature"
MAX_CANDIDATE_COUNT = 8

_NEGATIVE_PROMPTS = (
    "typed text",
    "printed words",
    "a logo",
    "a letterhead",
    "a stamp",
    "a number",
    "a blank page",
    "a typed letter",
)


class SignatureVerifier:
    def __init__(self, encoder: TextEncoder) -> None:
        self._encoder = encoder

    def verify_boxes(self, image: Pixels, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Rescores the best of `boxes`, which are corners in pixels. Returns the remaining boxes and scores."""
        candidates = nms(boxes, scores, 0.6)[:MAX_CANDIDATE_COUNT]
        boxes = boxes[candidates]
        crops = [image[top : bottom + 1, left : right + 1] for left, top, right, bottom in boxes.int().tolist()]
        similarities = self._encoder.encode(crops).pooled.cpu() @ self._prompt_embeddings.T
        signature_probabilities = (100 * similarities).softmax(1)[:, 0]
        return _merge_adjacent_boxes(boxes, scores[candidates] * signature_probabilities)

    @cached_property
    def _prompt_embeddings(self) -> Tensor:
        return embed_phrases((SIGNATURE_PROMPT, *_NEGATIVE_PROMPTS), self._encoder.embed_texts)


def _merge_adjacent_boxes(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Extends each strong box over weaker ones in its row: a first and a last name are often detected separately."""
    is_strong = scores > 0.15 * scores.max()
    is_mergeable = scores > 0.06 * scores.max()
    heights = boxes[:, 3] - boxes[:, 1]
    pair_heights = torch.maximum(heights[:, None], heights)
    overlaps = torch.minimum(boxes[:, None, 2:], boxes[:, 2:]) - torch.maximum(boxes[:, None, :2], boxes[:, :2])
    is_adjacent = is_mergeable & (overlaps[..., 1] > 0.5 * pair_heights) & (overlaps[..., 0] > -1.5 * pair_heights)
    is_kept = is_strong & is_adjacent.any(1)
    if not is_kept.any():
        return boxes[:0], scores[:0]
    merged = [torch.cat([boxes[members, :2].amin(0), boxes[members, 2:].amax(0)]) for members in is_adjacent[is_kept]]
    return torch.stack(merged), scores[is_kept]
