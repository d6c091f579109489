"""Operations on any table. Only other repositories pass `conditions`."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement
from sqlalchemy.dialects import postgresql, sqlite
from sqlmodel import Session, SQLModel, delete, func, select, update

MAX_PARAMETER_COUNT = 2000  # of one IN list


def count_rows(session: Session, table: type[SQLModel], *conditions: ColumnElement[bool] | bool) -> int:
    return session.exec(select(func.count()).select_from(table).where(*conditions)).one()


def list_rows[T: SQLModel](session: Session, table: type[T]) -> list[T]:
    """Returns all rows in primary key order."""
    primary_key = SQLModel.metadata.tables[str(table.__tablename__)].primary_key
    return list(session.exec(select(table).order_by(*primary_key.columns)))


def delete_all_rows(session: Session, table: type[SQLModel]) -> None:
    session.exec(delete(table))


def update_rows(session: Session, table: type[SQLModel], rows: Sequence[Mapping[str, Any]]) -> None:
    """Updates existing rows. Each mapping has the primary key and the columns to change."""
    if rows:
        session.exec(update(table), params=rows)


def upsert_rows(session: Session, table: type[SQLModel], rows: Sequence[Mapping[str, object]]) -> None:
    """Inserts rows, each replacing any row with the same primary key."""
    if not rows:
        return
    columns = SQLModel.metadata.tables[str(table.__tablename__)].columns
    dialect: Any = sqlite if session.get_bind().dialect.name == "sqlite" else postgresql
    statement = dialect.insert(table)
    key_columns = [column for column in columns if column.primary_key]
    new_values = {column.name: statement.excluded[column.name] for column in columns if not column.primary_key}
    session.connection().execute(statement.on_conflict_do_update(index_elements=key_columns, set_=new_values), rows)
