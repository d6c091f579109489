import pytest
from PIL import ExifTags, Image, PngImagePlugin

from connectors.media import images
from tests.connectors.image_files import SRGB_PROFILE, decode_image, encode_image
from tests.helpers import make_image


def get_pixel_hash(image, image_format="PNG", min_side=None, **options):
    content = encode_image(image, image_format, **options)
    return decode_image(content, min_side=min_side, hash_pixels=True).pixel_hash


def test_read_omits_pixel_hash_by_default(tmp_path):
    make_image(0).save(tmp_path / "a.png")
    assert images.read_image(tmp_path / "a.png").pixel_hash is None


@pytest.mark.parametrize("min_side", [None, 128])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_pixel_hash_ignores_metadata(image_format, orientation, min_side):
    image = make_image(0, (700, 500))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "A. Specimen")
    metadata = {"exif": exif, "xmp": b"<x/>", "comment": b"comment", "pnginfo": text, "icc_profile": SRGB_PROFILE}
    assert get_pixel_hash(image, image_format, min_side, **metadata) == get_pixel_hash(image, image_format, min_side)


def test_pixel_hash_depends_on_last_pixel():
    image = make_image(0, (700, 500))
    original_hash = get_pixel_hash(image)
    image.putpixel((699, 499), (1, 2, 3))
    assert get_pixel_hash(image) != original_hash


def test_pixel_hash_depends_on_size():
    assert get_pixel_hash(Image.new("L", (4, 6))) != get_pixel_hash(Image.new("L", (6, 4)))


def test_pixel_hash_depends_on_palette():
    image = make_image(0).convert("P")
    original_hash = get_pixel_hash(image)
    image.putpalette(image.getpalette()[::-1])
    assert get_pixel_hash(image) != original_hash
