"""Redaction with plug-in components."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hitl import Workspace
from hitl.demo.document_canvas import DocumentCanvas

RECOGNIZER_PATH = Path(__file__).parents[3] / "docs" / "examples" / "badge_recognizer.py"
TAXONOMY = """
[[attribute]]
id = "badge"
clues = ["employee_number"]
written = true

[[attribute]]
id = "face"
outline = "face"
"""
DETECTOR_SOURCE = """
from hitl.plugins import Detection

class CornerDetector:
    def __init__(self, model_name, encoder):
        pass

    def detect(self, images, queries):
        corner = Detection((0.75, 0.5, 1, 1), 0.9)
        return [[[corner] if query.object_class == "face" else [] for query in queries] for _ in images]
"""


@pytest.fixture
def plugin_workspace(tmp_path, small_encoder, monkeypatch):
    (tmp_path / "taxonomy.toml").write_text(TAXONOMY)
    (tmp_path / "detector.py").write_text(DETECTOR_SOURCE)
    monkeypatch.setenv("HITL_MODEL__ENCODER", str(small_encoder))
    monkeypatch.setenv("HITL_COMPONENTS__RECOGNIZERS", json.dumps([f"{RECOGNIZER_PATH}:BadgeRecognizer"]))
    monkeypatch.setenv("HITL_COMPONENTS__DETECTOR", f"{tmp_path / 'detector.py'}:CornerDetector")
    return Workspace.init(tmp_path / "workspace", tmp_path / "taxonomy.toml")


def crop_image(path, box):
    with Image.open(path) as image:
        return np.asarray(image.crop(box))


def test_redact_covers_only_the_line_of_a_plugin_entity(plugin_workspace, tmp_path):
    canvas = DocumentCanvas((480, 200), "white")
    canvas.write_line("EMP-123456", "badge", font_size=28)
    canvas.cursor_y = 130
    canvas.write_line("Visitors welcome", "other", font_size=28)
    path = tmp_path / "badge.png"
    canvas.image.convert("RGB").save(path)
    boxes = dict(canvas.labeled_boxes)
    (result,) = plugin_workspace.redact(path, out=tmp_path / "redacted", attributes=["badge"])
    assert [region.attribute for region in result.regions] == ["badge"]
    assert not crop_image(result.output, boxes["badge"]).any()
    assert np.array_equal(crop_image(result.output, boxes["other"]), crop_image(path, boxes["other"]))


@pytest.mark.parametrize("style", ["black", "pixelate"])
def test_redact_covers_only_the_box_of_a_plugin_detector(plugin_workspace, tmp_path, style):
    path = tmp_path / "noise.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (120, 240, 3), np.uint8)).save(path)
    (result,) = plugin_workspace.redact(path, out=tmp_path / "redacted", attributes=["face"], style=style)
    assert [region.box for region in result.regions] == [[180, 60, 60, 60]]
    covered_colors = np.unique(crop_image(result.output, (180, 60, 240, 120)).reshape(-1, 3), axis=0)
    assert len(covered_colors) <= 9
    assert covered_colors.any() == (style == "pixelate")
    assert np.array_equal(crop_image(result.output, (0, 0, 180, 120)), crop_image(path, (0, 0, 180, 120)))
