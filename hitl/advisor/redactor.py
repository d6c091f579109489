"""Writes copies of images with personal data covered, and reports what a scan of each copy still finds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from connectors.io.files import write_to_first_free_path
from connectors.media.images import (
    ImageSource,
    InMemoryImage,
    Pixels,
    UnreadableImageError,
    compute_content_hash,
    encode_jpeg,
    encode_png,
    open_image,
    read_image,
)
from hitl.advisor.redaction_regions import RedactionRegionFinder
from hitl.advisor.scanner import Scanner
from hitl.core.progress import show_progress
from hitl.inference.components import load_ocr_engine, load_recognizers
from hitl.inference.image_encoding import EncodedImage
from hitl.inference.saliency_maps import SaliencyInput
from hitl.schemas.advisor import IMAGE_SOURCE, RedactionStyle
from hitl.schemas.audit import AuditAction
from hitl.schemas.results import ImageError, RedactionResult, Region, ResidualFinding, ScanResult
from hitl.storage.repositories.audit import record_derived_file
from training.common.types import BoolArray
from training.recognizers.base import recognize_entities

MIN_REDACTED_RATING = 3  # selects the attributes, unless some are named
MAX_PASS_COUNT = 3
MIN_COVERED_FRACTION = 0.9  # of a residual region, for it to need no further pass
PIXELATION_BLOCK_COUNT = 3  # along a region's shorter side
MIN_PIXELATION_BLOCK_SIZE = 8  # pixels

_LOSSY_FORMATS = ("JPEG", "MPO", "HEIF", "AVIF")


class ResidualReason(StrEnum):
    """The values of `ResidualFinding.why`."""

    WHOLE_IMAGE = "it is in the whole scene, and cannot be covered"
    NOT_REQUESTED = "it was not among those to cover"
    STILL_DETECTED = "the model still suspects it outside the covers"


class Redactor:
    def __init__(
        self, scanner: Scanner, attribute_names: Sequence[str] = (), style: RedactionStyle = RedactionStyle.BLACK
    ) -> None:
        self._scanner = scanner
        self._context = scanner.context
        self._style = style
        taxonomy = scanner.context.taxonomy
        if attribute_names:
            self._attributes = [taxonomy[name] for name in attribute_names]
        else:
            self._attributes = [
                attribute
                for attribute in taxonomy.attributes
                if scanner.profile.get_rating(attribute.id) >= MIN_REDACTED_RATING
            ]

    def write_copies(
        self, output_names: Mapping[Path, Path], output_directory: Path
    ) -> Iterator[RedactionResult | ImageError]:
        """`output_names` maps each file to a path relative to `output_directory`. No existing file is overwritten."""
        with show_progress("Redacting", len(output_names)) as advance:
            for path, output_name in output_names.items():
                try:
                    result, copy = self.redact_image(path)
                except UnreadableImageError as error:
                    yield ImageError(str(path), str(error))
                else:
                    candidate_paths = _iter_numbered_paths(output_directory / output_name, Path(copy.name).suffix)
                    output_path = write_to_first_free_path(candidate_paths, copy.content)
                    content_hash = compute_content_hash(path)
                    record_derived_file(self._context.database, AuditAction.REDACTED_COPY, content_hash, output_path)
                    yield replace(result, output=str(output_path))
                advance(1)

    def redact_image(self, source: ImageSource) -> tuple[RedactionResult, InMemoryImage]:
        """Scans the encoded copy after each pass, and covers its residual regions in the next one."""
        pixels = read_image(source).pixels
        with open_image(source) as image:
            is_lossy = image.format in _LOSSY_FORMATS
        finder = self._analyze_image(source, pixels)
        original_scan = finder.scan
        pending_regions = finder.find_regions(
            [attribute for attribute in self._attributes if not attribute.whole_image]
        )
        covered_regions = []
        covered_mask = np.zeros(pixels.shape[:2], bool)
        for _ in range(MAX_PASS_COUNT):
            for region in pending_regions:
                _cover_pixels(pixels[_get_slices(region)], self._style)
                covered_mask[_get_slices(region)] = True
            covered_regions += pending_regions
            copy = _encode_copy(pixels, is_lossy)
            if pending_regions:
                finder = self._analyze_image(copy, read_image(copy).pixels)
            pending_regions = [
                region
                for region in finder.find_residual_regions(self._attributes)
                if covered_mask[_get_slices(region)].mean() < MIN_COVERED_FRACTION
            ]
            if not pending_regions:
                break
        findings = list(self._iter_residual_findings(original_scan, finder.scan, covered_mask, pending_regions))
        metadata_fields = [reason.source for reason in original_scan.reasons if reason.source != IMAGE_SOURCE]
        return RedactionResult(str(source), "", covered_regions, findings, metadata_fields), copy

    def _analyze_image(self, source: ImageSource, pixels: Pixels) -> RedactionRegionFinder:
        """Unlike a plain scan, it runs OCR whether or not the features suggest text."""
        lines = load_ocr_engine().read_lines(pixels)
        entities = recognize_entities(load_recognizers(self._context.settings.components.recognizers), lines)
        extractor = self._scanner.classifier.feature_store.extractor
        features = extractor.build_features(extractor.encode_images([pixels]), [entities])
        height, width = pixels.shape[:2]
        encoded_image = EncodedImage(source, "", width, height, SaliencyInput(features, entities, lambda _: pixels))
        return RedactionRegionFinder(self._context, pixels, self._scanner.scan_encoded_image(encoded_image), lines)

    def _iter_residual_findings(
        self, original: ScanResult, copy: ScanResult, covered_mask: BoolArray, uncovered_regions: Sequence[Region]
    ) -> Iterator[ResidualFinding]:
        """The model may infer an attribute from the surroundings of its cover, so a region on a cover is ignored."""
        persisting_ids = [attribute_id for attribute_id in copy.found if attribute_id in original.found]
        uncovered_ids = [region.attribute for region in uncovered_regions]
        for attribute_id in dict.fromkeys(persisting_ids + uncovered_ids):
            attribute = self._context.taxonomy[attribute_id]
            regions = [region for region in copy.regions if region.attribute == attribute_id]
            overlaps_cover = any(covered_mask[_get_slices(region)].any() for region in regions)
            if attribute.whole_image:
                reason = ResidualReason.WHOLE_IMAGE
            elif attribute not in self._attributes:
                reason = ResidualReason.NOT_REQUESTED
            elif attribute_id in uncovered_ids or not overlaps_cover:
                reason = ResidualReason.STILL_DETECTED
            else:
                continue
            yield ResidualFinding(attribute_id, copy.scores.get(attribute_id, 1), reason.value)


def _cover_pixels(pixels: Pixels, style: RedactionStyle) -> None:
    """Modifies `pixels` in place."""
    if style == RedactionStyle.BLACK:
        pixels[:] = 0
    elif pixels.size:
        height, width = pixels.shape[:2]
        block_size = max(MIN_PIXELATION_BLOCK_SIZE, math.ceil(min(width, height) / PIXELATION_BLOCK_COUNT))
        blocks = Image.fromarray(pixels).reduce(block_size)
        pixels[:] = np.asarray(blocks.resize((width, height), Image.Resampling.NEAREST))


def _encode_copy(pixels: Pixels, is_lossy: bool) -> InMemoryImage:
    if is_lossy:
        return InMemoryImage("copy.jpg", encode_jpeg(pixels, quality=95))
    return InMemoryImage("copy.png", encode_png(pixels))


def _iter_numbered_paths(path: Path, suffix: str) -> Iterator[Path]:
    yield path.with_name(f"{path.stem}{suffix}")
    for number in count(2):
        yield path.with_name(f"{path.stem}-{number}{suffix}")


def _get_slices(region: Region) -> tuple[slice, slice]:
    x, y, width, height = region.box
    return slice(y, y + max(height, 1)), slice(x, x + max(width, 1))
