"""Writes labels, votes, scores and models out of the workspace."""

from pathlib import Path

from hitl.context import WorkspaceContext
from hitl.core.names import parse_choice
from hitl.core.paths import PathLike
from hitl.export.exporter import ExportFormat, write_export
from hitl.export.model_bundle import write_bundle
from hitl.export.output_paths import check_output_path
from hitl.pipeline import commands
from hitl.schemas.results import ExportResult


def export_data(
    context: WorkspaceContext, format_name: str, output_path: PathLike, include_missing: bool
) -> ExportResult:
    export_format = parse_choice("format", format_name, ExportFormat)
    path = prepare_output_path(context, output_path)
    if export_format is ExportFormat.MODEL:
        return write_bundle(context, path)
    if export_format is ExportFormat.SCORES:
        commands.run_command(context, commands.SCORE, {})
    return write_export(context, export_format, path, include_missing)


def prepare_output_path(context: WorkspaceContext, output_path: PathLike) -> Path:
    """Returns the validated absolute path, after erasing expired images so that they are not written out."""
    path = Path(output_path).expanduser().resolve()
    check_output_path(context, path)
    commands.erase_expired(context)
    return path
