import shutil
from pathlib import Path

import pytest

from hitl import HitlError
from hitl.datasets.ingestion import ingest_paths
from hitl.storage.tables import Image, Label, SourceFile
from tests.helpers import get_labels, list_rows, make_image, write_coco, write_images


def get_splits_by_name(workspace):
    splits_by_id = {image.id: image.split for image in list_rows(workspace, Image)}
    files = list_rows(workspace, SourceFile)
    return {Path(file.path).name: splits_by_id[file.image_id] for file in files if file.image_id}


def test_ingest_rejects_corrupt_file_and_is_idempotent(workspace, tmp_path):
    image_path, _ = write_images(tmp_path / "in", 2)
    shutil.copy(image_path, tmp_path / "in" / "copy é.PNG")
    (tmp_path / "in" / "truncated.png").write_bytes(image_path.read_bytes()[:900])

    first_result = ingest_paths(workspace.context, [tmp_path])  # which contains the workspace too
    assert first_result.added == 2
    assert first_result.duplicates == 1
    assert [Path(file.path).name for file in first_result.rejected] == ["truncated.png"]

    second_result = ingest_paths(workspace.context, [tmp_path])
    assert second_result.added == 0
    assert second_result.duplicates == 3
    assert second_result.rejected == first_result.rejected
    assert workspace.status().rejected == first_result.rejected


def test_ingest_gives_near_duplicates_the_same_split(workspace, tmp_path):
    write_images(tmp_path / "in", 40)
    ingest_paths(workspace.context, [tmp_path / "in"])
    for seed in range(40):
        make_image(seed).resize((100, 75)).save(tmp_path / "in" / f"{seed}.jpg", quality=60)
    assert ingest_paths(workspace.context, [tmp_path / "in"]).added == 40
    splits = get_splits_by_name(workspace)
    assert set(splits.values()) == {"pool", "test"}
    assert all(splits[f"{seed}.png"] == splits[f"{seed}.jpg"] for seed in range(40))
    assert len({image.duplicate_group for image in list_rows(workspace, Image)}) == 40


def test_ingest_keeps_provided_splits_and_reports_overlaps(workspace, tmp_path):
    write_images(tmp_path, 2)
    make_image(0).save(tmp_path / "near-duplicate.jpg")
    provided_splits = {"0.png": "pool", "near-duplicate.jpg": "test", "1.png": "test"}
    images = [{"file_name": name, "split": split} for name, split in provided_splits.items()]
    ingest_paths(workspace.context, [tmp_path / "1.png"])
    result = ingest_paths(workspace.context, [write_coco(tmp_path / "a.json", ["face"], images)])
    assert get_splits_by_name(workspace) == provided_splits
    assert [Path(path).name for path in result.overlaps] == ["0.png", "near-duplicate.jpg"]


def test_ingest_never_changes_split_of_labeled_image(workspace, tmp_path):
    write_images(tmp_path, 1)
    for split in ("pool", "test"):
        label_file = write_coco(tmp_path / "a.json", ["face"], [{"file_name": "0.png", "split": split}])
        result = ingest_paths(workspace.context, [label_file])
    assert get_splits_by_name(workspace) == {"0.png": "pool"}
    assert len(result.overlaps) == 1


def test_ingest_stores_three_valued_labels_and_rescales_boxes(workspace, tmp_path):
    write_images(tmp_path, 1)
    image = {"file_name": "0.png", "width": 320, "height": 240, "neg_category_ids": ["email"]}
    annotations = [("0.png", "a105_face_all", [32, 60, 64, 600])]
    label_file = write_coco(tmp_path / "a.json", ["a105_face_all", "email", "ticket"], [image], annotations)
    assert ingest_paths(workspace.context, [label_file]).labelled == 1
    assert ingest_paths(workspace.context, [label_file]).labelled == 0
    assert get_labels(workspace) == {("0.png", "face"): True, ("0.png", "email"): False}
    labels = list_rows(workspace, Label)
    assert {label.origin for label in labels} == {"a.json"}
    assert {label.attribute: label.boxes for label in labels} == {"face": [[0.1, 0.25, 0.3, 1.0]], "email": []}


def test_ingest_rejects_boxes_with_other_aspect_ratio(workspace, tmp_path):
    write_images(tmp_path, 1)
    images = [{"file_name": "0.png", "width": 120, "height": 160}]
    label_file = write_coco(tmp_path / "a.json", ["face"], images, [("0.png", "face", [1, 1, 9, 9])])
    result = ingest_paths(workspace.context, [label_file])
    assert "120 x 160" in result.rejected[0].reason
    assert get_labels(workspace) == {}


def test_ingest_unknown_category_imports_nothing(workspace, tmp_path):
    (image_path,) = write_images(tmp_path, 1)
    label_file = write_coco(tmp_path / "a.json", ["pasport"], [{"file_name": "0.png"}])
    with pytest.raises(HitlError, match=r"'pasport'\. Did you mean 'passport'"):
        ingest_paths(workspace.context, [image_path, label_file])
    assert list_rows(workspace, SourceFile) == []
