"""The rows that exports write, and that an import compares with."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, select

from hitl.storage.repositories.conditions import CASTS_VOTES, IS_VALID
from hitl.storage.tables import Annotation, Image, Label, Rater, Task


class LabelRow(NamedTuple):
    """A `Label` without the ORM's overhead. `boxes` has corners from 0 to 1."""

    image_id: int
    attribute: str
    present: bool
    boxes: list[list[float]]


def iter_labels(session: Session, image_ids: Collection[int] | None = None) -> Iterator[LabelRow]:
    """Yields all labels, or those of at most `MAX_PARAMETER_COUNT` images."""
    conditions: list[ColumnElement[bool]] = [] if image_ids is None else [col(Label.image_id).in_(image_ids)]
    query = select(Label.image_id, Label.attribute, Label.present, Label.boxes).where(*conditions)
    return map(LabelRow._make, session.connection().execute(query))


def iter_images(session: Session) -> Iterator[Image]:
    """Yields all images in id order."""
    yield from session.exec(select(Image).order_by(col(Image.id)))


def iter_valid_annotations(session: Session) -> Iterator[tuple[Annotation, Task, Rater, str]]:
    """Yields the valid annotations of voting tasks, oldest first, each with its image's content hash.

    Those of banned raters are included.
    """
    query = select(Annotation, Task, Rater, Image.content_hash).select_from(Annotation)
    query = query.join(Task).join(Rater).join(Image).where(IS_VALID, CASTS_VOTES)
    yield from session.exec(query.order_by(col(Annotation.submitted_at)))
