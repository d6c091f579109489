"""Plug-in recognizers and encoders, in a workspace and in an exported model."""

import json

import pytest

from hitl import HitlError, Workspace
from hitl.inference.classifier_factory import load_active_classifier
from hitl.inference.feature_store import FeatureStore
from hitl.inference.model_spec import ModelSpec
from hitl.storage.tables import EntityExtraction, ModelVersion
from tests.helpers import list_rows, reopen_workspace
from training.common.entities import BUILT_IN_ENTITY_TYPES, TextLine

PLUGIN_SOURCE = """
from training.common.entities import DetectedEntity
from training.encoders.siglip import SiglipEncoder

class BadgeRecognizer:
    entity_types = ("badge_number",)

    def analyze(self, lines):
        badge_lines = [line for line in lines if line.text.startswith("EMP-")]
        return [DetectedEntity("badge_number", line.get_box(0, len(line.text)), 1.0) for line in badge_lines]

class InvalidRecognizer(BadgeRecognizer):
    entity_types = ("badge number",)

class InvertingEncoder(SiglipEncoder):
    def encode(self, images):
        return super().encode([255 - image for image in images])
"""
BADGE_ATTRIBUTE = '\n[[attribute]]\nid = "badge"\nwritten = true\nclues = ["badge_number"]\nleaning = 10\n'
BADGE_PIXEL_BOX = [40, 30, 40, 30]  # in an image of 160 x 120 pixels


@pytest.fixture
def plugin_file(small_workspace):
    path = small_workspace.context.paths.root / "workspace_plugins.py"
    path.write_text(PLUGIN_SOURCE)
    return path


@pytest.fixture
def badge_text(monkeypatch):
    """OCR runs on every image, and reads one badge number."""
    line = TextLine("EMP-1234", [(0, 8, (0.25, 0.25, 0.5, 0.5))])
    monkeypatch.setattr("training.evidence.extractor.MIN_TEXT_LOGIT", -float("inf"))
    monkeypatch.setattr("training.ocr.engine.OcrEngine.read_lines", lambda engine, image: [line])


@pytest.fixture
def image_path(tmp_path):
    return tmp_path / "photos" / "1.png"


def add_attribute(workspace, monkeypatch, attribute_toml, recognizers):
    with workspace.context.paths.taxonomy_file.open("a") as file:
        file.write(attribute_toml)
    return reopen_workspace(workspace, monkeypatch, components__recognizers=json.dumps(recognizers))


def list_badge_boxes(workspace, image_path):
    return [region.box for region in next(workspace.scan(image_path)).regions if region.attribute == "badge"]


@pytest.mark.usefixtures("badge_text")
def test_plugin_entity_type_is_extracted_and_becomes_head_column(small_workspace, plugin_file, image_path, monkeypatch):
    small_workspace.train()
    workspace = add_attribute(small_workspace, monkeypatch, BADGE_ATTRIBUTE, ["workspace_plugins.py:BadgeRecognizer"])
    assert len(FeatureStore.open_active(workspace.context).find_uncached_image_ids()) == 6
    assert list_badge_boxes(workspace, image_path) == [BADGE_PIXEL_BOX]  # before retraining

    assert workspace.train().promoted
    assert FeatureStore.open_active(workspace.context).find_uncached_image_ids() == []
    assert ["badge_number", [0.25, 0.25, 0.5, 0.5], 1.0] in list_rows(workspace, EntityExtraction)[0].entities
    assert load_active_classifier(workspace.context).head.entity_types == (*BUILT_IN_ENTITY_TYPES, "badge_number")
    assert list_badge_boxes(workspace, image_path) == [BADGE_PIXEL_BOX]


