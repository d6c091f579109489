"""File type checks and validation that the label file formats share."""

import json
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from connectors.errors import ConnectorError, describe_validation_error
from connectors.formats.base import PixelBox
from connectors.io.csv_files import iter_rows

_TEXT_SAMPLE_BYTES = 1000
_SAMPLE_ROW_COUNT = 20


class LenientModel(BaseModel):
    """Accepts numbers as strings, and strips whitespace."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)


def is_json_file(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file()


def is_delimited_file(path: Path) -> bool:
    """A .txt file counts only if it lists JSON files or is tab-separated, which excludes free-form notes."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".tsv", ".txt") or not path.is_file():
        return False
    if suffix != ".txt":
        return True
    with path.open("rb") as file:
        prefix = file.read(_TEXT_SAMPLE_BYTES)
    return b".json" in prefix or b"\t" in prefix


def sample_cells(path: Path) -> list[str]:
    """Returns the non-empty cells of the first rows in lowercase, or none if `path` is not a valid delimited file."""
    if not is_delimited_file(path):
        return []
    try:
        return [cell.lower() for _, cells in islice(iter_rows(path), _SAMPLE_ROW_COUNT) for cell in cells if cell]
    except ConnectorError:
        return []


def read_json_text(path: Path, max_bytes: int = -1) -> str:
    """Decodes a JSON file, or its first `max_bytes`, without parsing it."""
    with path.open("rb") as file:
        content = file.read(max_bytes)
    return content.decode(json.detect_encoding(content), errors="replace")


def load_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ConnectorError(f"{path} is not valid JSON in UTF-8: {error}.") from None


def validate_content(expected_type: Any, content: object, error_prefix: str) -> Any:
    """Returns `content` as `expected_type`, or raises a `ConnectorError` that starts with `error_prefix`."""
    try:
        return TypeAdapter(expected_type).validate_python(content)
    except ValidationError as error:
        raise ConnectorError(f"{error_prefix}: {describe_validation_error(error)}.") from None


def compute_bounding_box(xs: Sequence[float], ys: Sequence[float]) -> PixelBox:
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
