"""Label file formats as plug-ins."""

import pytest

from hitl import HitlError, Workspace
from hitl.datasets.ingestion import ingest_paths
from hitl.storage.tables import SourceFile
from tests.helpers import get_labels, list_rows, write_coco, write_images

PLUGIN_SOURCE = '''
from connectors.formats import Dataset, LabeledImage


class TagListFormat:
    """After the line "# tags", each line is a file name and the attribute that it shows."""

    def detect(self, path):
        return path.suffix in (".tags", ".csv") and path.read_text().startswith("# tags")

    def read(self, path, is_known_attribute):
        rows = [line.split() for line in path.read_text().splitlines()[1:]]
        images = [
            LabeledImage(path.parent / name, size=None, split=None, present={tag: []}, absent=frozenset())
            for name, tag in rows
        ]
        return Dataset([tag for _, tag in rows], images)


class IncompleteFormat:
    def detect(self, path):
        return False
'''


def configure_format(workspace, class_name):
    """Returns the workspace's context, with that plug-in class in `components.dataset_formats`."""
    paths = workspace.context.paths
    (paths.root / "formats.py").write_text(PLUGIN_SOURCE)
    paths.settings_file.write_text(f'[components]\ndataset_formats = ["formats.py:{class_name}"]\n')
    return Workspace(paths.root).context


@pytest.mark.parametrize("file_name", ["labels.tags", "labels.csv"])
def test_ingest_tries_plugin_format_before_built_in_formats(workspace, tmp_path, file_name):
    write_images(tmp_path, 2)
    (tmp_path / file_name).write_text("# tags\n0.png Face\n1.png email\n")
    ingest_paths(configure_format(workspace, "TagListFormat"), [tmp_path / file_name])
    assert get_labels(workspace) == {("0.png", "face"): True, ("1.png", "email"): True}


def test_ingest_falls_back_to_built_in_formats(workspace, tmp_path):
    write_images(tmp_path, 1)
    label_file = write_coco(tmp_path / "a.json", ["face"], [{"file_name": "0.png"}])
    ingest_paths(configure_format(workspace, "TagListFormat"), [label_file])
    assert get_labels(workspace) == {("0.png", "face"): False}


def test_ingest_with_incomplete_plugin_names_required_methods(workspace, tmp_path):
    with pytest.raises(HitlError, match="is not a DatasetFormat, which needs: detect, read"):
        ingest_paths(configure_format(workspace, "IncompleteFormat"), write_images(tmp_path, 1))
    assert list_rows(workspace, SourceFile) == []
