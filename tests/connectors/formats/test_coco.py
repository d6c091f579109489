import pytest

from connectors.errors import ConnectorError
from connectors.formats import read_dataset
from tests.helpers import write_coco


def test_unlisted_categories_are_absent_unless_negatives_are_listed(tmp_path):
    images = [{"file_name": "a.jpg", "split": "Train"}, {"file_name": "b.jpg", "neg_category_ids": ["dog"]}]
    annotations = [("a.jpg", "cat", [1, 2, 3, 4]), ("b.jpg", "cat")]
    first, second = read_dataset(write_coco(tmp_path / "a.json", ["cat", "dog", "owl"], images, annotations)).images
    assert first.present == {"cat": [(1, 2, 3, 4)]}
    assert first.absent == {"dog", "owl"}
    assert first.split == "train"
    assert second.present == {"cat": []}
    assert second.absent == {"dog"}
    assert second.split is None


def test_file_without_annotations_has_no_negative_labels(tmp_path):
    path = tmp_path / "a.json"
    path.write_text('{"categories": [{"id": 1, "name": "cat"}], "images": [{"id": 1, "file_name": "a.jpg"}]}')
    assert read_dataset(path).images[0].absent == set()


@pytest.mark.parametrize(
    ("image", "annotation", "message"),
    [
        ({}, ("b.jpg", "cat"), r"annotations\[0\] has the image id b.jpg"),
        ({}, ("a.jpg", "owl"), r"annotations\[0\] has the category id owl"),
        ({}, ("a.jpg", "cat", [1, 2]), r"annotations\[0\].bbox"),
        ({"split": "holdout"}, ("a.jpg", "cat"), r"images\[0\].split"),
    ],
)
def test_error_names_invalid_record(tmp_path, image, annotation, message):
    with pytest.raises(ConnectorError, match=message):
        read_dataset(write_coco(tmp_path / "a.json", ["cat"], [{"file_name": "a.jpg", **image}], [annotation]))
