"""After `forget`, no byte of an image or a rater remains."""

import json
import os
import shutil
from datetime import timedelta
from pathlib import Path
from unittest.mock import Mock

import httpx
import pytest
from sqlmodel import select

from connectors.errors import ConnectorError
from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from connectors.labelstudio.scripted_rater import build_result
from connectors.media.images import compute_content_hash
from hitl import HitlError, Workspace
from hitl.annotation.synchronizer import LabelStudioSynchronizer
from hitl.inference.classifier_factory import load_active_classifier
from hitl.inference.feature_store import FeatureStore
from hitl.storage.repositories.images import get_image_by_hash
from hitl.storage.repositories.source_files import list_image_paths
from hitl.storage.tables import Annotation, PendingErasure, Rater, utc_now
from tests.helpers import (
    create_tasks,
    drop_response,
    get_labels,
    get_remote_task_ids,
    list_rows,
    log_in,
    make_image,
    reopen_workspace,
    sign_up_rater,
    submit_annotation,
    wait_until,
    write_coco,
)

UNIQUE_NAME = "an-unmistakable-name"
REMARK = "an identifying remark"


@pytest.fixture
def private_image(trained_workspace, tmp_path):
    """The path of a labeled pool image that the active model was trained on."""
    path = tmp_path / "in" / f"{UNIQUE_NAME}.png"
    make_image(999, (64, 64)).save(path)
    images = [{"file_name": path.name, "split": "pool"}]
    trained_workspace.add(write_coco(path.with_name("private.json"), ["square"], images))
    assert trained_workspace.train().promoted
    return path


def get_image(workspace, path):
    with workspace.context.database.read_transaction() as session:
        return get_image_by_hash(session, compute_content_hash(path))


def backdate_image(workspace, path, age):
    with workspace.context.database.write_transaction() as session:
        get_image_by_hash(session, compute_content_hash(path)).added_at = utc_now() - age


def get_traces(workspace, path):
    """Returns the byte strings that identify an image, by name."""
    image = get_image(workspace, path)
    features = FeatureStore.open_active(workspace.context).load_quantized([image.content_hash])
    return {
        "file name": UNIQUE_NAME.encode(),
        "hexadecimal hash": image.content_hash[:16].encode(),
        "binary hash": bytes.fromhex(image.content_hash),
        "perceptual hash": image.perceptual_hash,
        "patch features": features.codes.numpy().tobytes(),
        "pooled features": features.pooled.numpy().tobytes(),
    }


def find_traces(directory, traces):
    """Returns the files that have a trace in their path or content, by the trace's name."""
    paths_by_trace = {}
    for path in filter(Path.is_file, directory.rglob("*")):
        content = os.fsencode(path) + path.read_bytes()
        for name, trace in traces.items():
            if trace in content:
                paths_by_trace.setdefault(name, []).append(path)
    return paths_by_trace


def test_forget_leaves_no_trace_in_workspace_or_built_in_server(trained_workspace, private_image, tmp_path):
    workspace = trained_workspace
    root = workspace.context.paths.root
    traces = get_traces(workspace, private_image)
    image_id = get_image(workspace, private_image).id
    (annotated_task,) = create_tasks(workspace, [private_image], Form.RELABELING, ["square"])
    (waiting_task,) = create_tasks(workspace, [private_image], Form.QUICK_CHECK, ["square"])
    with LabelStudioSynchronizer.open(workspace.context) as synchronizer:
        synchronizer.synchronize()
        traces["staged image"] = next(root.rglob(f"{waiting_task.key}.jpg")).read_bytes()[-200:]
        traces["task key"] = annotated_task.key.encode()
        traces["remark"] = REMARK.encode()
        server = synchronizer.built_in_server
        lead = log_in(server.url, server.email, server.password)
        remote_task = lead.get_next_task(synchronizer.get_project_ids()[Form.RELABELING])
        result = build_result(Form.RELABELING, ["square"], ParsedAnnotation({}, remarks=REMARK))
        lead.submit_annotation(remote_task["id"], result)
    workspace.explain(private_image, out=tmp_path / "maps", attribute="square")
    workspace.export("csv", tmp_path / "labels.csv")
    assert find_traces(root, traces).keys() == traces.keys() - {"binary hash"}

    content = private_image.read_bytes()
    private_image.unlink()
    erasure = workspace.forget(private_image)
    assert find_traces(root, traces) == {}
    assert not any((tmp_path / "maps").iterdir())
    assert erasure.images == 1
    assert erasure.retired_models == [2]
    assert erasure.tasks_left == 0
    receipt = json.loads(Path(erasure.receipt).read_text())
    assert [copy["path"] for copy in receipt["copies"]] == [str(tmp_path / "labels.csv")]
    assert image_id not in load_active_classifier(workspace.context).training_metadata.image_ids
    with pytest.raises(HitlError, match="retired"):
        workspace.use(2)

    assert workspace.add(private_image.with_name("private.json")).rejected == []
    private_image.with_name(f"{UNIQUE_NAME}-again.png").write_bytes(content)
    assert workspace.add(private_image.parent).added == 0
    assert workspace.forget(private_image).images == 0
    assert find_traces(root, traces) == {}


