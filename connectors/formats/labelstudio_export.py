"""Label Studio's exports of any image project: JSON, JSON-MIN and CSV."""

import cmath
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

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
from connectors.io.csv_files import iter_records

_JSON_SAMPLE_BYTES = 65_536
_METADATA_FIELDS = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"}
_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|png|webp|hei[cf]|avif|tiff?|bmp|gif)(\?|$)", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


class _ResultValue(LenientModel):
    choices: list[str] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    points: list[tuple[FiniteFloat, FiniteFloat]] = []
    x: FiniteFloat = 0
    y: FiniteFloat = 0
    width: FiniteFloat = 0
    height: FiniteFloat = 0
    rotation: FiniteFloat = 0


class _ResultItem(LenientModel):
    from_name: str = ""  # the name of the form control
    original_width: int = 0
    original_height: int = 0
    value: _ResultValue = _ResultValue()


class _Annotation(LenientModel):
    result: list[_ResultItem] = []
    was_cancelled: bool = False


class _Task(LenientModel):
    id: str = ""
    data: dict[str, Any]
    annotations: list[_Annotation] = []


class _Label(NamedTuple):
    category: str
    box: PixelBox | None


@dataclass
class _ImageRecord:
    """The results of all annotations of one image. `location` is that of its first task."""

    location: str
    results: list[list[_ResultItem]] = field(default_factory=list)

    def find_size(self) -> tuple[int, int] | None:
        items = (item for result in self.results for item in result)
        return next(((item.original_width, item.original_height) for item in items if item.original_width), None)


class LabelStudioFormat:
    """Imports regions, and the choices of each control that has a known attribute among its options."""

    def detect(self, path: Path) -> bool:
        if is_json_file(path):
            return read_json_text(path, _JSON_SAMPLE_BYTES).lstrip().startswith("[")
        return "annotation_id" in sample_cells(path)

    def read(self, path: Path, is_known_attribute: Callable[[str], bool]) -> Dataset:
        entries = load_json(path) if is_json_file(path) else _read_csv_entries(path)
        records = _group_by_image_url(path, entries)
        items = [item for record in records.values() for result in record.results for item in result]
        choice_controls = {item.from_name for item in items if item.value.choices}
        label_controls = {item.from_name for item in items if any(map(is_known_attribute, item.value.choices))}
        if not label_controls and not any(_iter_labels(items, set())):
            label_controls = choice_controls
        categories = list(dict.fromkeys(label.category for label in _iter_labels(items, label_controls)))
        has_other_controls = not choice_controls <= label_controls

        resolver = ImagePathResolver(path)
        split = infer_split(path)
        images = []
        for url, record in records.items():
            annotations = [list(_iter_labels(result, label_controls)) for result in record.results]
            if has_other_controls:  # one such as "is there personal data?" may have hidden the label controls
                annotations = [labels for labels in annotations if labels]
            present, absent = _aggregate_by_majority(annotations, categories)
            image_path = _resolve_image_url(resolver, url)
            images.append(
                LabeledImage(image_path, record.find_size(), split, present, absent, location=record.location)
            )
        return Dataset(categories, images)


def _read_csv_entries(path: Path) -> list[dict[str, object]]:
    return [
        {column: _parse_cell(location, cell) for column, cell in cells.items()}
        for location, cells in iter_records(path, ["annotation_id"])
        if any(cells.values())
    ]


def _parse_cell(location: str, cell: str) -> object:
    try:
        return json.loads(cell) if cell.startswith(("[", "{")) else cell
    except ValueError:
        raise ConnectorError(f"{location}: a cell is not valid JSON.") from None


def _group_by_image_url(path: Path, entries: list[Any]) -> dict[str, _ImageRecord]:
    entries = [_unflatten_row(entry) if isinstance(entry, dict) and "data" not in entry else entry for entry in entries]
    tasks: list[_Task] = validate_content(list[_Task], entries, f"{path} is not a valid Label Studio export")
    records: dict[str, _ImageRecord] = {}
    for task_number, task in enumerate(tasks, 1):
        location = f"{path}, task {task.id or task_number}"
        if {"form", "key"} <= task.data.keys():
            raise ConnectorError(f"{path} is from one of hitl's own projects, whose annotations it already collects.")
        url = next((text for text in map(str, task.data.values()) if _IMAGE_SUFFIX.search(text)), None)
        if not url:
            raise ConnectorError(f"{location} names no image file.")
        record = records.setdefault(url, _ImageRecord(location))
        record.results.extend(annotation.result for annotation in task.annotations if not annotation.was_cancelled)
    return records


def _unflatten_row(row: dict[str, Any]) -> dict[str, Any]:
    """Converts a row of JSON-MIN or CSV, which is one annotation with a field per control, to a task."""
    result = []
    for control_name, content in row.items():
        is_image_url = isinstance(content, str) and _IMAGE_SUFFIX.search(content)
        if control_name in _METADATA_FIELDS or not content or is_image_url:
            continue
        elements = content if isinstance(content, list) else [content]
        for element in elements:
            value = element if isinstance(element, dict) else {"choices": [str(element)]}
            result.append(value | {"from_name": control_name, "value": value})
    annotations = [{"result": result}] if row.get("annotation_id") else []
    return {"id": row.get("id", ""), "data": row, "annotations": annotations}


def _iter_labels(items: list[_ResultItem], label_controls: set[str]) -> Iterator[_Label]:
    """Yields every labeled region, and the choices of `label_controls`."""
    for item in items:
        for category in item.value.rectanglelabels + item.value.polygonlabels:
            yield _Label(category, _compute_pixel_box(item))
        if item.from_name in label_controls:
            yield from (_Label(category, None) for category in item.value.choices)


def _compute_pixel_box(item: _ResultItem) -> PixelBox:
    """Coordinates are percentages of the image size, and a rectangle is rotated about its first corner."""

    def to_pixels(x: float, y: float) -> complex:
        return complex(x * (item.original_width / 100), y * (item.original_height / 100))

    value = item.value
    if value.points:
        points = [to_pixels(x, y) for x, y in value.points]
    else:
        origin = to_pixels(value.x, value.y)
        rotation = cmath.rect(1, math.radians(value.rotation))
        points = [origin + rotation * to_pixels(x, y) for x in (0, value.width) for y in (0, value.height)]
    return compute_bounding_box([point.real for point in points], [point.imag for point in points])


def _aggregate_by_majority(
    annotations: list[list[_Label]], categories: list[str]
) -> tuple[dict[str, list[PixelBox]], frozenset[str]]:
    """Returns (present, absent). A tie is unknown. The boxes come from the annotation that has the most."""
    positive_votes: dict[str, list[list[PixelBox]]] = defaultdict(list)  # each vote is its annotation's boxes
    for labels in annotations:
        for category in dict.fromkeys(label.category for label in labels):
            positive_votes[category].append([label.box for label in labels if label.category == category and label.box])
    tie_count = len(annotations) / 2
    present = {category: max(votes, key=len) for category, votes in positive_votes.items() if len(votes) > tie_count}
    absent = frozenset(category for category in categories if len(positive_votes[category]) < tie_count)
    return present, absent


def _resolve_image_url(resolver: ImagePathResolver, url: str) -> Path:
    """Tries the path in the server's local files, then the file name, then that without an upload's prefix."""
    url_parts = urlsplit(url)
    server_path = parse_qs(url_parts.query).get("d", [unquote(url_parts.path)])[0]
    file_name = PurePosixPath(server_path).name
    return resolver.resolve(server_path, [file_name, _UPLOAD_PREFIX.sub("", file_name)])
