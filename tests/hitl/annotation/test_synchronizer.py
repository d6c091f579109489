"""Uploading tasks and collecting annotations, against a real server."""

import base64
import json
import shutil

import httpx
import pytest

from connectors.errors import ConnectorError
from connectors.labelstudio.client import NewTask
from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from connectors.labelstudio.scripted_rater import build_result
from hitl import Workspace
from hitl.annotation.synchronizer import LabelStudioSynchronizer, SyncResult
from hitl.datasets.ingestion import ingest_paths
from hitl.labels.rater_model import refit_rater_model
from hitl.selection.batch import TaskBatch
from hitl.storage.tables import Annotation, Label, LabelRevision, Task
from tests.helpers import (
    create_tasks,
    drop_response,
    get_labels,
    get_remote_task_ids,
    list_rows,
    log_in,
    sign_up_rater,
    write_coco,
    write_images,
)

ATTRIBUTE_IDS = ["face", "email"]


@pytest.fixture
def planned_workspace(workspace, tmp_path):
    """A workspace with three unsent quick checks, on 0.png to 2.png in `tmp_path / "in"`."""
    create_tasks(workspace, write_images(tmp_path / "in", 3), Form.QUICK_CHECK, ATTRIBUTE_IDS)
    return workspace


def build_quick_result(**votes):
    return build_result(Form.QUICK_CHECK, ATTRIBUTE_IDS, ParsedAnnotation(votes))


def get_project_id(synchronizer):
    return synchronizer.get_project_ids()[Form.QUICK_CHECK]


def annotate_first_task(synchronizer, **votes):
    task_id = min(get_remote_task_ids(synchronizer))
    sign_up_rater(synchronizer.client).submit_annotation(task_id, build_quick_result(**votes))


def annotate_all_tasks(rater, project_id, **votes):
    while task := rater.get_next_task(project_id):
        rater.submit_annotation(task["id"], build_quick_result(**votes))


def test_lost_import_response_creates_no_duplicate_task(planned_workspace, open_synchronizer, monkeypatch):
    drop_response(monkeypatch, "POST", "/import")
    with open_synchronizer(planned_workspace) as synchronizer:
        with pytest.raises(ConnectorError, match="did not answer"):
            synchronizer.synchronize()
        imported_ids = get_remote_task_ids(synchronizer)
        annotate_first_task(synchronizer, face=True)
    assert len(imported_ids) == 3
    with open_synchronizer(planned_workspace) as synchronizer:
        assert synchronizer.synchronize() == SyncResult(relabeled_count=1, sent_count=0)
        assert get_remote_task_ids(synchronizer) == imported_ids
    assert {task.remote_id for task in list_rows(planned_workspace, Task)} == imported_ids


def test_lost_project_response_creates_no_duplicate_project(planned_workspace, open_synchronizer, monkeypatch):
    drop_response(monkeypatch, "POST", "/api/projects/")
    with open_synchronizer(planned_workspace) as synchronizer:
        initial_count = len(list(synchronizer.client._sdk.projects.list()))
        with pytest.raises(ConnectorError):
            synchronizer.synchronize()
        synchronizer.synchronize()
        assert len(list(synchronizer.client._sdk.projects.list())) == initial_count + 4


def test_delayed_duplicate_import_is_deleted(planned_workspace, open_synchronizer):
    with open_synchronizer(planned_workspace) as synchronizer:
        synchronizer.synchronize()
        expected_ids = get_remote_task_ids(synchronizer)
        duplicate = NewTask(synchronizer.client._sdk.tasks.get(min(expected_ids)).data)
        synchronizer.client.import_tasks(get_project_id(synchronizer), [duplicate])
        synchronizer.synchronize()
        assert get_remote_task_ids(synchronizer) == expected_ids


