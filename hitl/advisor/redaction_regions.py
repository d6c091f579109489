"""Finds the regions to redact. They have higher recall and wider margins than a scan's regions."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import cast

import numpy as np

from connectors.media.images import Pixels
from hitl.context import WorkspaceContext
from hitl.inference.components import DETECTORS, load_recognizers
from hitl.inference.feature_store import FeatureStore
from hitl.inference.localization import to_pixel_box
from hitl.schemas.results import Region, ScanResult
from hitl.taxonomy import Attribute
from training.common.entities import DetectedEntity, TextLine
from training.detectors.base import DetectionQuery, RegionDetector
from training.recognizers.base import EntityRecognizer, recognize_entities
from training.recognizers.misread_contacts import MisreadContactRecognizer

MIN_CONFIDENT_SCORE = 0.5  # of an entity or an attribute
TEXT_MARGIN = 0.15  # on each side, as a fraction of the box's shorter side


class RedactionRegionFinder:
    """Combines one image's scan result, its OCR lines and the configured region detector."""

    def __init__(self, context: WorkspaceContext, pixels: Pixels, scan: ScanResult, lines: Sequence[TextLine]) -> None:
        self.scan = scan
        self._context = context
        self._pixels = pixels
        recognizers = (*load_recognizers(context.settings.components.recognizers), MisreadContactRecognizer())
        self._entities = _recognize_whole_lines(recognizers, lines)

    def find_regions(self, attributes: Sequence[Attribute]) -> list[Region]:
        """Returns the regions of an original image. Saliency regions are the fallback for exact boxes."""
        detected_regions = self._run_detector(attributes)
        regions = []
        for attribute in attributes:
            exact_regions = self._find_text_regions(attribute) + detected_regions.get(attribute.id, [])
            regions += exact_regions
            if not _has_exact_boxes(attribute) or (not exact_regions and self._is_confident(attribute)):
                regions += self._get_saliency_regions(attribute)
        return regions

    def find_residual_regions(self, attributes: Sequence[Attribute]) -> list[Region]:
        """Returns the regions that remain in a redacted copy, without running the detector."""
        regions = []
        for attribute in attributes:
            regions += self._find_text_regions(attribute)
            if not _has_exact_boxes(attribute) and self._is_confident(attribute):
                regions += self._get_saliency_regions(attribute)
        return regions

    def _is_confident(self, attribute: Attribute) -> bool:
        return self.scan.scores.get(attribute.id, 0) >= MIN_CONFIDENT_SCORE

    def _get_saliency_regions(self, attribute: Attribute) -> list[Region]:
        return [region for region in self.scan.regions if region.attribute == attribute.id]

    def _find_text_regions(self, attribute: Attribute) -> list[Region]:
        height, width = self._pixels.shape[:2]
        is_expected = attribute.id in self.scan.found
        regions = []
        for entity in self._entities:
            is_confident_text = attribute.is_text and entity.score >= MIN_CONFIDENT_SCORE
            if entity.type in attribute.entity_types and (is_expected or is_confident_text):
                left, top, right, bottom = entity.box
                shorter_side = min((right - left) * width, (bottom - top) * height)
                margins = TEXT_MARGIN * shorter_side / np.array([width, height, width, height])
                corners = (entity.box + margins * [-1, -1, 1, 1]).clip(0, 1).tolist()
                regions.append(Region(attribute.id, to_pixel_box(corners, width, height), entity.score))
        return regions

    def _run_detector(self, attributes: Sequence[Attribute]) -> dict[str, list[Region]]:
        """Returns regions by attribute id. The detector is loaded only if an attribute needs it."""
        queries = {}
        for attribute in attributes:
            is_expected = attribute.id in self.scan.found
            if attribute.detector_class or (is_expected and not attribute.is_text):
                queries[attribute.id] = DetectionQuery(
                    attribute.effective_prompts, attribute.detector_class, is_expected
                )
        if not queries:
            return {}
        settings = self._context.settings
        encoder = FeatureStore.open_default(self._context).encoder
        detector = _load_detector(settings.components.detector, settings.model.finder, cast(Hashable, encoder))
        (detections_by_query,) = detector.detect([self._pixels], list(queries.values()))
        height, width = self._pixels.shape[:2]
        return {
            attribute_id: [
                Region(attribute_id, to_pixel_box(detection.box, width, height), detection.score)
                for detection in detections
            ]
            for attribute_id, detections in zip(queries, detections_by_query, strict=True)
        }


def _has_exact_boxes(attribute: Attribute) -> bool:
    return attribute.is_text or attribute.detector_class is not None


def _recognize_whole_lines(recognizers: Sequence[EntityRecognizer], lines: Sequence[TextLine]) -> list[DetectedEntity]:
    """Returns the best entity of each type in each line, with the box of the whole line.

    Word boxes are only estimates, and the text next to a number often belongs to it.
    """
    whole_lines = [TextLine(line.text, [(0, len(line.text), line.get_box(0, len(line.text)))]) for line in lines]
    entities = sorted(recognize_entities(recognizers, whole_lines), key=lambda entity: entity.score)
    return list({(entity.type, entity.box): entity for entity in entities}.values())


@lru_cache(maxsize=1)
def _load_detector(reference: str, model_name: str, encoder: Hashable) -> RegionDetector:
    return DETECTORS.load(reference, model_name, encoder)