def test_forget_list_refits_once_and_rejects_unknown_name(trained_workspace, tmp_path):
    directory = tmp_path / "in"
    list_path = directory / "list.txt"
    hash_prefix = compute_content_hash(directory / "32.png")[:12].upper()
    valid_text = f"\ufeff# requested today\r\n30.png\r\n\r\n{directory / '31.png'}\r\n{hash_prefix}\r\n"
    list_path.write_text(valid_text + "3x.png")
    with pytest.raises(HitlError, match=r"line 6: '3x\.png' is no image"):
        trained_workspace.forget(list_path)

    list_path.write_text(valid_text)
    assert trained_workspace.forget(list_path).images == 3
    assert trained_workspace.status().images == 197
    assert [model.retired for model in trained_workspace.models()] == [True, False]
    assert trained_workspace.forget(directory / "0.png").retired_models == []  # a test image


def test_forget_changed_file_erases_its_previous_image(trained_workspace, private_image):
    traces = get_traces(trained_workspace, private_image)
    make_image(998).save(private_image)
    trained_workspace.add(private_image)
    assert trained_workspace.forget(private_image).images == 2
    assert find_traces(trained_workspace.context.paths.root, traces) == {}


def test_forget_deletes_encoder_finetuned_on_the_image(trained_workspace, monkeypatch):
    workspace = reopen_workspace(trained_workspace, monkeypatch, finetune__epochs=1)
    workspace.use(workspace.train("finetune").model)
    image_id = int(load_active_classifier(workspace.context).training_metadata.finetuning_image_ids[0])
    with workspace.context.database.read_transaction() as session:
        (image_path,) = list_image_paths(session, image_id)
    workspace.forget(image_path)

    latest_model = workspace.models()[-1]
    assert latest_model.recipe == "patch"
    assert latest_model.current
    paths = workspace.context.paths
    assert len(list(paths.models_directory.rglob("*.safetensors*"))) == 1
    assert len({shard.parent for shard in paths.features_directory.rglob("*.safetensors*")}) == 1


@pytest.mark.parametrize("failing_step", ["retire_affected_models", "_delete_unused_files", "erase_features"])
def test_next_writer_finishes_interrupted_erasure(trained_workspace, private_image, monkeypatch, failing_step):
    traces = get_traces(trained_workspace, private_image)
    with monkeypatch.context() as patch:
        patch.setattr(f"hitl.governance.unlearning.{failing_step}", Mock(side_effect=RuntimeError("injected")))
        with pytest.raises(RuntimeError, match="injected"):
            trained_workspace.forget(private_image)
    assert [check.name for check in trained_workspace.doctor() if not check.ok] == ["erasures"]
    trained_workspace.train()
    assert find_traces(trained_workspace.context.paths.root, traces) == {}
    assert [model.retired for model in trained_workspace.models()] == [False, True, False]


def test_forget_deletes_tasks_after_outage_and_lost_import_response(
    trained_workspace, private_image, open_synchronizer, monkeypatch
):
    create_tasks(trained_workspace, [private_image], Form.QUICK_CHECK, ["square"])
    with open_synchronizer(trained_workspace) as synchronizer:
        synchronizer.synchronize()
        create_tasks(trained_workspace, [private_image], Form.QUICK_CHECK, ["square"])
        drop_response(monkeypatch, "POST", "/import")
        with pytest.raises(ConnectorError, match="did not answer"):
            synchronizer.synchronize()
        with monkeypatch.context() as patch:
            patch.setattr("httpx.HTTPTransport.handle_request", lambda *_: httpx.Response(503))
            assert trained_workspace.forget(private_image).tasks_left == 2
        assert len(get_remote_task_ids(synchronizer)) == 2
        assert trained_workspace.forget().tasks_left == 0
        assert get_remote_task_ids(synchronizer) == set()


