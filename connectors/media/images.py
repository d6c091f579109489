"""Decodes image files to upright sRGB arrays, and encodes arrays without metadata."""

import hashlib
import io
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
import pi_heif
from PIL import Image, UnidentifiedImageError

from connectors.errors import ConnectorError
from connectors.io.files import is_remote
from connectors.media import jpeg, png, tiff
from connectors.media.exif import get_orientation
from connectors.media.pixels import Pixels as Pixels
from connectors.media.pixels import compute_pixel_hash, get_upright_size, render_rgb
from connectors.media.semaphore import WeightedSemaphore

FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF")
MAX_PIXELS = 300_000_000
MAX_BYTES = 1_000_000_000
MAX_REDUCED_PIXELS = 64_000_000  # of a result for which `min_side` is given

_AVIF_EXIF_ITEM_TYPE = re.compile(rb"(?<=infe.{8})Exif", re.DOTALL)

pi_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # `open_image` applies MAX_PIXELS before decoding
# glibc returns blocks above 32 MB to the system when they are freed. It may keep smaller ones in each thread's arena.
Image.core.set_block_size(64 << 20)  # type: ignore[attr-defined]

# All threads together decode no more pixels at a time than one image may have.
_pixel_budget = WeightedSemaphore(MAX_PIXELS)


class UnreadableImageError(ConnectorError):
    """The message says why, without naming the file."""


class _DamagedImageError(UnreadableImageError):
    """A decoder rejected the file's content."""


@dataclass(frozen=True)
class InMemoryImage:
    """An image file that is only in memory."""

    name: str
    content: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.name


ImageSource = Path | InMemoryImage


@dataclass(frozen=True)
class DecodedImage:
    """A decoded image. `pixels` may be reduced; `width` and `height` are those of the upright original.

    `pixel_hash` is equal for files that differ only in metadata, if they are read with the same `min_side`.
    """

    content_hash: str
    width: int
    height: int
    pixels: Pixels
    pixel_hash: str | None = None


def read_image(source: ImageSource, *, min_side: int | None = None, hash_pixels: bool = False) -> DecodedImage:
    """Decode a whole file.

    Args:
        min_side: Allows a JPEG, or any image above MAX_REDUCED_PIXELS, to be reduced, with no side below this.
        hash_pixels: Whether to compute `DecodedImage.pixel_hash`.
    """
    source = fetch_if_remote(source)
    with translate_errors():
        _check_file(source)
        content_hash = compute_content_hash(source)
        try:
            return _decode_image(source, content_hash, min_side, hash_pixels)
        except _DamagedImageError:
            repaired = _restore_jpeg_end_marker(source)
            if repaired is None:
                raise
        return _decode_image(repaired, content_hash, min_side, hash_pixels)


def compute_content_hash(source: ImageSource) -> str:
    with open_file(source) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def downscale_image(pixels: Pixels, max_side: int) -> Pixels:
    image = Image.fromarray(pixels)
    image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    return np.asarray(image)


def encode_jpeg(pixels: Pixels, quality: int = 90) -> bytes:
    return _encode_pixels(pixels, "JPEG", quality=quality)


def encode_png(pixels: Pixels) -> bytes:
    return _encode_pixels(pixels, "PNG", compress_level=3)


@contextmanager
def open_image(source: ImageSource) -> Iterator[Image.Image]:
    """Open a file's main image without decoding it. Raises `UnreadableImageError` past a limit or on a bad header."""
    source = fetch_if_remote(source)
    with ExitStack() as stack:
        with translate_errors():
            _check_file(source)
            file = open_file(source)
            stack.callback(file.close)
            image = stack.enter_context(_parse_header(file))
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImageError(f"{image.width} x {image.height} is past the limit of {MAX_PIXELS:,} pixels")
        if _is_animation(image):
            raise UnreadableImageError("it is an animation with several frames: save each as an image of its own")
        yield image


def open_file(source: ImageSource) -> io.BytesIO | io.BufferedReader:
    source = fetch_if_remote(source)
    return io.BytesIO(source.content) if isinstance(source, InMemoryImage) else source.open("rb")


def _decode_image(source: ImageSource, content_hash: str, min_side: int | None, hash_pixels: bool) -> DecodedImage:
    with translate_errors(), open_image(source) as image:
        stored_size = image.size
        if min_side:
            image.draft("RGB", (min_side, min_side))
        # A progressive JPEG's decoder holds the coefficients of the full size.
        pixel_count = math.prod(stored_size if image.info.get("progressive") else image.size)
        with _pixel_budget.reserve(pixel_count), closing(image):
            image.load()
            pixel_hash = compute_pixel_hash(image) if hash_pixels else None
            orientation = get_orientation(image)
            pixels = render_rgb(image, orientation, _get_reduction_factor(image.size, min_side))
    return DecodedImage(content_hash, *get_upright_size(stored_size, orientation), pixels, pixel_hash)


