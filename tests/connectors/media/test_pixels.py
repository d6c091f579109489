import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageOps

from connectors.media import images, jpeg, pixels
from tests.connectors.image_files import (
    BGR_PROFILE,
    SRGB_PROFILE,
    TiffBuilder,
    decode_image,
    encode_image,
    make_profile,
)
from tests.helpers import make_image

RAMP = np.tile(np.arange(256), (4, 1))


@pytest.fixture(autouse=True)
def use_small_strips(monkeypatch):
    monkeypatch.setattr(pixels, "STRIP_PIXELS", 1200)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
@pytest.mark.parametrize("profile", [None, SRGB_PROFILE, b"damaged"], ids=["none", "srgb", "damaged"])
def test_read_matches_pillow_for_ordinary_images(tmp_path, orientation, mode, profile):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    make_image(0).convert(mode).save(path := tmp_path / "a.png", exif=exif, icc_profile=profile)
    with Image.open(path) as image:
        expected = ImageOps.exif_transpose(image).convert("RGB")
    assert np.array_equal(images.read_image(path).pixels, expected)


def draw_text_lines(colors):
    image = Image.new("RGBA", (200, 30 * len(colors)))
    for index, color in enumerate(colors):
        ImageDraw.Draw(image).text((5, 30 * index), "A. Specimen", fill=color, font_size=20)
    return image


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(
    "colors",
    [["white"], ["yellow"], ["lightgray"], ["gray"], ["white", "black"], ["white", "black", "gray"]],
    ids="-".join,
)
def test_text_on_transparency_stays_visible(colors, mode):
    content = encode_image(draw_text_lines(colors).convert(mode), "PNG")
    luma = np.asarray(Image.fromarray(decode_image(content).pixels).convert("L"))
    contrasts = [np.ptp(line) for line in np.split(luma, len(colors))]
    assert min(contrasts) >= 48


def test_small_white_text_beside_large_black_shape_stays_visible():
    image = Image.new("RGBA", (1000, 1000))
    image.paste(draw_text_lines(["white"]))
    image.paste("black", (50, 50, 950, 950))
    assert np.ptp(decode_image(encode_image(image, "PNG")).pixels[:30]) >= 64


def test_dark_content_is_composited_on_white():
    image = draw_text_lines(["black", "red", "blue"])
    expected = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    assert np.array_equal(decode_image(encode_image(image, "PNG")).pixels, expected)


@pytest.mark.parametrize(
    "samples",
    [
        pytest.param((RAMP / 255).astype(np.float32), id="float 0 to 1"),
        pytest.param(RAMP.astype(np.float32), id="float 0 to 255"),
        pytest.param((RAMP / 1e6).astype(np.float32), id="small floats"),
        pytest.param((RAMP / 128 - 1).astype(np.float32), id="negative floats"),
        pytest.param(RAMP.astype(np.uint16), id="8 bits in 16"),
        pytest.param((RAMP << 2).astype(np.uint16), id="10 bits in 16"),
        pytest.param((RAMP << 4).astype(np.uint16), id="12 bits in 16"),
        pytest.param(RAMP.astype(np.int32), id="8 bits in 32"),
        pytest.param((RAMP << 23).astype(np.int32), id="31 bits"),
        pytest.param((RAMP * 10 - 1000).astype(np.int32), id="negative integers"),
    ],
)
def test_deep_gray_is_scaled_to_full_range(samples):
    levels = decode_image(encode_image(Image.fromarray(samples), "TIFF")).pixels[..., 0]
    assert np.abs(levels - RAMP).max() <= 1


def test_unsigned_32_bit_gray_does_not_wrap():
    builder = TiffBuilder()
    tags = builder.add_strip((RAMP << 24).astype("<u4").tobytes(), (256, 4), photometric=1, bits=[32])
    assert np.abs(decode_image(builder.build(tags)).pixels[..., 0] - RAMP).max() <= 1


def test_non_finite_samples_do_not_affect_scaling():
    samples = (RAMP / 255).astype(np.float32)
    samples[0, :3] = np.nan, np.inf, -np.inf
    assert np.array_equal(decode_image(encode_image(Image.fromarray(samples), "TIFF")).pixels[1:, :, 0], RAMP[1:])


@pytest.mark.parametrize(
    ("image_format", "mode"),
    [("JPEG", "RGB"), ("PNG", "RGBA"), ("PNG", "P"), ("TIFF", "RGB"), ("WEBP", "RGB"), ("AVIF", "RGB")],
)
def test_rgb_profile_is_applied(image_format, mode):
    image = make_image(0).convert(mode)
    expected = decode_image(encode_image(image, image_format)).pixels[..., ::-1]
    actual = decode_image(encode_image(image, image_format, icc_profile=BGR_PROFILE)).pixels
    assert np.abs(actual.astype(int) - expected).max() <= 1


def test_gray_profile_is_applied():
    linear_profile = make_profile(b"GRAY", b"XYZ ", {b"kTRC": b"curv" + bytes(8)})
    content = encode_image(Image.new("L", (8, 8), 128), "PNG", icc_profile=linear_profile)
    assert decode_image(content).pixels[0, 0].tolist() == pytest.approx([188] * 3, abs=1)  # sRGB of 50% luminance


def test_cmyk_profile_is_applied():
    identity_matrix = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    curve = bytes(range(256))
    lightness_at_corners = [255] + [0] * 7 + [128] + [0] * 7  # white without ink, mid-gray for pure cyan
    lab_grid = b"".join(bytes([lightness, 128, 128]) for lightness in lightness_at_corners)
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity_matrix + curve * 4 + lab_grid + curve * 3
    profile = make_profile(b"CMYK", b"Lab ", {b"A2B0": table})
    content = encode_image(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "TIFF", icc_profile=profile)
    assert decode_image(content).pixels[0, 0].tolist() == pytest.approx([119] * 3, abs=2)  # sRGB of L* = 50


@pytest.mark.parametrize(
    ("profile", "is_passed_through"), [(SRGB_PROFILE, True), (BGR_PROFILE, False)], ids=["srgb", "other"]
)
def test_jpeg_is_passed_to_raters_only_if_srgb(tmp_path, profile, is_passed_through):
    make_image(0).save(path := tmp_path / "a.jpg", icc_profile=profile)
    assert (jpeg.strip_jpeg_metadata(path, images.compute_content_hash(path), 200) is not None) == is_passed_through


def test_pixel_hash_ignores_applied_profile():
    tagged = decode_image(encode_image(make_image(0), "PNG", icc_profile=BGR_PROFILE), hash_pixels=True)
    assert tagged.pixel_hash == decode_image(encode_image(make_image(0), "PNG"), hash_pixels=True).pixel_hash
