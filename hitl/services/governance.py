"""Erasure, backups and the audit log."""

from collections.abc import Sequence
from pathlib import Path

from hitl.context import WorkspaceContext
from hitl.core.paths import PathLike, WorkspacePaths
from hitl.governance import backup
from hitl.governance.erasure import preview_erasure
from hitl.governance.erasure_targets import ErasureRequest
from hitl.pipeline import commands
from hitl.schemas.audit import AuditLogEntry
from hitl.schemas.results import ErasureResult
from hitl.services.exports import prepare_output_path
from hitl.services.input_paths import resolve_existing_path
from hitl.services.workspaces import open_workspace
from hitl.storage.repositories import audit


def erase_data(
    context: WorkspaceContext,
    names: Sequence[PathLike],
    rater_names: Sequence[str] = (),
    *,
    everywhere: bool = False,
    dry_run: bool = False,
) -> ErasureResult:
    """`names` are paths of images or directories, content hashes, or .txt lists of those."""
    request = ErasureRequest(
        names=[str(name) for name in names],
        base_directory=str(Path.cwd()),
        rater_names=list(rater_names),
        everywhere=everywhere,
    )
    if dry_run:
        return preview_erasure(context, request)
    return commands.run_command(context, commands.ERASE, request.to_stored())


def write_backup(context: WorkspaceContext, output_path: PathLike, include_features: bool) -> Path:
    path = prepare_output_path(context, output_path)
    backup.write_backup(context, path, include_features)
    return path


def restore_workspace(backup_file: PathLike, directory: PathLike, erasure_directory: PathLike | None) -> None:
    """Unpacks a backup into `directory`, and erases from it what has been erased or has expired since."""
    paths = WorkspacePaths(Path(directory).resolve())
    ledger_directory = Path(erasure_directory) if erasure_directory else None
    backup.restore_backup(resolve_existing_path(backup_file), paths, ledger_directory)
    erase_data(open_workspace(directory), [])


def list_audit_log(context: WorkspaceContext) -> list[AuditLogEntry]:
    with context.database.read_transaction() as session:
        return audit.list_audit_log(session)
