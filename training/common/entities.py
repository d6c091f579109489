"""Text lines and detected entities. An entity has a type, a box and a score, and never the recognized text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Box = tuple[float, float, float, float]  # left, top, right, bottom, from 0 to 1

TEXT_ENTITY_TYPES: tuple[str, ...] = (
    "email",
    "phone_number",
    "date_time",
    "birth_date",
    "name",
    "address",
    "place",
    "card_number",
    "passport_line",
    "plate",
    "username",
)
SMALL_FACE = "small_face"
SMALL_PLATE = "small_plate"

# The entity columns of a model file that does not list its own. Neither the members nor the order may change.
BUILT_IN_ENTITY_TYPES: tuple[str, ...] = (*TEXT_ENTITY_TYPES, SMALL_FACE, SMALL_PLATE)


@dataclass(frozen=True)
class DetectedEntity:
    """`score` is a confidence from 0 to 1. From 0.5, the box is used as a region."""

    type: str
    box: Box
    score: float

    def to_stored(self) -> list[Any]:
        return [self.type, list(self.box), self.score]

    @classmethod
    def from_stored(cls, values: Sequence[Any]) -> Self:
        entity_type, box, score = values
        return cls(entity_type, tuple(box), score)


@dataclass(frozen=True)
class TextLine:
    """A line of OCR output. `words` has each word's start and end offsets in `text`, and its box."""

    text: str = field(repr=False)
    words: list[tuple[int, int, Box]]

    def get_box(self, start: int, end: int) -> Box:
        """Returns the bounding box of the words that overlap `text[start:end]`, or of the line if none does."""
        boxes = [box for word_start, word_end, box in self.words if word_start < end and word_end > start]
        left, top, right, bottom = np.array(boxes or [box for _, _, box in self.words]).T
        return float(left.min()), float(top.min()), float(right.max()), float(bottom.max())


def compute_entity_scores(
    entities_by_image: Sequence[Sequence[DetectedEntity]], entity_types: Sequence[str]
) -> NDArray[np.float32]:
    """Returns each type's highest score or 0, with shape (images, entity_types). Other types are ignored."""
    column_by_type = {entity_type: column for column, entity_type in enumerate(entity_types)}
    scores = np.zeros((len(entities_by_image), len(entity_types)), np.float32)
    for row, entities in zip(scores, entities_by_image, strict=True):
        for entity in entities:
            column = column_by_type.get(entity.type)
            if column is not None:
                row[column] = max(float(row[column]), entity.score)
    return scores
