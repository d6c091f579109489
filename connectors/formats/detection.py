"""Selects a label file's format by its suffix and structure."""

import pkgutil
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from connectors.errors import ConnectorError
from connectors.formats.base import Dataset, DatasetFormat

# In detection order. The last two are fallbacks, which accept any JSON file and any delimited text file.
BUILT_IN_FORMATS = {
    "vispr": "connectors.formats.vispr:VisprFormat",
    "label_studio": "connectors.formats.labelstudio_export:LabelStudioFormat",
    "coco": "connectors.formats.coco:CocoFormat",
    "csv": "connectors.formats.label_table:LabelTableFormat",
}


def is_label_file(path: Path, formats: Sequence[DatasetFormat] | None = None) -> bool:
    """Returns whether one of `formats` (default: the built-in ones) detects `path`, which may be a directory."""
    if formats is None:
        formats = _load_built_in_formats()
    # In reverse order the fallbacks come first, and they do not parse the file.
    return any(dataset_format.detect(path) for dataset_format in reversed(formats))


def read_dataset(
    path: Path,
    is_known_attribute: Callable[[str], bool] = lambda name: False,
    formats: Sequence[DatasetFormat] | None = None,
) -> Dataset:
    """Reads `path` with the first of `formats` (default: the built-in ones) that detects it."""
    if formats is None:
        formats = _load_built_in_formats()
    for dataset_format in formats:
        if dataset_format.detect(path):
            return dataset_format.read(path, is_known_attribute)
    if not path.exists():
        raise ConnectorError(f"The label file {path} does not exist.")
    raise ConnectorError(f"{path} is not a label file in a supported format.")


@cache
def _load_built_in_formats() -> tuple[DatasetFormat, ...]:
    return tuple(pkgutil.resolve_name(reference)() for reference in BUILT_IN_FORMATS.values())