def test_synchronize_is_idempotent(planned_workspace, open_synchronizer):
    tables = (Annotation, Label, LabelRevision, Task)
    with open_synchronizer(planned_workspace) as synchronizer:
        synchronizer.synchronize()
        annotate_first_task(synchronizer, face=True, email=False)
        assert synchronizer.synchronize().relabeled_count == 1
        expected_rows = [list_rows(planned_workspace, table) for table in tables]
        assert synchronizer.synchronize() == SyncResult(relabeled_count=0, sent_count=0)
    assert [list_rows(planned_workspace, table) for table in tables] == expected_rows
    assert get_labels(planned_workspace) == {("0.png", "face"): True, ("0.png", "email"): False}


def test_labels_follow_majority_through_edits_and_deletions(planned_workspace, open_synchronizer):
    with open_synchronizer(planned_workspace, consensus__min_answers=3, consensus__rule="majority") as synchronizer:

        def collect_face_label():
            synchronizer.synchronize()
            return get_labels(planned_workspace).get(("0.png", "face"))

        positive = build_quick_result(face=True)
        negative = build_quick_result(face=False)
        refit_rater_model(planned_workspace.context)
        assert collect_face_label() is None
        task_id = min(get_remote_task_ids(synchronizer))
        first_rater, second_rater, third_rater = (sign_up_rater(synchronizer.client) for _ in range(3))
        first_rater.submit_annotation(task_id, positive)
        first_rater.submit_annotation(task_id, positive)  # one rater casts one vote
        assert collect_face_label() is True
        second_id = second_rater.submit_annotation(task_id, negative)
        assert collect_face_label() is None
        third_id = third_rater.submit_annotation(task_id, negative)
        assert collect_face_label() is False
        third_rater.http.patch(f"/api/annotations/{third_id}/", json={"result": positive}).raise_for_status()
        assert collect_face_label() is True
        third_rater.http.delete(f"/api/annotations/{third_id}/").raise_for_status()
        assert collect_face_label() is None
        first_rater.http.patch(f"/api/annotations/{second_id}/", json={"result": negative}).raise_for_status()
        assert collect_face_label() is True
    assert planned_workspace.status().unusable_answers == {"edited by someone else": 1}


def test_reopened_task_goes_to_another_rater(planned_workspace, open_synchronizer, tmp_path):
    # Without a model, an image is sensitive unless a label file says otherwise.
    context = planned_workspace.context
    label_file = write_coco(tmp_path / "labels.json", context.taxonomy.sensitive_ids, [{"file_name": "in/0.png"}])
    ingest_paths(context, [label_file])
    with open_synchronizer(planned_workspace) as synchronizer:
        synchronizer.synchronize()
        project_id = get_project_id(synchronizer)
        first_rater = sign_up_rater(synchronizer.client)
        second_rater = sign_up_rater(synchronizer.client)
        annotate_all_tasks(first_rater, project_id, face=False)
        synchronizer.synchronize()
        assert second_rater.get_next_task(project_id) is None

        with planned_workspace.context.database.write_transaction() as session:
            TaskBatch([], reopened_task_ids=[1]).store(session, planned_workspace.context, 1)
        synchronizer.synchronize()
        assert first_rater.get_next_task(project_id) is None
        second_rater.submit_annotation(second_rater.get_next_task(project_id)["id"], build_quick_result(face=True))
        synchronizer.synchronize()
        assert sign_up_rater(synchronizer.client).get_next_task(project_id) is None
    assert get_labels(planned_workspace)["0.png", "face"] is True


def test_ban_reopens_raters_tasks(planned_workspace, open_synchronizer):
    with open_synchronizer(planned_workspace) as synchronizer:
        synchronizer.synchronize()
        project_id = get_project_id(synchronizer)
        annotate_all_tasks(sign_up_rater(synchronizer.client), project_id, face=True)
        synchronizer.synchronize()
        planned_workspace.raters.ban(planned_workspace.raters.list()[-1].name)
        synchronizer.synchronize()
        assert get_labels(planned_workspace) == {}
        assert sign_up_rater(synchronizer.client).get_next_task(project_id) is not None


