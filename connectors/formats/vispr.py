"""VISPR, which has one JSON file per image, and VISPR-Redactions, which has one per split."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path, PurePosixPath

from pydantic import FiniteFloat

from connectors.errors import ConnectorError
from connectors.formats.base import Dataset, LabeledImage, PixelBox
from connectors.formats.conventions import ImagePathResolver, infer_split
from connectors.formats.parsing import (
    LenientModel,
    compute_bounding_box,
    is_json_file,
    load_json,
    read_json_text,
    sample_cells,
    validate_content,
)

_ANNOTATIONS_OBJECT = re.compile(r'"annotations"\s*:\s*\{')


class _ImageFile(LenientModel):
    image_path: str
    labels: list[str] | None = None
    attributes: dict[str, list[str]] | None = None  # an older format, with the labels by group


class _Instance(LenientModel):
    attr_id: str
    polygons: list[list[FiniteFloat]] = []
    bbox: PixelBox | list[PixelBox] = []

    def get_boxes(self) -> list[PixelBox]:
        coordinates = [value for polygon in self.polygons if len(polygon) > 1 for value in polygon]
        if coordinates:
            return [compute_bounding_box(coordinates[::2], coordinates[1::2])]
        return self.bbox if isinstance(self.bbox, list) else [self.bbox]


class _RedactionsImage(LenientModel):
    image_path: str
    image_width: int
    image_height: int
    attributes: list[_Instance]


class _RedactionsFile(LenientModel):
    annotations: dict[str, _RedactionsImage]


class VisprFormat:
    """An image's JSON file, a directory or a text list of such files, or a VISPR-Redactions file."""

    def detect(self, path: Path) -> bool:
        if path.is_dir():
            return any(path.glob("*.json")) and all(child.suffix == ".json" for child in path.glob("[!.]*"))
        if is_json_file(path):
            return _has_vispr_keys(path)
        cells = sample_cells(path)
        return bool(cells) and all(cell.endswith(".json") for cell in cells)

    def read(self, path: Path, is_known_attribute: Callable[[str], bool]) -> Dataset:
        if path.is_dir():
            return _read_image_files(sorted(path.glob("[!.]*.json")))
        if not is_json_file(path):
            return _read_image_files(_read_file_list(path))
        content = load_json(path)
        if _is_redactions_content(content):
            return _parse_redactions(path, content)
        return _read_image_files([path])


def _has_vispr_keys(path: Path) -> bool:
    text = read_json_text(path)
    if '"image_path"' not in text and not _ANNOTATIONS_OBJECT.search(text):
        return False  # the text search avoids parsing a large COCO file twice
    try:
        content = load_json(path)
    except ConnectorError:
        return False
    return isinstance(content, dict) and ("image_path" in content or _is_redactions_content(content))


def _is_redactions_content(content: object) -> bool:
    return isinstance(content, dict) and isinstance(content.get("annotations"), dict)


def _read_file_list(path: Path) -> list[Path]:
    """Reads a list such as train2017.txt, which names one JSON file per line."""
    resolver = ImagePathResolver(path)
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    label_paths = []
    for line_number, line in enumerate(lines, 1):
        name = line.strip()
        if not name:
            continue
        label_path = resolver.resolve(name, [name.removeprefix("annotations/")])
        if not label_path.is_file():
            raise ConnectorError(f"{path}, line {line_number}: the file {label_path} does not exist.")
        label_paths.append(label_path)
    return label_paths


def _read_image_files(label_paths: Iterable[Path]) -> Dataset:
    get_resolver = cache(ImagePathResolver)
    images = []
    for label_path in label_paths:
        error_prefix = f"{label_path} is not a valid VISPR file"
        record: _ImageFile = validate_content(_ImageFile, load_json(label_path), error_prefix)
        if record.labels is None and record.attributes is None:
            raise ConnectorError(f"{error_prefix}: it has no 'labels'.")
        names = record.labels or [name for group in (record.attributes or {}).values() for name in group]
        images.append(
            LabeledImage(
                path=_resolve_image_path(get_resolver(label_path.parent), record.image_path),
                size=None,
                split=infer_split(label_path.parent),
                present={name: [] for name in names},
                absent=frozenset(),
                location=str(label_path),
            )
        )
    return Dataset(_list_categories(images), images, "vispr68")


def _parse_redactions(path: Path, content: object) -> Dataset:
    error_prefix = f"{path} is not a valid VISPR-Redactions file"
    redactions: _RedactionsFile = validate_content(_RedactionsFile, content, error_prefix)
    resolver = ImagePathResolver(path)
    images = []
    for image_id, record in redactions.annotations.items():
        present: dict[str, list[PixelBox]] = {}
        for instance in record.attributes:
            present.setdefault(instance.attr_id, []).extend(instance.get_boxes())
        image_path = _resolve_image_path(resolver, record.image_path)
        images.append(
            LabeledImage(
                path=image_path,
                size=(record.image_width, record.image_height),
                split=infer_split(image_path.parent) or infer_split(path),
                present=present,
                absent=frozenset(),
                location=f"{path}, image {image_id}",
            )
        )
    return Dataset(_list_categories(images), images, "gdpr24")


def _resolve_image_path(resolver: ImagePathResolver, name: str) -> Path:
    """The archives may be extracted with or without the directories `annotations` and `images`."""
    return resolver.resolve(name, [name.removeprefix("images/"), PurePosixPath(name).name])


def _list_categories(images: list[LabeledImage]) -> list[str]:
    return list(dict.fromkeys(name for image in images for name in image.present))
