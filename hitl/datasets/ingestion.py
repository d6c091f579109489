"""Adds the paths that the user names: images, directories and label files."""

from collections.abc import Sequence
from itertools import batched, chain
from pathlib import Path

from connectors.formats import LabeledImage
from hitl.context import WorkspaceContext
from hitl.datasets.formats import is_label_file
from hitl.datasets.image_import import import_images, register_files
from hitl.datasets.label_files import read_label_file
from hitl.datasets.label_import import check_images_exist, find_attributes_without_negatives, import_labels
from hitl.datasets.paths import expand_paths
from hitl.schemas.results import AddResult
from hitl.storage.erasure_ledger import ErasureLedger

BATCH_SIZE = 20_000  # files whose rows are held in memory


def ingest_paths(context: WorkspaceContext, paths: Sequence[Path], skip_missing: bool = False) -> AddResult:
    """Imports label files and images. It encodes nothing."""
    unread_paths, result = register_paths(context, paths, skip_missing)
    for batch in batched(unread_paths, BATCH_SIZE):
        result += import_images(context, batch)
    return result


def register_paths(
    context: WorkspaceContext, paths: Sequence[Path], skip_missing: bool = False
) -> tuple[list[str], AddResult]:
    """Imports the label files, registers the other files, and returns those of them that are unread.

    Every path and label file is validated before anything is stored.

    Args:
        skip_missing: Rejects a label file's missing images one by one, instead of raising `HitlError`.
    """
    entries_by_file = _read_label_files(context, paths)
    if not skip_missing:
        for entries in entries_by_file.values():
            check_images_exist(context.database, entries)
    image_paths = expand_paths(path for path in paths if path not in entries_by_file)
    result = AddResult()
    for path, entries in entries_by_file.items():
        result += import_labels(context, entries, path.name)
    all_entries = chain.from_iterable(entries_by_file.values())
    result.without_negatives = find_attributes_without_negatives(context.database, all_entries)
    unread_paths, registration_result = register_files(context.database, image_paths)
    return unread_paths, result + registration_result


def _read_label_files(context: WorkspaceContext, paths: Sequence[Path]) -> dict[Path, list[LabeledImage]]:
    """Omits the entries whose image was erased and whose file is gone."""
    ledger = ErasureLedger(context.paths.erasure_directory)
    format_references = context.settings.components.dataset_formats
    entries_by_file = {}
    for path in paths:
        if is_label_file(path, format_references):
            entries = read_label_file(path, context.taxonomy, format_references)
            entries_by_file[path] = [entry for entry in entries if entry.path not in ledger or entry.path.exists()]
    return entries_by_file
