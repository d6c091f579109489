"""Imports labels from every built-in format."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags
from PIL import Image as PillowImage

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from connectors.media.images import read_image
from hitl import HitlError, Workspace
from hitl.core.errors import translate_errors
from hitl.datasets.ingestion import ingest_paths
from hitl.storage.tables import Image, Label, SourceFile
from hitl.taxonomy import load_built_in
from tests.connectors.image_files import INVERSE_TRANSPOSE_BY_ORIENTATION
from tests.helpers import create_tasks, get_labels, list_rows, submit_annotation, write_coco, write_images

LABEL_STUDIO_CONFIG = """<View>
<Image name="image" value="$image"/>
<RectangleLabels name="boxes" toName="image"><Label value="Face"/></RectangleLabels>
<Choices name="choices" toName="image" choice="multiple"><Choice value="email"/><Choice value="ticket"/></Choices>
</View>"""


def get_boxes(workspace):
    """Returns rounded corners by file name and attribute."""
    names = {file.image_id: Path(file.path).name for file in list_rows(workspace, SourceFile)}
    return {
        (names[label.image_id], label.attribute): np.round(label.boxes, 3).tolist()
        for label in list_rows(workspace, Label)
        if label.boxes
    }


def list_splits(workspace):
    """Returns each image's exported split and its effective one."""
    return sorted((image.provided_split or image.split, image.split) for image in list_rows(workspace, Image))


