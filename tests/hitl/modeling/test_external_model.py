"""An adopted model, which detects red and blue by the excess of one color channel."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from connectors.labelstudio.forms import Form
from hitl import HitlError, Workspace
from hitl.inference.classifier_factory import load_active_classifier
from hitl.selection.round_selection import select_saliency_ratings
from saliency.heatmap import find_peak
from tests.helpers import reopen_workspace, write_coco

MODEL_SOURCE = """
import torch
from torch import nn
from torchvision.transforms import v2

def load():
    colors, logits = nn.Conv2d(3, 2, 4, 4, bias=False), nn.Conv2d(2, 2, 1)
    colors.weight.data = torch.tensor([[-1.0, -1, 2], [2, -1, -1]])[..., None, None].repeat(1, 1, 4, 4) / 16
    logits.weight.data, logits.bias.data = {gain} * torch.eye(2)[..., None, None], torch.full((2,), -2.0)
    module = nn.Sequential(colors, nn.ReLU(), logits, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    transforms = [v2.Resize(72), v2.CenterCrop(64), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    return module, v2.Compose(transforms), ["Blue", "Red"]
"""
BOX = [110, 20, 30, 30]  # in an image of 200 x 100 pixels, of which the model sees the center crop


def select_rating_tasks(workspace):
    return select_saliency_ratings(workspace.context, load_active_classifier(workspace.context), 9, 1).tasks


@pytest.fixture
def adopted_workspace(tmp_path, small_encoder, monkeypatch):
    """It has 40 pool images. The last four are unlabeled, and 1.png is mislabeled as red."""
    images = []
    annotations = []
    for index in range(40):
        color = ("red", "blue", "grey")[index % 3]
        noise = np.random.default_rng(index).integers(100, 160, (10, 20), np.uint8)
        image = Image.fromarray(noise).convert("RGB").resize((200, 100))
        ImageDraw.Draw(image).rectangle((*BOX[:2], BOX[0] + BOX[2], BOX[1] + BOX[3]), color)
        image.save(tmp_path / f"{index}.png")
        images.append({"file_name": f"{index}.png", "split": "pool"})
        if index > 35:
            images[-1]["neg_category_ids"] = []
        elif color != "grey":
            annotations.append((f"{index}.png", "red" if index == 1 else color, BOX))
    label_file = write_coco(tmp_path / "labels.json", ["red", "green", "blue"], images, annotations)
    workspace = Workspace.init(tmp_path / "workspace", label_file)
    workspace = reopen_workspace(workspace, monkeypatch, model__encoder=small_encoder)
    workspace.add(label_file)
    (tmp_path / "model.py").write_text(MODEL_SOURCE.format(gain=30))
    assert workspace.adopt(f"{tmp_path}/model.py:load").promoted
    return workspace


def test_adopted_model_keeps_its_scores_and_gets_verdicts_and_rating_tasks(adopted_workspace, tmp_path):
    red_result, grey_result = adopted_workspace.scan(tmp_path / "0.png", tmp_path / "2.png")
    assert red_result.found == ["red"]
    assert grey_result.scores == pytest.approx({"blue": 0.119, "red": 0.119}, abs=0.002)
    adopted_workspace.train(seed=1)
    assert next(adopted_workspace.scan(tmp_path / "0.png")).scores == red_result.scores
    assert adopted_workspace.models()[-1].recipe == "own"
    report = adopted_workspace.weaknesses().filter_by_attribute("red")
    assert report.verdicts[0].verdict == "sound"
    assert report.ratings[0].counts == [0, 0, 0, 12, 0, 0]
    tasks = select_rating_tasks(adopted_workspace)
    assert {task.form for task in tasks} == {Form.RATING}
    assert {task.image_id for task in tasks} == {37, 38, 40}


@pytest.mark.parametrize("method", ["fast", "Grad-CAM", "integrated_gradients", "smoothgrad", "occlusion"])
def test_explain_projects_map_of_center_crop_onto_whole_image(adopted_workspace, tmp_path, method):
    (result,) = adopted_workspace.explain(tmp_path / "0.png", out=tmp_path / "maps", attribute="red", method=method)
    x, y = find_peak(np.load(result.map))
    tolerance = 15 + 5  # half of the box, and one cell of the model
    assert 200 * x == pytest.approx(125, abs=tolerance)
    assert 100 * y == pytest.approx(35, abs=tolerance)


def test_blank_map_gets_no_rating_task(adopted_workspace, tmp_path):
    (tmp_path / "constant.py").write_text(MODEL_SOURCE.format(gain=0).replace("-2.0", "2.0"))
    adopted_workspace.adopt(f"{tmp_path}/constant.py:load")
    assert select_rating_tasks(adopted_workspace) == []


@pytest.mark.parametrize(
    ("names_expression", "message"),
    [('["Blue"]', "names 1 attributes"), ('["a", "b"]', "None of the model's"), ("undefined", "NameError")],
)
def test_adopt_rejects_invalid_model_with_cause(workspace, tmp_path, names_expression, message):
    (tmp_path / "model.py").write_text(MODEL_SOURCE.format(gain=1).replace('["Blue", "Red"]', names_expression))
    with pytest.raises(HitlError, match=message):
        workspace.adopt(f"{tmp_path}/model.py:load")


def test_scan_warns_of_attribute_without_output(adopted_workspace, tmp_path, caplog):
    next(adopted_workspace.scan(tmp_path / "0.png"))
    assert "no output for them: green" in caplog.text


def test_roll_back_to_changed_weights_changes_nothing(adopted_workspace, tmp_path):
    (tmp_path / "model.py").write_text(MODEL_SOURCE.format(gain=20))
    adopted_workspace.adopt(f"{tmp_path}/model.py:load")
    with pytest.raises(HitlError, match="has changed since it was adopted"):
        adopted_workspace.roll_back()
    assert adopted_workspace.status().model == 2


def test_forget_with_changed_weights_falls_back_to_default_recipe(adopted_workspace, tmp_path):
    (tmp_path / "model.py").write_text(MODEL_SOURCE.format(gain=20))
    assert adopted_workspace.forget(tmp_path / "0.png").retired_models == [1]
    assert adopted_workspace.models()[-1].recipe == "patch"
    assert adopted_workspace.models()[-1].current
