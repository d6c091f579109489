"""`train`, `status` and `select`."""

import json
import shutil
import stat
from pathlib import Path

import numpy as np

from connectors.formats import read_dataset
from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from hitl import Workspace
from hitl.inference.classifier_factory import load_active_classifier
from hitl.storage.tables import Image, ModelVersion, Task
from tests.helpers import create_tasks, list_rows, run_cli, submit_annotation
from tests.hitl.cli.cli_helpers import find_test_image, run_json


def test_status_reports_metrics_only_with_enough_positives(trained_directory):
    (status,) = run_json(trained_directory, "status")
    assert status["images"] == 78
    assert status["labelled"] == 78
    assert status["round"] == 0
    name = status["attributes"]["name"]
    assert name["test_present"] >= 10
    assert name["interval"][0] < 0.85 < name["ap"] <= name["interval"][1]
    face = status["attributes"]["face"]
    assert face["test_present"] == 2
    assert face["ap"] is None


def test_init_restricts_directory_to_its_owner(template_directory):
    assert stat.S_IMODE(template_directory.stat().st_mode) == 0o700


def test_status_imports_no_torch(trained_directory, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = run_cli("status", "-w", trained_directory)
    assert "78 images" in result.stdout
    assert "torch" not in result.stderr
    assert "label_studio_sdk" not in result.stderr


def test_train_uses_only_pool_labels(trained_directory, synthetic_label_file):
    workspace = Workspace(trained_directory)
    pool_ids = [image.id for image in list_rows(workspace, Image) if image.split == "pool"]
    assert load_active_classifier(workspace.context).training_metadata.image_ids.tolist() == pool_ids

    coco = json.loads(synthetic_label_file.read_text())
    test_ids = {image["id"] for image in coco["images"] if image["split"] == "test"}
    coco["annotations"] = [annotation for annotation in coco["annotations"] if annotation["image_id"] not in test_ids]
    edited_file = synthetic_label_file.with_name("tests.json")
    edited_file.write_text(json.dumps(coco))
    assert run_json(trained_directory, "add", edited_file)[0]["labelled"] > 15
    assert not run_json(trained_directory, "train")[0]["promoted"]
    assert len(list_rows(workspace, ModelVersion)) == 1


def test_train_with_new_attribute_needs_no_image_files(small_workspace, tmp_path):
    paths = small_workspace.context.paths
    small_workspace.train()
    shutil.rmtree(tmp_path / "photos")
    with paths.taxonomy_file.open("a") as file:
        file.write('\n[[attribute]]\nid = "flower"\n')
    expected_shards = sorted(paths.features_directory.rglob("*"))
    (result,) = run_json(paths.root, "train")
    assert result["promoted"]
    assert result["images"] == 6
    assert "flower" in load_active_classifier(Workspace(paths.root).context).attributes
    assert sorted(paths.features_directory.rglob("*")) == expected_shards


def test_higher_recall_target_lowers_thresholds_without_retraining(trained_directory, monkeypatch):
    def get_thresholds(recall_target):
        monkeypatch.setenv("HITL_MODEL__RECALL_TARGET", recall_target)
        (status,) = run_json(trained_directory, "status")
        return np.array([attribute["threshold"] for attribute in status["attributes"].values()])

    assert (get_thresholds("0.99") < get_thresholds("0.8")).all()


def test_personal_data_is_learned_from_judgments_not_attributes(trained_directory, synthetic_label_file):
    """The rater judges receipts and tickets to be personal data, and nothing else: not even a face."""
    workspace = Workspace(trained_directory)
    pool = [image for image in read_dataset(synthetic_label_file).images if image.split == "pool"]
    tasks = create_tasks(workspace, [image.path for image in pool], Form.RELABELING, [])
    for task, image in zip(tasks, pool, strict=True):
        is_personal_data = "receipt" in image.present or "ticket" in image.present
        submit_annotation(workspace, "lead", task, ParsedAnnotation({}, personal_data=is_personal_data))
    workspace.train()
    paths = [find_test_image(synthetic_label_file, attribute).path for attribute in ("receipt", "face")]
    receipt, portrait = workspace.scan(*paths)
    assert "face" in portrait.found
    assert receipt.personal_data > 0.5 > portrait.personal_data


def test_select_needs_no_labels_and_creates_no_tasks(workspace, photo_directory):
    workspace.add(photo_directory)
    selected_images = run_json(workspace.context.paths.root, "select", "-n", 6)
    paths = {Path(image["path"]) for image in selected_images}
    assert len(paths) == 6
    assert {path.parent for path in paths} == {photo_directory}
    assert {image["reason"].split()[0] for image in selected_images} == {"uncertain", "may"}
    assert list_rows(workspace, Task) == []
