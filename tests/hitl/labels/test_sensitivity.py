"""An image is sensitive unless there is evidence that it is not."""

import numpy as np
import pytest

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from hitl.datasets.ingestion import ingest_paths
from hitl.labels.sensitivity import find_sensitive_images
from hitl.storage.repositories.predictions import PredictionMatrix
from hitl.storage.tables import Task
from tests.helpers import create_tasks, get_labels, list_rows, submit_annotation, write_coco, write_images


@pytest.fixture
def task(workspace, tmp_path):
    return create_tasks(workspace, write_images(tmp_path, 1), Form.QUICK_CHECK, ["nudity"])[0]


@pytest.fixture
def low_scores(workspace):
    return dict.fromkeys(workspace.context.taxonomy.ids, 0.01)


def is_sensitive(workspace, task, score_by_attribute):
    scores = np.array([list(score_by_attribute.values())], np.float32)
    predictions = PredictionMatrix(
        image_ids=np.array([task.image_id]),
        content_hashes=[""],
        duplicate_groups=np.array([""]),
        attributes=list(score_by_attribute),
        scores=scores,
        labels=np.full(scores.shape, -1),
    )
    with workspace.context.database.read_transaction() as session:
        return find_sensitive_images(session, workspace.context.taxonomy, [task.image_id], predictions).item()


def test_find_sensitive_images_uses_score_without_labels(workspace, task, low_scores):
    assert not is_sensitive(workspace, task, low_scores)
    assert is_sensitive(workspace, task, low_scores | {"nudity": 0.2})


def test_find_sensitive_images_includes_unscored_image_until_labeled_absent(workspace, task, tmp_path):
    assert is_sensitive(workspace, task, {"face": 0.01})
    label_file = write_coco(tmp_path / "a.json", workspace.context.taxonomy.sensitive_ids, [{"file_name": "0.png"}])
    ingest_paths(workspace.context, [label_file])
    assert not is_sensitive(workspace, task, {"face": 0.01})


def test_find_sensitive_images_counts_vote_of_banned_rater(workspace, task, low_scores):
    submit_annotation(workspace, "simulated-1", task, ParsedAnnotation({"nudity": True}))
    submit_annotation(workspace, "simulated-2", task, ParsedAnnotation({"nudity": False}))
    workspace.raters.ban("simulated-1")
    assert not get_labels(workspace)["0.png", "nudity"]
    assert is_sensitive(workspace, task, low_scores)


def test_importing_sensitive_label_marks_open_task(workspace, task, tmp_path):
    label_file = write_coco(tmp_path / "a.json", ["nudity"], [{"file_name": "0.png"}], [("0.png", "nudity")])
    ingest_paths(workspace.context, [label_file])
    assert list_rows(workspace, Task)[0].sensitive
