"""OWL-ViT's query-independent box proposals, over a quadtree of tiles."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.ops import box_area, box_convert
from torchvision.transforms.v2 import functional as transforms

from training.common.hardware import get_fast_dtype
from training.common.hub import load_pretrained, load_tokenizer
from training.common.preprocessing import resize_to_batch
from training.common.types import Pixels

Tile = tuple[int, int, int, int]  # left, top, right, bottom, in pixels

MAX_TILE_COUNT = 85  # four quadtree levels
CONTEXT_THRESHOLD = 0.05  # the score from which a context object counts as present
LEAF_TILE_MULTIPLIER = 1.5  # of the threshold, in a tile that is not split
SPLIT_TILE_MULTIPLIER = 10  # in a tile whose quadrants are searched too

_CONTEXT_PROMPTS = (("a person",), ("human face",), ("a car",))
_CLIP_MEAN = [0.48145466, 0.4578275, 0.40821073]
_CLIP_STD = [0.26862954, 0.26130258, 0.27577711]


@dataclass(frozen=True)
class Proposals:
    """Each tensor has one row per box.

    Attributes:
        boxes: Corners, in pixels of the whole image.
        area_fractions: The box's area as a fraction of its tile's.
        threshold_multipliers: The factor on the score threshold, which depends on the box's tile.
    """

    boxes: Tensor
    embeddings: Tensor
    logit_shifts: Tensor
    logit_scales: Tensor
    area_fractions: Tensor
    threshold_multipliers: Tensor

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            boxes=torch.cat([part.boxes for part in parts]),
            embeddings=torch.cat([part.embeddings for part in parts]),
            logit_shifts=torch.cat([part.logit_shifts for part in parts]),
            logit_scales=torch.cat([part.logit_scales for part in parts]),
            area_fractions=torch.cat([part.area_fractions for part in parts]),
            threshold_multipliers=torch.cat([part.threshold_multipliers for part in parts]),
        )


class ProposalGenerator:
    def __init__(self, model_name: str, device: torch.device) -> None:
        from transformers import OwlViTForObjectDetection

        self._device = device
        self._tokenizer = load_tokenizer(model_name)
        model = load_pretrained(OwlViTForObjectDetection.from_pretrained, model_name)
        self._model = model.to(device).requires_grad_(False)
        self._input_size: int = self._model.config.vision_config.image_size
        self._embeddings_by_prompts: dict[tuple[str, ...], Tensor] = {}

    def generate_proposals(self, image: Pixels) -> Proposals:
        """Splits a large image into quadrants, and splits those again wherever people or cars are small."""
        parts: list[Proposals] = []
        pending_tiles = deque([(0, 0, image.shape[1], image.shape[0])])
        while pending_tiles:
            tile = pending_tiles.popleft()
            proposals = self._encode_tile(image, tile)
            tile_count_if_split = len(parts) + len(pending_tiles) + 5
            if tile_count_if_split <= MAX_TILE_COUNT and self._should_split(tile, proposals):
                pending_tiles += _split_tile(tile)
                proposals.threshold_multipliers.fill_(SPLIT_TILE_MULTIPLIER)
            elif parts:
                proposals.threshold_multipliers.fill_(LEAF_TILE_MULTIPLIER)
            parts.append(proposals)
        return Proposals.concatenate(parts)

    def score_proposals(self, proposals: Proposals, prompts: tuple[str, ...]) -> Tensor:
        """Returns one score per box: the sigmoid of its mean logit over `prompts`."""
        similarities = proposals.embeddings @ self._embed_prompts(prompts).T
        return ((similarities + proposals.logit_shifts) * proposals.logit_scales).mean(1).sigmoid()

    def _should_split(self, tile: Tile, proposals: Proposals) -> bool:
        left, top, right, bottom = tile
        longer_side = max(right - left, bottom - top)
        if longer_side > 3.5 * self._input_size:
            return True
        if longer_side <= 1.25 * self._input_size:
            return False
        context_scores = torch.stack([self.score_proposals(proposals, prompts) for prompts in _CONTEXT_PROMPTS])
        is_context = context_scores.amax(0) > CONTEXT_THRESHOLD
        return bool((is_context & (proposals.area_fractions < 0.01)).any())

    def _encode_tile(self, image: Pixels, tile: Tile) -> Proposals:
        left, top, right, bottom = tile
        batch = resize_to_batch([image[top:bottom, left:right]], self._input_size, self._device)
        pixels = transforms.normalize(batch, _CLIP_MEAN, _CLIP_STD)
        dtype = get_fast_dtype(self._device)
        with torch.autocast(self._device.type, dtype, enabled=dtype != torch.float32):
            feature_map = self._model.image_embedder(pixels)[0].float()
        features = feature_map.flatten(1, 2)
        centers_and_sizes = self._model.box_predictor(features, feature_map)[0].cpu()
        corners = box_convert(centers_and_sizes, "cxcywh", "xyxy").clamp(0, 1)
        tile_size = torch.tensor([right - left, bottom - top] * 2)
        head = self._model.class_head
        return Proposals(
            boxes=corners * tile_size * 0.99999 + torch.tensor([left, top] * 2),
            embeddings=normalize(head.dense0(features[0]), dim=1).cpu(),
            logit_shifts=head.logit_shift(features[0]).cpu(),
            logit_scales=head.elu(head.logit_scale(features[0])).cpu() + 1,
            area_fractions=box_area(corners),
            threshold_multipliers=torch.ones(len(corners)),
        )

    def _embed_prompts(self, prompts: tuple[str, ...]) -> Tensor:
        if prompts not in self._embeddings_by_prompts:
            tokens = self._tokenizer(list(prompts), padding=True, truncation=True, max_length=16, return_tensors="pt")
            pooled = self._model.owlvit.text_model(**tokens.to(self._device)).pooler_output
            self._embeddings_by_prompts[prompts] = normalize(self._model.owlvit.text_projection(pooled), dim=1).cpu()
        return self._embeddings_by_prompts[prompts]


def _split_tile(tile: Tile) -> list[Tile]:
    """Returns four overlapping quadrants, or two halves of an elongated tile."""
    left, top, right, bottom = tile
    column_ranges = _split_range(left, right, other_length=bottom - top)
    row_ranges = _split_range(top, bottom, other_length=right - left)
    return [(x_start, y_start, x_end, y_end) for y_start, y_end in row_ranges for x_start, x_end in column_ranges]


def _split_range(start: int, end: int, other_length: int) -> list[tuple[int, int]]:
    if 1.6 * (end - start) <= other_length:
        return [(start, end)]
    length = round(0.55 * (end - start))
    return [(start, start + length), (end - length, end)]
