"""Decodes image files and computes their hashes and signatures."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from connectors.io.files import resolve_path
from connectors.media.images import UnreadableImageError, read_image
from hitl.algorithms.detail_signature import DECODE_SIDE, compute_detail_signature
from hitl.algorithms.perceptual_hash import compute_perceptual_hash
from hitl.core.progress import show_progress
from hitl.schemas.results import RejectedFile

BATCH_SIZE = 64


@dataclass(frozen=True)
class FileSignature:
    """What is stored of a decoded file. The size is the upright image's, in pixels."""

    content_hash: str
    width: int
    height: int
    perceptual_hash: bytes
    pixel_hash: str
    detail: bytes

    def to_stored(self, image_id: int) -> dict[str, object]:
        """Returns its `ImageSignature` row."""
        return {"image_id": image_id, "pixel_hash": self.pixel_hash, "detail": self.detail}


def inspect_file(path: Path) -> FileSignature:
    """Raises `UnreadableImageError`. Stored pixel hashes depend on `DECODE_SIDE`."""
    image = read_image(path, min_side=DECODE_SIDE, hash_pixels=True)
    assert image.pixel_hash
    return FileSignature(
        content_hash=image.content_hash,
        width=image.width,
        height=image.height,
        perceptual_hash=compute_perceptual_hash(image.pixels),
        pixel_hash=image.pixel_hash,
        detail=compute_detail_signature(image.pixels, (image.width, image.height)),
    )


def inspect_files(paths: Sequence[str]) -> list[FileSignature | RejectedFile]:
    """Decodes the files in parallel, and returns one result for each path."""
    results: list[FileSignature | RejectedFile] = []
    with show_progress("Checking files", len(paths)) as advance, ThreadPoolExecutor(os.cpu_count()) as executor:
        for batch in batched(paths, BATCH_SIZE):
            results += executor.map(_try_inspect_file, batch)
            advance(len(batch))
    return results


def _try_inspect_file(path: str) -> FileSignature | RejectedFile:
    try:
        return inspect_file(resolve_path(path))
    except UnreadableImageError as error:
        return RejectedFile(path, str(error))
