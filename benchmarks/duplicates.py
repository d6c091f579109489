"""Recall, false merges and speed of near-duplicate grouping, on generated forms and on directories of images.

python benchmarks/duplicates.py [DIRECTORY ...] [--forms 200] [--scale 5000] [--copies 50] [--seed 0]

The images of a directory are assumed to be distinct. `--forms 0` and `--scale 0` skip those measurements.
"""

import argparse
import io
import string
import time
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from random import Random

import matplotlib
import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFont

from connectors.media.images import FORMATS, InMemoryImage, read_image
from hitl.algorithms.detail_signature import DECODE_SIDE, compute_detail_signature
from hitl.algorithms.near_duplicates import assign_groups
from hitl.algorithms.perceptual_hash import compute_perceptual_hash

FONT_DIRECTORY = Path(matplotlib.get_data_path(), "fonts", "ttf")
FONTS = ("DejaVuSans", "DejaVuSerif", "DejaVuSansMono", "DejaVuSans-Oblique", "STIXGeneral", "cmr10", "cmss10")
BATCH_SIZE = 500


@dataclass(frozen=True)
class FormConfig:
    """A template's size, font size in pixels, colors and file format. `noise` is a standard deviation in levels."""

    name: str
    size: tuple[int, int]
    font_size: int
    file_format: str
    noise: int = 0
    background: str = "white"
    foreground: str = "black"


FORM_CONFIGS = (
    FormConfig("A4, 100 dpi, 10 pt", (827, 1169), 14, "PNG"),
    FormConfig("A4, 100 dpi, 11 pt, scan", (827, 1169), 15, "JPEG", 8, "#f0eee6", "#282828"),
    FormConfig("A4, 150 dpi, 8 pt", (1240, 1754), 17, "JPEG"),
    FormConfig("A4, 200 dpi, 10 pt, scan", (1654, 2339), 28, "JPEG", 12, "#e8e8e8", "#303030"),
    FormConfig("A4, 300 dpi, 10 pt", (2481, 3507), 42, "JPEG"),
    FormConfig("ID card", (1011, 638), 30, "JPEG", 4, "#b8d0e0"),
    FormConfig("Small ID card", (430, 270), 15, "PNG", 0, "pink"),
    FormConfig("Screenshot", (1170, 2532), 44, "PNG"),
    FormConfig("Dark screenshot", (750, 1334), 26, "PNG", 0, "#181820", "#d0d0d0"),
)


def make_word(rng):
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9)))


