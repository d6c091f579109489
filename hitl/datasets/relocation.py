"""Points stored paths at a directory's new location."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import batched

from connectors.io.files import resolve_path
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.core.progress import show_progress
from hitl.datasets.availability import holds_image, invalidate_pool_signature, read_stat_signature
from hitl.schemas.results import RelocationResult
from hitl.storage.database import Database
from hitl.storage.repositories.path_history import delete_files, record_move
from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT
from hitl.storage.repositories.source_files import get_any_path, list_paths_without_image, list_stored_files
from hitl.storage.tables import SourceFile


def relocate_files(context: WorkspaceContext, old_directory: str, new_directory: str) -> RelocationResult:
    """Moves each path under `old_directory` whose image is at the same relative path under `new_directory`."""
    old_directory = old_directory.rstrip("/")
    new_directory = new_directory.rstrip("/")
    if old_directory == new_directory:
        raise HitlError(f"The old and the new directory are both {new_directory}.")
    with context.database.read_transaction() as session:
        files = list_stored_files(session, old_directory)
        unread_paths = list_paths_without_image(session, old_directory)
        example_path = get_any_path(session)
    if not files and not unread_paths:
        example = f" Stored paths look like {example_path}." if example_path else ""
        raise HitlError(f"No stored path is in {old_directory}.{example}")

    def translate_path(path: str) -> str:
        return new_directory + path.removeprefix(old_directory)

    moves: dict[str, SourceFile] = {}
    missing_paths = []
    with show_progress("Checking files", len(files)) as advance:
        for file in files:
            new_path = translate_path(file.path)
            if holds_image(replace(file, path=new_path)):
                stat_signature = read_stat_signature(resolve_path(new_path))
                moves[file.path] = SourceFile(path=new_path, stat_signature=stat_signature, image_id=file.image_id)
            else:
                missing_paths.append(file.path)
            advance(1)
    for path in unread_paths:
        if read_stat_signature(resolve_path(translate_path(path))):
            moves[path] = SourceFile(path=translate_path(path))
    _store_moves(context.database, moves)
    return RelocationResult(len(moves), missing_paths)


def _store_moves(database: Database, moves: Mapping[str, SourceFile]) -> None:
    """`moves` has each old path's new row. One path's new location may be another's old one."""
    with database.write_transaction() as session:
        for old_path, file in moves.items():
            record_move(session, old_path, file.path)
        for batch in batched(moves.values(), MAX_PARAMETER_COUNT):
            delete_files(session, [file.path for file in batch])
            session.add_all(batch)
        invalidate_pool_signature(session)
