"""Reads EXIF tags. A damaged or mistyped tag counts as missing, whichever exception Pillow raises for it."""

from contextlib import suppress

from PIL import ExifTags, Image


def get_exif(image: Image.Image) -> Image.Exif:
    """Return the image's cached EXIF, without decoding pixels as `PngImageFile.getexif` does."""
    with suppress(Exception):
        return Image.Image.getexif(image)
    return Image.Image.getexif(image)  # the tags that the first call parsed before it failed


def get_tag(exif: Image.Exif, tag: int, ifd: ExifTags.IFD | None = None) -> object:
    """Return the value of `tag` in the directory `ifd` (default: the first), or None."""
    with suppress(Exception):
        directory = exif.get_ifd(ifd) if ifd else exif
        return directory.get(tag)
    return None


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, from 1 (upright) to 8."""
    value = get_tag(get_exif(image), ExifTags.Base.Orientation)
    return next((orientation for orientation in range(2, 9) if orientation == value), 1)
