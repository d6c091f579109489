"""Stored predictions for a pool that exceeds `model.rescored` or `selection.window`."""

from hitl.pipeline.pool_stages import score_next_batch
from hitl.schemas.enums import RoundStage
from hitl.storage.tables import Prediction, Round
from tests.helpers import list_rows, reopen_workspace


def test_new_model_rescores_pool_in_batches_and_older_predictions_serve(trained_workspace, tmp_path, monkeypatch):
    workspace = reopen_workspace(trained_workspace, monkeypatch, model__rescored=15)

    def count_stale_predictions():
        return sum(prediction.model_id == 1 for prediction in list_rows(workspace, Prediction))

    assert workspace.train(seed=1).promoted
    assert count_stale_predictions() == 25
    assert len(workspace.select(100)) > 25
    assert score_next_batch(workspace.context) == 15
    assert count_stale_predictions() == 10
    assert workspace.export("scores", tmp_path / "scores.csv").rows == 200
    assert count_stale_predictions() == 0


def test_selection_window_rotates_and_status_covers_whole_pool(trained_workspace, monkeypatch):
    def select_unlabeled_paths(workspace):
        return {image.path for image in workspace.select(100) if "disputes" not in image.reason}

    windowed_workspace = reopen_workspace(trained_workspace, monkeypatch, selection__window=45)
    assert windowed_workspace.status().attributes == trained_workspace.status().attributes
    paths_by_round = []
    for _ in range(5):
        paths_by_round.append(select_unlabeled_paths(windowed_workspace))
        with trained_workspace.context.database.write_transaction() as session:
            session.add(Round(stage=RoundStage.DONE))
    all_paths = select_unlabeled_paths(trained_workspace)
    assert sorted(path for paths in paths_by_round[:4] for path in paths) == sorted(all_paths)
    assert paths_by_round[4] == paths_by_round[0]
    assert paths_by_round[0] < all_paths
