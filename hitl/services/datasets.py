"""Adds images and labels, and follows moved files."""

from collections.abc import Sequence
from pathlib import Path

from hitl.context import WorkspaceContext
from hitl.core.paths import PathLike
from hitl.datasets.paths import resolve_stored_path
from hitl.pipeline import commands
from hitl.schemas.results import AddResult, RelocationResult
from hitl.services.input_paths import resolve_existing_path, resolve_existing_paths
from hitl.storage.repositories.images import count_images
from hitl.storage.repositories.rows import count_rows
from hitl.storage.repositories.source_files import count_unread_files
from hitl.storage.tables import Prediction


def add_paths(context: WorkspaceContext, paths: Sequence[PathLike], skip_missing: bool = False) -> AddResult:
    absolute_paths = [str(path) for path in resolve_existing_paths(paths)]
    return commands.run_command(context, commands.ADD, {"paths": absolute_paths, "skip_missing": skip_missing})


def relocate_directory(context: WorkspaceContext, old_directory: PathLike, new_directory: PathLike) -> RelocationResult:
    resolve_existing_path(new_directory)
    directories = [str(resolve_stored_path(directory, Path.cwd())) for directory in (old_directory, new_directory)]
    return commands.run_command(context, commands.RELOCATE, {"directories": directories})


def get_import_progress(context: WorkspaceContext) -> tuple[int, int]:
    """Returns the number of scored images, and the number of stored images and unread files."""
    with context.database.read_transaction() as session:
        return count_rows(session, Prediction), count_images(session) + count_unread_files(session)