def write_file(path, content):
    """`content` is text, or a value to write as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def write_vispr_redactions(path, image_path, instances):
    image = {"image_path": image_path, "image_width": 160, "image_height": 120, "attributes": instances}
    return write_file(path, {"annotations": {"0": image}})


@pytest.mark.parametrize(
    "text",
    [
        "path,face,email\n0.png,1,\n1.png,0,1\n",
        "\ufeffMy labels\r\n\r\nFile name;Notes;FACE;Email address\r\n0.png;hm;Yes;?\r\n;;;\r\n1.png;;FALSE;1,0\r\n",
        "image\tattribute\tlabel\n0.png\tface\t1\n1.png\tFace\tno\n1.png\temail\tx\n",
    ],
)
def test_import_csv_dialects_give_same_labels(workspace, tmp_path, text):
    write_images(tmp_path, 2)
    ingest_paths(workspace.context, [write_file(tmp_path / "labels.csv", text)])
    assert get_labels(workspace) == {("0.png", "face"): True, ("1.png", "face"): False, ("1.png", "email"): True}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("path,face\n0.png,1\n11.png,1", r"line 3: there is no image .*11\.png\. Did you mean '1\.png'"),
        ("path,attribute\n0.png,face\n1.png,pasport", r"line 3 has the unknown category 'pasport'.*'passport'"),
        ("path,face\n0.png,maybe", "line 2: 'maybe' under face"),
        ("path,face\n0.png,1\n0.png,0", "line 3 contradicts"),
        ("path,split,face\n0.png,holdout,1", "line 2 has no valid split"),
        ("picture,face\n0.png,1", "needs a header"),
    ],
)
def test_import_invalid_csv_names_line_and_imports_nothing(workspace, tmp_path, text, expected_message):
    write_images(tmp_path, 2)
    with pytest.raises(HitlError, match=expected_message), translate_errors():
        ingest_paths(workspace.context, [write_file(tmp_path / "labels.csv", text)])
    assert list_rows(workspace, SourceFile) == []


def test_import_with_skip_missing_rejects_only_missing_images(workspace, tmp_path):
    write_images(tmp_path, 1)
    label_file = write_file(tmp_path / "a.csv", "path,face\n0.png,1\n9.png,1")
    result = ingest_paths(workspace.context, [label_file], skip_missing=True)
    assert result.labelled == 1
    assert len(result.rejected) == 1


def test_import_lvis_resolves_images_and_keeps_published_split(workspace, tmp_path):
    write_images(tmp_path / "train2017", 1)
    image = {"id": 7, "coco_url": "http://images.example/train2017/0.png", "neg_category_ids": [2]}
    categories = [{"id": index, "name": name} for index, name in enumerate(("face", "email", "ticket"), 1)]
    content = {"categories": categories, "images": [image], "annotations": [{"image_id": 7, "category_id": 1}]}
    ingest_paths(workspace.context, [write_file(tmp_path / "annotations" / "lvis_v1_val.json", content)])
    assert get_labels(workspace) == {("0.png", "face"): True, ("0.png", "email"): False}
    assert list_splits(workspace) == [("val", "pool")]


@pytest.mark.parametrize("label_path", ["test2017.txt", "annotations/test2017", "annotations/test2017/0.json"])
@pytest.mark.parametrize("image_directory", ["images/test2017", "test2017"])
def test_import_vispr_labels_every_attribute(workspace, tmp_path, label_path, image_directory):
    write_images(tmp_path / image_directory, 1)
    content = {"id": "0", "image_path": "images/test2017/0.png", "labels": ["a10_face_partial", "a59_sports"]}
    write_file(tmp_path / "annotations" / "test2017" / "0.json", content)
    write_file(tmp_path / "test2017.txt", "annotations/test2017/0.json\r\n\r\n")
    ingest_paths(workspace.context, [tmp_path / label_path])
    assert get_labels(workspace) == {("0.png", name): name == "face" for name in workspace.context.taxonomy.ids}
    assert list_splits(workspace) == [("test", "test")]


def test_import_vispr_redactions_reads_polygons_and_both_bbox_shapes(workspace, tmp_path):
    write_images(tmp_path / "images" / "train2017", 1)
    instances = [
        {"attr_id": "a105_face_all", "polygons": [[16, 12, 48, 12, 32, 30, 16, 12], [40, 40, 80, 60, 40, 40]]},
        {"attr_id": "a90_email", "bbox": [0, 0, 80, 30]},
        {"attr_id": "a49_phone", "bbox": [[80, 60, 40, 30]]},
        {"attr_id": "a29_ausweis", "bbox": [0, 0, 9, 9]},
    ]
    label_file = tmp_path / "annotations" / "2017_v1" / "train2017.json"
    ingest_paths(workspace.context, [write_vispr_redactions(label_file, "images/train2017/0.png", instances)])
    assert get_boxes(workspace) == {
        ("0.png", "face"): [[0.1, 0.1, 0.5, 0.5]],
        ("0.png", "email"): [[0, 0, 0.5, 0.25]],
        ("0.png", "phone_number"): [[0.5, 0.5, 0.75, 0.75]],
    }
    assert len(get_labels(workspace)) == 24
    assert list_splits(workspace) == [("train", "pool")]


def test_import_vispr_redactions_never_marks_part_of_present_attribute_absent(tmp_path):
    workspace = Workspace.init(tmp_path / "workspace", "vispr68")
    write_images(tmp_path / "images" / "train2017", 1)
    face = {"attr_id": "a105_face_all", "bbox": [0, 0, 80, 30]}
    label_file = tmp_path / "annotations" / "2017_v1" / "train2017.json"
    ingest_paths(workspace.context, [write_vispr_redactions(label_file, "images/train2017/0.png", [face])])
    absent_names = {name for (_, name), is_present in get_labels(workspace).items() if not is_present}
    assert absent_names
    assert absent_names.isdisjoint(load_built_in("gdpr24")["face"].parts)


@pytest.mark.parametrize(("export_type", "suffix"), [("JSON", "json"), ("JSON_MIN", "json"), ("CSV", "csv")])
def test_import_export_of_real_label_studio_server(workspace, tmp_path, open_synchronizer, export_type, suffix):
    write_images(tmp_path, 3)
    box_item = {
        "from_name": "boxes",
        "to_name": "image",
        "type": "rectanglelabels",
        "original_width": 160,
        "original_height": 120,
        "value": {"x": 10, "y": 20, "width": 30, "height": 40, "rotation": 0, "rectanglelabels": ["Face"]},
    }
    choice_item = {
        "from_name": "choices",
        "to_name": "image",
        "type": "choices",
        "value": {"choices": ["email", "ticket"]},
    }
    tasks = [
        {"data": {"image": "/data/local-files/?d=0.png"}, "annotations": [{"result": [box_item]}]},
        {"data": {"image": "/data/upload/1/0a1b2c3d-1.png"}, "annotations": [{"result": [choice_item]}]},
        {"data": {"image": "s3://bucket/2.png"}, "annotations": []},
    ]
    with open_synchronizer(workspace) as synchronizer:
        client = synchronizer.client
        project_id = client._sdk.projects.create(title="External project", label_config=LABEL_STUDIO_CONFIG).id
        client._sdk.projects.import_tasks(project_id, request=tasks)
        url = f"{client.url}/api/projects/{project_id}/export?exportType={export_type}&download_all_tasks=true"
        content = client._http.get(url, headers=client._sdk.get_auth_headers()).raise_for_status().text
    ingest_paths(workspace.context, [write_file(tmp_path / f"export.{suffix}", content)])
    assert get_labels(workspace) == {
        ("0.png", "face"): True,
        ("0.png", "email"): False,
        ("0.png", "ticket"): False,
        ("1.png", "face"): False,
        ("1.png", "email"): True,
        ("1.png", "ticket"): True,
    }
    assert get_boxes(workspace) == {("0.png", "face"): [[0.1, 0.2, 0.4, 0.6]]}


@pytest.mark.parametrize(("export_format", "suffix"), [("coco", "json"), ("csv", "csv")])
def test_export_and_import_round_trip(workspace, tmp_path, export_format, suffix):
    directory = tmp_path / "=é x"
    image_paths = write_images(directory, 3)
    ingest_paths(workspace.context, [write_file(directory / "a.csv", "path,split,ticket\n1.png,val,1\n2.png,test,")])
    (task,) = create_tasks(workspace, image_paths[:1], Form.RELABELING, ["face", "email", "name"])
    annotation = ParsedAnnotation({"face": True, "email": False}, {"face": [(0.1, 0.2, 0.55, 0.9)]}, False)
    submit_annotation(workspace, "rater-one", task, annotation)
    result = workspace.export(export_format, tmp_path / "out" / f"labels.{suffix}")

    other_workspace = Workspace.init(tmp_path / "other")
    ingest_paths(other_workspace.context, [Path(result.path)])
    assert len(get_labels(workspace)) == 4
    assert get_labels(other_workspace) == get_labels(workspace)
    assert get_boxes(other_workspace) == get_boxes(workspace)
    assert list_splits(other_workspace) == list_splits(workspace)


@pytest.fixture(scope="module")
def shared_workspace(tmp_path_factory):
    return Workspace.init(tmp_path_factory.mktemp("boxes"))


def write_box_file(format_name, image_path, box):
    """Writes a label file with one face box, given in pixels of a 160 x 120 image."""
    x, y, width, height = box
    json_path = image_path.with_name("a.json")
    name = image_path.name
    if format_name == "coco":  # for a copy at twice the size
        image = {"file_name": name, "width": 320, "height": 240}
        return write_coco(json_path, ["face"], [image], [(name, "face", [2 * value for value in box])])
    if format_name == "csv":
        text = f"path,attribute,x,y,w,h\n{name},face,{x},{y},{width},{height}"
        return write_file(image_path.with_name("a.csv"), text)
    if format_name == "label_studio":  # rotated by 90 degrees about what becomes its top right corner
        value = {"x": (x + width) / 1.6, "y": y / 1.2, "width": height / 1.6, "height": width / 1.2, "rotation": 90}
        item = {"original_width": 160, "original_height": 120, "value": value | {"rectanglelabels": ["face"]}}
        return write_file(json_path, [{"data": {"image": name}, "annotations": [{"result": [item]}]}])
    instance = {"attr_id": "a105_face_all", "polygons": [[x, y, x + width, y, x, y + height, x, y]]}
    return write_vispr_redactions(json_path, name, [instance])


def write_oriented_image(path, orientation, box):
    """Writes an image that is black with a white `box` once its EXIF orientation is applied."""
    x, y, width, height = box
    image = PillowImage.new("RGB", (160, 120))
    image.paste("white", (x, y, x + width, y + height))
    if orientation > 1:
        image = image.transpose(INVERSE_TRANSPOSE_BY_ORIENTATION[orientation])
    exif = PillowImage.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(path, exif=exif)


@settings(max_examples=40)
@given(
    format_name=st.sampled_from(["coco", "csv", "label_studio", "vispr_redactions"]),
    suffix=st.sampled_from(["jpg", "png", "webp", "tiff", "avif"]),
    orientation=st.integers(1, 8),
    box=st.tuples(st.integers(0, 100), st.integers(0, 60), st.integers(16, 60), st.integers(16, 60)),
)
def test_imported_box_matches_pixels_for_any_format_and_orientation(
    shared_workspace, format_name, suffix, orientation, box
):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / f"a.{suffix}"
        write_oriented_image(path, orientation, box)
        ingest_paths(shared_workspace.context, [write_box_file(format_name, path, box)])
        rows, columns = np.nonzero(read_image(path).pixels[..., 0] > 128)
    with shared_workspace.context.database.read_transaction() as session:
        image_id = session.get_one(SourceFile, str(path)).image_id
        (corners,) = session.get_one(Label, (image_id, "face")).boxes
    expected_corners = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert np.multiply(corners, [160, 120, 160, 120]) == pytest.approx(expected_corners, abs=1.01)
