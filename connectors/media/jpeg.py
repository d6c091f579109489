"""Edits a JPEG's marker segments without decoding it, which is ten times faster and changes no pixel."""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

from PIL.JpegImagePlugin import JpegImageFile

from connectors.media.color import get_srgb_transform
from connectors.media.exif import get_orientation

MAX_PASSTHROUGH_BYTES = 1_500_000  # a larger file reaches a rater sooner if it is encoded again

START_MARKER, END_MARKER, _SCAN_MARKER = b"\xff\xd8", b"\xff\xd9", b"\xff\xda"
# Scan data with every restart marker, unlike the zero bits that libjpeg assumes where data is missing.
SCAN_PADDING = b"".join(b"\xb6" * 255 + bytes([0xFF, restart_marker]) for restart_marker in range(0xD0, 0xD8))

_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_METADATA = re.compile(rb"\xff[\xe0-\xef\xfe]")
_FRAME_HEADER = re.compile(rb"\xff[\xc0-\xc2]")
_IMAGE_DATA = re.compile(rb"\xff[\xc0\xc2\xc4\xda\xdb\xdd]")  # the frames, tables and scans that every browser reads


def strip_jpeg_metadata(path: Path, content_hash: str, max_side: int) -> bytes | None:
    """Return the JPEG without metadata. None unless it has `content_hash`, is small and displays the same."""
    with suppress(Exception):  # the caller then decodes the file, which reports the cause
        content = path.read_bytes() if 0 < path.stat().st_size <= MAX_PASSTHROUGH_BYTES else b""
        if hashlib.sha256(content).hexdigest() != content_hash:
            return None
        header = JpegImageFile(io.BytesIO(content))
        if max(header.size) <= max_side and not _needs_metadata(header):
            return _remove_metadata_segments(content)
    return None


def remove_damaged_metadata(content: bytes) -> bytes:
    """Return `content` without the metadata segments that Pillow rejects."""
    segments = list(_iter_segments(content))
    header = b"".join(segment for segment in segments if _FRAME_HEADER.match(segment)) + _SCAN_MARKER + b"\x00\x02"
    parts = [START_MARKER]
    for segment in segments:
        with suppress(Exception):
            if _METADATA.match(segment):
                JpegImageFile(io.BytesIO(START_MARKER + segment + header))
            parts.append(segment)
    return b"".join(parts)


def cut_after_last_scan(content: bytes) -> bytes | None:
    """Return `content` up to the end of the scan that completes the image. None if a scan is missing."""
    parts = [START_MARKER]
    missing_coefficients: set[tuple[int, int]] = set()
    for segment in _iter_segments(content):
        parts.append(segment)
        if _FRAME_HEADER.match(segment):
            component_ids = segment[10::3]
            missing_coefficients = set(product(component_ids, range(64)))
        elif segment.startswith(_SCAN_MARKER):
            missing_coefficients -= _get_completed_coefficients(segment)
            if not missing_coefficients:
                return b"".join(parts).rstrip(b"\xff")
    return None


def _get_completed_coefficients(scan: bytes) -> set[tuple[int, int]]:
    """Return the (component ID, coefficient index) pairs whose least significant bit is in `scan`."""
    header = scan[5 : 2 + int.from_bytes(scan[2:4])]
    first_index, last_index, approximation_bits = header[-3:]
    if approximation_bits & 0x0F:
        return set()
    component_ids = header[:-3:2]
    return set(product(component_ids, range(first_index, last_index + 1)))


def _iter_segments(content: bytes) -> Iterator[bytes]:
    """Yield the segments after the start marker, up to and including the end marker. A scan includes its data."""
    marker = _MARKER.search(content, len(START_MARKER))
    while marker and marker[0] != END_MARKER:
        start = marker.start()
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        next_marker = _MARKER.search(content, end)
        if marker[0] == _SCAN_MARKER:
            end = next_marker.start() if next_marker else len(content)
        yield content[start:end]
        marker = next_marker
    if marker:
        yield END_MARKER  # what follows is a camera's preview or video


def _needs_metadata(header: JpegImageFile) -> bool:
    """Whether the orientation or the colors would change without the metadata."""
    component_ids = [component[0] for component in header.layer]
    return (
        component_ids not in ([1], [1, 2, 3])
        or header.info.get("adobe_transform", 1) != 1
        or get_orientation(header) != 1
        or get_srgb_transform(header) is not None
    )


def _remove_metadata_segments(content: bytes) -> bytes | None:
    *segments, last_segment = (segment for segment in _iter_segments(content) if not _METADATA.match(segment))
    if last_segment != END_MARKER or not all(map(_IMAGE_DATA.match, segments)):
        return None
    return b"".join([START_MARKER, *segments, END_MARKER])
