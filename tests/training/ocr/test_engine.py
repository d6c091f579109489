import subprocess
import sys

import numpy as np
import pytest

from hitl.demo.document_canvas import DocumentCanvas
from training.ocr.engine import OcrEngine
from training.recognizers.patterns import PatternRecognizer

# Prints the telemetry switch at the moment when onnxruntime is imported.
TELEMETRY_SCRIPT = """
import os, sys

class ImportObserver:
    def find_spec(self, name, path, target=None):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.meta_path.insert(0, ImportObserver())

import numpy
from training.ocr.engine import OcrEngine

OcrEngine().read_lines(numpy.zeros((99, 99, 3), "uint8"))
assert "onnxruntime" in sys.modules
"""


@pytest.fixture(scope="module")
def engine():
    return OcrEngine()


def recognize_canvas(engine, canvas):
    return PatternRecognizer().analyze(engine.read_lines(np.asarray(canvas.image.convert("RGB"))))


def test_read_lines_disables_telemetry_before_importing_onnxruntime(tmp_path):
    """With telemetry, the import writes a device id and an event queue to ~/.cache/Microsoft."""
    command = [sys.executable, "-c", TELEMETRY_SCRIPT]
    result = subprocess.run(command, env={"HOME": str(tmp_path)}, check=True, capture_output=True, text=True)
    assert set(result.stdout.split()) == {"1"}
    assert list(tmp_path.rglob("Microsoft")) == []


def test_entity_box_covers_only_the_matched_words(engine):
    canvas = DocumentCanvas((700, 200), "white")
    canvas.write_line("Please write to", font_size=24)
    canvas.cursor_y = 18
    canvas.write_line("desk@example.com", "email", font_size=24, x=215)
    ((_, expected_box),) = canvas.labeled_boxes
    (entity,) = recognize_canvas(engine, canvas)
    assert entity.type == "email"
    assert np.multiply(entity.box, [700, 200, 700, 200]) == pytest.approx(expected_box, abs=14)


def test_read_lines_reaches_the_bottom_of_a_long_screenshot(engine):
    canvas = DocumentCanvas((400, 9000), "white")
    canvas.cursor_y = 8900
    canvas.write_line("desk@example.com", font_size=16)
    (entity,) = recognize_canvas(engine, canvas)
    assert entity.type == "email"
    assert entity.box[1] * 9000 == pytest.approx(8900, abs=12)


@pytest.mark.parametrize(("width", "height"), [(300, 200), (1, 1), (3000, 9), (2600, 50)])
def test_read_lines_returns_nothing_for_a_blank_image(engine, width, height):
    assert engine.read_lines(np.full((height, width, 3), 255, np.uint8)) == []
