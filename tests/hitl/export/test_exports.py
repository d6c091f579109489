"""Exports overwrite nothing, are logged, respect the retention limit, and import without effect."""

import csv
import json
from datetime import timedelta
from zipfile import ZipFile

import pytest
from sqlmodel import col, update

import hitl
from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from connectors.labelstudio.scripted_rater import build_result
from hitl import HitlError, Workspace
from hitl.datasets.ingestion import ingest_paths
from hitl.schemas.enums import TaskPurpose
from hitl.storage.repositories.labels import load_test_weights
from hitl.storage.tables import Image, ImportedLabel, Label, Task, utc_now
from tests.helpers import (
    create_tasks,
    get_labels,
    get_remote_task_ids,
    list_rows,
    make_image,
    reopen_workspace,
    sign_up_rater,
    submit_annotation,
    write_coco,
    write_images,
)

WRITERS = {
    "export": lambda workspace, path: workspace.export("csv", path),
    "report": lambda workspace, path: workspace.report(path),
    "backup": lambda workspace, path: workspace.backup(path),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_output_never_overwrites_an_image_or_the_workspace(small_workspace, tmp_path, writer):
    make_image(100).save(tmp_path / "not-added.png")
    (tmp_path / "link.csv").symlink_to(tmp_path / "photos" / "1.png")
    for name in ("photos/0.png", "not-added.png", "link.csv", "workspace/hitl.sqlite3", "workspace/taxonomy.toml"):
        content = (tmp_path / name).read_bytes()
        with pytest.raises(HitlError, match="Name another output path"):
            WRITERS[writer](small_workspace, tmp_path / name)
        assert (tmp_path / name).read_bytes() == content


@pytest.mark.parametrize("format_name", ["coco", "csv"])
def test_importing_an_export_changes_nothing(small_workspace, tmp_path, format_name):
    path = tmp_path / "photos" / "sampled.png"
    make_image(100).save(path)
    (task,) = create_tasks(
        small_workspace, [path], Form.RELABELING, ["face", "hat"], purpose=TaskPurpose.TEST, inclusion_probability=0.25
    )
    annotation = ParsedAnnotation({"face": True, "hat": False}, {"face": [(0.1234, 0.2, 0.7, 0.9)]}, personal_data=True)
    submit_annotation(small_workspace, "simulated", task, annotation)
    expected_rows = [list_rows(small_workspace, table) for table in (Image, ImportedLabel, Label)]

    output_path = tmp_path / f"export.{'json' if format_name == 'coco' else 'csv'}"
    small_workspace.export(format_name, output_path)
    assert small_workspace.add(output_path).labelled == 0
    assert [list_rows(small_workspace, table) for table in (Image, ImportedLabel, Label)] == expected_rows
    with small_workspace.context.database.read_transaction() as session:
        assert load_test_weights(session, [task.image_id], ["face"]).item() == 4


def test_importing_an_edited_export_applies_the_edit(small_workspace, tmp_path):
    output_path = tmp_path / "export.csv"
    small_workspace.export("csv", output_path)
    output_path.write_text(output_path.read_text().replace("0.png,pool,0", "0.png,pool,1"))
    assert small_workspace.add(output_path).labelled == 1
    assert get_labels(small_workspace)["0.png", "face"]


def test_export_pseudonymizes_raters_and_escapes_formulas(tmp_path):
    workspace = Workspace.init(tmp_path / "workspace", write_coco(tmp_path / "a.json", ["=1+1"], []))
    (task,) = create_tasks(workspace, write_images(tmp_path, 1), Form.QUICK_CHECK, ["=1+1"])
    for name in ("first-name", "second-name"):
        submit_annotation(workspace, name, task, ParsedAnnotation({"=1+1": True}))
    votes_path = tmp_path / "votes.csv"
    labels_path = tmp_path / "labels.csv"
    workspace.export("votes", votes_path)
    workspace.export("csv", labels_path)

    with votes_path.open(encoding="utf-8-sig") as file:
        assert len({row["worker"] for row in csv.DictReader(file)}) == 2
    for path in (votes_path, labels_path):
        assert "-name" not in path.read_text()
        assert ",=1" not in path.read_text()
    assert [result.label for result in hitl.consensus(votes_path)] == [1]
    other_workspace = Workspace.open_or_init(tmp_path / "other", labels_path)
    ingest_paths(other_workspace.context, [labels_path])
    assert get_labels(workspace) == {("0.png", "=1+1"): True}
    assert get_labels(other_workspace) == get_labels(workspace)


def test_add_names_attributes_without_negatives(small_workspace, tmp_path):
    (tmp_path / "positives.csv").write_text("path,face,hat\nphotos/0.png,,x\nphotos/1.png,x,\n")
    assert small_workspace.add(tmp_path / "positives.csv").without_negatives == ["hat"]


def test_forget_lists_rater_exports_and_redacted_copies(workspace, small_encoder, tmp_path, monkeypatch):
    workspace = reopen_workspace(workspace, monkeypatch, model__encoder=small_encoder)
    path = tmp_path / "photo.png"
    make_image(0).save(path)
    workspace.add(path)
    (redacted,) = workspace.redact(path, out=tmp_path / "redacted", attributes=["email"])
    expected_paths = {redacted.output, *map(str, workspace.raters.export(tmp_path / "raters"))}
    assert {entry.written for entry in workspace.access_log()} == expected_paths
    assert {copy.path for copy in workspace.forget(path).copies} == expected_paths


@pytest.mark.parametrize("writer", ["export", "backup"])
def test_expired_images_are_not_exported(small_workspace, tmp_path, monkeypatch, writer):
    with small_workspace.context.database.write_transaction() as session:
        session.exec(update(Image).where(col(Image.id) == 1).values(added_at=utc_now() - timedelta(days=9)))
    output_path = tmp_path / "output"
    WRITERS[writer](reopen_workspace(small_workspace, monkeypatch, privacy__keep_days=5), output_path)
    content = ZipFile(output_path).read("hitl.sqlite3") if writer == "backup" else output_path.read_bytes()
    assert b"photos/1.png" in content
    assert b"photos/0.png" not in content


def test_forget_after_restore_reaches_tasks_sent_after_the_backup(small_workspace, tmp_path, open_synchronizer):
    path = tmp_path / "photos" / "0.png"
    with open_synchronizer(small_workspace) as synchronizer:
        synchronizer.synchronize()
        backup_path = small_workspace.backup(tmp_path / "backup.zip")
        for _ in range(2):
            create_tasks(small_workspace, [path], Form.QUICK_CHECK, ["face"])
        synchronizer.synchronize()
        annotated_task_id = list_rows(small_workspace, Task)[0].remote_id
        result = build_result(Form.QUICK_CHECK, ["face"], ParsedAnnotation({"face": True}))
        sign_up_rater(synchronizer.client).submit_annotation(annotated_task_id, result)

        restored = Workspace.restore(backup_path, tmp_path / "restored")
        assert len(get_remote_task_ids(synchronizer)) == 2
        assert restored.forget(path).tasks_left == 0
        assert get_remote_task_ids(synchronizer) == {annotated_task_id}
        assert "base64" not in json.dumps(synchronizer.client._sdk.tasks.get(str(annotated_task_id)).data)
