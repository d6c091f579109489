"""A storage fault is survived or ends in a clear message, and no data is lost."""

import resource
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from alembic.script import ScriptDirectory

from connectors.labelstudio.forms import Form
from hitl import HitlError, Workspace
from hitl.storage.database import Database, create_alembic_config
from hitl.storage.tables import Annotation, Task
from tests.helpers import create_tasks, get_labels, list_rows, run_cli, write_images

FORMAT_0001_ROWS = """
INSERT INTO image (id, digest, width, height, sketch, family, split, added_at, reported)
    VALUES (1, 'hash', 4, 3, x'00', 'hash', 'pool', '2025-01-01 00:00:00', 0);
INSERT INTO file (path, stamp, image_id, problem) VALUES ('/a.jpg', '', NULL, 'empty'), ('/b.jpg', '', 1, NULL);
INSERT INTO label (image_id, attribute, present, boxes, origin, probability, confirmed)
    VALUES (1, 'face', 1, '[]', 'raters', 0.9, 0);
INSERT INTO rater (id, name, lead, cleared, judged_from, trained)
    VALUES (1, 'simulated', 0, 0, '2025-01-01 00:00:00', '[]');
INSERT INTO task (id, key, image_id, form, purpose, attributes, reason, created_at, wanted, counted, sensitive,
        prefill, known_present, seats, pictured, veiled, withdrawn)
    VALUES (1, 'key', 1, 'quick_check', 'label', '["face"]', '', '2025-01-01 00:00:00', 1, 1, 0,
        '{}', '[]', 1, 1, 0, 0);
INSERT INTO answer (task_id, remote_id, rater_id, result, pattern, seconds, given_at)
    VALUES (1, 1, 1, '[]', '', 2.5, '2025-01-01 00:00:00')
"""


def test_full_disk_prints_one_line_and_loses_nothing(workspace, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    create_tasks(workspace, write_images(tmp_path / "in", 2), Form.QUICK_CHECK, ["face"])
    expected_tasks = list_rows(workspace, Task)
    result = run_cli("raters", "invite", "simulated", "-w", workspace.context.paths.root, preexec_fn=limit_file_size)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "the disk has free space" in result.stderr
    assert list_rows(workspace, Task) == expected_tasks
    assert workspace.context.database.check_integrity() == []


@pytest.mark.parametrize(
    "corrupt",
    [lambda content: content[:-4000] + bytes(4000), lambda content: content[:3000], lambda content: b""],
    ids=["zeroed", "truncated", "empty"],
)
def test_train_rebuilds_corrupt_feature_shards(trained_workspace, corrupt):
    expected_map = trained_workspace.train(seed=1).map
    for shard in trained_workspace.context.paths.features_directory.rglob("*.safetensors"):
        shard.write_bytes(corrupt(shard.read_bytes()))
    assert trained_workspace.train(seed=1).map == pytest.approx(expected_map, abs=1e-4)
    assert all(check.ok for check in trained_workspace.doctor())


def test_doctor_names_each_fault_and_train_replaces_corrupt_model(trained_workspace, tmp_path):
    paths = trained_workspace.context.paths
    (tmp_path / "in" / "3.png").unlink()
    next(paths.models_directory.iterdir()).write_bytes(b"truncated")
    paths.root.chmod(0o755)
    assert [check.name for check in trained_workspace.doctor() if not check.ok] == ["folder", "image files", "models"]
    with pytest.raises(HitlError, match="model 1 is missing or damaged"):
        trained_workspace.status()
    assert trained_workspace.train().promoted
    assert trained_workspace.status().model == 2


def test_corrupt_database_suggests_restoring_backup(workspace):
    workspace.context.paths.database_file.write_bytes(b"not a database" * 100)
    with pytest.raises(HitlError, match="Restore a backup"):
        Workspace(workspace.context.paths.root)


def test_restore_of_corrupt_backup_leaves_no_directory(workspace, tmp_path):
    backup_file = workspace.backup(tmp_path / "backup.zip")
    backup_file.write_bytes(backup_file.read_bytes().replace(b"Settings of", b"Sittings of"))
    with pytest.raises(HitlError, match="is damaged"):
        Workspace.restore(backup_file, tmp_path / "restored")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backup.zip", "workspace"]


def test_workspace_of_each_format_opens_with_its_rows(workspace):
    paths = workspace.context.paths
    with workspace.context.database.engine.connect() as connection:
        scripts = ScriptDirectory.from_config(create_alembic_config(connection))
    for script in scripts.walk_revisions():
        paths.database_file.unlink()
        with Database(paths.database_file).engine.begin() as connection:
            command.upgrade(create_alembic_config(connection), "0001")
            for statement in FORMAT_0001_ROWS.split(";"):
                connection.exec_driver_sql(statement)
            command.upgrade(create_alembic_config(connection), script.revision)
        migrated_workspace = Workspace(paths.root)
        status = migrated_workspace.status()
        assert status.images == 1
        assert [file.path for file in status.rejected] == ["/a.jpg"]
        assert get_labels(migrated_workspace) == {("b.jpg", "face"): True}
        assert [annotation.duration_seconds for annotation in list_rows(migrated_workspace, Annotation)] == [2.5]


def test_workspace_of_newer_release_is_refused_unchanged(workspace):
    paths = workspace.context.paths
    with closing(sqlite3.connect(paths.database_file)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    paths.settings_file.write_text("[future_section]")
    expected_contents = {path: path.read_bytes() for path in paths.root.iterdir()}
    with pytest.raises(HitlError, match="newer hitl"):
        Workspace(paths.root)
    assert {path: path.read_bytes() for path in paths.root.iterdir()} == expected_contents
