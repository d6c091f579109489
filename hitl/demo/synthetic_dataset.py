"""A small labeled data set: synthetic documents, pasted onto the sample photos of scikit-learn and Matplotlib."""

import json
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from random import Random
from typing import Any

import matplotlib
from PIL import Image

from hitl.demo.document_canvas import DocumentCanvas
from hitl.demo.synthetic_documents import DOCUMENT_GENERATORS
from hitl.schemas.enums import Split

IMAGE_WIDTH = 720
IMAGE_HEIGHT = 600
LABEL_FILE_NAME = "specimens.json"
ATTRIBUTE_IDS = (
    "face", "person", "name", "signature", "date_time", "phone_number", "email",
    "home_address", "licence_plate", "student_id", "credit_card", "mail", "receipt", "ticket",
    "birth_date", "drivers_licence", "medical_history", "landmark",
)  # fmt: skip

_PORTRAIT_FACE_BOX = (165, 120, 355, 335)


def generate_dataset(output_directory: Path, count: int = 234, seed: int = 0) -> Path:
    """Writes `count` images, and returns the path of their COCO file.

    The images cycle through each document type and a portrait. Every third cycle is in the test split.
    """
    rng = Random(seed)
    background_directory = files("sklearn") / "datasets" / "images"
    backgrounds = [Image.open(str(background_directory / name)) for name in ("china.jpg", "flower.jpg")]
    portrait = Image.open(Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg"))
    generators: list[Callable[[Random], DocumentCanvas]] = [*DOCUMENT_GENERATORS, lambda _rng: _draw_portrait(portrait)]
    output_directory.mkdir(parents=True, exist_ok=True)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for index in range(count):
        cycle_index, generator_index = divmod(index, len(generators))
        document = generators[generator_index](rng)
        image = _crop_background(rng.choice(backgrounds), rng)
        for attribute_id, box in _paste_document(document, image, rng):
            annotations.append({"image_id": index, "category_id": attribute_id, "bbox": box})
        file_name = f"{index:03}.jpg"
        image.save(output_directory / file_name, quality=88)
        split = Split.TEST if cycle_index % 3 == 2 else Split.POOL
        images.append({"id": index, "file_name": file_name, "split": split})
    categories = [{"id": attribute_id, "name": attribute_id} for attribute_id in ATTRIBUTE_IDS]
    label_file = output_directory / LABEL_FILE_NAME
    label_file.write_text(json.dumps({"categories": categories, "images": images, "annotations": annotations}))
    return label_file


def _draw_portrait(portrait: Image.Image) -> DocumentCanvas:
    canvas = DocumentCanvas(portrait.size, "white", attribute="person")
    canvas.image.paste(portrait)
    canvas.labeled_boxes.append(("face", _PORTRAIT_FACE_BOX))
    return canvas


def _crop_background(photo: Image.Image, rng: Random) -> Image.Image:
    height = rng.randint(photo.height // 3, photo.height)
    width = height * IMAGE_WIDTH // IMAGE_HEIGHT
    left = rng.randint(0, photo.width - width)
    top = rng.randint(0, photo.height - height)
    return photo.resize((IMAGE_WIDTH, IMAGE_HEIGHT), Image.Resampling.BICUBIC, (left, top, left + width, top + height))


def _paste_document(document: DocumentCanvas, image: Image.Image, rng: Random) -> list[tuple[str, list[float]]]:
    """Pastes it at a random scale and position, and returns its boxes as x, y, width and height in `image`."""
    scale = rng.uniform(0.55, 0.98) * min(1.1, image.height / document.image.height)
    resized = document.image.resize((round(document.image.width * scale), round(document.image.height * scale)))
    x = rng.randint(0, image.width - resized.width)
    y = rng.randint(0, image.height - resized.height)
    image.paste(resized, (x, y), resized)
    return [
        (attribute_id, [x + scale * left, y + scale * top, scale * (right - left), scale * (bottom - top)])
        for attribute_id, (left, top, right, bottom) in document.labeled_boxes
    ]
