"""Labels as CSV, in wide format (one column per attribute) or long format (one row per label)."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Json

from connectors.errors import ConnectorError
from connectors.formats.base import Dataset, LabeledImage, PixelBox, Split
from connectors.formats.conventions import ImagePathResolver, SplitField, infer_split
from connectors.formats.parsing import is_delimited_file, validate_content
from connectors.io import csv_files

_COLUMN_SYNONYMS = {
    "file": "path",
    "file_name": "path",
    "filename": "path",
    "image": "path",
    "image_path": "path",
    "category": "attribute",
    "class": "attribute",
}
_PERSONAL_DATA_COLUMN = "personal_data"
_BOX_COLUMNS = ("x", "y", "w", "h")
_RESERVED_COLUMNS = {"", "path", "split", "boxes", "id", "note", "notes", "comment", "comments", "remarks"}
_LONG_FORMAT_COLUMNS = {*_RESERVED_COLUMNS, *_BOX_COLUMNS, "attribute", "label", "present"}
_UNKNOWN_VALUES = {"", "?", "unknown", "unsure", "n/a", "na"}
_BoxesJson = Annotated[dict[str, list[PixelBox]], Json]


@dataclass
class _ImageRecord:
    """The merged rows of one image. `location` is that of the first row."""

    location: str
    split: Split | None
    labels: dict[str, bool] = field(default_factory=dict)
    boxes: dict[str, list[PixelBox]] = field(default_factory=dict)

    def to_labeled_image(self, path: Path) -> LabeledImage:
        labels = dict(self.labels)
        personal_data = labels.pop(_PERSONAL_DATA_COLUMN, None)
        present = {name: self.boxes.get(name, []) for name, is_present in labels.items() if is_present}
        absent = frozenset(labels.keys() - present.keys())
        return LabeledImage(path, None, self.split, present, absent, personal_data, self.location)


class LabelTableFormat:
    """The fallback format for delimited text files."""

    def detect(self, path: Path) -> bool:
        return is_delimited_file(path)

    def read(self, path: Path, is_known_attribute: Callable[[str], bool]) -> Dataset:
        records: dict[str, _ImageRecord] = {}
        categories: dict[str, None] = {}  # an ordered set
        default_split = infer_split(path)
        for location, cells in csv_files.iter_records(path, ["path"], _COLUMN_SYNONYMS):
            if not any(cells.values()):
                continue
            file_name = csv_files.unescape_formula(cells["path"])
            if not file_name:
                raise ConnectorError(f"{location}: the path is missing.")
            split = validate_content(SplitField, cells.get("split"), f"{location} has no valid split")
            record = records.setdefault(file_name, _ImageRecord(location, split or default_split))
            if split and split != record.split:
                raise ConnectorError(f"{location} puts {file_name} in another split than {record.location} does.")
            for attribute, cell in _iter_label_cells(location, cells):
                categories[attribute] = None
                is_present = _parse_label(location, attribute, cell)
                if is_present is not None and record.labels.setdefault(attribute, is_present) != is_present:
                    raise ConnectorError(f"{location} contradicts an earlier row on {attribute} in {file_name}.")
            for attribute, boxes in _parse_boxes(location, cells).items():
                record.boxes.setdefault(attribute, []).extend(boxes)
        if not records:
            raise ConnectorError(f"{path} has no rows below its header.")
        resolver = ImagePathResolver(path)
        images = [record.to_labeled_image(resolver.resolve(file_name)) for file_name, record in records.items()]
        return Dataset([name for name in categories if name != _PERSONAL_DATA_COLUMN], images)


def format_label_table(dataset: Dataset) -> str:
    """Returns CSV in wide format, with 1 for present, 0 for absent and an empty cell for unknown."""
    header = ["path", "split", *dataset.categories, _PERSONAL_DATA_COLUMN, "boxes"]
    return csv_files.format_csv(header, (_build_row(image, dataset.categories) for image in dataset.images))


def _build_row(image: LabeledImage, categories: list[str]) -> list[object]:
    label_by_name = dict.fromkeys(image.absent, 0) | dict.fromkeys(image.present, 1)
    labels = [label_by_name.get(name, "") for name in categories]
    personal_data = "" if image.personal_data is None else int(image.personal_data)
    boxes_by_name = {name: boxes for name, boxes in image.present.items() if boxes}
    boxes_cell = json.dumps(boxes_by_name) if boxes_by_name else ""
    return [str(image.path), image.split, *labels, personal_data, boxes_cell]


def _iter_label_cells(location: str, cells: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yields (attribute, cell) for each label in a row."""
    if "attribute" not in cells:
        for column, cell in cells.items():
            if column not in _RESERVED_COLUMNS:
                yield csv_files.unescape_formula(column), cell
    elif unexpected_columns := cells.keys() - _LONG_FORMAT_COLUMNS:
        raise ConnectorError(
            f"{location}: the column '{min(unexpected_columns)}' is not allowed with the column 'attribute'. Remove it."
        )
    elif cells["attribute"]:
        yield csv_files.normalize_column_name(cells["attribute"]), cells.get("label", cells.get("present", "1"))


def _parse_label(location: str, attribute: str, cell: str) -> bool | None:
    """Returns None for an unknown label."""
    if cell.lower() in _UNKNOWN_VALUES:
        return None
    is_present = csv_files.parse_bool(cell)
    if is_present is None:
        raise ConnectorError(
            f"{location}: '{cell}' under {attribute} is neither yes nor no. Use 1, 0 or an empty cell."
        )
    return is_present


def _parse_boxes(location: str, cells: dict[str, str]) -> dict[str, list[PixelBox]]:
    error_prefix = f"{location} has no valid box"
    box_cells = [cells.get(column, "") for column in _BOX_COLUMNS]
    if "attribute" in cells and any(box_cells):
        box = validate_content(PixelBox, [csv_files.parse_number(cell) for cell in box_cells], error_prefix)
        return {csv_files.normalize_column_name(cells["attribute"]): [box]}
    boxes_by_name = validate_content(_BoxesJson, cells.get("boxes") or "{}", error_prefix)
    return {csv_files.normalize_column_name(name): boxes for name, boxes in boxes_by_name.items()}
