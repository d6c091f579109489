"""A migration keeps every row or changes nothing."""

import sqlite3
from contextlib import closing

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory

from hitl import HitlError
from hitl.storage import database
from tests.helpers import get_labels


@pytest.fixture
def run_migration(small_workspace, monkeypatch):
    """Runs a function of Alembic's operations as the next migration."""

    def run(upgrade):
        def apply(config, _revision):
            upgrade(Operations(MigrationContext.configure(config.attributes["connection"])))

        monkeypatch.setattr(database, "LATEST_VERSION", "9999")
        monkeypatch.setattr("alembic.command.upgrade", apply)
        small_workspace.context.database.migrate()

    return run


def test_recreating_a_table_keeps_dependent_rows(small_workspace, run_migration):
    def rename_column(operations):
        with operations.batch_alter_table("image", recreate="always") as batch:
            batch.alter_column("perceptual_hash", new_column_name="renamed_hash")

    expected_labels = get_labels(small_workspace)
    run_migration(rename_column)
    assert get_labels(small_workspace) == expected_labels
    with closing(sqlite3.connect(small_workspace.context.paths.database_file)) as connection:
        assert connection.execute("SELECT count(renamed_hash) FROM image").fetchone() == (6,)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("DELETE FROM label", "lost rows of label"),
        ("DROP TABLE imported_label", "lost rows of imported_label"),
        ("UPDATE image SET id = id + 100", "broke a foreign key"),
    ],
)
def test_harmful_migration_is_rolled_back(small_workspace, run_migration, statement, message):
    expected_labels = get_labels(small_workspace)
    with pytest.raises(HitlError, match=message):
        run_migration(lambda operations: operations.execute(statement))
    assert get_labels(small_workspace) == expected_labels


def test_latest_version_is_the_head_revision(workspace):
    with workspace.context.database.engine.connect() as connection:
        head = ScriptDirectory.from_config(database.create_alembic_config(connection)).get_current_head()
    assert head == database.LATEST_VERSION
