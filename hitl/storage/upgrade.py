"""Brings a workspace's database to the latest format."""

import shutil

from hitl.core.errors import HitlError
from hitl.core.paths import WorkspacePaths
from hitl.storage.database import LATEST_VERSION, Database, PostgresDatabase
from scheduler.locks import try_acquire_lock

LOCK_TIMEOUT_SECONDS = 10


def upgrade_database(database: Database, paths: WorkspacePaths) -> None:
    """Migrates an older database under the write lock, after a snapshot of it if it is SQLite."""
    version = database.get_version()
    if version == LATEST_VERSION:
        return
    if not version:
        database.migrate()
        return
    with try_acquire_lock(paths.lock_file, timeout_seconds=LOCK_TIMEOUT_SECONDS) as is_locked:
        if database.get_version() == LATEST_VERSION:  # another process has migrated it
            return
        if not is_locked:
            raise HitlError(f"{paths.root} needs a migration, and another hitl is using it. Stop that one first.")
        if not isinstance(database, PostgresDatabase):
            delete_snapshot(paths)
            paths.snapshot_directory.mkdir()
            database.write_snapshot(paths.snapshot_directory / f"hitl-{version}.sqlite3")
        database.migrate()


def delete_snapshot(paths: WorkspacePaths) -> None:
    if paths.snapshot_directory.exists():
        shutil.rmtree(paths.snapshot_directory)
