"""Labels follow an attribute's new id, or opening the workspace fails with instructions."""

import pytest

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from connectors.labelstudio.scripted_rater import build_result
from hitl import HitlError, Workspace
from hitl.storage.tables import Task
from tests.helpers import create_tasks, get_labels, list_rows, sign_up_rater

RENAMED_DEFINITION = 'id = "head"\naliases = ["face"]'


def edit_taxonomy(workspace, old_text, new_text):
    path = workspace.context.paths.taxonomy_file
    path.write_text(path.read_text().replace('name = "Face"\n', "").replace(old_text, new_text))
    return Workspace(path.parent)


def test_labels_and_model_follow_an_alias(small_workspace, tmp_path):
    small_workspace.train()
    (before,) = small_workspace.scan(tmp_path / "photos" / "1.png")
    workspace = edit_taxonomy(small_workspace, 'id = "face"', RENAMED_DEFINITION)
    assert workspace.status().attributes["head"].present == 3
    (after,) = workspace.scan(tmp_path / "photos" / "1.png")
    assert after.scores["head"] == before.scores["face"]
    assert workspace.train().images == 6


def test_annotation_with_old_id_counts_for_new_id(small_workspace, tmp_path, open_synchronizer):
    create_tasks(small_workspace, [tmp_path / "photos" / "0.png"], Form.RELABELING, ["face", "hat"])
    with open_synchronizer(small_workspace) as synchronizer:
        synchronizer.synchronize()
    workspace = edit_taxonomy(small_workspace, 'id = "hat"', 'id = "cap"\naliases = ["hat"]')
    with open_synchronizer(workspace) as synchronizer:
        annotation = ParsedAnnotation({"face": False, "hat": True}, {"hat": [(0.1, 0.1, 0.5, 0.5)]})
        result = build_result(Form.RELABELING, ["face", "hat"], annotation)
        sign_up_rater(synchronizer.client).submit_annotation(list_rows(workspace, Task)[0].remote_id, result)
        synchronizer.synchronize()
    assert get_labels(workspace)["0.png", "cap"]


def test_rename_without_alias_raises_with_instructions(small_workspace):
    with pytest.raises(HitlError, match=r'aliases = \["face"\]'):
        edit_taxonomy(small_workspace, 'id = "face"', 'id = "head"')
    workspace = edit_taxonomy(small_workspace, 'id = "head"', RENAMED_DEFINITION)
    assert workspace.status().attributes["head"].present == 3


def test_removing_and_then_adding_an_attribute_is_allowed(small_workspace):
    workspace = edit_taxonomy(small_workspace, '[[attribute]]\nid = "face"\n', "")
    workspace = edit_taxonomy(workspace, 'id = "hat"', 'id = "coat"\n[[attribute]]\nid = "hat"')
    assert workspace.context.taxonomy.ids == ["coat", "hat"]
    assert len(get_labels(workspace)) == 6


def test_merging_labeled_attributes_is_refused(small_workspace):
    small_workspace.context.paths.taxonomy_file.write_text('[[attribute]]\nid = "hat"\naliases = ["face"]')
    with pytest.raises(HitlError, match="cannot be merged"):
        Workspace(small_workspace.context.paths.root)
