"""Connections, transactions and migrations, on SQLite or PostgreSQL.

Outside `hitl.storage`, a `Session` serves only for rows by primary key: `get`, `get_one`, `add`, `add_all`, `merge`,
`delete` and `flush`. Every query is a repository function.
"""

import sqlite3
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Connection, Engine, event, inspect, make_url, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.pool import NullPool
from sqlmodel import Session, SQLModel, create_engine

from connectors.io import sqlite
from hitl.core.errors import HitlError
from hitl.storage import tables  # noqa: F401  (fills the metadata)

if TYPE_CHECKING:
    from alembic.config import Config

__all__ = ["LATEST_VERSION", "Database", "PostgresDatabase", "Session", "copy_database", "create_alembic_config"]

# Alembic's `ScriptDirectory` has this too, but importing Alembic would slow down every command. A test compares them.
LATEST_VERSION = "0003"

_CORRUPTION_REMEDY = "Restore a backup with `hitl restore`."
_DISK_REMEDY = "Check that the disk has free space and is writable. No stored data is lost."
_REMEDIES = {
    "SQLITE_CORRUPT": _CORRUPTION_REMEDY,
    "SQLITE_NOTADB": _CORRUPTION_REMEDY,
    "SQLITE_FULL": _DISK_REMEDY,
    "SQLITE_IOERR": _DISK_REMEDY,
    "SQLITE_CANTOPEN": _DISK_REMEDY,
    "SQLITE_READONLY": _DISK_REMEDY,
}


class Database:
    """A database in one SQLite file. It can be pickled."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # The driver's own transactions are off, so that `_begin_sqlite_transaction` starts them.
        options = {"timeout": 120, "isolation_level": None}
        self.engine = create_engine(URL.create("sqlite", database=str(path)), connect_args=options, poolclass=NullPool)
        event.listen(self.engine, "connect", _configure_sqlite)
        event.listen(self.engine, "begin", _begin_sqlite_transaction)
        event.listen(self.engine, "handle_error", self._translate_error)

    def __reduce__(self) -> tuple[Any, ...]:
        return Database, (self._path,)

    @contextmanager
    def read_transaction(self) -> Iterator[Session]:
        """Yields a consistent view, which blocks no other transaction."""
        with Session(self.engine, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def write_transaction(self) -> Iterator[Session]:
        """Yields a transaction that blocks other writers, so it must span neither computation nor HTTP."""
        with Session(self.engine.execution_options(writes=True), expire_on_commit=False) as session, session.begin():
            yield session

    def purge_deleted_pages(self) -> None:
        """Removes deleted rows' bytes from the file and its journal."""
        sqlite.purge_deleted_pages(self._path)

    def check_integrity(self) -> list[str]:
        """Returns a description of each corruption or broken foreign key."""
        with self.engine.connect() as connection:
            rows = [
                *connection.exec_driver_sql("PRAGMA integrity_check"),
                *connection.exec_driver_sql("PRAGMA foreign_key_check"),
            ]
        return [" ".join(map(str, row)) for row in rows if row[0] != "ok"]

    def write_snapshot(self, output_path: Path) -> None:
        """Copies a consistent state into a new or empty SQLite file."""
        sqlite.write_snapshot(self._path, output_path)

    def get_version(self) -> str:
        """Returns the schema's revision, or "" for a new database."""
        with self.engine.connect() as connection:
            if not inspect(connection).has_table("alembic_version"):
                return ""
            version: str = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if version > LATEST_VERSION:
            raise HitlError("This workspace was made by a newer hitl. Upgrade hitl to open it.")
        return version

    def migrate(self) -> None:
        """Upgrades the schema in one transaction, which is rolled back if it loses rows or breaks a foreign key."""
        if self.get_version() == LATEST_VERSION:
            return
        from alembic import command

        with self._begin_migration() as connection:
            row_counts = _count_rows(connection)
            violation_count = self._count_foreign_key_violations(connection)
            command.upgrade(create_alembic_config(connection), "head")
            _check_row_counts(row_counts, _count_rows(connection))
            if self._count_foreign_key_violations(connection) > violation_count:
                raise HitlError("The workspace's migration broke a foreign key, and was rolled back.")

    @contextmanager
    def _begin_migration(self) -> Iterator[Connection]:
        with self.engine.connect().execution_options(writes=True) as connection:
            # Alembic alters a table by recreating it, and dropping the old one would cascade.
            connection.connection.cursor().execute("PRAGMA foreign_keys=OFF")
            with connection.begin():
                yield connection

    def _count_foreign_key_violations(self, connection: Connection) -> int:
        return len(connection.exec_driver_sql("PRAGMA foreign_key_check").all())

    def _translate_error(self, context: ExceptionContext) -> None:
        extended_name = getattr(context.original_exception, "sqlite_errorname", "")
        primary_name = "_".join(extended_name.split("_")[:2])
        if primary_name in _REMEDIES:
            raise HitlError(f"{self._path}: {context.original_exception}. {_REMEDIES[primary_name]}")


