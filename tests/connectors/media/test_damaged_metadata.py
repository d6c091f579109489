import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from connectors.media import images, jpeg
from connectors.media.metadata import find_personal_fields
from tests.connectors.image_files import (
    ASCII,
    RATIONAL,
    SHORT,
    TYPE_SIZES,
    TiffBuilder,
    decode_image,
    encode_image,
    insert_jpeg_segments,
    make_png,
    make_png_chunk,
)
from tests.helpers import make_image

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

TAG = ExifTags.Base
IMAGE = make_image(0, (16, 8))
VALID_TAGS = {TAG.Orientation: (SHORT, b"\6\0"), TAG.Artist: (ASCII, b"A. Specimen\0")}
TAGS_TO_MISTYPE = [TAG.XResolution, TAG.GPSInfo, TAG.ExifOffset, TAG.XMLPacket, TAG.IPTCNAA, TAG.Make, TAG.SubIFDs]


def make_file(image_format, tags):
    builder = TiffBuilder()
    if image_format == "TIFF":
        return builder.build(builder.add_image(IMAGE) | tags)
    return encode_image(IMAGE, image_format, exif=b"Exif\0\0" + builder.build(tags))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("tag", TAGS_TO_MISTYPE, ids=lambda tag: tag.name)
def test_mistyped_tag_does_not_affect_other_tags(image_format, tag):
    for tag_type in TYPE_SIZES:
        for data in (b"72\0\0\0\0\0\0", b"\xff" * 16):
            upload = images.InMemoryImage("image", make_file(image_format, VALID_TAGS | {tag: (tag_type, data)}))
            assert images.read_image(upload).pixels.shape == (16, 8, 3)
            assert find_personal_fields(upload) == {"EXIF Artist": "name"}


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("value", [(ASCII, b"top\0"), (RATIONAL, bytes(8)), [99]], ids=str)
def test_invalid_orientation_counts_as_upright(image_format, value):
    assert decode_image(make_file(image_format, {TAG.Orientation: value})).pixels.shape == (8, 16, 3)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "AVIF"])
def test_exif_with_invalid_header_is_ignored(image_format):
    content = make_file(image_format, {TAG.Artist: VALID_TAGS[TAG.Artist]})
    upload = images.InMemoryImage("image", content.replace(b"II*\0", b"II?\0"))
    assert images.read_image(upload).pixels.shape == (8, 16, 3)
    assert find_personal_fields(upload) == {}


@pytest.mark.parametrize(
    ("marker", "payload"),
    [(0xE0, b"JFIF"), (0xE2, b"ICC_PROFILE\0"), (0xED, b"Photoshop 3.0\x008BIM\4\4"), (0xEE, b"Adobe")],
)
def test_truncated_jpeg_segment_is_ignored(marker, payload):
    content = make_file("JPEG", VALID_TAGS)
    upload = images.InMemoryImage("image", insert_jpeg_segments(content, marker, payload))
    assert np.array_equal(images.read_image(upload).pixels, decode_image(content).pixels)
    assert find_personal_fields(upload) == {"EXIF Artist": "name"}


@pytest.mark.parametrize(
    "chunk",
    [
        pytest.param(make_png_chunk(b"tEXt", b"Title\0text")[:-4] + struct.pack(">I", 0), id="wrong CRC"),
        pytest.param(make_png_chunk(b"pHYs", b"\0"), id="truncated"),
        pytest.param(make_png_chunk(b"zTXt", b"Title\0\0" + zlib.compress(bytes(2_000_000))), id="large"),
        pytest.param(make_png_chunk(b"tEXt", b"Raw profile type exif\0\nexif\n4\nnot hex"), id="not hexadecimal"),
    ],
)
def test_unusual_png_chunk_is_ignored(chunk):
    upload = images.InMemoryImage("image", make_png(chunk + make_png_chunk(b"tEXt", b"Author\0A. Specimen")))
    assert images.read_image(upload).pixels.shape == (8, 8, 3)
    assert find_personal_fields(upload) == {"PNG Author": "name"}


def test_jpeg_with_invalid_exif_is_passed_to_raters(tmp_path):
    Image.new("RGB", (8, 8)).save(path := tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08", dpi=(72, 72))
    assert jpeg.strip_jpeg_metadata(path, images.compute_content_hash(path), 200) is not None
