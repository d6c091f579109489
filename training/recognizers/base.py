"""The extension point for text recognizers."""

from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

from training.common.entities import DetectedEntity, TextLine


@runtime_checkable
class EntityRecognizer(Protocol):
    """Finds entities in OCR output. A class is instantiated without arguments."""

    @property
    def entity_types(self) -> tuple[str, ...]:
        """Every type that `analyze` may return. An attribute uses one by listing it under `clues`."""

    def analyze(self, lines: Sequence[TextLine]) -> list[DetectedEntity]:
        """Returns the entities in one image's lines, which are ordered from top to bottom and may be empty."""


def recognize_entities(recognizers: Iterable[EntityRecognizer], lines: Sequence[TextLine]) -> list[DetectedEntity]:
    """Returns the entities of all `recognizers` in order, without duplicates."""
    return list(dict.fromkeys(entity for recognizer in recognizers for entity in recognizer.analyze(lines)))