def generate_forms(config, count, seed):
    """Yields encoded forms on one random template. Only a name and a six-digit number differ."""
    rng = Random(f"{config.name} {seed}")
    width, height = config.size
    font = ImageFont.truetype(FONT_DIRECTORY / f"{rng.choice(FONTS)}.ttf", config.font_size)
    template = Image.new("RGB", config.size, config.background)
    draw = ImageDraw.Draw(template)
    draw.rectangle((0, 0, width, height // 10), rng.choice(("navy", "lightgray", "teal", config.background)))
    draw.text((width // 12, height // 40), make_word(rng).upper(), "gray", font.font_variant(size=height // 20))
    line_height = round(config.font_size * rng.uniform(1.5, 2.5))
    rows = range(height // 7, height - 2 * line_height, line_height)
    field_rows = rng.sample(rows, 2)
    text_fraction = rng.uniform(0.3, 0.9)
    for y in rows:
        if y in field_rows or rng.random() > text_fraction:
            draw.text((width // 12, y), make_word(rng).title() + ":", config.foreground, font)
            box = (width // 3 - 4, y - 2, width * 11 // 12, y + config.font_size * 1.3)
            draw.rectangle(box, outline=config.foreground, width=1 + config.font_size // 30)
        else:
            words = [make_word(rng) for _ in range(width // config.font_size // 5)]
            draw.text((width // 12, y), " ".join(words), config.foreground, font)
    noise = np.random.default_rng(seed).normal(128, config.noise, (height + 256, width + 256))
    noise_image = Image.fromarray(noise.astype(np.uint8)).convert("RGB")
    for _ in range(count):
        form = template.copy()
        values = (f"{make_word(rng)} {make_word(rng)}".title(), f"{rng.randrange(10**6):06}")
        for y, value in zip(field_rows, values, strict=True):
            ImageDraw.Draw(form).text((width // 3, y), value, config.foreground, font)
        if config.noise:
            left, top = rng.randrange(256), rng.randrange(256)
            form = ImageChops.add(form, noise_image.crop((left, top, left + width, top + height)), offset=-128)
        yield encode_image(form, config.file_format)


def encode_image(image, file_format="JPEG", quality=85):
    buffer = io.BytesIO()
    image.save(buffer, file_format, quality=quality, compress_level=1)
    return InMemoryImage("image", buffer.getvalue())


def resize_image(image, scale, resampling):
    return image.resize((round(image.width * scale), round(image.height * scale)), resampling)


def crop_image(image, fraction):
    left, top = round(image.width * fraction), round(image.height * fraction)
    return image.crop((left, top, image.width - left, image.height - top))


TRANSFORMS = {
    "quality 50": lambda image: encode_image(image, quality=50),
    "70% size": lambda image: encode_image(resize_image(image, 0.7, Image.Resampling.BILINEAR)),
    "50% size, quality 50": lambda image: encode_image(resize_image(image, 0.5, Image.Resampling.BICUBIC), quality=50),
    "20% brighter": lambda image: encode_image(ImageEnhance.Brightness(image).enhance(1.2)),
    "1% crop per edge": lambda image: encode_image(crop_image(image, 0.01)),
}


def compute_features(source):
    """Returns the perceptual hash and the detail signature of an image file."""
    decoded = read_image(source, min_side=DECODE_SIDE)
    perceptual_hash = compute_perceptual_hash(decoded.pixels)
    signature = compute_detail_signature(decoded.pixels, (decoded.width, decoded.height))
    return perceptual_hash, signature


def group_images(features):
    """Returns the index of each image's representative, adding the images in batches as ingestion does."""
    groups, representatives = [], []
    for batch in batched(range(len(features)), BATCH_SIZE):
        image_indices = [*representatives, *batch]
        assignments = assign_groups(
            b"".join(features[index][0] for index in representatives),
            b"".join(features[index][0] for index in batch),
            lambda indices, image_indices=image_indices: [features[image_indices[index]][1] for index in indices],
        )
        for index, assignment in zip(batch, assignments, strict=True):
            if assignment is None:
                representatives.append(index)
                groups.append(index)
            else:
                groups.append(image_indices[assignment])
    return groups


def report_grouping(name, sources, copy_count):
    """Prints the group count, the cost per image, and how many copies join the group of their original."""
    start = time.process_time()
    features = [compute_features(source) for source in sources]
    extraction_end = time.process_time()
    groups = group_images(features)
    grouping_ms = 1000 * (time.process_time() - extraction_end) / len(sources)
    extraction_ms = 1000 * (extraction_end - start) / len(sources)
    signature_size = np.mean([len(signature) for _, signature in features])
    print(f"{name}: {len(set(groups))} groups of {len(sources)} images")
    print(f"  per image: {signature_size:.0f} bytes, extraction {extraction_ms:.2f} ms, grouping {grouping_ms:.2f} ms")

    original_indices = Random(0).sample(range(len(sources)), min(copy_count, len(sources)))
    copy_features = {transform_name: [] for transform_name in TRANSFORMS}
    for index in original_indices:
        original = Image.fromarray(read_image(sources[index]).pixels)
        for transform_name, transform in TRANSFORMS.items():
            copy_features[transform_name].append(compute_features(transform(original)))
    expected = np.array(groups)[original_indices]
    for transform_name, copies in copy_features.items():
        actual = np.array(group_images(features + copies)[len(sources) :])
        correct_count = np.sum(actual == expected)
        incorrect_count = np.sum((actual != expected) & (actual < len(sources)))
        print(f"  {transform_name}: {correct_count} of {len(copies)} join their original, {incorrect_count} another")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--forms", type=int, default=200, help="forms per template")
    parser.add_argument("--scale", type=int, default=5000, help="forms on one template in the scale measurement")
    parser.add_argument("--copies", type=int, default=50, help="originals that are copied per measurement")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    extensions = Image.registered_extensions()
    for directory in arguments.directories:
        paths = [path for path in sorted(directory.rglob("*")) if extensions.get(path.suffix.lower()) in FORMATS]
        report_grouping(directory.name, paths, arguments.copies)
    if arguments.forms:
        for config in FORM_CONFIGS:
            forms = list(generate_forms(config, arguments.forms, arguments.seed))
            report_grouping(config.name, forms, arguments.copies)
    if arguments.scale:
        config = FormConfig("A4, 100 dpi, 10 pt, one template", (827, 1169), 14, "JPEG")
        report_grouping(config.name, list(generate_forms(config, arguments.scale, arguments.seed)), arguments.copies)


if __name__ == "__main__":
    main()
