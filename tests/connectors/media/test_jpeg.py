import io

import numpy as np
import pytest
from hypothesis import given, strategies
from PIL import ExifTags, Image

from connectors.media import images, jpeg
from tests.helpers import make_image

SECRET = b"SECRET\xff\xd9"


def make_exif(**tags):
    exif = Image.Exif()
    exif.update({ExifTags.Base[name]: value for name, value in tags.items()})
    return exif


def strip_metadata(path, max_side=200):
    return jpeg.strip_jpeg_metadata(path, images.compute_content_hash(path), max_side)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"progressive": True},
        {"restart_marker_blocks": 2},
        {"format": "MPO", "save_all": True, "append_images": [make_image(2)]},
    ],
)
def test_strip_jpeg_metadata_keeps_only_pixels(tmp_path, mode, options):
    metadata = {"exif": make_exif(Artist="SECRET"), "comment": SECRET, "xmp": SECRET, "icc_profile": SECRET}
    make_image(1).convert(mode).save(path := tmp_path / "a.jpg", **metadata, **options)
    path.write_bytes(path.read_bytes() + SECRET)
    content = strip_metadata(path)
    assert b"SECRET" not in content
    assert content.count(jpeg.START_MARKER) == 1
    assert np.array_equal(Image.open(io.BytesIO(content)).convert("RGB"), images.read_image(path).pixels)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {"exif": make_exif(Orientation=3)}),
        ("CMYK", {}),
        ("RGB", {"keep_rgb": True}),
        ("RGB", {"format": "PNG"}),
    ],
)
def test_strip_jpeg_metadata_returns_none_if_metadata_is_needed_or_file_is_not_jpeg(tmp_path, mode, options):
    make_image(1).convert(mode).save(path := tmp_path / "a.jpg", **options)
    assert strip_metadata(path) is None


def test_strip_jpeg_metadata_returns_none_for_oversized_modified_or_missing_file(tmp_path):
    make_image(1).save(path := tmp_path / "a.jpg")
    assert strip_metadata(path, max_side=159) is None
    assert jpeg.strip_jpeg_metadata(path, "another hash", 200) is None
    assert jpeg.strip_jpeg_metadata(tmp_path / "missing.jpg", "", 200) is None


@given(strategies.integers(0, 1500))
def test_strip_jpeg_metadata_returns_none_for_truncated_file(tmp_path_factory, length):
    make_image(1).save(path := tmp_path_factory.mktemp("truncated") / "a.jpg", progressive=True)
    path.write_bytes(path.read_bytes()[:length])
    assert strip_metadata(path) is None
