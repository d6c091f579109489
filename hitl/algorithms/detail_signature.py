"""Band-pass coefficients that verify a perceptual hash match.

A perceptual hash cannot distinguish forms that share a template, so images with a uniform background also store
these coefficients, which must agree in every region.
"""

import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import uniform_filter1d

from training.common.types import Pixels

DECODE_SIDE = 512  # below this, reduced JPEG decoding aliases small text into the stored bands

# The stored signature format depends on these constants.
THUMBNAIL_SIDE = 256
TILE_SIDE = 8
VERTICAL_BANDS = (1, 2, 3)
HORIZONTAL_BANDS = (2, 3, 4)
QUANTIZATION_STEP = 4
HEADER = struct.Struct("<fII")  # document score, original width, original height

MIN_TILE_CONTRAST = 32  # gray levels
MAX_BACKGROUND_VARIATION = 6  # gray levels
MIN_COEFFICIENT_SCORE = 0.3  # below this document score, no coefficients are stored
MIN_DOCUMENT_SCORE = 0.55  # from this document score, a crop is not a near-duplicate

REGION_TILE_COUNT = 3  # horizontally adjacent tiles, about one word
MAX_BAND_FREQUENCY = 0.25  # cycles per original pixel; resampling and JPEG distort higher bands
MIN_GAIN = 0.5  # brightening with clipping reduces contrast locally
NOISE_FLOOR = 16 / QUANTIZATION_STEP
NOISE_REFERENCE_PIXEL_COUNT = 450**2  # below this, the noise floor is inversely proportional to the pixel count
MAX_DOCUMENT_DIFFERENCE = 0.28
MAX_PHOTO_DIFFERENCE = 0.5
MAX_ALIGNED_DIFFERENCE = 0.15  # lower quartile of the differences in regions with detail


@dataclass(frozen=True)
class DetailSignature:
    """A decoded detail signature. `coefficients` is flat, and empty for an ordinary photo."""

    document_score: float
    width: int
    height: int
    coefficients: NDArray[np.int8]
    norm: float

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        document_score, width, height = HEADER.unpack_from(content)
        coefficients = np.frombuffer(zlib.decompress(content[HEADER.size :]), np.int8)
        return cls(document_score, width, height, coefficients, float(np.linalg.norm(coefficients)))

    @property
    def is_document(self) -> bool:
        return self.document_score >= MIN_DOCUMENT_SCORE

    @property
    def has_coefficients(self) -> bool:
        return self.coefficients.size > 0


def compute_detail_signature(pixels: Pixels, original_size: tuple[int, int]) -> bytes:
    """Returns the data that verifies a hash match: a header and, unless the image is an ordinary photo, coefficients.

    Args:
        pixels: The upright image, possibly reduced by the JPEG decoder.
        original_size: Width and height of the upright image before that reduction.
    """
    thumbnail = _make_thumbnail(pixels, original_size)
    document_score = _compute_document_score(thumbnail)
    coefficients = b""
    if document_score >= MIN_COEFFICIENT_SCORE:
        coefficients = _compute_coefficients(thumbnail).tobytes()
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)  # coefficients have runs of zeros, but no repeated sequences
    return HEADER.pack(document_score, *original_size) + compressor.compress(coefficients) + compressor.flush()


def verify_match(first: DetailSignature, second: DetailSignature) -> bool:
    """Compares coefficients, except for two misaligned photos: a crop changes all coefficients, so the hash decides."""
    differences, has_detail = _compare_regions(first, second)
    if first.is_document or second.is_document:
        return bool(differences.max() <= MAX_DOCUMENT_DIFFERENCE)
    if has_detail.any() and np.quantile(differences[has_detail], 0.25) > MAX_ALIGNED_DIFFERENCE:
        return True
    return bool(differences.max() <= MAX_PHOTO_DIFFERENCE)


def _make_thumbnail(pixels: Pixels, original_size: tuple[int, int]) -> Pixels:
    """Returns a square grayscale thumbnail, without the partial pixels by which a reduced JPEG is rounded up."""
    image = Image.fromarray(pixels).convert("L")
    width, height = original_size
    reduction = round(width / image.width)
    box = (0, 0, min(width / reduction, image.width), min(height / reduction, image.height))
    return np.asarray(image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.LANCZOS, box))


