"""Operations on a decoded image. Each works in strips, so that it makes no second full-size copy."""

import hashlib
import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from connectors.media.color import apply_transform, get_srgb_transform

Pixels = NDArray[np.uint8]

STRIP_PIXELS = 1 << 18
MIN_CONTRAST = 64  # luma difference between content and a background on which it counts as visible
MAX_HIDDEN_FRACTION = 0.001  # of the outline, on a white background

_WHITE = 255
_OUTLINE_ROW_STRIDE = 4  # legible text is taller than this
_FULL_SCALE_VALUES = (1, 2**8, 2**10, 2**12, 2**14, 2**16)

_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def get_upright_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    width, height = size
    return (height, width) if orientation >= 5 else (width, height)


def iter_strips(image: Image.Image, orientation: int = 1, row_multiple: int = 1) -> Iterator[Image.Image]:
    """Yield horizontal strips from top to bottom, after applying the EXIF `orientation` (1 to 8).

    The height of every strip but the last is a multiple of `row_multiple`.
    """
    width, height = get_upright_size(image.size, orientation)
    strip_height = max(1, STRIP_PIXELS // (width * row_multiple)) * row_multiple
    for top in range(0, height, strip_height):
        start, end = top, min(top + strip_height, height)
        if orientation in (3, 4, 7, 8):  # the top row is the last stored row or column
            start, end = height - end, height - start
        box = (start, 0, end, width) if orientation >= 5 else (0, start, width, end)
        strip = image.crop(box)
        yield strip if orientation == 1 else strip.transpose(_TRANSPOSE_BY_ORIENTATION[orientation])


def compute_pixel_hash(image: Image.Image) -> str:
    """Return the SHA-256 of the size, palette, transparent color and decoded bytes."""
    header = (image.size, image.getpalette(), image.info.get("transparency"))
    hasher = hashlib.sha256(repr(header).encode())
    for strip in iter_strips(image):
        hasher.update(strip.tobytes())
    return hasher.hexdigest()


def render_rgb(image: Image.Image, orientation: int, reduction_factor: int = 1) -> Pixels:
    """Return upright, opaque 8-bit sRGB pixels, with each side divided by `reduction_factor`."""
    strips = iter_strips(image, orientation, reduction_factor)
    is_deep_gray = image.mode.startswith(("I", "F"))
    if is_deep_gray:
        strips = map(partial(_scale_to_8_bits, _get_sample_type(image), *_find_value_range(image)), strips)
    if transform := get_srgb_transform(image):
        strips = map(partial(apply_transform, transform), strips)
    if image.has_transparency_data and not is_deep_gray:
        strips = map(partial(_composite, _choose_background(image)), strips)

    width, height = get_upright_size(image.size, orientation)
    pixels = np.empty((math.ceil(height / reduction_factor), math.ceil(width / reduction_factor), 3), np.uint8)
    top = 0
    for strip in strips:
        rgb = _ensure_mode(strip, "RGB")
        if reduction_factor > 1:
            rgb = rgb.reduce(reduction_factor)
        pixels[top : top + rgb.height] = np.asarray(rgb)
        top += rgb.height
    return pixels


def _get_sample_type(image: Image.Image) -> type[np.number]:
    """Pillow stores a TIFF's unsigned 32-bit samples as signed ones."""
    if image.mode == "F":
        return np.float32
    is_signed = getattr(image, "tag_v2", {}).get(ExifTags.Base.SampleFormat) == (2,)
    return np.int32 if is_signed else np.uint32


def _find_value_range(image: Image.Image) -> tuple[float, float]:
    """Return the sample values that map to black and white.

    Files seldom declare their bit depth: 10-bit and 12-bit samples are usually stored in 16 bits. The range is
    the standard one of which the samples use more than a quarter, or else their own minimum and maximum.
    """
    low, high = math.inf, -math.inf
    for strip in iter_strips(image):
        samples = np.asarray(strip).astype(_get_sample_type(image))
        finite_samples = samples[np.isfinite(samples)]
        if finite_samples.size:
            low = min(low, float(finite_samples.min()))
            high = max(high, float(finite_samples.max()))
    for full_scale in _FULL_SCALE_VALUES:
        if low >= 0 and full_scale / 4 < high <= full_scale:
            return 0, full_scale
    return (low, high) if low < high else (0, 1)


def _scale_to_8_bits(sample_type: type[np.number], low: float, high: float, strip: Image.Image) -> Image.Image:
    samples = np.asarray(strip).astype(sample_type).astype(np.float64)
    levels = (samples - low) * (256 / (high - low))
    return Image.fromarray(np.nan_to_num(levels).clip(0, 255).astype(np.uint8))


def _choose_background(image: Image.Image) -> int:
    """Return a gray level on which the content of a transparent image is visible, preferring white."""
    outline_histogram = np.zeros(256)
    for strip in iter_strips(image):
        outline_histogram += _compute_outline_histogram(_ensure_mode(strip, "RGBA"))
    if outline_histogram[-MIN_CONTRAST:].sum() <= MAX_HIDDEN_FRACTION * outline_histogram.sum():
        return _WHITE

    area_histogram = np.zeros(256)
    for strip in iter_strips(image):
        rgba = _ensure_mode(strip, "RGBA")
        area_histogram += rgba.convert("L").histogram(mask=rgba.getchannel("A"))
    # The minimum of a kernel density estimate is the level that is farthest from the content's levels.
    weights = outline_histogram / outline_histogram.sum() + area_histogram / area_histogram.sum()
    distances = np.abs(np.subtract.outer(np.arange(256), np.arange(256)))
    density = np.exp(-distances / (MIN_CONTRAST / 8)) @ weights
    return int(density.argmin())


def _compute_outline_histogram(rgba: Image.Image) -> NDArray[np.float64]:
    """Return the luma histogram of the more opaque pixel at each horizontal alpha step, weighted by that step."""
    sample_size = (rgba.width, math.ceil(rgba.height / _OUTLINE_ROW_STRIDE))
    rows = rgba.resize(sample_size, Image.Resampling.NEAREST)
    luma = np.asarray(rows.convert("L"))
    steps = np.diff(np.asarray(rows.getchannel("A"), np.int16))
    is_step = steps != 0
    opaque_luma = np.where(steps > 0, luma[:, 1:], luma[:, :-1])
    return np.bincount(opaque_luma[is_step], np.abs(steps[is_step]), minlength=256).astype(np.float64)


def _composite(background: int, strip: Image.Image) -> Image.Image:
    rgba = _ensure_mode(strip, "RGBA")
    canvas = Image.new("RGB", strip.size, (background,) * 3)
    canvas.paste(rgba, mask=rgba)
    return canvas


def _ensure_mode(image: Image.Image, mode: str) -> Image.Image:
    """`Image.convert` copies an image that is already in `mode`."""
    return image if image.mode == mode else image.convert(mode)
