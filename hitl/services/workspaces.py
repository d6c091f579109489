"""Creates and opens workspaces."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from connectors.io.files import resolve_path, write_atomically
from hitl.config import render_settings_template
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.core.paths import PathLike, WorkspacePaths
from hitl.datasets.attribute_renames import synchronize_attributes
from hitl.datasets.label_files import infer_taxonomy
from hitl.export.model_bundle import create_bundle_context
from hitl.services.input_paths import resolve_existing_paths
from hitl.storage.database import Database
from hitl.storage.upgrade import upgrade_database
from hitl.taxonomy import Taxonomy, load_taxonomy, serialize_taxonomy


def open_workspace(directory: PathLike) -> WorkspaceContext:
    """Migrates the database if it is older, and applies attribute renames from the taxonomy file."""
    paths = WorkspacePaths(Path(directory).resolve())
    if not paths.settings_file.is_file():
        raise HitlError(f"There is no workspace in {directory}. Create one with `hitl init`, or name another with -w.")
    if paths.database_file.exists():  # before the settings, which a newer release may have made invalid for this one
        upgrade_database(Database(paths.database_file), paths)
    context = WorkspaceContext.open(paths)
    upgrade_database(context.database, paths)
    synchronize_attributes(context)
    return context


def create_workspace(directory: PathLike, taxonomy: PathLike | Taxonomy) -> None:
    """Writes the taxonomy and the settings template into a new or empty `directory`."""
    paths = WorkspacePaths(Path(directory).resolve())
    if paths.settings_file.exists():
        raise HitlError(f"{directory} is a workspace already. To change its attributes, edit {paths.taxonomy_file}.")
    if not isinstance(taxonomy, Taxonomy):
        taxonomy = load_taxonomy(taxonomy)
    if paths.root.exists() and any(paths.root.iterdir()):
        raise HitlError(f"{directory} holds other files. Name a new or empty directory for the workspace with -w.")
    paths.root.mkdir(parents=True, exist_ok=True)
    paths.root.chmod(0o700)
    write_atomically(paths.taxonomy_file, serialize_taxonomy(taxonomy).encode())
    write_atomically(paths.settings_file, render_settings_template().encode())


def ensure_workspace(directory: PathLike, input_paths: Sequence[PathLike]) -> None:
    """Creates the workspace if there is none, with the taxonomy that the label files among `input_paths` imply."""
    if not WorkspacePaths(Path(directory)).settings_file.exists():
        create_workspace(directory, infer_taxonomy(resolve_existing_paths(input_paths)))


@contextmanager
def open_temporary_workspace(model_directory: PathLike | None) -> Iterator[WorkspaceContext]:
    """Yields a context in a temporary directory, with an exported model or with gdpr24's zero-shot prompts."""
    bundle_directory = resolve_path(model_directory) if model_directory else None
    with tempfile.TemporaryDirectory() as directory:
        yield create_bundle_context(WorkspacePaths(Path(directory)), bundle_directory)