def test_review_counts_only_from_lead(workspace, open_synchronizer, tmp_path):
    create_tasks(workspace, write_images(tmp_path / "in", 1), Form.REVIEW, ATTRIBUTE_IDS)
    with open_synchronizer(workspace) as synchronizer:
        synchronizer.synchronize()
        (task_id,) = get_remote_task_ids(synchronizer, Form.REVIEW)
        sign_up_rater(synchronizer.client).submit_annotation(task_id, build_quick_result(face=True))
        synchronizer.synchronize()
        assert get_labels(workspace) == {}
        synchronizer.client._sdk.annotations.create(task_id, result=build_quick_result(face=False))
        synchronizer.synchronize()
    assert get_labels(workspace) == {("0.png", "face"): False}


def test_sensitive_images_stay_off_existing_server(planned_workspace, open_synchronizer, tmp_path):
    create_tasks(planned_workspace, [tmp_path / "in" / "0.png"], Form.RELABELING, ATTRIBUTE_IDS, sensitive=True)
    create_tasks(
        planned_workspace, [tmp_path / "in" / "1.png"], Form.RELABELING, ["nudity"], required_annotation_count=3
    )
    with open_synchronizer(planned_workspace) as synchronizer:
        assert synchronizer.synchronize().sent_count == 4
        (task_id,) = get_remote_task_ids(synchronizer, Form.RELABELING)
        result = build_result(Form.RELABELING, ["nudity"], ParsedAnnotation({"nudity": True}))
        sign_up_rater(synchronizer.client).submit_annotation(task_id, result)
        synchronizer.synchronize()
        assert get_remote_task_ids(synchronizer, Form.RELABELING) == set()
        assert len(get_remote_task_ids(synchronizer, Form.QUICK_CHECK)) == 2
    assert get_labels(planned_workspace)["1.png", "nudity"] is True


def test_deleting_remote_task_or_project_keeps_labels(planned_workspace, open_synchronizer, tmp_path):
    with open_synchronizer(planned_workspace) as synchronizer:
        synchronizer.synchronize()
        annotate_first_task(synchronizer, face=True)
        synchronizer.client._sdk.tasks.delete(max(get_remote_task_ids(synchronizer)))
        synchronizer.synchronize()
        assert planned_workspace.status().queues["quick_check"].waiting == 1

        synchronizer.client._sdk.projects.delete(get_project_id(synchronizer))
        with pytest.raises(ConnectorError):
            synchronizer.synchronize()
        create_tasks(planned_workspace, [tmp_path / "in" / "1.png"], Form.QUICK_CHECK, ATTRIBUTE_IDS)
        assert synchronizer.synchronize().sent_count == 1
    assert get_labels(planned_workspace) == {("0.png", "face"): True}


def test_changed_server_address_keeps_annotations(planned_workspace, open_synchronizer, label_studio):
    with open_synchronizer(planned_workspace) as synchronizer:
        synchronizer.synchronize()
        annotate_first_task(synchronizer, face=True)
    new_url = label_studio.url.replace("127.0.0.1", "localhost")
    with open_synchronizer(planned_workspace, label_studio__url=new_url) as synchronizer:
        assert synchronizer.synchronize() == SyncResult(relabeled_count=1, sent_count=0)


def test_embedded_image_needs_login_and_is_deleted_with_its_task(planned_workspace, open_synchronizer, label_studio):
    with open_synchronizer(planned_workspace) as synchronizer:
        synchronizer.synchronize()
        rater = sign_up_rater(synchronizer.client)
        task = rater.get_next_task(get_project_id(synchronizer))
        assert base64.b64decode(task["data"]["image"].split(",")[1]).startswith(b"\xff\xd8")
        assert httpx.get(f"{label_studio.url}/api/tasks/{task['id']}/").status_code == 401
        synchronizer.client.delete_task_if_unannotated(task["id"])
        assert rater.http.get(f"/api/tasks/{task['id']}/").status_code == 404


