"""Finds the metadata fields of an image file that give its location or its owner."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from PIL import ExifTags, Image

from connectors.media import images, png, xmp
from connectors.media.exif import get_exif, get_tag

_TAG = ExifTags.Base
_EXIF_ATTRIBUTES = {
    _TAG.Artist: "name",
    _TAG.Copyright: "name",
    _TAG.XPAuthor: "name",
    _TAG.CameraOwnerName: "name",
    _TAG.BodySerialNumber: "username",  # a serial number links one owner's photos
    _TAG.LensSerialNumber: "username",
    _TAG.CameraSerialNumber: "username",
}
_IPTC_DATASETS = {
    80: ("By-line", "name"),
    116: ("Copyright", "name"),
    90: ("City", "location"),
    92: ("Sub-location", "location"),
}
_XMP_PROPERTIES = {
    "location": ("GPSLatitude", "GpsLatitude", "Latitude", "City", "Location", "Sublocation"),
    "name": (
        *("creator", "rights", "Artist", "Author", "Copyright", "OwnerName", "CameraOwnerName"),
        *("PersonInImage", "PersonName", "PersonDisplayName", "mwg-rs:Name"),
    ),
    "username": ("SerialNumber", "BodySerialNumber", "LensSerialNumber", "CameraSerialNumber", "DroneSerialNumber"),
    "email": ("CiEmailWork",),
    "phone_number": ("CiTelWork",),
}
_XMP_ATTRIBUTES = {name: attribute for attribute, names in _XMP_PROPERTIES.items() for name in names}
_PNG_ATTRIBUTES = {
    "Author": "name",
    "Copyright": "name",
    **{f"exif:{tag.name}": attribute for tag, attribute in _EXIF_ATTRIBUTES.items()},  # ImageMagick writes these
}

_PHOTOSHOP_IPTC_RESOURCE = 0x0404
_IPTC_DATASET_HEADER = re.compile(rb"\x1c(.)(.)(..)", re.DOTALL)  # record, dataset, length
_WORD = re.compile(r"[^\W\d_]+")
_COMPANY = re.compile(r"\b(?:corp|corporation|inc|company)\b|\bco\.", re.IGNORECASE)
_NOTICE_SEPARATOR = re.compile(r"[/;|\n]| - | for |,(?!\s*(?:inc|corp|ltd)\b)", re.IGNORECASE)
_BOILERPLATE = re.compile(
    r"\b(?:copyrights?|copr|c|all|rights?|reserved|by|user|owner|photographer|unknown|none|default|digital|camera"
    r"|ltd|limited|gmbh|ag|llc|electronics|imaging|picasa|spreadtrum|mediatek|qualcomm"
    r"|apple|canon|casio|fujifilm|gopro|kodak|nikon|olympus|panasonic|pentax|ricoh|samsung|sony)\b"
)


@dataclass
class _Metadata:
    """A file's metadata blocks by standard."""

    exif_blocks: list[Image.Exif] = field(default_factory=list)
    iptc_blocks: list[bytes] = field(default_factory=list)
    xmp_packets: list[bytes | str] = field(default_factory=list)
    png_text: dict[Any, Any] = field(default_factory=dict)


def find_personal_fields(source: images.ImageSource) -> dict[str, str]:
    """Map each field that holds personal data to its attribute. Values are not returned; damaged ones are skipped."""
    source = images.fetch_if_remote(source)
    with images.translate_errors(), images.open_image(source) as image:
        metadata = _read_metadata(image)
        if image.format == "PNG":
            with images.open_file(source) as file:
                _add_png_chunks(metadata, png.read_text_chunks(file))
        device_words = _get_device_words(metadata)
        fields = {
            field_name: attribute
            for field_name, attribute, value in _iter_fields(metadata)
            if _is_personal(attribute, _to_text(value), device_words)
        }
        if any(map(_has_position, metadata.exif_blocks)):
            fields["EXIF GPS"] = "location"
    return fields


def _read_metadata(image: Image.Image) -> _Metadata:
    exif = get_exif(image)
    resources = image.info.get("photoshop")
    photoshop_iptc = resources.get(_PHOTOSHOP_IPTC_RESOURCE) if isinstance(resources, dict) else None
    iptc_blocks = [image.info.get("iptc"), photoshop_iptc]
    jpeg_segments = [segment for _, segment in getattr(image, "applist", [])]
    xmp_packets = [image.info.get("xmp"), get_tag(exif, _TAG.XMLPacket), *xmp.iter_jpeg_packets(jpeg_segments)]
    return _Metadata(
        exif_blocks=[exif],
        iptc_blocks=[block for block in iptc_blocks if isinstance(block, bytes)],
        xmp_packets=[packet for packet in dict.fromkeys(xmp_packets) if isinstance(packet, bytes | str)],
    )


