"""What every `EntityRecognizer` must satisfy."""

from pathlib import Path

import pytest

from hitl.inference.components import RECOGNIZERS
from training.common.entities import DetectedEntity, TextLine
from training.recognizers import misread_contacts

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "docs" / "examples"
REFERENCES = {
    **{name: name for name in RECOGNIZERS.built_ins},
    "misread_contacts": f"{misread_contacts.__file__}:MisreadContactRecognizer",
    "example": f"{EXAMPLES_DIRECTORY / 'badge_recognizer.py'}:BadgeRecognizer",
}
TEXTS = ("Badge EMP-123456", "Tel: 020 7946 0958", "E-mail: desk@example.com", "The garden opens again in spring.")


@pytest.fixture(params=REFERENCES)
def recognizer(request):
    return RECOGNIZERS.load(REFERENCES[request.param])


def make_lines(*texts):
    """Each line is one word, in a row of its own."""
    return [TextLine(text, [(0, len(text), (0.1, row / 10, 0.9, (row + 1) / 10))]) for row, text in enumerate(texts)]


def test_entity_types_are_distinct_names(recognizer):
    assert isinstance(recognizer.entity_types, tuple)
    assert all(entity_type.isidentifier() for entity_type in recognizer.entity_types)
    assert len(set(recognizer.entity_types)) == len(recognizer.entity_types)


def test_analyze_returns_declared_types_with_scores_and_line_boxes(recognizer):
    lines = make_lines(*TEXTS)
    entities = recognizer.analyze(lines)
    assert entities
    for entity in entities:
        assert type(entity) is DetectedEntity  # a subclass could carry the recognized text
        assert entity.type in recognizer.entity_types
        assert 0 < entity.score <= 1
        assert entity.box in [line.get_box(0, len(line.text)) for line in lines]


def test_analyze_is_repeatable_and_leaves_the_lines_unchanged(recognizer):
    lines = make_lines(*TEXTS)
    assert recognizer.analyze(lines) == recognizer.analyze(lines)
    assert lines == make_lines(*TEXTS)


@pytest.mark.parametrize("texts", [(), ("",), ("The garden opens again in spring.",), ("ß ☃ 中文",)])
def test_analyze_returns_nothing_without_personal_data(recognizer, texts):
    assert recognizer.analyze(make_lines(*texts)) == []
