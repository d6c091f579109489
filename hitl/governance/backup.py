"""A workspace as one ZIP file. A backup blocks nothing, and a restore brings back nothing that was erased since."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from connectors.io import sqlite
from connectors.io.files import open_atomic
from connectors.labelstudio import server
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.core.paths import SETTINGS_FILE_NAME, WorkspacePaths
from hitl.governance.erasure_cleanup import has_pending_erasures
from hitl.governance.erasure_targets import ErasureTargets
from hitl.governance.row_deletion import delete_image_rows, delete_rater_rows, get_rater_tag
from hitl.raters.accounts import BUILT_IN_SERVER
from hitl.schemas.audit import AuditAction
from hitl.storage.database import Database, PostgresDatabase, copy_database
from hitl.storage.erasure_ledger import ErasureLedger
from hitl.storage.repositories.audit import record_export
from hitl.storage.repositories.erasures import mark_projects_restored
from hitl.storage.repositories.images import iter_image_hashes
from hitl.storage.repositories.rows import list_rows
from hitl.storage.repositories.source_files import list_paths_without_image
from hitl.storage.tables import Rater


def write_backup(context: WorkspaceContext, output_path: Path, include_features: bool) -> None:
    """The workspace's database is copied before the server's, which then has every task and annotation it names."""
    paths = context.paths
    if output_path.is_dir() or paths.root in output_path.parents:
        raise HitlError(f"Name a file outside the workspace for the backup, and not {output_path}.")
    if has_pending_erasures(context):
        raise HitlError("An erasure is in progress. Wait for it, or finish it with `hitl forget`.")
    ErasureLedger(paths.erasure_directory).ensure_key()  # so that later erasures can be applied to this backup
    record_export(context.database, AuditAction.BACKUP, output_path)
    snapshot_writers: dict[Path, Callable[[Path], None]] = {paths.database_file: context.database.write_snapshot}
    server_database = paths.label_studio_directory / server.DATABASE_FILE_NAME
    if server_database.exists():
        snapshot_writers[server_database] = partial(sqlite.write_snapshot, server_database)
    with open_atomic(output_path) as file, ZipFile(file, "w", strict_timestamps=False) as archive:
        for database_path, write_snapshot in snapshot_writers.items():
            with tempfile.NamedTemporaryFile(dir=output_path.parent, prefix=".", suffix=".part") as snapshot:
                write_snapshot(Path(snapshot.name))
                archive.write(snapshot.name, database_path.relative_to(paths.root), ZIP_DEFLATED, compresslevel=1)
        for path in _iter_backup_files(paths, include_features):
            archive.write(path, path.relative_to(paths.root))


def restore_backup(backup_path: Path, paths: WorkspacePaths, erasure_directory: Path | None) -> None:
    """Creates the workspace atomically. What was erased since becomes a pending erasure, which `erase` finishes.

    Args:
        erasure_directory: The lost workspace's receipts, if this machine's cache does not have them.
    """
    if paths.root.exists() and any(paths.root.iterdir()):
        raise HitlError(f"{paths.root} holds files. Restore into a new directory with -w, or move that one away.")
    if erasure_directory and not (erasure_directory / "key").is_file():
        raise HitlError(f"{erasure_directory} is not a workspace's `erased` directory.")
    paths.root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=paths.root.parent, prefix=".restoring-") as temporary_directory:
        staging_paths = WorkspacePaths(Path(temporary_directory, "workspace"))
        _extract_archive(backup_path, staging_paths)
        backup_database = Database(staging_paths.database_file.replace(Path(temporary_directory, "saved")))
        backup_database.migrate()
        ledger = ErasureLedger(staging_paths.erasure_directory)
        if erasure_directory:
            ledger.import_receipts(erasure_directory)
        ledger.import_receipts(ledger.mirror_directory)
        context = WorkspaceContext.open(staging_paths)
        if isinstance(context.database, PostgresDatabase):
            context.database.migrate()
            copy_database(backup_database, context.database)
        else:
            backup_database.write_snapshot(staging_paths.database_file)
        _reapply_erasures(context)
        staging_paths.root.replace(paths.root)


def _iter_backup_files(paths: WorkspacePaths, include_features: bool) -> Iterator[Path]:
    """Yields every file to archive, except the databases."""
    files = [
        paths.settings_file,
        paths.taxonomy_file,
        paths.password_file,
        paths.label_studio_directory / "password",
        paths.label_studio_directory / ".env",
    ]
    yield from filter(Path.exists, files)
    directories = [paths.models_directory, paths.profiles_directory, paths.erasure_directory]
    if include_features:
        directories.append(paths.features_directory)
    for directory in directories:
        yield from (path for path in sorted(directory.rglob("*")) if path.is_file() and path.suffix != ".part")


def _extract_archive(backup_path: Path, paths: WorkspacePaths) -> None:
    paths.root.mkdir(mode=0o700)
    try:
        with ZipFile(backup_path) as archive:
            archive.extractall(paths.root)
    except BadZipFile as error:
        raise HitlError(f"{backup_path} is damaged, or no backup: {error}.") from None
    if not (paths.settings_file.exists() and paths.database_file.exists()):
        raise HitlError(f"{backup_path} is not a backup: it lacks {SETTINGS_FILE_NAME} or the database.")


def _reapply_erasures(context: WorkspaceContext) -> None:
    ledger = ErasureLedger(context.paths.erasure_directory)
    with context.database.write_transaction() as session:
        content_hashes = {
            content_hash
            for _, content_hash, pixel_hash in iter_image_hashes(session)
            if content_hash in ledger or pixel_hash in ledger
        }
        paths = {path for path in list_paths_without_image(session) if path in ledger}
        delete_image_rows(session, ledger, ErasureTargets(content_hashes, paths))
        for rater in list_rows(session, Rater):
            if get_rater_tag(rater) in ledger:
                delete_rater_rows(session, ledger, rater)
        mark_projects_restored(session, excluded_server=BUILT_IN_SERVER)
