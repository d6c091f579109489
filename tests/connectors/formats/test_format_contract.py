"""The `DatasetFormat` contract, and the selection among formats."""

import json
import pkgutil

import pytest

from connectors.errors import ConnectorError
from connectors.formats import BUILT_IN_FORMATS, Dataset, DatasetFormat, is_label_file, read_dataset

COCO = {
    "categories": [{"id": 1, "name": "face"}],
    "images": [{"id": 1, "file_name": "a.jpg", "image_path": "a nested key that VISPR also uses"}],
    "annotations": [{"image_id": 1, "category_id": 1}],
}
VISPR_IMAGE = {"image_path": "a.jpg", "labels": ["face"]}
REDACTIONS_IMAGE = {"image_path": "a.jpg", "image_width": 8, "image_height": 8, "attributes": [{"attr_id": "face"}]}
LABEL_STUDIO_TASK = {"data": {"image": "a.jpg"}, "annotations": [{"result": [{"value": {"choices": ["face"]}}]}]}

# For each format, files that label a.jpg with "face". A new built-in format needs an entry.
SAMPLES = {
    "vispr": [
        ("labels.json", json.dumps(VISPR_IMAGE)),
        ("labels.json", json.dumps({"annotations": {"a": REDACTIONS_IMAGE}})),
        ("labels.txt", "vispr_image.json\n"),
    ],
    "label_studio": [
        ("labels.json", "\ufeff\n" + json.dumps([LABEL_STUDIO_TASK])),
        ("labels.csv", "annotation_id,image,choice\n1,a.jpg,face\n"),
    ],
    "coco": [("labels.json", json.dumps(COCO))],
    "csv": [("labels.csv", "path,face\na.jpg,1\n"), ("labels.txt", "path\tface\na.jpg\t1\n")],
}
CASES = [
    pytest.param(name, file_name, content, id=f"{name}-{index}")
    for name in BUILT_IN_FORMATS
    for index, (file_name, content) in enumerate(SAMPLES[name])
]


def load_format(name):
    return pkgutil.resolve_name(BUILT_IN_FORMATS[name])()


@pytest.mark.parametrize(("name", "file_name", "content"), CASES)
def test_format_detects_and_reads_its_sample(tmp_path, name, file_name, content):
    (tmp_path / "a.jpg").touch()
    label_directory = tmp_path / "annotations" / "v1"
    label_directory.mkdir(parents=True)
    (label_directory / "vispr_image.json").write_text(json.dumps(VISPR_IMAGE))
    path = label_directory / file_name
    path.write_text(content, encoding="utf-8")
    dataset_format = load_format(name)
    assert isinstance(dataset_format, DatasetFormat)
    assert dataset_format.detect(path)

    dataset = dataset_format.read(path, lambda category: category == "face")
    assert dataset.categories == ["face"]
    (image,) = dataset.images
    assert image.path == tmp_path / "a.jpg"
    assert image.present == {"face": []}
    assert image.absent == set()
    assert image.location.startswith(str(label_directory))
    assert is_label_file(path)
    assert read_dataset(path) == dataset


@pytest.mark.parametrize("name", BUILT_IN_FORMATS)
def test_format_does_not_detect_other_paths(tmp_path, name):
    (tmp_path / "a.jpg").write_bytes(b"\xff\xd8")
    (tmp_path / "notes.txt").write_text("Photos from March")
    for path in (tmp_path, tmp_path / "a.jpg", tmp_path / "notes.txt", tmp_path / "missing.json"):
        assert not load_format(name).detect(path)


@pytest.mark.parametrize("name", BUILT_IN_FORMATS)
@pytest.mark.parametrize("suffix", [".json", ".csv"])
@pytest.mark.parametrize("content", [b"", b"\xff\xfe\xff", b"[1", b'{"image_path": 1', b'{"image_path": []}'])
def test_format_rejects_malformed_file_only_in_read(tmp_path, name, suffix, content):
    path = tmp_path / f"labels{suffix}"
    path.write_bytes(content)
    dataset_format = load_format(name)
    assert is_label_file(path)
    if dataset_format.detect(path):
        with pytest.raises(ConnectorError, match=path.name):
            dataset_format.read(path, lambda category: False)


class CategoryListFormat:
    def detect(self, path):
        return path.stem == "categories"

    def read(self, path, is_known_attribute):
        return Dataset(list(filter(is_known_attribute, path.read_text().split())), [])


def test_read_dataset_uses_first_format_that_detects(tmp_path):
    path = tmp_path / "categories.csv"
    path.write_text("face owl")
    dataset = read_dataset(path, lambda name: name == "face", [CategoryListFormat(), load_format("csv")])
    assert dataset.categories == ["face"]


def test_undetected_file_needs_custom_format(tmp_path):
    path = tmp_path / "categories.list"
    path.write_text("face")
    assert is_label_file(path, [CategoryListFormat()])
    assert not is_label_file(path)
    with pytest.raises(ConnectorError, match="not a label file"):
        read_dataset(path)
