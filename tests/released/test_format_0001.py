"""The workspace, backup and exported model that version 0.1.0 wrote open with all their content."""

import csv
import io
import json
import runpy
import shutil
import tarfile
from dataclasses import asdict
from pathlib import Path

import pytest

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from connectors.labelstudio.scripted_rater import ScriptedRater, build_result
from hitl import HitlError, Workspace
from hitl.annotation.synchronizer import LabelStudioSynchronizer
from hitl.storage.tables import Image, ImageSignature
from scheduler.locks import try_acquire_lock
from tests.helpers import list_rows, write_images
from tests.released.interface import describe_interface

FIXTURE_DIRECTORY = Path(__file__).with_name("0001")
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
STORED_IMAGE_DIRECTORY = "/fixture/images"


@pytest.fixture(autouse=True)
def extract_fixture(tmp_path, monkeypatch):
    with tarfile.open(FIXTURE_DIRECTORY / "fixture.tar.xz") as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)  # the settings name the encoder by a relative path
    # The fixture's key is fixed, so one test's erasures would reach every later restore through the shared cache.
    monkeypatch.setattr("hitl.storage.erasure_ledger.get_shared_cache_directory", lambda: tmp_path / "cache")


@pytest.fixture(params=["workspace", "backup"])
def released_workspace(request):
    return Workspace("workspace") if request.param == "workspace" else Workspace.restore("backup.zip", "restored")


def export_text(workspace, format_name):
    workspace.export(format_name, "export", include_missing=True)
    return Path("export").read_text(encoding="utf-8-sig")


def parse_without_paths(text):
    return [{key: value for key, value in row.items() if key != "path"} for row in csv.DictReader(io.StringIO(text))]


def select_keys(actual, expected):
    return {key: actual[key] for key in expected}


def test_labels_answers_and_scores_are_whole(released_workspace):
    coco, expected_coco = json.loads(export_text(released_workspace, "coco")), json.loads(EXPECTED["coco"])
    for image in (*coco["images"], *expected_coco["images"]):
        del image["file_name"]
    assert coco == expected_coco
    for format_name in ("votes", "scores"):
        actual_rows = parse_without_paths(export_text(released_workspace, format_name))
        assert actual_rows == parse_without_paths(EXPECTED[format_name])
    assert select_keys(asdict(released_workspace.status()), EXPECTED["status"]) == EXPECTED["status"]
    assert {rater.name: rater.answers for rater in released_workspace.raters.list()} == EXPECTED["raters"]
    for model, expected_model in zip(released_workspace.models(), EXPECTED["models"], strict=True):
        assert select_keys(asdict(model), expected_model) == expected_model


def test_cached_features_serve_without_image_files():
    shutil.rmtree("images")
    workspace = Workspace("workspace")
    expected_model = EXPECTED["models"][-1]
    assert workspace.figures(expected_model["model"]).map == pytest.approx(expected_model["map"], abs=0.01)
    assert workspace.train(seed=1).images == expected_model["images"]


def test_open_tasks_can_be_answered_after_relocation(released_workspace):
    assert released_workspace.relocate(STORED_IMAGE_DIRECTORY, "images").missing == []
    with LabelStudioSynchronizer.open(released_workspace.context) as synchronizer:
        assert synchronizer.synchronize().sent_count == 0
        rater = ScriptedRater(released_workspace.raters.invite("simulated-1").link)
        task = rater.get_next_task(synchronizer.get_project_ids()[Form.RELABELING])
        assert rater.http.get(task["data"]["image"]).is_success
        rater.submit_annotation(
            task["id"],
            build_result(Form.RELABELING, ["square", "bar"], ParsedAnnotation({"square": True, "bar": False})),
        )
    assert released_workspace.round().answers == EXPECTED["status"]["answers"] + 1


def test_erasures_and_earlier_versions_are_kept():
    workspace = Workspace("workspace")
    workspace.relocate(STORED_IMAGE_DIRECTORY, "images")
    (rejection,) = workspace.add("images/0.png").rejected
    assert "erased" in rejection.reason
    assert len(list_rows(workspace, ImageSignature)) == len(list_rows(workspace, Image)) - 1  # one version has no file
    assert workspace.forget("images/1.png").images == 2


def test_migration_needs_the_write_lock_and_leaves_a_snapshot_until_an_erasure(monkeypatch):
    monkeypatch.setattr("hitl.storage.upgrade.LOCK_TIMEOUT_SECONDS", 0)
    released_content = Path("workspace/hitl.sqlite3").read_bytes()
    with try_acquire_lock(Path("workspace/writer.lock")), pytest.raises(HitlError, match="needs a migration"):
        Workspace("workspace")
    assert Path("workspace/hitl.sqlite3").read_bytes() == released_content
    workspace = Workspace("workspace")
    assert Path("workspace/before-migration/hitl-0001.sqlite3").exists()
    workspace.forget("images/2.png")
    assert not Path("workspace/before-migration").exists()


def test_exported_model_gives_the_same_scores(monkeypatch):
    monkeypatch.setenv("HITL_MODEL__PRECISION", "float32")
    with Workspace.temporary("model") as workspace:
        (result,) = workspace.scan("images/3.png")
    assert result.scores == pytest.approx(EXPECTED["model_scores"]["3.png"], abs=0.005)


def test_released_interface_is_still_provided():
    actual = describe_interface()
    for part, expected_entries in json.loads((FIXTURE_DIRECTORY / "interface.json").read_text()).items():
        assert sorted(set(expected_entries) - actual[part]) == [], part


def test_released_python_example_runs_unchanged(monkeypatch, capsys):
    prompts = []
    monkeypatch.setattr("builtins.input", prompts.append)
    monkeypatch.setenv("HITL_MODEL__ENCODER", "encoder")
    shutil.copytree("images", ".", dirs_exist_ok=True)
    Path("labels.json").write_text(Path("labels.json").read_text().replace("square", "face").replace("bar", "ticket"))
    write_images(Path("photos"), 2)
    write_images(Path("new-photos"), 1)
    runpy.run_path(str(FIXTURE_DIRECTORY / "python_example.txt"))
    mean_average_precision, scan_line, *_ = capsys.readouterr().out.splitlines()
    assert 0 < float(mean_average_precision) <= 1
    assert "new-photos/0.png [" in scan_line
    assert prompts[0].startswith("Label at http://127.0.0.1:")