def test_embedded_images_leave_no_uploaded_file(planned_workspace, open_synchronizer, label_studio):
    def list_uploaded_files():
        return {path for path in label_studio.document_root.parent.glob("media/upload/**/*") if path.is_file()}

    initial_files = list_uploaded_files()
    with open_synchronizer(planned_workspace) as synchronizer:
        assert synchronizer.synchronize().sent_count == 3
        assert list_uploaded_files() == initial_files

        # Positive control: the server does keep a task file that is uploaded, in that directory.
        client = synchronizer.client
        content = json.dumps([{"data": client._sdk.tasks.get(min(get_remote_task_ids(synchronizer))).data}])
        client._http.post(
            f"{client.url}/api/projects/{get_project_id(synchronizer)}/import",
            files={"file": ("control.json", content)},
            headers=client._sdk.get_auth_headers(),
        ).raise_for_status()
    assert len(list_uploaded_files() - initial_files) == 1


def test_staged_image_needs_login_and_exists_only_while_task_is_open(
    planned_workspace, open_synchronizer, label_studio
):
    with open_synchronizer(planned_workspace, label_studio__shared_folder=label_studio.document_root) as synchronizer:
        synchronizer.synchronize()
        rater = sign_up_rater(synchronizer.client)
        task = rater.get_next_task(get_project_id(synchronizer))
        image_url = task["data"]["image"]
        assert rater.http.get(image_url).status_code == 200
        assert httpx.get(label_studio.url + image_url).status_code == 401
        annotation_id = rater.submit_annotation(task["id"], build_quick_result())
        synchronizer.synchronize()
        assert rater.http.get(image_url).status_code == 404
        rater.http.delete(f"/api/annotations/{annotation_id}/")
        synchronizer.synchronize()
        assert rater.http.get(image_url).status_code == 200


def test_embedded_image_is_removed_on_close_and_restored_on_reopen(planned_workspace, open_synchronizer):
    with open_synchronizer(planned_workspace) as synchronizer:
        synchronizer.synchronize()
        rater = sign_up_rater(synchronizer.client)
        task_id = min(get_remote_task_ids(synchronizer))
        annotation_id = rater.submit_annotation(task_id, build_quick_result())
        synchronizer.synchronize()
        assert synchronizer.client._sdk.tasks.get(str(task_id)).data["image"] == "data:,"
        rater.http.delete(f"/api/annotations/{annotation_id}/")
        synchronizer.synchronize()
        assert synchronizer.client._sdk.tasks.get(str(task_id)).data["image"].startswith("data:image/jpeg")


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [("label_studio__token", "refused the token"), ("label_studio__shared_folder", "ROOT")],
)
def test_wrong_setting_raises_connector_error(
    planned_workspace, open_synchronizer, tmp_path, setting, expected_message
):
    with (
        open_synchronizer(planned_workspace, **{setting: tmp_path}) as synchronizer,
        pytest.raises(ConnectorError, match=expected_message),
    ):
        synchronizer.synchronize()


def test_changed_file_is_not_uploaded(planned_workspace, open_synchronizer, tmp_path):
    shutil.copy(tmp_path / "in" / "1.png", tmp_path / "in" / "0.png")
    with open_synchronizer(planned_workspace) as synchronizer:
        assert synchronizer.synchronize().sent_count == 2
    assert "moved or changed" in planned_workspace.status().rejected[0].reason


def test_moved_workspace_still_serves_images(planned_workspace, tmp_path):
    with LabelStudioSynchronizer.open(planned_workspace.context) as synchronizer:
        synchronizer.synchronize()
    moved_workspace = Workspace(planned_workspace.context.paths.root.rename(tmp_path / "moved"))
    with LabelStudioSynchronizer.open(moved_workspace.context) as synchronizer:
        assert synchronizer.synchronize().sent_count == 0
        server = synchronizer.built_in_server
        lead = log_in(server.url, server.email, server.password)
        task = lead.get_next_task(get_project_id(synchronizer))
        assert lead.http.get(task["data"]["image"]).is_success
