"""The `Recipe` contract, plug-in recipes, and the papers' recipes."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from hitl import HitlError, Workspace
from hitl.inference.model_file import read_heads, write_model_file
from hitl.inference.model_spec import ModelSpec, RecipeName
from hitl.modeling.recipes.base import Recipe, RecipeOptions
from hitl.modeling.recipes.registry import RECIPES, create_recipe_spec, load_recipe
from hitl.modeling.training_set import TrainingSet
from hitl.storage.tables import Image
from tests.helpers import list_rows, write_square_images
from training.encoders.external import ExternalModel

EXTERNAL_MODEL_SOURCE = """
from torch import manual_seed, nn
from torchvision.transforms.functional import to_tensor

def load():
    manual_seed(0)
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2)), to_tensor, ["face", "hat"]
"""
PLUGIN_SOURCE = """
from hitl.modeling.recipes.base import HeadFit
from hitl.modeling.recipes.patch import PatchRecipe
from training.trainers.svm import fit_svm

class PooledSvm(PatchRecipe):
    def fit_head(self, context, spec, classifier, training_set):
        pooled = training_set.load_pooled(classifier.feature_store)
        head, logits = fit_svm(pooled, training_set.labels, training_set.duplicate_groups, spec.seed)
        return HeadFit(head, logits, training_set.fit_calibration(logits), training_set.labels)
"""


@pytest.fixture(params=[*RECIPES.built_ins, RecipeName.EXTERNAL])
def spec(request, small_workspace, tmp_path):
    """Each built-in recipe's spec, before any fine-tuning."""
    if request.param == RecipeName.EXTERNAL:
        (tmp_path / "model.py").write_text(EXTERNAL_MODEL_SOURCE)
        source = f"{tmp_path}/model.py:load"
        return ModelSpec(RecipeName.EXTERNAL, source, fingerprint=ExternalModel.load(source).fingerprint)
    uses_backbone = request.param in (RecipeName.SVM, RecipeName.CNN)
    options = RecipeOptions("resnet18.a1_in1k", 96) if uses_backbone else RecipeOptions()
    created_spec = create_recipe_spec(small_workspace.context, request.param.upper(), options)
    assert created_spec.recipe == request.param
    return replace(created_spec, finetuned_weights_file=None)


def test_recipe_contract(spec, small_workspace, tmp_path):
    context = small_workspace.context
    recipe = load_recipe(context, spec)
    assert isinstance(recipe, Recipe)
    classifier = recipe.build_classifier(context, spec)
    assert classifier.outputs == ["face", "hat", "personal_data"]
    images = classifier.feature_store.ensure_cached(list_rows(small_workspace, Image))
    with context.database.read_transaction() as session:
        training_set = TrainingSet.load(session, classifier, images, np.zeros(0, np.int64))
    features = classifier.feature_store.load_features(training_set.content_hashes)
    initial_scores = classifier.predict(features)

    fit = recipe.fit_head(context, spec, classifier, training_set)

    assert fit.logits.shape == (6, 3)
    assert np.isfinite(fit.logits).all()
    assert fit.labels.shape == (6, 3)
    assert fit.calibration.shape == (2, 3)
    assert np.array_equal(classifier.predict(features), initial_scores)
    assert np.array_equal(recipe.fit_head(context, spec, classifier, training_set).logits, fit.logits)
    write_model_file(tmp_path / "model.safetensors", fit.head, None, classifier.training_metadata)
    stored_head, _ = read_heads(tmp_path / "model.safetensors")
    assert torch.equal(stored_head(*features.head_inputs), fit.head(*features.head_inputs))


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("forest", {}, "Unknown Recipe 'forest'. Choose from patch, finetune, svm, cnn, or give FILE.py:NAME"),
        ("patch", {"size": 128}, "apply to the recipes svm and cnn"),
        ("missing.py:Recipe", {}, "there is no file"),
    ],
)
def test_train_rejects_invalid_recipe_options(workspace, recipe, options, message):
    with pytest.raises(HitlError, match=message):
        workspace.train(recipe, **options)


def test_plugin_recipe_is_trained_and_refitted_after_workspace_is_moved(trained_workspace, tmp_path):
    root = trained_workspace.context.paths.root
    (root / "recipe.py").write_text(PLUGIN_SOURCE)
    result = trained_workspace.train(f"{root}/recipe.py:PooledSvm")
    assert result.map > 0.9
    trained_workspace.use(result.model)
    with pytest.raises(HitlError, match=r"installed plug-ins only, not recipe\.py:PooledSvm"):
        trained_workspace.export("model", tmp_path / "model")

    workspace = Workspace(root.rename(tmp_path / "moved"))
    assert workspace.train(seed=1).map > 0.9
    assert workspace.models()[-1].recipe == "recipe.py:PooledSvm"
    (explanation,) = workspace.explain(tmp_path / "in" / "1.png", out=tmp_path / "maps")
    assert explanation.attribute == "square"


def test_svm_recipe_can_be_activated_and_explained(trained_workspace, tmp_path):
    result = trained_workspace.train("svm", backbone="resnet18.a1_in1k", size=128)
    assert result.map > 0.9
    trained_workspace.use(result.model)
    assert trained_workspace.status().model == result.model
    (explanation,) = trained_workspace.explain(tmp_path / "in" / "1.png", out=tmp_path, attribute="square")
    saliency_map = np.load(explanation.map)
    assert saliency_map[:2, :2].mean() > saliency_map[2:, 2:].mean()


def test_table_2_benchmark_runs_on_vispr_layout(tmp_path, small_encoder, monkeypatch):
    monkeypatch.setenv("HITL_MODEL__ENCODER", str(small_encoder))
    monkeypatch.setenv("HITL_FINETUNE__EPOCHS", "2")
    monkeypatch.setenv("HITL_FINETUNE__BATCH_SIZE", "4")
    write_square_images(tmp_path / "vispr" / "images", 60, "jpg")  # not in the directories that `image_path` names
    for seed in range(60):
        split = "test2017" if seed < 12 else "train2017"
        annotation = {"image_path": f"images/{split}/{seed}.jpg", "labels": ["a31_passport" if seed % 2 else "a0_safe"]}
        path = tmp_path / "vispr" / "annotations" / split / f"{seed}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(annotation))
    script = Path(__file__).parents[3] / "benchmarks" / "vispr_table2.py"
    command = [sys.executable, script, tmp_path / "vispr", tmp_path / "workspace", "--backbones", "resnet18.a1_in1k"]
    rows = [line.split("\t") for line in subprocess.check_output(command, text=True).splitlines()[1:]]
    assert [row[0] for row in rows] == ["patch", "svm", "cnn"]
    assert min(float(row[2]) for row in rows[1:]) > 70
