"""The registry of label file formats."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import connectors.formats
from connectors.formats import BUILT_IN_FORMATS, Dataset, DatasetFormat
from hitl.core.plugins import PluginRegistry
from hitl.taxonomy import Taxonomy

DATASET_FORMATS: PluginRegistry[DatasetFormat] = PluginRegistry("hitl.dataset_formats", DatasetFormat, BUILT_IN_FORMATS)


def is_label_file(path: Path, format_references: Sequence[str] = ()) -> bool:
    """`format_references` is the setting `components.dataset_formats`."""
    return connectors.formats.is_label_file(path, _load_formats(tuple(format_references)))


def read_dataset(path: Path, taxonomy: Taxonomy, format_references: Sequence[str] = ()) -> Dataset:
    """Reads `path` in the first format that detects it. `format_references` are tried before the built-in ones."""

    def is_known_attribute(name: str) -> bool:
        return taxonomy.find(name) is not None

    return connectors.formats.read_dataset(path, is_known_attribute, _load_formats(tuple(format_references)))


@cache
def _load_formats(format_references: tuple[str, ...]) -> tuple[DatasetFormat, ...]:
    return tuple(DATASET_FORMATS.load(reference) for reference in (*format_references, *BUILT_IN_FORMATS))
