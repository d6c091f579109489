"""An attribute that is added to the taxonomy after the model was fitted."""

import numpy as np
import pytest

from connectors.media.images import InMemoryImage
from hitl import Workspace
from hitl.advisor.uploads import scan_upload
from hitl.inference.classifier_factory import create_zero_shot_classifier, load_active_classifier
from hitl.inference.image_encoding import iter_encoded_images


@pytest.fixture
def extended_workspace(trained_workspace):
    with trained_workspace.context.paths.taxonomy_file.open("a") as file:
        file.write('\n[[attribute]]\nid = "flower"\n')
    return Workspace(trained_workspace.context.paths.root)


@pytest.fixture
def image_path(tmp_path):
    return tmp_path / "in" / "21.png"


def test_scan_adds_zero_shot_score_and_keeps_trained_score(trained_workspace, extended_workspace, image_path):
    zero_shot = create_zero_shot_classifier(extended_workspace.context)
    (encoded,) = iter_encoded_images(extended_workspace.context, zero_shot.feature_store, [image_path])
    (before,) = trained_workspace.scan(image_path)
    (after,) = extended_workspace.scan(image_path)
    assert after.scores["square"] == pytest.approx(before.scores["square"], abs=1e-5)
    zero_shot_scores = zero_shot.predict(encoded.saliency_input.features)
    assert after.scores["flower"] == pytest.approx(zero_shot_scores[0, 1], rel=1e-3)


def test_other_commands_accept_new_attribute(extended_workspace, image_path, tmp_path):
    (explanation,) = extended_workspace.explain(image_path, out=tmp_path / "maps", attribute="flower")
    assert np.isfinite(np.load(explanation.map)).all()
    upload = InMemoryImage("upload", image_path.read_bytes())
    assert "flower" in scan_upload(extended_workspace.context, upload, "default").scores
    assert np.isfinite(next(extended_workspace.scan(image_path, risk="pr_cnn")).risk)
    assert extended_workspace.select(3)


def test_exported_model_scores_new_attribute(extended_workspace, image_path, tmp_path):
    assert extended_workspace.export("model", tmp_path / "model").rows == 2
    with Workspace.temporary(tmp_path / "model") as exported:
        assert next(exported.scan(image_path)).scores == pytest.approx(
            next(extended_workspace.scan(image_path)).scores, abs=1e-3
        )
    with (tmp_path / "model" / "taxonomy.toml").open("a") as file:
        file.write('\n[[attribute]]\nid = "tree"\n')
    with Workspace.temporary(tmp_path / "model") as exported:
        assert list(next(exported.scan(image_path)).scores) == ["square", "flower", "tree"]
        metadata = load_active_classifier(exported.context).training_metadata
        assert metadata.compute_thresholds(0.9)[2] == pytest.approx(0.3)
