"""Operations on whole SQLite files, which other processes may have open."""

import sqlite3
from contextlib import closing
from pathlib import Path

from connectors.errors import ConnectorError

_BUSY_TIMEOUT_SECONDS = 120


def write_snapshot(source: Path, output: Path) -> None:
    """Writes a consistent copy of `source` without free pages. `output` must be missing or empty."""
    _execute_statement(source, "VACUUM INTO ?", str(output))


def purge_deleted_pages(path: Path) -> None:
    """Removes all remnants of deleted rows from the database file and its write-ahead log."""
    _execute_statement(path, "VACUUM")
    is_busy = _execute_statement(path, "PRAGMA wal_checkpoint(TRUNCATE)")[0]
    if is_busy:
        raise ConnectorError(f"Another program keeps {path} open, so its write-ahead log cannot be emptied. Close it.")


def _execute_statement(path: Path, statement: str, *parameters: str) -> tuple[object, ...]:
    """Returns the first result row, or an empty tuple."""
    try:
        with closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None)) as connection:
            return tuple(connection.execute(statement, parameters).fetchone() or ())
    except sqlite3.Error as error:
        raise ConnectorError(f"{path}: {error}.") from error