def _get_reduction_factor(size: tuple[int, int], min_side: int | None) -> int:
    if not min_side:
        return 1
    required_factor = math.ceil(math.sqrt(math.prod(size) / MAX_REDUCED_PIXELS))
    allowed_factor = max(1, min(size) // min_side)
    return min(required_factor, allowed_factor)


def _restore_jpeg_end_marker(source: ImageSource) -> InMemoryImage | None:
    """Return a JPEG with an end marker after its last scan. None for a truncated JPEG or another format.

    libjpeg fills in missing data without an error. The last scan is complete if padding after it changes no pixel.
    """
    with open_file(source) as file:
        if file.read(len(jpeg.START_MARKER)) != jpeg.START_MARKER:
            return None
        file.seek(0)
        content = jpeg.cut_after_last_scan(file.read())
    if content is None:
        return None
    repaired = InMemoryImage(str(source), content + jpeg.END_MARKER)
    padded = InMemoryImage(str(source), content + jpeg.SCAN_PADDING + jpeg.END_MARKER)
    return repaired if _hash_full_size(repaired) == _hash_full_size(padded) else None


def _hash_full_size(source: ImageSource) -> str:
    with open_image(source) as image, _pixel_budget.reserve(math.prod(image.size)), closing(image):
        return compute_pixel_hash(image)


def _parse_header(file: IO[bytes]) -> Image.Image:
    prefix = file.read(16)
    if prefix.startswith(b"%PDF"):
        raise UnreadableImageError("it is a PDF, not an image: export each page as an image of its own")
    if prefix.startswith(tiff.SIGNATURES):
        return tiff.open_main_image(file)
    try:
        return Image.open(file, formats=FORMATS)
    except Exception:  # Pillow parses metadata along with the header
        file.seek(0)
        if prefix.startswith(jpeg.START_MARKER):
            content = jpeg.remove_damaged_metadata(file.read())
        elif prefix.startswith(png.SIGNATURE):
            content = png.remove_damaged_metadata(file.read())
        elif prefix[4:12] == b"ftypavif":
            content = _AVIF_EXIF_ITEM_TYPE.sub(b"skip", file.read(), count=1)
        else:
            raise
    return Image.open(io.BytesIO(content), formats=FORMATS)


def _is_animation(image: Image.Image) -> bool:
    """The other images in an MPO, a TIFF or a still HEIF are previews, depth maps or views of the main image."""
    if image.format in ("MPO", "TIFF"):
        return False
    if image.format == "HEIF" and not getattr(image, "custom_mimetype", "").endswith("-sequence"):
        return False
    return getattr(image, "is_animated", False)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise `UnreadableImageError` for any exception: decoders raise many types on bad input."""
    try:
        yield
    except ConnectorError:
        raise
    except UnidentifiedImageError:
        raise UnreadableImageError(f"not an image in a supported format ({', '.join(FORMATS)})") from None
    except tiff.UnsupportedTiffError as error:
        raise UnreadableImageError(str(error)) from None
    except MemoryError:
        raise UnreadableImageError("there is not enough memory to decode it") from None
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise UnreadableImageError(error.strerror) from None
        raise _DamagedImageError(f"damaged: {error}".strip()) from None


def _check_file(source: ImageSource) -> None:
    size = len(source.content) if isinstance(source, InMemoryImage) else source.stat().st_size
    if not (isinstance(source, InMemoryImage) or source.is_file()):
        raise UnreadableImageError("not a file that can be read")
    if size == 0:
        raise UnreadableImageError("the file is empty")
    if size > MAX_BYTES:
        raise UnreadableImageError(f"{size:,} bytes is past the limit of {MAX_BYTES:,}")


def fetch_if_remote(source: ImageSource) -> ImageSource:
    """A store's error says nothing about the image, so it is not an `UnreadableImageError`."""
    if isinstance(source, InMemoryImage) or not is_remote(source):
        return source
    try:
        if (size := source.stat().st_size) > MAX_BYTES:
            raise UnreadableImageError(f"{size:,} bytes is past the limit of {MAX_BYTES:,}")
        return InMemoryImage(str(source), source.read_bytes())
    except FileNotFoundError:
        raise UnreadableImageError("there is no such file") from None
    except OSError as error:
        raise ConnectorError(f"{source} cannot be fetched: {error}") from error


def _encode_pixels(pixels: Pixels, image_format: str, **options: int) -> bytes:
    """Encode the pixels alone, with no metadata."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, **options)
    return buffer.getvalue()
