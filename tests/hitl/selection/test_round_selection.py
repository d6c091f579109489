"""The tasks that a round selects, given predictions that each test sets."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from hitl import Workspace
from hitl.datasets.ingestion import ingest_paths
from hitl.inference.training_metadata import TrainingMetadata
from hitl.labels.rater_model import refit_rater_model
from hitl.schemas.enums import RoundStage, TaskPurpose
from hitl.schemas.verdicts import Outcome, Verdict
from hitl.selection.round_selection import select_questions
from hitl.storage.tables import ActiveModel, ErrorAnalysisRecord, Image, ModelVersion, Prediction, Round, Task
from hitl.taxonomy import PERSONAL_DATA, Taxonomy, load_built_in
from tests.helpers import (
    create_tasks,
    get_labels,
    list_rows,
    reopen_workspace,
    submit_annotation,
    write_coco,
    write_images,
)
from training.common.entities import DetectedEntity

ATTRIBUTES = ["face", "email", "nudity"]
POOL_SIZE = 30
TEST_SIZE = 10
IMAGE_INDICES = np.arange(POOL_SIZE + TEST_SIZE)  # an image's id is its index plus 1
LOW_SCORE = 1e-4


class FullCache:
    def __contains__(self, content_hash):
        return True


class FakeFeatureStore:
    """Every image has a random embedding and a detected email address."""

    cache = FullCache()

    def load_pooled(self, content_hashes):
        seeds = [int(content_hash[:8], 16) for content_hash in content_hashes]
        return torch.tensor(np.array([np.random.default_rng(seed).normal(size=32) for seed in seeds]))

    def load_entities(self, content_hashes):
        return {content_hash: [DetectedEntity("email", (0.1, 0.1, 0.5, 0.2), 0.9)] for content_hash in content_hashes}


@dataclass
class SelectionHarness:
    workspace: Workspace
    round_number: int = 0

    def set_scores(self, **scores):
        """Each value is one probability, or one per image."""
        outputs = [*ATTRIBUTES, PERSONAL_DATA]
        columns = [np.broadcast_to(scores.get(name, LOW_SCORE), len(IMAGE_INDICES)) for name in outputs]
        with self.workspace.context.database.write_transaction() as session:
            for image_id, probabilities in enumerate(np.stack(columns, axis=1).astype(np.float32), 1):
                session.merge(Prediction(image_id=image_id, model_id=1, probabilities=probabilities.tobytes()))

    def select_batch(self, quick_checks=0, relabelings=0):
        context = self.workspace.context
        classifier = SimpleNamespace(attributes=ATTRIBUTES, feature_store=FakeFeatureStore())
        refit_rater_model(context)
        capacity = {Form.QUICK_CHECK: quick_checks, Form.RELABELING: relabelings}
        return select_questions(context, classifier, capacity, self.round_number + 1)

    def run_round(self, quick_checks=0, relabelings=0):
        """Selects a batch, stores it and returns it."""
        context = self.workspace.context
        batch = self.select_batch(quick_checks, relabelings)
        self.round_number += 1
        with context.database.write_transaction() as session:
            session.add(Round(number=self.round_number, stage=RoundStage.DONE))
            session.flush()
            batch.store(session, context, self.round_number)
        return batch

    def submit_votes(self, rater_name, task, **votes):
        submit_annotation(self.workspace, rater_name, task, ParsedAnnotation(votes))


def add_images(workspace, directory, face_count):
    """The first `face_count` pool images are labeled with a face and no other attribute."""
    images = [
        {
            "file_name": f"images/{path.name}",
            "split": "pool" if index < POOL_SIZE else "test",
            "neg_category_ids": ATTRIBUTES[1:] if index < face_count else [],
        }
        for index, path in enumerate(write_images(directory / "images", len(IMAGE_INDICES)))
    ]
    annotations = [(image["file_name"], "face", [10, 10, 50, 50]) for image in images[:face_count]]
    ingest_paths(workspace.context, [write_coco(directory / "labels.json", ATTRIBUTES, images, annotations)])
    assert [image.split for image in list_rows(workspace, Image)] == ["pool"] * POOL_SIZE + ["test"] * TEST_SIZE


def add_placeholder_model(workspace):
    models_directory = workspace.context.paths.models_directory
    models_directory.mkdir()
    save_file(TrainingMetadata.create_empty(len(ATTRIBUTES) + 1).to_stored(), models_directory / "model")
    model = ModelVersion(
        file_name="model",
        attributes=ATTRIBUTES,
        spec={},
        prompt_set=[],
        label_revision_id=0,
        image_count=0,
        promoted=True,
        promotion_reason="",
        test_metrics={},
    )
    with workspace.context.database.write_transaction() as session:
        session.add(model)
        session.flush()
        session.add(ActiveModel(model_id=1, label_revision_id=0, prompt_set=[], encoder="", analysis_signature="set"))


@pytest.fixture
def create_harness(tmp_path, monkeypatch):
    def create(face_count=0, **settings):
        taxonomy = Taxonomy(attribute=tuple(load_built_in("gdpr24")[name] for name in ATTRIBUTES))
        workspace = Workspace.init(tmp_path / "workspace", taxonomy)
        add_images(workspace, tmp_path, face_count)
        add_placeholder_model(workspace)
        return SelectionHarness(reopen_workspace(workspace, monkeypatch, **settings))

    return create


def filter_by_purpose(tasks, purpose):
    return [task for task in tasks if task.purpose == purpose]


def test_quick_checks_query_only_uncertain_attributes_once(create_harness):
    harness = create_harness()
    harness.set_scores(face=0.5)
    tasks = harness.run_round(quick_checks=20).tasks + harness.run_round(quick_checks=20).tasks
    assert [task.attributes for task in tasks] == [["face"]] * POOL_SIZE
    assert sorted(task.image_id for task in tasks) == list(range(1, POOL_SIZE + 1))


def test_pinned_attribute_gets_most_quick_checks(create_harness):
    harness = create_harness(selection__priority='["Email"]')
    is_odd = IMAGE_INDICES % 2 == 1
    harness.set_scores(face=np.where(is_odd, 0.5, LOW_SCORE), email=np.where(is_odd, LOW_SCORE, 0.2))
    assert sum(task.attributes == ["email"] for task in harness.run_round(quick_checks=10).tasks) >= 8


def test_strategy_file_in_workspace_selects_quick_checks(create_harness):
    harness = create_harness(selection__strategy="last_rows.py:LastRows")
    (harness.workspace.context.paths.root / "last_rows.py").write_text(
        "class LastRows:\n    def query(self, pool_state, count):\n        return pool_state.queryable_rows[::-1]\n"
    )
    harness.set_scores(face=0.5)
    tasks = harness.run_round(quick_checks=3).tasks
    assert [task.image_id for task in tasks] == [POOL_SIZE, POOL_SIZE - 1, POOL_SIZE - 2]
    assert tasks[0].reason == "selected for face (0.50)"


def test_relabeling_has_prefill_on_pool_images_only(create_harness):
    harness = create_harness()
    harness.set_scores(email=0.9)
    tasks = harness.run_round(relabelings=10).tasks
    assert {task.purpose for task in tasks} == {TaskPurpose.LABEL, TaskPurpose.TEST}
    for task in filter_by_purpose(tasks, TaskPurpose.LABEL):
        assert task.image_id <= POOL_SIZE
        assert task.prefill
        assert not task.inclusion_probability
    for task in filter_by_purpose(tasks, TaskPurpose.TEST):
        assert task.image_id > POOL_SIZE
        assert not task.prefill
        assert task.inclusion_probability


def test_vote_that_contradicts_model_is_kept_then_reopened_then_reviewed(create_harness):
    harness = create_harness(consensus__max_answers=2, consensus__rule="majority")
    harness.set_scores(face=0.5)
    tasks = harness.run_round(quick_checks=6).tasks
    disputed_task = tasks[0]
    for index, task in enumerate(tasks):
        harness.submit_votes(f"rater-{index % 2}", task, face=task is not disputed_task)
    harness.set_scores(face=0.9)
    assert harness.run_round().reopened_task_ids == [disputed_task.id]
    assert sorted(get_labels(harness.workspace).values()) == [False] + [True] * (len(tasks) - 1)

    harness.submit_votes("rater-1", disputed_task, face=True)
    (review_task,) = harness.run_round().tasks
    assert review_task.form == Form.REVIEW
    assert review_task.image_id == disputed_task.image_id
    assert review_task.attributes == ["face"]

    harness.submit_votes("lead", review_task, face=False)
    assert get_labels(harness.workspace)[f"{disputed_task.image_id - 1}.png", "face"] is False
    assert harness.run_round().tasks == []


def test_predictions_do_not_reopen_or_change_test_labels(create_harness):
    harness = create_harness()
    harness.set_scores(face=0.99)
    for index, task in enumerate(filter_by_purpose(harness.run_round(relabelings=20).tasks, TaskPurpose.TEST)):
        annotation = ParsedAnnotation(dict.fromkeys(task.attributes, False), personal_data=False)
        submit_annotation(harness.workspace, str(index), task, annotation)
    batch = harness.run_round()
    assert batch.reopened_task_ids == []
    assert batch.tasks == []
    assert set(get_labels(harness.workspace).values()) == {False}


def test_disputed_imported_label_gets_quick_check(create_harness):
    harness = create_harness(face_count=POOL_SIZE)
    harness.set_scores(face=np.where(IMAGE_INDICES == 4, 0.01, 0.8))
    (task,) = harness.run_round(quick_checks=9).tasks
    assert task.image_id == 5
    assert task.reason == "the model disputes the label for face (0.01)"


def test_budget_limits_task_count(create_harness):
    harness = create_harness(budget__money=2, budget__per_answer=0.25)
    harness.set_scores(face=0.5)
    for task in harness.run_round(quick_checks=5).tasks[:3]:
        harness.submit_votes("lead", task, face=True)
    assert len(harness.run_round(quick_checks=20).tasks) == 3
    assert harness.run_round(quick_checks=20).tasks == []


def test_team_gets_training_and_gold_tasks_from_confirmed_nonsensitive_labels(create_harness):
    harness = create_harness(face_count=20)
    harness.set_scores(face=0.8, email=0.6, nudity=np.where(IMAGE_INDICES % 5 == 0, 0.3, LOW_SCORE))
    assert {task.purpose for task in harness.run_round(quick_checks=2).tasks} == {TaskPurpose.LABEL}

    harness.workspace.raters.invite("rater")
    harness.run_round(quick_checks=8)
    tasks = list_rows(harness.workspace, Task)
    training_tasks = filter_by_purpose(tasks, TaskPurpose.TRAINING)
    gold_tasks = filter_by_purpose(tasks, TaskPurpose.GOLD)
    assert len(training_tasks) >= 5
    assert gold_tasks
    for task in training_tasks + gold_tasks:
        assert task.gold_positives == ["face"]
        assert task.image_id <= 20
        assert not task.sensitive
    assert all(task.sensitive == (task.image_id % 5 == 1) for task in tasks)


def test_gold_tasks_have_correct_and_incorrect_prefills(create_harness):
    harness = create_harness(face_count=20)
    harness.set_scores(face=0.8, email=np.where(IMAGE_INDICES < 20, 0.1, 0.9))
    harness.workspace.raters.invite("rater")
    gold_tasks = filter_by_purpose(harness.run_round(relabelings=10).tasks, TaskPurpose.GOLD)
    assert {attribute for task in gold_tasks for attribute in task.prefill} == {"face", "email"}


def test_images_with_spurious_feature_are_selected_first(create_harness):
    harness = create_harness()
    harness.set_scores(face=np.where(IMAGE_INDICES < 3, 0.05, 0.5))
    with harness.workspace.context.database.write_transaction() as session:
        session.add_all(
            ErrorAnalysisRecord(image_id=image_id, attribute="face", outcome=Outcome.UNLABELED, spurious_feature="logo")
            for image_id in (1, 2, 3)
        )
    tasks = harness.run_round(quick_checks=6).tasks
    assert sorted(task.image_id for task in tasks if "false cue" in task.reason) == [1, 2, 3]


def test_mislocalized_saliency_map_selects_image_for_relabeling(create_harness, tmp_path):
    harness = create_harness(face_count=20)
    harness.set_scores(face=0.8)
    paths = [tmp_path / "images" / f"{index}.png" for index in (25, 26)]
    for task, rating in zip(create_tasks(harness.workspace, paths, Form.RATING, ["face"]), (0, 3), strict=True):
        submit_annotation(harness.workspace, "lead", task, ParsedAnnotation({"face": True}, coverage=rating))
    harness.round_number += 1
    tasks = harness.run_round(relabelings=8).tasks
    assert [task.image_id for task in tasks if "wrong place" in task.reason] == [26]


def test_attribute_with_rater_disagreement_is_reported_and_gets_fewer_tasks(create_harness, tmp_path):
    harness = create_harness()
    # Of the six images that stay unlabeled, three may show a face and three an email address.
    harness.set_scores(
        face=np.select([IMAGE_INDICES < 24, IMAGE_INDICES < 27], [0.5, 0.06], LOW_SCORE),
        email=np.select([IMAGE_INDICES < 24, IMAGE_INDICES < 27], [0.5, LOW_SCORE], 0.5),
    )
    paths = [tmp_path / "images" / f"{index}.png" for index in range(24)]
    for index, task in enumerate(create_tasks(harness.workspace, paths, Form.QUICK_CHECK, ["face", "email"])):
        for rater_index in range(3):
            harness.submit_votes(f"rater-{rater_index}", task, face=index % 2 == 0, email=(index + rater_index) % 3 > 0)

    face_result, email_result, _ = harness.workspace.weaknesses().verdicts
    assert face_result.verdict == Verdict.NO_WEAKNESS
    assert email_result.verdict == Verdict.RATER_DISAGREEMENT
    assert email_result.count == 24

    def count_email_tasks():
        tasks = harness.select_batch(quick_checks=3).tasks
        return sum(task.attributes == ["email"] and task.image_id > 24 for task in tasks)

    count_with_feedback = count_email_tasks()
    with harness.workspace.context.database.write_transaction() as session:
        session.get_one(ActiveModel, 1).analysis_signature = ""  # disables the feedback
    assert count_with_feedback < count_email_tasks()
