"""A hash whose Hamming distance is small between near-duplicate images."""

import numpy as np
from PIL import Image
from scipy.fft import dctn

from training.common.types import Pixels

HASH_SIZE_BYTES = 32


def compute_perceptual_hash(pixels: Pixels) -> bytes:
    """Returns a 256-bit DCT hash. At 64 bits, unrelated pages of text would collide."""
    thumbnail = Image.fromarray(pixels).convert("F").resize((64, 64), Image.Resampling.BILINEAR)
    frequencies = dctn(np.asarray(thumbnail), norm="ortho")[:16, :16]
    return np.packbits(frequencies > np.median(frequencies)).tobytes()