def _compute_document_score(thumbnail: Pixels) -> float:
    """Returns the fraction of high-contrast tiles whose background equals that of their horizontal neighbors."""
    tile_count = THUMBNAIL_SIDE // TILE_SIDE
    tiles = thumbnail.reshape(tile_count, TILE_SIDE, tile_count, TILE_SIDE).swapaxes(1, 2)
    levels = np.sort(tiles.reshape(tile_count, tile_count, -1).astype(np.int16))
    has_contrast = levels[:, 1:-1, -2] - levels[:, 1:-1, 1] > MIN_TILE_CONTRAST
    if not has_contrast.any():
        return MIN_DOCUMENT_SCORE  # possibly faint text
    # The lower quartile estimates a dark background, and the upper quartile a light one.
    quartile_index = TILE_SIDE**2 // 4
    backgrounds = levels[:, :, [quartile_index, -quartile_index]]
    variation = np.ptp(sliding_window_view(backgrounds, 3, axis=1), axis=-1)
    is_uniform = variation.min(axis=-1) <= MAX_BACKGROUND_VARIATION
    return float(is_uniform[has_contrast].mean())


def _compute_coefficients(thumbnail: Pixels) -> NDArray[np.int8]:
    """Returns quantized MDCT coefficients with shape (vertical band, horizontal band, tile row, tile column).

    The bands respond to text, but not to illumination or to ruled lines, and they survive downscaling.
    """
    window_shape = (2 * TILE_SIDE, 2 * TILE_SIDE)
    windows = sliding_window_view(thumbnail.astype(np.float32), window_shape)[::TILE_SIDE, ::TILE_SIDE]
    coefficients = _make_mdct_basis(VERTICAL_BANDS) @ windows @ _make_mdct_basis(HORIZONTAL_BANDS).T
    quantized: NDArray[np.int8] = np.rint(coefficients / QUANTIZATION_STEP).clip(-127, 127).astype(np.int8)
    return quantized.transpose(2, 3, 0, 1)


def _make_mdct_basis(bands: Sequence[int]) -> NDArray[np.float32]:
    """Returns one orthonormal, sine-windowed basis function per band, each two tiles long."""
    positions = np.arange(2 * TILE_SIDE) + 0.5
    window = np.sin(np.pi * positions / (2 * TILE_SIDE))
    phases = np.pi / TILE_SIDE * np.outer(np.add(bands, 0.5), positions + TILE_SIDE / 2)
    return np.asarray(math.sqrt(2 / TILE_SIDE) * window * np.cos(phases), np.float32)


def _compare_regions(first: DetailSignature, second: DetailSignature) -> tuple[NDArray[np.floating], NDArray[np.bool]]:
    """Returns each region's difference, and whether its energy exceeds that of the noise.

    The difference is |g·a - b| / sqrt(|g·a|² + |b|² + noise²),
    where a is the coefficient vector with more energy, and g is the least-squares gain in [MIN_GAIN, 1].
    """
    width = min(first.width, second.width)
    height = min(first.height, second.height)
    first_bands = _select_resolved_bands(first, width, height)
    second_bands = _select_resolved_bands(second, width, height)
    first_energy = _average_regions(first_bands**2)
    second_energy = _average_regions(second_bands**2)
    cross_energy = _average_regions(first_bands * second_bands)
    high_energy = np.maximum(first_energy, second_energy)
    low_energy = np.minimum(first_energy, second_energy)
    gain = np.clip(cross_energy / np.maximum(high_energy, 1e-6), MIN_GAIN, 1)
    total_energy = gain**2 * high_energy + low_energy
    residual_energy = total_energy - 2 * gain * cross_energy
    noise_scale = max(1, NOISE_REFERENCE_PIXEL_COUNT / (width * height))
    noise_energy = (noise_scale * NOISE_FLOOR) ** 2
    differences = np.sqrt(residual_energy.clip(min=0) / (total_energy + noise_energy))
    return differences, total_energy > noise_energy


def _select_resolved_bands(signature: DetailSignature, width: int, height: int) -> NDArray[np.float32]:
    """Returns the coefficients of the bands that an image of `width` by `height` pixels resolves."""
    window_count = THUMBNAIL_SIDE // TILE_SIDE - 1
    bands = signature.coefficients.reshape(len(VERTICAL_BANDS), len(HORIZONTAL_BANDS), window_count, window_count)
    vertical_count = _count_resolved_bands(VERTICAL_BANDS, height)
    horizontal_count = _count_resolved_bands(HORIZONTAL_BANDS, width)
    return bands[:vertical_count, :horizontal_count].astype(np.float32)


def _count_resolved_bands(bands: Sequence[int], size_pixels: int) -> int:
    """Returns the number of `bands` up to `MAX_BAND_FREQUENCY` along a side of `size_pixels`, and at least 1."""
    cycles_per_side = np.add(bands, 0.5) * THUMBNAIL_SIDE / (2 * TILE_SIDE)
    return max(1, int(np.sum(cycles_per_side <= MAX_BAND_FREQUENCY * size_pixels)))


def _average_regions(values: NDArray[np.floating]) -> NDArray[np.float32]:
    """Returns the mean of per-coefficient `values` over all bands and over the region around each tile."""
    return np.asarray(uniform_filter1d(values.mean(axis=(0, 1)), REGION_TILE_COUNT, axis=1))
