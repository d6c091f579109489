"""Tracks whether stored images' files can be read: they may be moved, edited, deleted or unmounted at any time."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from itertools import chain
from pathlib import Path

from connectors.io.files import is_remote, resolve_path
from connectors.media.images import UnreadableImageError, compute_content_hash, read_image
from hitl.storage.database import Database, Session
from hitl.storage.repositories import source_files
from hitl.storage.repositories.path_history import record_move
from hitl.storage.repositories.rounds import get_latest_round
from hitl.storage.repositories.source_files import StoredFile

RELOCATION_ADVICE = "Their labels are kept. If the files have moved, run `hitl relocate OLD_DIRECTORY NEW_DIRECTORY`."
REMOTE_THREAD_COUNT = 16

log = logging.getLogger(__name__)


class FileError(StrEnum):
    """The values of `SourceFile.error` that do not come from the decoder. They are stored."""

    MISSING = "moved or changed since it was added, or unreadable"
    CHANGED = "changed since it was added: add it again"
    ERASED = "it was erased with `hitl forget`, and stays out"


def read_stat_signature(path: Path) -> str:
    """Returns the file's size and modification time, or "" if it cannot be reached."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime}"


def holds_image(file: StoredFile) -> bool:
    """Whether the file on disk still has its image's content. A file with an unchanged signature is not hashed."""
    path = resolve_path(file.path)
    stat_signature = read_stat_signature(path)
    if not stat_signature:
        return False
    if stat_signature == file.stat_signature and not file.error:
        return True
    try:
        return compute_content_hash(path) == file.content_hash
    except OSError, UnreadableImageError:
        return False


def find_valid_paths(files: Sequence[StoredFile]) -> dict[int, list[str]]:
    """Returns, by image id, the paths among `files` that hold their image now."""
    local_files = [file for file in files if not is_remote(file.path)]
    remote_files = [file for file in files if is_remote(file.path)]
    valid_paths = defaultdict(list)
    with ThreadPoolExecutor(REMOTE_THREAD_COUNT) as executor:
        results = chain(map(holds_image, local_files), executor.map(holds_image, remote_files))
        for file, is_valid in zip(local_files + remote_files, results, strict=True):
            if is_valid:
                valid_paths[file.image_id].append(file.path)
    return dict(valid_paths)


def mark_unavailable(database: Database, image_ids: Sequence[int]) -> None:
    """Unlinks the files of images that failed to load, and the missing files in their directories.

    The images keep their labels and features, and `recover_files` links them again.
    """
    with database.read_transaction() as session:
        failed_paths = source_files.list_linked_paths(session, image_ids)
    if not failed_paths:
        return
    directories = {_find_existing_parent(path) for path in failed_paths if not is_remote(path)}
    missing_paths = set(failed_paths)
    for directory in directories:
        with database.read_transaction() as session:
            linked_paths = source_files.list_paths_under(session, directory, linked_only=True)
        missing_paths.update(path for path in linked_paths if not read_stat_signature(resolve_path(path)))
    with database.write_transaction() as session:
        source_files.clear_stat_signatures(session, failed_paths)  # so they must decode before they are linked again
        source_files.unlink_files(session, missing_paths, FileError.MISSING)
    log.warning(
        "%d image files are unavailable, such as %s. %s", len(missing_paths), failed_paths[0], RELOCATION_ADVICE
    )


def recover_files(database: Database) -> int:
    """Relinks the unavailable files that hold their image again, and returns their count."""
    with database.read_transaction() as session:
        files = source_files.list_unavailable_files(session)
    updates = [(file, values) for file in files if (values := _recheck_file(file))]
    if not updates:
        return 0
    with database.write_transaction() as session:
        for file, values in updates:
            source_files.update_unavailable_file(session, file, values)
        invalidate_pool_signature(session)
    recovered_count = sum("image_id" in values for _, values in updates)
    if recovered_count:
        log.info("%d image files are available again", recovered_count)
    return recovered_count


def invalidate_pool_signature(session: Session) -> None:
    """Lets a round start for a queue that is under half full, since there are candidates again."""
    if latest_round := get_latest_round(session):
        latest_round.pool_signature = ""


def delete_stale_paths(database: Database, new_paths: Mapping[int, str]) -> None:
    """Deletes the paths that no longer hold their image. `new_paths` has a path just read for each image id."""
    with database.read_transaction() as session:
        files = source_files.list_files_of_images(session, new_paths)
    other_files = [file for file in files if file.path != new_paths[file.image_id] and not _is_unread(file)]
    stale_files = [file for file in other_files if not holds_image(file)]
    if not stale_files:
        return
    with database.write_transaction() as session:
        for file in stale_files:
            record_move(session, file.path, new_paths[file.image_id])
        invalidate_pool_signature(session)


def _is_unread(file: StoredFile) -> bool:
    return not file.stat_signature and not file.error


def _find_existing_parent(path: str) -> str:
    return str(next((parent for parent in Path(path).parents if read_stat_signature(parent)), path))


def _recheck_file(file: StoredFile) -> dict[str, object] | None:
    """Returns an unavailable file's new column values, if any."""
    path = resolve_path(file.path)
    stat_signature = read_stat_signature(path)
    if not stat_signature:
        return None
    linked_values: dict[str, object] = {
        "image_id": file.image_id,
        "last_image_id": None,
        "error": None,
        "stat_signature": stat_signature,
    }
    if stat_signature == file.stat_signature and file.error in (FileError.MISSING, FileError.CHANGED):
        return linked_values if file.error == FileError.MISSING else None
    try:
        content_hash = read_image(path, min_side=128).content_hash
    except UnreadableImageError:
        return None
    if content_hash == file.content_hash:
        return linked_values
    return {"error": FileError.CHANGED, "stat_signature": stat_signature}