@pytest.mark.usefixtures("badge_text")
def test_added_recognizer_triggers_extraction_and_model_ignores_unused_type(
    small_workspace, plugin_file, image_path, tmp_path, monkeypatch
):
    workspace = add_attribute(small_workspace, monkeypatch, '\n[[attribute]]\nid = "mail"\nclues = ["email"]\n', [])
    workspace.train()
    workspace = add_attribute(workspace, monkeypatch, "", [f"{plugin_file}:BadgeRecognizer"])
    assert len(FeatureStore.open_active(workspace.context).find_uncached_image_ids()) == 6
    workspace.train(seed=1)
    assert load_active_classifier(workspace.context).head.entity_types == BUILT_IN_ENTITY_TYPES
    assert workspace.explain(image_path, out=tmp_path / "maps", attribute="mail")


@pytest.mark.parametrize(
    ("recognizers", "message"),
    [
        ([], "'badge' lists 'badge_number' in `clues`, but no recognizer provides that entity type"),
        (["workspace_plugins.py:InvalidRecognizer"], "entity_types must be a tuple of names without spaces"),
        (["workspace_plugins.py:DetectedEntity"], "cannot be instantiated"),
    ],
)
def test_train_rejects_missing_or_invalid_recognizer(small_workspace, plugin_file, monkeypatch, recognizers, message):
    workspace = add_attribute(small_workspace, monkeypatch, BADGE_ATTRIBUTE, recognizers)
    with pytest.raises(HitlError, match=message):
        workspace.train()


@pytest.mark.usefixtures("badge_text")
def test_exported_model_names_installed_recognizer_only(
    small_workspace, plugin_file, image_path, tmp_path, monkeypatch
):
    workspace = add_attribute(small_workspace, monkeypatch, BADGE_ATTRIBUTE, [f"{plugin_file}:BadgeRecognizer"])
    workspace.train()
    with pytest.raises(HitlError, match="installed plug-ins only"):
        workspace.export("model", tmp_path / "model")
    assert not (tmp_path / "model").exists()

    distribution = plugin_file.parent / "badges-1.0.dist-info"
    distribution.mkdir()
    (distribution / "METADATA").write_text("Name: badges\nVersion: 1.0\n")
    (distribution / "entry_points.txt").write_text("[hitl.recognizers]\nbadges = workspace_plugins:BadgeRecognizer\n")
    monkeypatch.syspath_prepend(plugin_file.parent)
    add_attribute(workspace, monkeypatch, "", ["badges"]).export("model", tmp_path / "model")
    monkeypatch.delenv("HITL_COMPONENTS__RECOGNIZERS")
    with Workspace.temporary(tmp_path / "model") as exported:
        assert list_badge_boxes(exported, image_path) == [BADGE_PIXEL_BOX]


def test_plugin_encoder_starts_upgrade_with_separate_cache(small_workspace, plugin_file, image_path, monkeypatch):
    small_workspace.train()
    default_scores = next(small_workspace.scan(image_path)).scores
    workspace = reopen_workspace(small_workspace, monkeypatch, components__encoder=f"{plugin_file}:InvertingEncoder")
    assert workspace.train().model == 2
    assert workspace.train().verdict == "no new labels since the last fit"
    default_model, plugin_model = list_rows(workspace, ModelVersion)
    assert "encoder_component" not in default_model.spec
    assert ModelSpec.from_stored(plugin_model.spec).encoder_component == "workspace_plugins.py:InvertingEncoder"
    assert len(list(workspace.context.paths.features_directory.iterdir())) == 2
    assert next(workspace.scan(image_path)).scores != default_scores
    workspace.roll_back()
    assert next(workspace.scan(image_path)).scores == default_scores


@pytest.mark.usefixtures("badge_text")
def test_finetuning_keeps_plugin_entity_column(trained_workspace, monkeypatch):
    (trained_workspace.context.paths.root / "badges.py").write_text(PLUGIN_SOURCE)
    monkeypatch.setenv("HITL_FINETUNE__EPOCHS", "1")
    workspace = add_attribute(trained_workspace, monkeypatch, BADGE_ATTRIBUTE, ["badges.py:BadgeRecognizer"])
    assert workspace.use(workspace.train("finetune").model).map > 0.9
    assert load_active_classifier(workspace.context).head.entity_types[-1] == "badge_number"
