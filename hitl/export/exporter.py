"""Writes a label, vote or score export as one file."""

import logging
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

from connectors.formats.coco import format_coco
from connectors.formats.label_table import format_label_table
from connectors.io.csv_files import format_csv
from connectors.io.files import write_atomically
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.datasets.availability import RELOCATION_ADVICE, find_valid_paths
from hitl.export.labels import build_dataset
from hitl.export.scores import build_score_table
from hitl.export.votes import build_vote_table
from hitl.schemas.audit import AuditAction
from hitl.schemas.results import ExportResult
from hitl.storage.database import Session
from hitl.storage.erasure_ledger import ErasureLedger
from hitl.storage.repositories.audit import record_export
from hitl.storage.repositories.images import get_content_hashes
from hitl.storage.repositories.source_files import list_stored_files

log = logging.getLogger(__name__)


class ExportFormat(StrEnum):
    COCO = "coco"
    CSV = "csv"
    VOTES = "votes"
    SCORES = "scores"
    MODEL = "model"  # a directory, which `model_bundle` writes


def write_export(
    context: WorkspaceContext, export_format: ExportFormat, output_path: Path, include_missing: bool = False
) -> ExportResult:
    """Each exported path holds its image. With `include_missing`, an image with no file is named by its hash."""
    is_json = export_format == ExportFormat.COCO
    if output_path.is_dir():
        example_path = output_path / f"{export_format}.{'json' if is_json else 'csv'}"
        raise HitlError(f"{output_path} is a directory. Name a file, such as {example_path}.")
    with context.database.read_transaction() as session:
        stored_files = list_stored_files(session)
        content_hashes = get_content_hashes(session)
    paths = {image_id: valid_paths[0] for image_id, valid_paths in find_valid_paths(stored_files).items()}
    if include_missing:
        paths = content_hashes | paths
    with context.database.read_transaction() as session:
        text, row_count = _format_export(session, context, export_format, paths)
    record_export(context.database, AuditAction(f"export {export_format}"), output_path)
    write_atomically(output_path, text.encode("utf-8" if is_json else "utf-8-sig", errors="replace"))
    missing_count = 0 if export_format == ExportFormat.VOTES else len(content_hashes.keys() - paths.keys())
    if missing_count:
        log.warning(
            "%d images have no file and are left out; --include-missing names them by hash. %s",
            missing_count,
            RELOCATION_ADVICE,
        )
    return ExportResult(str(export_format), str(output_path), row_count, missing_count)


def _format_export(
    session: Session, context: WorkspaceContext, export_format: ExportFormat, paths: Mapping[int, str]
) -> tuple[str, int]:
    """Returns the file's text, and its number of images or votes."""
    match export_format:
        case ExportFormat.COCO | ExportFormat.CSV:
            dataset = build_dataset(session, context.taxonomy, paths)
            format_dataset = format_coco if export_format == ExportFormat.COCO else format_label_table
            return format_dataset(dataset), len(dataset.images)
        case ExportFormat.VOTES:
            header, rows = build_vote_table(session, ErasureLedger(context.paths.erasure_directory), paths)
        case ExportFormat.SCORES:
            header, rows = build_score_table(session, context.taxonomy, paths)
        case _:
            raise ValueError(f"export_format must be a single-file format, got '{export_format}'.")
    return format_csv(header, rows), len(rows)
