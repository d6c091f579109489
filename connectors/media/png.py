"""Reads a PNG's metadata chunks one by one, without decoding pixels."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from PIL import PngImagePlugin

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_CHUNK_HEADER = struct.Struct(">I4s")
_CRC_SIZE = 4
_TEXT_CHUNK_TYPES = (b"tEXt", b"zTXt", b"iTXt", b"eXIf")

# The XMP of an image editor can exceed the default of 1 MB per chunk. The limit on all chunks together stays.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def read_text_chunks(file: IO[bytes]) -> dict[Any, Any]:
    """Return the text and EXIF chunks before and after the pixel data, in the form of `Image.info`."""
    stream = PngImagePlugin.PngStream(file)
    for chunk_type, offset, length in _iter_chunks(file):
        if chunk_type in _TEXT_CHUNK_TYPES and stream.text_memory <= PngImagePlugin.MAX_TEXT_MEMORY:
            with suppress(Exception):
                stream.call(chunk_type, offset, length)
    return stream.im_info


def remove_damaged_metadata(content: bytes) -> bytes:
    """Return `content` without the ancillary chunks that Pillow rejects."""
    file = io.BytesIO(content)
    stream = PngImagePlugin.PngStream(file)
    parts = [SIGNATURE]
    for chunk_type, offset, length in _iter_chunks(file):
        is_ancillary = chunk_type[:1].islower()
        if not is_ancillary or _is_valid_chunk(stream, chunk_type, offset, length):
            parts.append(content[offset - _CHUNK_HEADER.size : offset + length + _CRC_SIZE])
    return b"".join(parts)


def _iter_chunks(file: IO[bytes]) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's type, data offset and length, with `file` positioned at that offset."""
    file.seek(len(SIGNATURE))
    while len(header := file.read(_CHUNK_HEADER.size)) == _CHUNK_HEADER.size:
        length, chunk_type = _CHUNK_HEADER.unpack(header)
        offset = file.tell()
        yield chunk_type, offset, length
        if chunk_type == b"IEND":
            return
        file.seek(offset + length + _CRC_SIZE)


def _is_valid_chunk(stream: PngImagePlugin.PngStream, chunk_type: bytes, offset: int, length: int) -> bool:
    if stream.text_memory > PngImagePlugin.MAX_TEXT_MEMORY:
        return False
    try:
        stream.crc(chunk_type, stream.call(chunk_type, offset, length))
    except EOFError:  # a frame of an animation
        return True
    except Exception:
        return False
    return True
