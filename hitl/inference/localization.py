"""Locates attributes in an image. A box is left, top, right and bottom, from 0 to 1."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hitl.context import WorkspaceContext
from hitl.datasets.image_loader import ImageUnavailableError, list_stored_images
from hitl.inference.classifier import Classifier
from hitl.inference.saliency_maps import SaliencyInput, compute_saliency_maps
from hitl.taxonomy import Attribute, Taxonomy
from saliency.heatmap import is_blank
from saliency.regions import find_regions
from training.common.entities import DetectedEntity

MIN_ENTITY_SCORE = 0.5

type ScoredBox = tuple[Sequence[float], float]


def localize_attributes(
    taxonomy: Taxonomy, classifier: Classifier, saliency_input: SaliencyInput, columns: Sequence[int]
) -> dict[int, list[ScoredBox]]:
    """Returns boxes by column, omitting whole-image attributes.

    Entities have exact boxes. The saliency map adds its regions, unless the attribute is text and has an entity.
    """
    boxes_by_column: dict[int, list[ScoredBox]] = {}
    map_columns = []
    for column in dict.fromkeys(columns):
        attribute = taxonomy[classifier.attributes[column]]
        if attribute.whole_image:
            continue
        entities = _filter_entities(saliency_input.entities, attribute)
        boxes_by_column[column] = [(entity.box, entity.score) for entity in entities]
        if not (entities and attribute.is_text):
            map_columns.append(column)
    if map_columns:
        maps = compute_saliency_maps(classifier, replace(saliency_input, entities=()), map_columns)
        for column, saliency_map in zip(map_columns, maps, strict=True):
            boxes, peaks = find_regions(saliency_map)
            boxes_by_column[column] += zip(boxes.tolist(), peaks.tolist(), strict=True)
    return boxes_by_column


def compute_rating_map(
    context: WorkspaceContext, classifier: Classifier, image_id: int, column: int
) -> list[list[int]] | None:
    """Returns a saliency map scaled to integers from 0 to 100, or None if it is blank or needs an unavailable file."""
    with context.database.read_transaction() as session:
        (image,) = list_stored_images(session, [image_id])
    try:
        saliency_input = SaliencyInput.from_cache(classifier.feature_store, image)
        (saliency_map,) = compute_saliency_maps(classifier, saliency_input, [column], context.settings.saliency.method)
    except ImageUnavailableError:
        return None
    if is_blank(saliency_map):
        return None
    percentages = 100 * (saliency_map - saliency_map.min()) / np.ptp(saliency_map)
    return list(percentages.round().astype(int).tolist())


def get_prefill_boxes(
    taxonomy: Taxonomy, classifier: Classifier, content_hash: str, columns: Sequence[int]
) -> dict[str, list[list[float]]]:
    """Returns boxes by attribute id. Only OCR boxes are precise enough: correcting a box costs more than drawing it."""
    entities = classifier.feature_store.load_entities([content_hash]).get(content_hash, [])
    boxes_by_attribute = {}
    for column in columns:
        attribute = taxonomy.find(classifier.attributes[column])
        if attribute and attribute.is_text:
            boxes_by_attribute[attribute.id] = [list(entity.box) for entity in _filter_entities(entities, attribute)]
    return {attribute_id: boxes for attribute_id, boxes in boxes_by_attribute.items() if boxes}


def to_pixel_box(corners: Sequence[float], width: int, height: int) -> list[int]:
    """Returns x, y, width and height in pixels, rounded outwards."""
    scaled = (np.asarray(corners, np.float64) * np.array([width, height] * 2)).round(3)
    left, top = np.floor(scaled[:2])
    right, bottom = np.ceil(scaled[2:])
    return [int(left), int(top), int(right - left), int(bottom - top)]


def _filter_entities(entities: Sequence[DetectedEntity], attribute: Attribute) -> list[DetectedEntity]:
    return [entity for entity in entities if entity.score >= MIN_ENTITY_SCORE and entity.type in attribute.entity_types]