def test_forget_rater_erases_name_annotations_and_tasks(trained_workspace, tmp_path, open_synchronizer):
    workspace = trained_workspace
    create_tasks(workspace, [tmp_path / "in" / "170.png"], Form.QUICK_CHECK, ["square"])
    with open_synchronizer(workspace) as synchronizer:
        synchronizer.synchronize()
        (task_id,) = get_remote_task_ids(synchronizer)
        result = build_result(Form.QUICK_CHECK, ["square"], ParsedAnnotation({"square": True}))
        sign_up_rater(synchronizer.client).submit_annotation(task_id, result)
        synchronizer.synchronize()
        with workspace.context.database.write_transaction() as session:
            session.exec(select(Rater).join(Annotation)).one().name = UNIQUE_NAME
        assert get_labels(workspace)["170.png", "square"]
        workspace.backup(tmp_path / "backup.zip")

        workspace.forget(raters=[UNIQUE_NAME])
        synchronizer.synchronize()
        assert get_remote_task_ids(synchronizer) == set()
        assert list_rows(workspace, Annotation) == []
        assert ("170.png", "square") not in get_labels(workspace)
    Workspace.restore(tmp_path / "backup.zip", tmp_path / "restored")
    traces = {"rater name": UNIQUE_NAME.encode()}
    assert find_traces(workspace.context.paths.root, traces) == {}
    assert find_traces(tmp_path / "restored", traces) == {}


def test_train_erases_expired_images_only_with_retention_limit(trained_workspace, private_image, monkeypatch):
    backdate_image(trained_workspace, private_image, timedelta(days=400))
    assert trained_workspace.forget().images == 0
    assert trained_workspace.status().images == 201
    reopen_workspace(trained_workspace, monkeypatch, privacy__keep_days=30).train()
    assert trained_workspace.status().images == 200


def test_up_erases_image_that_expires_while_it_runs(small_workspace, tmp_path, open_synchronizer):
    path = tmp_path / "photos" / "0.png"
    with open_synchronizer(small_workspace, privacy__keep_days=30):
        small_workspace.pause()
    with small_workspace.up():
        assert small_workspace.status().images == 6
        backdate_image(small_workspace, path, timedelta(days=31))
        wait_until(lambda: not get_image(small_workspace, path))
        wait_until(lambda: not list_rows(small_workspace, PendingErasure))
    assert small_workspace.status().images == 5
    assert len(list(small_workspace.context.paths.erasure_directory.glob("*.json"))) == 1


def test_restore_recovers_everything_except_later_erasures(trained_workspace, private_image, tmp_path):
    root = trained_workspace.context.paths.root
    traces = get_traces(trained_workspace, private_image)
    backup_path = trained_workspace.backup(tmp_path / "backup.zip", features=True)
    assert [copy.kind for copy in trained_workspace.forget(private_image).copies] == ["backup"]
    expected_labels = get_labels(trained_workspace)
    (expected_scan,) = trained_workspace.scan(tmp_path / "in" / "1.png")
    with pytest.raises(HitlError, match="holds files"):
        Workspace.restore(backup_path, root)

    shutil.rmtree(root)
    restored = Workspace.restore(backup_path, tmp_path / "restored")
    assert find_traces(tmp_path / "restored", traces) == {}
    assert get_labels(restored) == expected_labels
    (scan,) = restored.scan(tmp_path / "in" / "1.png")
    assert scan.scores["square"] == pytest.approx(expected_scan.scores["square"], abs=0.01)
    assert [check for check in restored.doctor() if not check.ok] == []


def test_access_log_lists_annotations_and_exports(trained_workspace, tmp_path):
    (task,) = create_tasks(trained_workspace, [tmp_path / "in" / "170.png"], Form.QUICK_CHECK, ["square"])
    submit_annotation(trained_workspace, "simulated", task, ParsedAnnotation({"square": False}))
    trained_workspace.export("scores", tmp_path / "scores.csv")
    annotation_entry, export_entry = trained_workspace.access_log()
    assert annotation_entry.who == "simulated"
    assert Path(annotation_entry.path).name == "170.png"
    assert export_entry.action == "export scores"
    assert len(Path(export_entry.written).read_text().splitlines()) == 201
