"""Finds the main image of a TIFF file, which may also hold thumbnails, masks or a camera's raw sensor data."""

import io
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from PIL import ExifTags, Image, TiffTags
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2, TiffImageFile

from connectors.media.exif import get_exif, get_tag

SIGNATURES = tuple(PREFIXES)
MAX_DIRECTORIES = 256
MIN_PREVIEW_SCALE = 0.9  # of the sensor data's longer side, which includes masked margins

_TAG = ExifTags.Base
_RAW_PHOTOMETRICS = (32803, 34892)  # color filter array, linear raw
_REDUCED_OR_MASK_BITS = 0b101  # of NewSubfileType
_REDUCED_SUBFILE_TYPE = 2
_JPEG_COMPRESSIONS = (6, 7)


class UnsupportedTiffError(Exception):
    """The file has no single main image that can be decoded."""


class _UnrotatedTiff(TiffImageFile):
    """Decodes pixels in their stored orientation, as Pillow does for every other format."""

    def getexif(self) -> Image.Exif:
        return Image.Exif()

    def load_end(self) -> None:
        pass


@dataclass(frozen=True)
class _Directory:
    """An image file directory (IFD). `is_top_level` is False for a SubIFD."""

    tags: ImageFileDirectory_v2
    offset: int
    is_top_level: bool

    @property
    def longer_side(self) -> int:
        return max(self.get_integer(_TAG.ImageWidth), self.get_integer(_TAG.ImageLength))

    @property
    def is_raw(self) -> bool:
        return self.get_integer(_TAG.PhotometricInterpretation) in _RAW_PHOTOMETRICS

    @property
    def is_auxiliary(self) -> bool:
        """Whether it is marked as a thumbnail, a pyramid level or a mask."""
        if self.get_integer(_TAG.NewSubfileType) & _REDUCED_OR_MASK_BITS:
            return True
        return self.get_integer(_TAG.SubfileType) == _REDUCED_SUBFILE_TYPE

    def get_integers(self, tag: int) -> list[int]:
        value = self.tags.get(tag)
        values = value if isinstance(value, tuple) else (value,)
        return [item for item in values if isinstance(item, int)]

    def get_integer(self, tag: int) -> int:
        """Return 0 if `tag` is missing or mistyped."""
        return next(iter(self.get_integers(tag)), 0)


def open_main_image(file: IO[bytes]) -> ImageFile:
    """Open the only page, or a raw file's full-size preview, with the metadata of the file's first directory."""
    directories = _read_directories(file)
    if raw_sides := [directory.longer_side for directory in directories if directory.is_raw]:
        image = _open_preview(file, directories, max(raw_sides))
    else:
        image = _open_directory(file, _find_main_directory(directories), directories[0])
    _copy_metadata(directories[0], file, image)
    return image


def _read_directories(file: IO[bytes]) -> list[_Directory]:
    file.seek(0)
    header = file.read(16)
    if not _is_bigtiff(header):
        header = header[:8]
    directories: dict[int, _Directory] = {}
    pending = [(ImageFileDirectory_v2(header).next, True)]
    while pending and len(directories) < MAX_DIRECTORIES:
        offset, is_top_level = pending.pop(0)
        if offset == 0 or offset in directories:
            continue
        tags = ImageFileDirectory_v2(header)
        file.seek(offset)
        tags.load(file)
        directory = directories[offset] = _Directory(tags, offset, is_top_level)
        pending.append((tags.next, is_top_level))
        pending += [(child_offset, False) for child_offset in directory.get_integers(_TAG.SubIFDs)]
    return list(directories.values())


def _find_main_directory(directories: list[_Directory]) -> _Directory:
    candidates = [directory for directory in directories if directory.longer_side and not directory.is_auxiliary]
    if sum(directory.is_top_level for directory in candidates) > 1:
        raise UnsupportedTiffError("it has several pages: save each as an image of its own")
    if not candidates and _TAG.SubIFDs in directories[0].tags:
        raise UnsupportedTiffError("damaged: it has a thumbnail, but its main image is missing")
    return max(candidates or directories, key=lambda directory: directory.longer_side)


def _open_preview(file: IO[bytes], directories: list[_Directory], raw_side: int) -> ImageFile:
    largest_side = 0
    for directory in directories:
        if directory.is_raw or directory.get_integer(_TAG.NewSubfileType) > 1:  # a mask, depth map or edited variant
            continue
        with suppress(OSError, SyntaxError, TypeError, ValueError):  # another directory may hold a usable preview
            preview = _open_embedded_jpeg(file, directory) or _open_directory(file, directory, directories[0])
            if max(preview.size) >= MIN_PREVIEW_SCALE * raw_side:
                return preview
            largest_side = max(largest_side, *preview.size)
    raise UnsupportedTiffError(
        f"a camera raw file with no full-size preview ({largest_side} of {raw_side} pixels on the longer side): "
        "export it as JPEG or TIFF"
    )


def _open_embedded_jpeg(file: IO[bytes], directory: _Directory) -> ImageFile | None:
    offsets, lengths = directory.get_integers(_TAG.JpegIFOffset), directory.get_integers(_TAG.JpegIFByteCount)
    is_jpeg = directory.get_integer(_TAG.Compression) in _JPEG_COMPRESSIONS
    if not offsets and is_jpeg and _TAG.JPEGTables not in directory.tags:
        offsets, lengths = directory.get_integers(_TAG.StripOffsets), directory.get_integers(_TAG.StripByteCounts)
    if len(offsets) != 1 or len(lengths) != 1:
        return None
    file.seek(offsets[0])
    return JpegImageFile(io.BytesIO(file.read(lengths[0])))


def _open_directory(file: IO[bytes], directory: _Directory, first: _Directory) -> ImageFile:
    """Pillow opens the first directory, so any other is opened in a copy whose header points to it."""
    file.seek(0)
    if directory is not first:
        file = io.BytesIO(file.read())
        header = file.read(4)
        byte_order = "<" if header.startswith(b"II") else ">"
        pointer = struct.Struct(byte_order + ("Q" if _is_bigtiff(header) else "L"))
        file.seek(pointer.size)
        file.write(pointer.pack(directory.offset))
        file.seek(0)
    return _UnrotatedTiff(file)


def _copy_metadata(first: _Directory, file: IO[bytes], image: ImageFile) -> None:
    """Store the first directory's EXIF, XMP and IPTC in `image`, which keeps the tags that only it has."""
    if _TAG.IPTCNAA in first.tags:
        first.tags.tagtype[_TAG.IPTCNAA] = TiffTags.UNDEFINED  # the bytes are often declared as LONG
        image.info["iptc"] = first.tags[_TAG.IPTCNAA]
    exif = get_exif(image)
    if not isinstance(image, TiffImageFile):
        file.seek(0)
        exif.load(file.read())  # a TIFF file is a valid EXIF block
    elif image.tag_v2.offset != first.offset:
        exif.update({tag: value for tag, value in first.tags.items() if tag not in exif})
    if xmp := get_tag(exif, _TAG.XMLPacket):
        image.info["xmp"] = xmp


def _is_bigtiff(header: bytes) -> bool:
    return 43 in header[2:4]
