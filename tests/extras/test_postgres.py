"""Runs the tests that exercise the most SQL again, on a real PostgreSQL server."""

import pytest
from alembic import command

from hitl import HitlError, Workspace
from hitl.core.paths import WorkspacePaths
from hitl.reporting.snapshot import take_snapshot
from hitl.storage.database import PostgresDatabase, create_alembic_config
from tests.helpers import find_free_port, get_labels, run_round, write_square_labels
from tests.hitl.annotation.test_synchronizer import (  # noqa: F401
    planned_workspace,
    test_ban_reopens_raters_tasks,
    test_labels_follow_majority_through_edits_and_deletions,
    test_lost_import_response_creates_no_duplicate_task,
)
from tests.hitl.datasets.test_attribute_renames import test_labels_and_model_follow_an_alias  # noqa: F401
from tests.hitl.datasets.test_availability import *  # noqa: F403
from tests.hitl.datasets.test_ingestion import *  # noqa: F403
from tests.hitl.datasets.test_label_import import test_export_and_import_round_trip  # noqa: F401
from tests.hitl.governance.test_erasure import (  # noqa: F401
    test_access_log_lists_annotations_and_exports,
    test_forget_list_refits_once_and_rejects_unknown_name,
    test_forget_rater_erases_name_annotations_and_tasks,
)
from tests.hitl.raters.test_screening import *  # noqa: F403
from tests.hitl.selection.test_round_selection import *  # noqa: F403
from tests.hitl.storage.test_tables import *  # noqa: F403

ON_POSTGRES = True


def test_format_0001_is_migrated_with_its_rows(tmp_path, postgres):
    paths = WorkspacePaths(tmp_path)
    paths.settings_file.touch()
    paths.taxonomy_file.write_text('[[attribute]]\nid = "face"')
    with PostgresDatabase(postgres, paths.get_identity())._begin_migration() as connection:
        command.upgrade(create_alembic_config(connection), "0001")
        connection.exec_driver_sql(
            "INSERT INTO image (digest, width, height, sketch, family, split, added_at, reported) "
            "VALUES ('a', 1, 1, '', 'a', 'pool', now(), false)"
        )
        connection.exec_driver_sql("INSERT INTO file (path, stamp, image_id) VALUES ('/a.jpg', '', 1)")
        connection.exec_driver_sql(
            "INSERT INTO label (image_id, attribute, present, boxes, origin, probability, confirmed) "
            "VALUES (1, 'face', true, '[]', 'a.json', 1, true)"
        )
    assert get_labels(Workspace(tmp_path)) == {("a.jpg", "face"): True}


def test_backup_moves_a_workspace_between_sqlite_and_postgres(trained_workspace, tmp_path, monkeypatch, postgres):
    run_round(trained_workspace)
    assert not trained_workspace.context.paths.database_file.exists()
    assert take_snapshot(trained_workspace.context).status.queues["quick_check"].waiting > 0
    trained_workspace.backup(tmp_path / "from-postgres.zip")
    monkeypatch.delenv("HITL_STORE__URL")
    with pytest.raises(HitlError, match="is in PostgreSQL"):
        Workspace(trained_workspace.context.paths.root)
    Workspace.restore(tmp_path / "from-postgres.zip", tmp_path / "sqlite").backup(tmp_path / "from-sqlite.zip")

    monkeypatch.setenv("HITL_STORE__URL", postgres)
    with pytest.raises(HitlError, match="is SQLite"):
        Workspace(tmp_path / "sqlite")
    restored = Workspace.restore(tmp_path / "from-sqlite.zip", tmp_path / "restored")
    assert get_labels(restored) == get_labels(trained_workspace)
    restored.add(write_square_labels(tmp_path / "in", range(160, 200)))
    assert restored.train().model == 2
    assert trained_workspace.status().labelled == 160


def test_connection_error_omits_the_password(tmp_path, monkeypatch):
    monkeypatch.setenv("HITL_STORE__URL", f"postgresql://hitl:a-secret@127.0.0.1:{find_free_port()}/postgres")
    with pytest.raises(HitlError, match="does not answer") as raised:
        Workspace.init(tmp_path)
    assert "a-secret" not in str(raised.value)