class PostgresDatabase(Database):
    """A database in one PostgreSQL schema. Writers are serialized as in SQLite, so the same code is right on both."""

    def __init__(self, url: str, schema: str) -> None:
        self._url = url
        self._schema = schema
        self.engine = _create_postgres_engine(url, schema)

    def __reduce__(self) -> tuple[Any, ...]:
        return PostgresDatabase, (self._url, self._schema)

    def purge_deleted_pages(self) -> None:
        table_names = ", ".join(f'"{name}"' for name in SQLModel.metadata.tables)
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql(f"VACUUM FULL ANALYZE {table_names}")  # planner statistics hold values too

    def check_integrity(self) -> list[str]:
        return []

    def write_snapshot(self, output_path: Path) -> None:
        target = Database(output_path)
        target.migrate()
        copy_database(self, target)

    @contextmanager
    def _begin_migration(self) -> Iterator[Connection]:
        with self.write_transaction() as session:
            session.connection().exec_driver_sql(f'CREATE SCHEMA IF NOT EXISTS "{self._schema}"')
            yield session.connection()

    def _count_foreign_key_violations(self, connection: Connection) -> int:
        return 0  # PostgreSQL enforces them during a migration


def copy_database(source: Database, target: Database) -> None:
    """Copies every row into an empty database of the same version."""
    with source.read_transaction() as source_session, target.write_transaction() as target_session:
        connection = target_session.connection()
        for table in SQLModel.metadata.sorted_tables:
            result = source_session.connection().execute(table.select().execution_options(yield_per=5000))
            for rows in result.mappings().partitions():
                connection.execute(table.insert(), [dict(row) for row in rows])
            key = table.autoincrement_column
            if isinstance(target, PostgresDatabase) and key is not None:
                sequence = f"""pg_get_serial_sequence('"{table.name}"', '{key.name}')"""
                connection.exec_driver_sql(f'SELECT setval({sequence}, max({key.name})) FROM "{table.name}"')


def create_alembic_config(connection: Connection) -> Config:
    from alembic.config import Config

    config = Config(stdout=sys.stderr, attributes={"connection": connection})
    config.set_main_option("script_location", "hitl.storage:migrations")
    return config


def _count_rows(connection: Connection) -> dict[str, int]:
    return {
        name: connection.exec_driver_sql(f'SELECT count(*) FROM "{name}"').scalar_one()
        for name in inspect(connection).get_table_names()
    }


def _check_row_counts(before: Mapping[str, int], after: Mapping[str, int]) -> None:
    """Renamed tables are compared by their total."""
    shrunk_tables = [name for name in before if name in after and after[name] < before[name]]
    dropped_tables = [name for name in before if name not in after]
    created_row_count = sum(count for name, count in after.items() if name not in before)
    if created_row_count < sum(before[name] for name in dropped_tables):
        shrunk_tables += dropped_tables
    if shrunk_tables:
        raise HitlError(f"The workspace's migration lost rows of {', '.join(shrunk_tables)}, and was rolled back.")


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode=WAL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite_transaction(connection: Connection) -> None:
    is_write = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if is_write else "BEGIN")


@cache
def _create_postgres_engine(url: str, schema: str) -> Engine:
    def begin_transaction(connection: Connection) -> None:
        options = connection.get_execution_options()
        if options.get("writes"):
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock(hashtext('{schema}'))")
        elif options.get("isolation_level") != "AUTOCOMMIT":
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def translate_error(context: ExceptionContext) -> None:
        error = context.original_exception
        if type(error).__name__ == "OperationalError" and not context.is_pre_ping:
            raise HitlError(f"PostgreSQL at store.url does not answer: {str(error).splitlines()[0]}")

    driver_url = make_url(url).set(drivername="postgresql+psycopg")
    connect_args = {"options": f"-c search_path={schema}"}
    try:
        engine = create_engine(driver_url, connect_args=connect_args, pool_size=2, max_overflow=-1, pool_pre_ping=True)
    except ModuleNotFoundError:
        raise HitlError("PostgreSQL requires an extra: pip install 'privacy-hitl[postgres]'.") from None
    event.listen(engine, "begin", begin_transaction)
    event.listen(engine, "handle_error", translate_error)
    return engine
