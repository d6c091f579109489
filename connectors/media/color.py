"""Converts colors from an embedded ICC profile to sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms
from PIL.ImageCms import ImageCmsTransform

SRGB_TOLERANCE = 3  # 8-bit levels by which vendors' sRGB profiles differ from each other


def get_srgb_transform(image: Image.Image) -> ImageCmsTransform | None:
    """Return None if the image's profile is missing, equivalent to sRGB, damaged or for another color space."""
    profile = image.info.get("icc_profile")
    if not isinstance(profile, bytes):
        return None
    if image.mode == "CMYK":
        return _build_transform(profile, "CMYK")
    is_gray = Image.getmodebase(image.mode) == "L" and image.mode != "PA"
    return _build_transform(profile, "L" if is_gray else "RGB")


def apply_transform(transform: ImageCmsTransform, image: Image.Image) -> Image.Image:
    """Return `image` in mode RGB, or RGBA if it has transparency."""
    if not image.has_transparency_data:
        return transform.apply(image.convert(transform.input_mode))
    rgba = image.convert("RGBA")
    converted = transform.apply(rgba.convert(transform.input_mode))
    converted.putalpha(rgba.getchannel("A"))
    return converted


@lru_cache(maxsize=8)
def _build_transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    return None if _is_identity(transform) else transform


def _is_identity(transform: ImageCmsTransform) -> bool:
    """Compare a grid over the RGB cube with and without `transform`."""
    grid = np.mgrid[0:256:15, 0:256:15, 0:256:15].reshape(3, 1, -1).T
    probe = Image.fromarray(grid.astype(np.uint8)).convert(transform.input_mode)
    difference = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return bool(np.abs(difference).max() <= SRGB_TOLERANCE)
