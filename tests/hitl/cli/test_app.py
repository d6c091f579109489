"""Text output, error reporting and start-up cost."""

import pytest
from typer.testing import CliRunner

from hitl import Workspace
from hitl.cli.app import app
from tests.helpers import run_cli


@pytest.mark.parametrize(
    ("arguments", "expected_hint"),
    [
        (["status", "-w", "nowhere"], "hitl init"),
        (["init"], "already"),
        (["init", "-w", "."], "new or empty directory"),
        (["init", "-w", "new", "--taxonomy", "gdpr"], "gdpr24"),
        (["add", "missing.jpg"], "Check the path"),
        (["add", "broken.json"], "not valid JSON"),
        (["explain", "broken.json", "--out", "maps", "--attribute", "fase"], "'face'"),
        (["demo", "missing.json"], "COCO file"),
    ],
)
def test_user_error_prints_one_line(tmp_path, arguments, expected_hint):
    Workspace.init(tmp_path / "hitl-workspace")
    (tmp_path / "broken.json").write_text("{")
    result = run_cli(*arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1
    assert expected_hint in result.stderr


def test_unknown_setting_is_named(workspace):
    paths = workspace.context.paths
    paths.settings_file.write_text("[queues]\nquick_checks = 3")
    assert "queues.quick_checks: no such key" in run_cli("status", "-w", paths.root).stderr


def test_help_imports_no_database_or_array_library(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    import_log = run_cli("--help").stderr
    assert "typer" in import_log
    assert "sqlmodel" not in import_log
    assert "numpy" not in import_log


def test_demo_refuses_workspace_with_other_images(workspace, photo_directory):
    workspace.add(photo_directory / "000.jpg")
    assert "holds other images" in run_cli("demo", "-w", workspace.context.paths.root).stderr


def test_commands_print_their_results_as_text(small_workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").rename(tmp_path / "moved")
    (tmp_path / "votes.csv").write_text("task,worker,label\nfirst,a,1\nfirst,b,1\n")
    expected_text_by_command = {
        "relocate photos moved": "Relocated 6 files",
        "add moved": "Added 0 images; 6 duplicates",
        "train": "Model 1, fitted on 6 labelled images, is now in use",
        "models": "1 (in use)",
        "models compare": "model 1",
        "status": "6 images (0 for testing), 6 labelled",
        "explain moved/1.png --attribute face --out maps": "maps/",
        "redact moved/1.png --attribute hat --out redacted": "covered: ",
        "export --format csv --out labels.csv": "with 6 images",
        "log": "at,who,action,path,written",
        "doctor": "ok    folder",
        "forget moved/0.png --dry-run": "Would erase 1 images",
        "consensus votes.csv --rule majority": "first,1,",
    }
    for command, expected_text in expected_text_by_command.items():
        result = CliRunner().invoke(app, [*command.split(), "-w", "workspace"], catch_exceptions=False)
        assert expected_text in result.stdout
