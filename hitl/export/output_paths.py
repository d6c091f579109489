"""Keeps exports, reports and backups from overwriting images and workspaces."""

from pathlib import Path

from connectors.media.images import UnreadableImageError, open_image
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.core.paths import SETTINGS_FILE_NAME, WorkspacePaths
from hitl.storage.repositories.source_files import get_source_file


def check_output_path(context: WorkspaceContext, path: Path) -> None:
    """Raises `HitlError` if `path`, which is resolved, is an image file or is reserved by any workspace."""
    for directory in path.parents:
        if (directory / SETTINGS_FILE_NAME).is_file() and WorkspacePaths(directory).is_reserved(path):
            raise HitlError(f"{path} belongs to the workspace {directory}. Name another output path.")
    with context.database.read_transaction() as session:
        file = get_source_file(session, path)
    is_stored_image = file is not None and bool(file.image_id or file.last_image_id)
    if is_stored_image or _is_image_file(path):
        raise HitlError(f"{path} is an image, and would be overwritten. Name another output path.")


def _is_image_file(path: Path) -> bool:
    try:
        with open_image(path):
            return True
    except UnreadableImageError:
        return False
