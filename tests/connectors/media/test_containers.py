"""Files that hold more than their main image, or lack a part that decoding does not need."""

import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from connectors.media import images
from connectors.media.metadata import find_personal_fields
from tests.connectors.image_files import ASCII, BYTE, TiffBuilder, decode_image, encode_image
from tests.helpers import make_image

TAG = ExifTags.Base
THUMBNAIL = make_image(0, (40, 30))
JPEG_OPTIONS = [
    {},
    {"progressive": True},
    {"restart_marker_blocks": 2},
    {"progressive": True, "restart_marker_rows": 1},
]


@pytest.mark.parametrize("min_side", [None, 15])
@pytest.mark.parametrize("trailer", [b"", b"\xff", b"panorama\xffSEFT", b"\xff\xd8\xff\xe0 preview"])
@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_jpeg_without_end_marker_is_read(options, trailer, min_side):
    content = encode_image(make_image(0), "JPEG", **options)
    decoded = decode_image(content[:-2] + trailer, min_side=min_side)
    assert np.array_equal(decoded.pixels, decode_image(content, min_side=min_side).pixels)


def test_jpeg_without_end_marker_keeps_its_content_hash():
    upload = images.InMemoryImage("image", encode_image(make_image(0), "JPEG", progressive=True)[:-2])
    assert images.read_image(upload).content_hash == images.compute_content_hash(upload)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_jpeg_truncated_anywhere_is_rejected(options):
    content = encode_image(make_image(0, (48, 32)), "JPEG", **options)
    for length in range(len(content) - 3):
        with pytest.raises(images.UnreadableImageError):
            decode_image(content[:length], min_side=4)


@pytest.mark.parametrize("subfile_type", [1, 4], ids=["thumbnail", "mask"])
def test_tiff_with_auxiliary_page_is_read(subfile_type):
    builder = TiffBuilder()
    second_offset = builder.add_directory(builder.add_image(THUMBNAIL, subfile_type))
    assert np.array_equal(
        decode_image(builder.build(builder.add_image(make_image(0)), second_offset)).pixels, make_image(0)
    )


@pytest.mark.parametrize("is_sub_ifd", [False, True])
def test_tiff_that_starts_with_thumbnail_is_read_at_full_size(is_sub_ifd):
    builder = TiffBuilder()
    main_offset = builder.add_directory(builder.add_image(make_image(0)))
    tags = builder.add_image(THUMBNAIL, 1) | {TAG.Artist: (ASCII, b"A. Specimen\0")}
    content = builder.build(tags | {TAG.SubIFDs: [main_offset]}) if is_sub_ifd else builder.build(tags, main_offset)
    assert np.array_equal(decode_image(content).pixels, make_image(0))
    assert find_personal_fields(images.InMemoryImage("image", content)) == {"EXIF Artist": "name"}


def test_bigtiff_is_read():
    assert np.array_equal(decode_image(encode_image(make_image(0), "TIFF", big_tiff=True)).pixels, make_image(0))


def make_raw_file(preview, preview_storage):
    """Return a sideways raw file: a thumbnail, with a preview and sensor data in SubIFDs."""
    builder, jpeg = TiffBuilder(), encode_image(preview, "JPEG", quality=95)
    preview_tags = {
        "nef": {TAG.NewSubfileType: [1], TAG.JpegIFOffset: [builder.add_data(jpeg)], TAG.JpegIFByteCount: [len(jpeg)]},
        "dng": builder.add_strip(jpeg, preview.size, subfile_type=1, photometric=6, compression=7),
        "uncompressed": builder.add_image(preview, 1),
    }[preview_storage]
    sensor_tags = builder.add_strip(bytes(164 * 124 * 2), (164, 124), photometric=32803, bits=[16])
    tags = builder.add_image(THUMBNAIL, 1)
    tags[TAG.SubIFDs] = [builder.add_directory(preview_tags), builder.add_directory(sensor_tags)]
    tags[TAG.Orientation] = [6]
    tags[TAG.GPSInfo] = [builder.add_directory({ExifTags.GPS.GPSLatitude: [52]})]
    tags[TAG.XMLPacket] = (BYTE, b"<dc:creator>A. Specimen</dc:creator>")
    return builder.build(tags)


@pytest.mark.parametrize("preview_storage", ["nef", "dng", "uncompressed"])
def test_raw_file_is_read_from_full_size_preview(preview_storage):
    content = make_raw_file(make_image(0), preview_storage)
    expected = np.asarray(make_image(0).transpose(Image.Transpose.ROTATE_270), int)
    assert np.abs(decode_image(content).pixels - expected).mean() < 8
    assert find_personal_fields(images.InMemoryImage("image", content)) == {
        "EXIF GPS": "location",
        "XMP creator": "name",
    }


@pytest.mark.parametrize("preview_storage", ["nef", "dng", "uncompressed"])
def test_raw_file_without_full_size_preview_is_rejected(preview_storage):
    with pytest.raises(images.UnreadableImageError, match=r"no full-size preview \(80 of 164 pixels"):
        decode_image(make_raw_file(make_image(0, (80, 60)), preview_storage))


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_truncated_raw_file_is_not_read_as_its_thumbnail():
    builder = TiffBuilder()
    content = builder.build(builder.add_image(THUMBNAIL, 1) | {TAG.SubIFDs: [1_000_000]})
    with pytest.raises(images.UnreadableImageError, match="main image is missing"):
        decode_image(content)


@pytest.fixture
def heic_with_two_images(monkeypatch):
    """pi-heif has no encoder, so a stored file with one image reports a second."""
    monkeypatch.setattr("pi_heif.as_plugin.HeifImageFile.n_frames", 2)
    return Path(__file__).with_name("sideways.heic").read_bytes()


def test_heic_with_several_images_is_read(heic_with_two_images):
    assert decode_image(heic_with_two_images).pixels.shape == (120, 160, 3)


def test_heic_sequence_is_rejected(heic_with_two_images):
    with pytest.raises(images.UnreadableImageError, match="animation"):
        decode_image(heic_with_two_images.replace(b"ftypheic", b"ftyphevc"))


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP", "AVIF"])
def test_animation_is_rejected(image_format):
    with pytest.raises(images.UnreadableImageError, match="animation"):
        decode_image(encode_image(make_image(0), image_format, save_all=True, append_images=[make_image(1)]))


def test_pdf_is_rejected_with_advice():
    with pytest.raises(images.UnreadableImageError, match=r"PDF.*export each page"):
        decode_image(encode_image(make_image(0), "PDF"))


def test_tiff_with_cyclic_directories_is_read():
    builder = TiffBuilder()
    content = builder.build(builder.add_image(make_image(0)))
    (first_offset,) = struct.unpack_from("<I", content, 4)
    assert np.array_equal(decode_image(content[:-4] + struct.pack("<I", first_offset)).pixels, make_image(0))
