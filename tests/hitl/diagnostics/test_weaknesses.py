"""The annotation statistics in `Workspace.weaknesses`."""

import numpy as np
import pytest

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from hitl.datasets.ingestion import ingest_paths
from hitl.schemas.diagnostics import CoOccurrence, IdentifierCount, WrongPredictions
from hitl.schemas.enums import TaskPurpose
from tests.helpers import create_tasks, submit_annotation, write_coco, write_images

ATTRIBUTES = ["face", "person", "name"]


def make_study_annotation(marked, **fields):
    return ParsedAnnotation({name: name in marked for name in ATTRIBUTES}, personal_data=True, **fields)


def test_weaknesses_computes_agreement_tables_from_study_annotations(workspace, tmp_path):
    """Every image has a face and a person. All three raters mark the face, and one marks the person in half."""
    paths = write_images(tmp_path, 12)
    images = [{"file_name": path.name} for path in paths]
    labels = [(path.name, name) for path in paths for name in ("face", "person")]
    ingest_paths(workspace.context, [write_coco(tmp_path / "labels.json", ATTRIBUTES, images, labels)])
    for index, task in enumerate(create_tasks(workspace, paths, Form.STUDY, ATTRIBUTES, purpose=TaskPurpose.STUDY)):
        marked = ["face", "person"] if index % 2 else ["face"]
        submit_annotation(workspace, "lead", task, make_study_annotation(["face"], identifying=["face"]))
        submit_annotation(workspace, "first", task, make_study_annotation(["face"]))
        submit_annotation(workspace, "second", task, make_study_annotation(marked, identifying=marked))

    report = workspace.weaknesses()
    assert {row.attribute: row.change for row in report.count_changes} == {"face": 0, "person": -0.5}
    assert report.co_occurrences == [CoOccurrence("study", "person", beside="face", count=12, out_of=12)]
    (person_kappa,) = report.filter_by_attribute("person").kappas
    assert person_kappa.question == "study"
    assert person_kappa.kappa == pytest.approx(-0.2)
    assert person_kappa.marked_images == 6
    assert person_kappa.marked_kappa == pytest.approx(-0.5)
    assert person_kappa.marked_band == "poor"
    assert report.identifiers == [
        IdentifierCount("face", marked=36, alone=18, in_combination=6),
        IdentifierCount("person", marked=6, alone=0, in_combination=6),
    ]
    assert 0.6 < report.alphas[0].alpha < 0.9
    assert workspace.status().weaknesses == report


def test_weaknesses_counts_ratings_clusters_remarks_and_compares_with_boxes(workspace, tmp_path):
    paths = write_images(tmp_path, 5)
    top_left_map = np.pad(np.ones((4, 4)), ((0, 4), (0, 4))).tolist()
    annotations = [
        ParsedAnnotation({"face": False}, remarks="A statue"),
        ParsedAnnotation({"face": False}, remarks="it is a statue, not a face"),
        ParsedAnnotation({"face": True}, coverage=0, remarks="the wall"),
        ParsedAnnotation({"face": True}, coverage=3),
        ParsedAnnotation({"face": True}, coverage=5),
    ]
    rating_tasks = create_tasks(workspace, paths, Form.RATING, ["face"], saliency=top_left_map)
    for task, annotation in zip(rating_tasks, annotations, strict=True):
        submit_annotation(workspace, "lead", task, annotation)
    boxes = [(0.6, 0.6, 1, 1), (0, 0, 0.5, 0.5), (0, 0, 0.5, 0.5)]
    for task, box in zip(create_tasks(workspace, paths[2:], Form.RELABELING, ["face"]), boxes, strict=True):
        annotation = ParsedAnnotation({"face": True}, {"face": [box]}, personal_data=True)
        submit_annotation(workspace, "lead", task, annotation)

    report = workspace.weaknesses()
    assert report.wrong_predictions == [
        WrongPredictions("face", rated=5, absent=2, wrong_place=1, reasons={"A statue": 2, "the wall": 1})
    ]
    (distribution,) = report.ratings
    assert distribution.counts == [1, 0, 0, 1, 0, 1]
    (agreement,) = report.rating_agreement
    assert agreement.maps == 3
    assert agreement.same_category == pytest.approx(2 / 3)
