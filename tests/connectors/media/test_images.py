from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from connectors.media import images
from tests.connectors.image_files import INVERSE_TRANSPOSE_BY_ORIENTATION, encode_image
from tests.helpers import make_image


def compute_mean_error(decoded, image):
    return np.abs(decoded.pixels.astype(int) - np.asarray(image.convert("RGB"))).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif"])
@pytest.mark.parametrize("orientation", INVERSE_TRANSPOSE_BY_ORIENTATION)
def test_read_image_applies_exif_orientation(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    make_image(0).transpose(INVERSE_TRANSPOSE_BY_ORIENTATION[orientation]).save(tmp_path / f"a.{suffix}", exif=exif)
    decoded = images.read_image(tmp_path / f"a.{suffix}")
    assert (decoded.width, decoded.height) == (160, 120)
    assert compute_mean_error(decoded, make_image(0)) < 8


def test_read_image_reports_full_size_of_reduced_jpeg(tmp_path):
    make_image(0, (1600, 1200)).save(tmp_path / "a.jpg")
    decoded = images.read_image(tmp_path / "a.jpg", min_side=300)
    assert (decoded.width, decoded.height) == (1600, 1200)
    assert decoded.pixels.shape == (300, 400, 3)


def test_read_image_scales_16_bit_samples(tmp_path):
    gray = make_image(0).convert("L")
    Image.fromarray(np.asarray(gray).astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert compute_mean_error(images.read_image(tmp_path / "a.png"), gray) == 0


def test_read_image_composites_transparency_on_white(tmp_path):
    Image.new("RGBA", (8, 8)).save(tmp_path / "a.png")
    assert images.read_image(tmp_path / "a.png").pixels.min() == 255


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"plain text", "not an image"),
        (encode_image(make_image(0), "JPEG")[:2000], "damaged"),
        (encode_image(make_image(0), "PNG")[:2000], "damaged"),
        (encode_image(make_image(0), "TIFF", save_all=True, append_images=[make_image(1)]), "several pages"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_image_reports_why_file_is_unreadable(tmp_path, content, reason):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(images.UnreadableImageError, match=reason):
        images.read_image(tmp_path / "a.jpg", min_side=16)


def test_read_image_checks_pixel_limit_before_decoding(tmp_path):
    header = bytearray(encode_image(make_image(0), "BMP")[:60])
    header[18:26] = (20_000).to_bytes(4, "little") * 2
    (tmp_path / "a.bmp").write_bytes(header)
    with pytest.raises(images.UnreadableImageError, match="past the limit"):
        images.read_image(tmp_path / "a.bmp")


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("progressive.JPG", "RGB", {"format": "JPEG", "progressive": True}),
        ("cmyk.jpg", "CMYK", {}),
        ("gray.jpeg", "L", {}),
        ("palette.png", "P", {}),
        ("opaque.png", "RGBA", {}),
        ("really a png é.jpg", "RGB", {"format": "PNG"}),
        ("one frame.gif", "P", {}),
        ("a.bmp", "RGB", {}),
        ("cmyk.tif", "CMYK", {}),
        ("a.webp", "RGB", {"lossless": True}),
    ],
)
def test_read_image_decodes_each_format_and_mode(tmp_path, name, mode, options):
    converted = make_image(0).convert(mode)
    converted.save(tmp_path / name, **options)
    assert compute_mean_error(images.read_image(tmp_path / name), converted) < 6


def test_read_image_applies_heic_rotation():
    """The file contains `make_image(0)`. It is checked in because pi-heif has no encoder."""
    assert compute_mean_error(images.read_image(Path(__file__).with_name("sideways.heic")), make_image(0)) < 8
