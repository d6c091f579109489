"""Retraining, promotion and rollback, on images of a square that a small encoder can learn."""

import json

import numpy as np
import pytest

from hitl import HitlError
from hitl.inference.classifier_factory import load_active_classifier, load_classifier
from hitl.modeling.recipes import patch
from hitl.storage.tables import ModelVersion
from tests.helpers import list_rows, reopen_workspace, run_cli, write_square_labels
from training.evaluation.metrics import compute_average_precisions


def test_significantly_worse_candidate_is_rejected_and_not_retried(trained_workspace, tmp_path, monkeypatch):
    trained_workspace.add(write_square_labels(tmp_path / "in", range(160, 200)))
    monkeypatch.setattr("training.trainers.patch_objective.MAX_ITERATIONS", 0)  # the head stays untrained
    result = trained_workspace.train()
    assert result.model == 2
    assert not result.promoted
    assert "clearly worse for square" in result.verdict
    assert trained_workspace.status().model == 1
    assert trained_workspace.train().verdict == "no new labels since the last fit"


def test_models_are_listed_compared_and_rolled_back(trained_workspace, tmp_path):
    def run_models_command(*arguments):
        output = run_cli("models", *arguments, "--json", "-w", trained_workspace.context.paths.root).stdout
        return [json.loads(line) for line in output.splitlines()]

    trained_workspace.add(write_square_labels(tmp_path / "in", range(160, 200)))
    assert trained_workspace.train().promoted
    assert {row["model"]: row["current"] for row in run_models_command()} == {1: False, 2: True}
    assert [row["model"] for row in run_models_command("compare") if row["jaccard"] > 0.5] == [1, 2]
    assert trained_workspace.roll_back().model == 1
    assert trained_workspace.train().model == 1
    assert trained_workspace.status().model == 1
    with pytest.raises(HitlError, match="No earlier model"):
        trained_workspace.roll_back()


def test_train_with_same_seed_gives_same_scores(trained_workspace):
    def train_and_get_scores(seed):
        trained_workspace.train(seed=seed)
        return load_active_classifier(trained_workspace.context).training_metadata.out_of_fold_scores

    scores = train_and_get_scores(1)
    assert np.array_equal(train_and_get_scores(1), scores)
    assert not np.array_equal(train_and_get_scores(2), scores)


def test_train_samples_within_memory_limit_and_scores_every_labeled_image(trained_workspace, monkeypatch):
    sample_sizes = []
    fit_patch_head = patch.fit_patch_head

    def record_sample_size(head, load_inputs, labels, *arguments):
        sample_sizes.append(len(labels))
        return fit_patch_head(head, load_inputs, labels, *arguments)

    monkeypatch.setattr(patch, "fit_patch_head", record_sample_size)
    workspace = reopen_workspace(trained_workspace, monkeypatch, model__memory_gb=1e-4)
    assert workspace.train(seed=1).map > 0.9
    metadata = load_classifier(workspace.context, list_rows(workspace, ModelVersion)[-1]).training_metadata
    assert 20 < sample_sizes[0] < 140
    assert len(metadata.image_ids) == 140
    assert compute_average_precisions(metadata.labels, metadata.out_of_fold_scores)[0] > 0.9


def test_use_of_damaged_model_changes_nothing(trained_workspace):
    trained_workspace.train(seed=1)
    first_model = list_rows(trained_workspace, ModelVersion)[0]
    (trained_workspace.context.paths.models_directory / first_model.file_name).write_bytes(b"truncated")
    with pytest.raises(HitlError, match="missing or damaged"):
        trained_workspace.use(1)
    assert trained_workspace.status().model == 2