def _add_png_chunks(metadata: _Metadata, chunks: dict[Any, Any]) -> None:
    """A raw profile is a text chunk with a name line, a length line and the block in hexadecimal."""
    metadata.png_text = chunks
    for keyword, value in chunks.items():
        with suppress(Exception):  # a damaged chunk does not hide the others
            if keyword.startswith("Raw profile type "):
                profile_type, _, hex_digits = value.split(maxsplit=2)
                _add_block(metadata, profile_type.lower(), bytes.fromhex(hex_digits))
            elif keyword == "exif":
                _add_block(metadata, "exif", value)
            elif keyword in ("xmp", "XML:com.adobe.xmp"):
                metadata.xmp_packets.append(value)


def _add_block(metadata: _Metadata, profile_type: str, block: bytes) -> None:
    if profile_type in ("iptc", "8bim"):
        resource_start = block.find(b"8BIM" + _PHOTOSHOP_IPTC_RESOURCE.to_bytes(2))
        if resource_start >= 0:
            name_length = block[resource_start + 6]
            metadata.iptc_blocks.append(block[resource_start + 12 + name_length // 2 * 2 :])
        else:
            metadata.iptc_blocks.append(block)
    elif profile_type == "xmp" or block.startswith(b"http://ns.adobe.com/"):
        metadata.xmp_packets.append(block)
    elif profile_type in ("exif", "app1"):
        exif = Image.Exif()
        exif.load(block)
        metadata.exif_blocks.append(exif)


def _iter_fields(metadata: _Metadata) -> Iterator[tuple[str, str, object]]:
    """Yield (field name, attribute, value) for each field that may hold personal data."""
    for exif in metadata.exif_blocks:
        for tag, attribute in _EXIF_ATTRIBUTES.items():
            yield f"EXIF {tag.name}", attribute, get_tag(exif, tag)
            yield f"EXIF {tag.name}", attribute, get_tag(exif, tag, ExifTags.IFD.Exif)
    for block in metadata.iptc_blocks:
        for record, dataset, content in _iter_iptc_datasets(block):
            if record == 2 and dataset in _IPTC_DATASETS:
                name, attribute = _IPTC_DATASETS[dataset]
                yield f"IPTC {name}", attribute, content
    for packet in metadata.xmp_packets:
        for name, text in xmp.iter_properties(packet, _XMP_ATTRIBUTES):
            yield f"XMP {name}", _XMP_ATTRIBUTES[name], text
    for keyword, attribute in _PNG_ATTRIBUTES.items():
        yield f"PNG {keyword}", attribute, metadata.png_text.get(keyword)


def _iter_iptc_datasets(block: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yield (record, dataset, content) up to the first damaged dataset."""
    offset = 0
    while header := _IPTC_DATASET_HEADER.match(block, offset):
        record, dataset, length = map(int.from_bytes, header.groups())
        offset = header.end() + length
        yield record, dataset, block[header.end() : offset]


def _has_position(exif: Image.Exif) -> bool:
    """A coordinate may be signed, a single number or text. A receiver with no fix writes zeros, or 0/0."""
    for tag in (ExifTags.GPS.GPSLatitude, ExifTags.GPS.GPSLongitude):
        coordinate = get_tag(exif, tag, ExifTags.IFD.GPSInfo)
        for part in coordinate if isinstance(coordinate, tuple) else (coordinate,):
            is_nonzero = abs(float(part)) > 0 if isinstance(part, Real) else re.search("[1-9]", _to_text(part))
            if is_nonzero:
                return True
    return False


def _get_device_words(metadata: _Metadata) -> set[str]:
    """Return the words in the camera's make and model, which its stock copyright text repeats."""
    values = [get_tag(exif, tag) for exif in metadata.exif_blocks for tag in (_TAG.Make, _TAG.Model)]
    return {word for value in values for word in _WORD.findall(_to_text(value).casefold())}


def _is_personal(attribute: str, text: str, device_words: set[str]) -> bool:
    if attribute == "name":
        return any(_contains_person_name(part, device_words) for part in _NOTICE_SEPARATOR.split(text))
    return any(character.isalnum() and character != "0" for character in text)


def _contains_person_name(text: str, device_words: set[str]) -> bool:
    """Whether `text` has a word besides a company's name, the camera's name and a copyright notice's boilerplate."""
    if _COMPANY.search(text):
        return False
    words = _WORD.findall(_BOILERPLATE.sub(" ", text.casefold()))
    return not device_words.issuperset(words)


def _to_text(value: object) -> str:
    """Removing NUL characters joins the letters of UTF-16 text."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")
    return text.replace("\0", "")
