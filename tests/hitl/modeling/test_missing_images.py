"""Labeled images whose files and features are both gone."""

import shutil

import numpy as np
import pytest

from connectors.labelstudio.forms import TEAM_FORMS
from hitl import Workspace
from hitl.inference.classifier_factory import load_active_classifier
from hitl.modeling.missing_images import has_fewer_labels
from hitl.pipeline.model_stages import find_due_upgrade
from hitl.pipeline.triggers import RoundTrigger, find_round_trigger
from hitl.reporting.model_comparison import evaluate_attribute
from hitl.reporting.search import search_pool
from hitl.selection.round_selection import select_questions, select_saliency_ratings
from hitl.storage.tables import ErrorAnalysisRecord, Image, SourceFile
from tests.helpers import list_rows, reopen_workspace, run_round, write_square_labels


def restore_without_features(workspace, tmp_path):
    return Workspace.restore(workspace.backup(tmp_path / "backup.zip"), tmp_path / "restored")


def move_images(tmp_path, seeds):
    (tmp_path / "moved").mkdir(exist_ok=True)
    for seed in seeds:
        (tmp_path / "in" / f"{seed}.png").rename(tmp_path / "moved" / f"{seed}.png")


def get_round_trigger(workspace):
    with workspace.context.database.read_transaction() as session:
        return find_round_trigger(session, workspace.context)


def get_due_upgrade(workspace):
    with workspace.context.database.read_transaction() as session:
        return find_due_upgrade(session, workspace.context, has_gpu=False)


@pytest.fixture
def restored_workspace(trained_workspace, tmp_path):
    """A restored workspace in which 150 of the 160 labeled images have moved."""
    move_images(tmp_path, range(150))
    return restore_without_features(trained_workspace, tmp_path)


@pytest.mark.parametrize("moved_count", [150, 200])
def test_commands_skip_missing_images(trained_workspace, tmp_path, moved_count):
    move_images(tmp_path, range(moved_count))
    workspace = restore_without_features(trained_workspace, tmp_path)
    assert workspace.select(5) == []
    assert workspace.figures(1).map is None
    assert search_pool(workspace.context, "a square", 5) == []
    assert not workspace.train(seed=1).promoted
    run_round(workspace)
    assert workspace.status().model == 1
    missing_ids = {image.id for image in list_rows(workspace, Image)} - {
        file.image_id for file in list_rows(workspace, SourceFile)
    }
    assert all(match.image not in missing_ids for match in search_pool(workspace.context, "a square", 200))
    assert evaluate_attribute(workspace.context, 1, "square", [1]).scores == [None]
    assert len(workspace.explain(tmp_path / "moved" / "1.png", out=tmp_path / "maps", attribute="square")) == 1
    classifier = load_active_classifier(workspace.context)
    select_questions(workspace.context, classifier, dict.fromkeys(TEAM_FORMS, 10), 2)
    select_saliency_ratings(workspace.context, classifier, 10, 2)


def test_train_promotes_despite_few_missing_images(trained_workspace, tmp_path):
    move_images(tmp_path, range(20, 30))
    workspace = restore_without_features(trained_workspace, tmp_path)
    workspace.add(write_square_labels(tmp_path / "in", [160]))
    result = workspace.train()
    assert result.promoted
    assert result.images == 131
    assert "10 labelled images are missing" in result.verdict
    assert list_rows(workspace, ErrorAnalysisRecord)


def test_rejected_fit_is_repeated_only_when_images_return(restored_workspace, tmp_path):
    restored_workspace.add(write_square_labels(tmp_path / "in", [160]))
    rejected_result = restored_workspace.train()
    assert not rejected_result.promoted
    assert "150 labelled images are missing (`hitl relocate OLD NEW` or `hitl add`" in rejected_result.verdict
    run_round(restored_workspace)
    assert get_round_trigger(restored_workspace) is None
    assert "150 labelled images are missing" in restored_workspace.train().verdict
    assert len(restored_workspace.models()) == 2

    restored_workspace.add(tmp_path / "moved")
    assert get_round_trigger(restored_workspace) == RoundTrigger.IMAGES_RECOVERED
    repeated_result = restored_workspace.train()
    assert repeated_result.promoted
    assert repeated_result.images == 141
    assert restored_workspace.train().verdict == "no new labels since the last fit"


def test_taxonomy_change_waits_for_missing_images(restored_workspace, tmp_path):
    with restored_workspace.context.paths.taxonomy_file.open("a") as file:
        file.write('\n[[attribute]]\nid = "flower"\n')
    workspace = Workspace(restored_workspace.context.paths.root)
    assert not workspace.train().promoted
    run_round(workspace)
    assert get_round_trigger(workspace) is None
    workspace.add(tmp_path / "moved")
    assert workspace.train().verdict == "the taxonomy has changed"


def test_encoder_change_waits_for_missing_images(trained_workspace, tmp_path, small_encoder, monkeypatch):
    move_images(tmp_path, range(200))
    workspace = reopen_workspace(
        trained_workspace, monkeypatch, model__encoder=shutil.copytree(small_encoder, tmp_path / "encoder")
    )
    assert not workspace.train().promoted
    assert get_due_upgrade(workspace) is None
    workspace.add(tmp_path / "moved")
    assert get_due_upgrade(workspace).encoder == str(tmp_path / "encoder")
    assert workspace.train().images == 140
    assert get_due_upgrade(workspace) is None


def test_refit_after_erasure_succeeds_and_is_repeated(restored_workspace, tmp_path):
    assert restored_workspace.forget(tmp_path / "in" / "155.png").retired_models == [1]
    assert restored_workspace.models()[-1].images == 9
    restored_workspace.add(tmp_path / "moved")
    repeated_result = restored_workspace.train()
    assert repeated_result.promoted
    assert repeated_result.images == 139


@pytest.mark.parametrize(("lost_positive_count", "expected"), [(1, False), (6, True)])
def test_has_fewer_labels_counts_positives_of_rare_attribute(lost_positive_count, expected):
    labels = np.array([[1]] * 6 + [[0]] * 200)
    assert has_fewer_labels(labels[lost_positive_count:], labels) is expected
