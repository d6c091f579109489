"""Writes saliency overlays and raw maps for image files."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import tee
from pathlib import Path

import numpy as np

from connectors.io.files import write_atomically
from connectors.media.images import downscale_image, encode_jpeg
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.inference.classifier import Classifier
from hitl.inference.classifier_factory import load_active_classifier
from hitl.inference.image_encoding import EncodedImage, iter_encoded_images
from hitl.inference.saliency_maps import SaliencyModel, compute_saliency_maps
from hitl.schemas.audit import AuditAction
from hitl.schemas.results import ImageError, SaliencyResult
from hitl.storage.repositories.audit import record_derived_file
from saliency.heatmap import SaliencyMap
from saliency.overlay import render_overlay
from scheduler.ray_backend import map_distributed

OVERLAY_SIZE = 1600  # the maximum side, in pixels
_MAX_NAME_PART_LENGTH = 28


@dataclass(frozen=True)
class _MapRequest:
    image: EncodedImage | ImageError
    score_by_column: dict[int, float]


def export_saliency_maps(
    context: WorkspaceContext, paths: Sequence[Path], output_directory: Path, attribute_id: str | None, method: str
) -> Iterator[SaliencyResult | ImageError]:
    """Writes a JPEG overlay and a .npy map for `attribute_id` or, if None, each one that reaches the threshold."""
    classifier = load_active_classifier(context)
    if attribute_id and attribute_id not in classifier.attributes:
        raise HitlError(f"The active model has no output for '{attribute_id}'. Train or adopt a model that has one.")
    requests, submitted_requests = tee(_iter_requests(context, classifier, paths, attribute_id))
    render = partial(_render_maps, SaliencyModel.from_classifier(classifier), method)
    results = map_distributed(render, submitted_requests, context.settings.compute.ray)
    for request, rendered_maps in zip(requests, results, strict=True):
        image = request.image
        if isinstance(image, ImageError):
            yield image
            continue
        for (column, score), (saliency_map, jpeg) in zip(request.score_by_column.items(), rendered_maps, strict=True):
            attribute = classifier.attributes[column]
            stem = _build_file_stem(image, attribute, method)
            overlay_path = output_directory / f"{stem}.jpg"
            map_path = output_directory / f"{stem}.npy"
            record_derived_file(context.database, AuditAction.OVERLAY, image.content_hash, overlay_path)
            write_atomically(map_path, _encode_npy(saliency_map))
            write_atomically(overlay_path, jpeg)
            yield SaliencyResult(str(image.source), attribute, score, str(overlay_path), str(map_path))


def _iter_requests(
    context: WorkspaceContext, classifier: Classifier, paths: Sequence[Path], attribute_id: str | None
) -> Iterator[_MapRequest]:
    taxonomy_columns = classifier.list_taxonomy_columns(context.taxonomy)
    for image in iter_encoded_images(context, classifier.feature_store, paths):
        if isinstance(image, ImageError):
            yield _MapRequest(image, {})
            continue
        scores = classifier.predict(image.saliency_input.features)[0].tolist()
        if attribute_id:
            columns = [classifier.attributes.index(attribute_id)]
        else:
            columns = [column for column in taxonomy_columns if scores[column] >= context.settings.saliency.threshold]
        yield _MapRequest(image, {column: scores[column] for column in columns})


def _render_maps(model: SaliencyModel, method: str, request: _MapRequest) -> list[tuple[SaliencyMap, bytes]]:
    """Returns each requested column's map and its overlay as a JPEG."""
    if isinstance(request.image, ImageError) or not request.score_by_column:
        return []
    saliency_input = request.image.saliency_input
    pixels = downscale_image(saliency_input.load_pixels(OVERLAY_SIZE), OVERLAY_SIZE)
    maps = compute_saliency_maps(model, saliency_input, list(request.score_by_column), method)
    return [(saliency_map, encode_jpeg(render_overlay(pixels, saliency_map))) for saliency_map in maps]


def _build_file_stem(image: EncodedImage, attribute: str, method: str) -> str:
    parts = [Path(str(image.source)).stem, image.content_hash[:8], attribute]
    if method != "fast":
        parts.append(method)
    return "-".join(map(_sanitize_name_part, parts))


def _sanitize_name_part(text: str) -> str:
    return "".join(character if character.isalnum() else "_" for character in text[:_MAX_NAME_PART_LENGTH])


def _encode_npy(saliency_map: SaliencyMap) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, saliency_map)
    return buffer.getvalue()
