"""Runs OCR and crop search on the images whose features suggest that they are worth the cost."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from training.common.entities import DetectedEntity
from training.common.types import Pixels
from training.encoders.base import TextEncoder
from training.evidence.crops import find_peak, select_crops
from training.evidence.prompts import CONTEXT_BY_ENTITY_TYPE, GATE_PROMPTS, TEXT_GATES
from training.features.types import Features
from training.heads.patch import PatchHead
from training.ocr.engine import OCR_MAX_SIDE, OcrEngine
from training.recognizers.base import EntityRecognizer, recognize_entities

MIN_TEXT_LOGIT = -2.2  # for OCR
MIN_CONTEXT_LOGIT = 0.0  # of a person or a vehicle, for crop search
MAX_OBJECT_LOGIT = 1.0  # from this logit the object is evident in the whole image, and needs no crop search
CROP_FRACTION = 0.4  # of the image's longer side
MIN_CROP_SIZE = 150  # pixels; below this, the encoder has already seen the image at nearly full resolution


@dataclass(frozen=True)
class _GateScores:
    """One image's logits and patch logit grids, by key of `GATE_PROMPTS`."""

    logits: dict[str, float]
    grids: dict[str, Tensor]


class EvidenceExtractor:
    def __init__(self, encoder: TextEncoder, recognizers: Sequence[EntityRecognizer], ocr_engine: OcrEngine) -> None:
        self._encoder = encoder
        self._recognizers = recognizers
        self._ocr_engine = ocr_engine
        self._text_types = {entity_type for recognizer in recognizers for entity_type in recognizer.entity_types}

    def extract_entities(
        self, features: Features, load_pixels: Callable[[int], Pixels], entity_types: Collection[str]
    ) -> list[DetectedEntity]:
        """Returns one image's entities. If OCR runs, they include those of every recognizer.

        Args:
            features: A batch of one image.
            load_pixels: Decodes the image, given a minimum side in pixels. It is called only if a gate passes.
            entity_types: The requested types.
        """
        (gates,) = self._score_gates(features)
        has_text = max(gates.logits[name] for name in TEXT_GATES) >= MIN_TEXT_LOGIT
        needs_ocr = has_text and not self._text_types.isdisjoint(entity_types)
        crop_types = [
            entity_type
            for entity_type, context in CONTEXT_BY_ENTITY_TYPE.items()
            if entity_type in entity_types
            and gates.logits[context] >= MIN_CONTEXT_LOGIT
            and gates.logits[entity_type] < MAX_OBJECT_LOGIT
        ]
        if not (needs_ocr or crop_types):
            return []
        image = load_pixels(OCR_MAX_SIDE * 3 // 4)
        entities = recognize_entities(self._recognizers, self._ocr_engine.read_lines(image)) if needs_ocr else []
        for entity_type in crop_types:
            candidate_scores = gates.grids[CONTEXT_BY_ENTITY_TYPE[entity_type]] + gates.grids[entity_type]
            entities += self._search_crops(image, entity_type, candidate_scores)
        return entities

    def _search_crops(self, image: Pixels, entity_type: str, candidate_scores: Tensor) -> Iterator[DetectedEntity]:
        """Yields one entity per crop: a box of three patches around the crop's peak."""
        height, width = image.shape[:2]
        crop_size = min(round(CROP_FRACTION * max(height, width)), height, width)
        if crop_size < MIN_CROP_SIZE:
            return
        origins = select_crops(candidate_scores, width, height, crop_size, max_count=1 if crop_size < 400 else 3)
        crops = [image[top : top + crop_size, left : left + crop_size] for left, top in origins]
        for (left, top), gates in zip(origins, self._score_gates(self._encoder.encode(crops)), strict=True):
            peak_x, peak_y = find_peak(gates.grids[entity_type])
            x = left + peak_x * crop_size
            y = top + peak_y * crop_size
            radius = 1.5 * crop_size / len(gates.grids[entity_type])
            corners = np.array([x - radius, y - radius, x + radius, y + radius]) / [width, height, width, height]
            score = float(torch.tensor(gates.logits[entity_type]).sigmoid())
            yield DetectedEntity(entity_type, tuple(corners.clip(0, 1).tolist()), score)

    def _score_gates(self, features: Features) -> list[_GateScores]:
        logits_by_image = self._gate_head(*features.head_inputs).tolist()
        grids_by_image = self._gate_head.compute_patch_logits(features.patches).cpu()
        return [
            _GateScores(dict(zip(GATE_PROMPTS, logits, strict=True)), dict(zip(GATE_PROMPTS, grids, strict=True)))
            for logits, grids in zip(logits_by_image, grids_by_image, strict=True)
        ]

    @cached_property
    def _gate_head(self) -> PatchHead:
        return PatchHead.from_prompts(list(GATE_PROMPTS.values()), self._encoder.embed_texts).to(self._encoder.device)
