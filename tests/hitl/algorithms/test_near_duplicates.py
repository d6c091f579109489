import io
import string
from collections import Counter
from pathlib import Path
from random import Random

import matplotlib
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from connectors.media.images import InMemoryImage, read_image
from hitl.algorithms import near_duplicates
from hitl.algorithms.detail_signature import DECODE_SIDE, compute_detail_signature
from hitl.algorithms.near_duplicates import assign_groups
from hitl.algorithms.perceptual_hash import compute_perceptual_hash

FONT_PATH = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
FORM_COUNT = 200


def make_forms(count, size=(827, 1169), font_size=14):
    """Returns forms on one template. Only a name and a number differ."""
    width, height = size
    font = ImageFont.truetype(FONT_PATH, font_size)
    template = Image.new("L", size, 240)
    draw = ImageDraw.Draw(template)
    for row in range(1, 12):
        y = row * height // 13
        draw.text((width // 10, y), f"Question {row}:", 0, font)
        draw.line((width // 10, y + 1.4 * font_size, width * 0.9, y + 1.4 * font_size), 0)
    rng = Random(0)
    forms = [template.copy() for _ in range(count)]
    for form in forms:
        name = "".join(rng.choices(string.ascii_lowercase, k=12)).title()
        ImageDraw.Draw(form).text((width // 2, 2 * height // 13), name, 0, font)
        ImageDraw.Draw(form).text((width // 2, 5 * height // 13), f"{rng.randrange(10**6):06}", 0, font)
    return forms


def make_photo(seed, size=(480, 360)):
    """Returns random texture whose amplitude falls with frequency, as in a natural image."""
    rng = np.random.default_rng(seed)
    levels = np.full(size[::-1], 120.0)
    for cell_size, amplitude in ((96, 30), (32, 20), (12, 12), (4, 8)):
        noise = rng.normal(0, amplitude, (size[1] // cell_size, size[0] // cell_size)).astype(np.float32)
        levels += np.asarray(Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC))
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def compute_features(image, file_format="JPEG", quality=90):
    """Returns the perceptual hash and the detail signature of `image` after encoding and decoding it."""
    buffer = io.BytesIO()
    image.save(buffer, file_format, quality=quality)
    decoded = read_image(InMemoryImage("image", buffer.getvalue()), min_side=DECODE_SIDE)
    signature = compute_detail_signature(decoded.pixels, (decoded.width, decoded.height))
    return compute_perceptual_hash(decoded.pixels), signature


def assign_features(stored, new):
    signatures = [signature for _, signature in stored + new]
    return assign_groups(
        b"".join(perceptual_hash for perceptual_hash, _ in stored),
        b"".join(perceptual_hash for perceptual_hash, _ in new),
        lambda indices: [signatures[index] for index in indices],
    )


def flip_last_bits(perceptual_hash, bit_count):
    return (int.from_bytes(perceptual_hash) ^ (2**bit_count - 1)).to_bytes(32)


def halve_size(image):
    return image.resize((image.width // 2, image.height // 2))


def increase_brightness(image):
    return ImageEnhance.Brightness(image).enhance(1.2)


def crop_edges(image):
    return image.crop((4, 3, image.width - 4, image.height - 3))


@pytest.fixture(scope="module")
def forms():
    return make_forms(FORM_COUNT)


@pytest.fixture(scope="module")
def form_features(forms):
    return [compute_features(form) for form in forms]


def test_assign_groups_separates_forms_on_one_template(form_features):
    assert assign_features([], form_features).count(None) >= 190


@pytest.mark.parametrize("transform", [Image.Image.copy, halve_size, increase_brightness])
def test_assign_groups_matches_form_copy_to_its_original(forms, form_features, transform):
    expected = list(range(0, FORM_COUNT, 10))
    copies = [compute_features(transform(forms[index]), quality=50) for index in expected]
    assert assign_features(form_features, copies) == expected


@pytest.mark.parametrize(("size", "font_size"), [((430, 270), 14), ((750, 1334), 26), ((1655, 2337), 28)])
def test_assign_groups_matches_jpeg_copies_of_png_forms(size, font_size):
    originals = make_forms(4, size, font_size)
    features = [compute_features(form, "PNG") for form in originals]
    features += [compute_features(form) for form in originals]
    features += [compute_features(halve_size(form), quality=50) for form in originals]
    assert assign_features([], features) == [None] * 4 + [0, 1, 2, 3] * 2


def test_assign_groups_separates_noisy_scans(forms):
    rng = np.random.default_rng(0)
    scans = [np.asarray(form) + rng.normal(0, 10, form.size[::-1]) for form in forms[:10]]
    features = [compute_features(Image.fromarray(scan.clip(0, 255).astype(np.uint8))) for scan in scans]
    assert assign_features([], features) == [None] * 10


@pytest.mark.parametrize("transform", [Image.Image.copy, halve_size, increase_brightness, crop_edges])
def test_assign_groups_matches_photo_copy_to_its_original(transform):
    photos = [make_photo(seed) for seed in range(8)]
    features = [compute_features(photo) for photo in photos]
    features += [compute_features(transform(photo), quality=50) for photo in photos]
    assert assign_features([], features) == [None] * 8 + list(range(8))


def test_assign_groups_does_not_chain_frames_of_a_pan():
    panorama = make_photo(0, (920, 240))
    frames = [compute_features(panorama.crop((left, 0, left + 320, 240))) for left in range(0, 588, 2)]
    assignments = assign_features([], frames)
    member_counts = Counter(index for index in assignments if index is not None)
    assert member_counts
    assert max(member_counts.values()) < 15
    assert all(assignments[index] is None for index in member_counts)


@pytest.mark.parametrize(("bit_count", "expected"), [(8, 0), (9, None)])
def test_assign_groups_requires_closer_hash_without_signature(bit_count, expected):
    perceptual_hash, signature = compute_features(make_photo(0))
    new = (flip_last_bits(perceptual_hash, bit_count), signature)
    assert assign_features([(perceptual_hash, None)], [new]) == [expected]


def test_assign_groups_prefers_verified_candidate(form_features):
    perceptual_hash, signature = form_features[0]
    stored = [(perceptual_hash, None), (flip_last_bits(perceptual_hash, 4), signature)]
    assert assign_features(stored, [form_features[0]]) == [1]


def test_assign_groups_loads_bounded_number_of_signatures(form_features):
    perceptual_hash, signature = form_features[0]
    loaded_indices = []

    def load_signatures(indices):
        loaded_indices.extend(indices)
        return [signature] * len(indices)

    assign_groups(perceptual_hash * 10_000, perceptual_hash, load_signatures)
    assert len(loaded_indices) == near_duplicates.MAX_CANDIDATES + 1


def test_assign_groups_reloads_signatures_after_cache_eviction(form_features, monkeypatch):
    monkeypatch.setattr(near_duplicates, "MAX_CACHED_SIGNATURES", 2)
    assert assign_features([], form_features[:5] * 2) == [None] * 5 + list(range(5))


def test_assign_groups_accepts_empty_input():
    assert assign_features([], []) == []


@pytest.mark.parametrize("size", [(1, 1), (3, 2000), (640, 480)])
def test_assign_groups_matches_blank_images(size):
    features = compute_features(Image.new("RGB", size, "white"))
    assert assign_features([], [features, features]) == [None, 0]


def test_compute_detail_signature_is_compact(form_features):
    _, photo_signature = compute_features(make_photo(0))
    assert len(photo_signature) < 32
    assert max(len(signature) for _, signature in form_features) < 3000


def test_compute_perceptual_hash_equals_stored_format():
    pixels = np.random.default_rng(0).integers(0, 256, (96, 128, 3), dtype=np.uint8)
    assert compute_perceptual_hash(pixels).hex() == "817afd57054ff98939e103e5b9c2916ab9a06b560ce99d1e2bd9661f374f8208"
