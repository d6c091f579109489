"""The evidence that an image is sensitive, and the tasks' `sensitive` flag."""

from collections.abc import Collection, Iterator
from itertools import batched
from typing import Any

from sqlmodel import Session, col, select, update

from hitl.storage.repositories.conditions import IS_OPEN, IS_VALID
from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT
from hitl.storage.tables import Annotation, ImportedLabel, Task


def list_images_with_unmarked_open_tasks(session: Session) -> list[int]:
    return list(session.exec(select(Task.image_id).where(IS_OPEN, ~col(Task.sensitive)).distinct()))


def find_images_with_imported_positives(
    session: Session, image_ids: Collection[int], attributes: Collection[str]
) -> set[int]:
    """Returns those of `image_ids` for which a label file has any of `attributes` present."""
    query = select(ImportedLabel.image_id).where(ImportedLabel.present, col(ImportedLabel.attribute).in_(attributes))
    matching_ids: set[int] = set()
    for batch in batched(image_ids, MAX_PARAMETER_COUNT):
        matching_ids.update(session.exec(query.where(col(ImportedLabel.image_id).in_(batch))))
    return matching_ids


def iter_valid_annotations(session: Session, image_ids: Collection[int]) -> Iterator[tuple[Task, Any]]:
    """Yields the task and result of each valid annotation, including those of banned raters and on gold tasks."""
    query = select(Task, Annotation.result).join(Annotation).where(IS_VALID)
    for batch in batched(image_ids, MAX_PARAMETER_COUNT):
        yield from session.exec(query.where(col(Task.image_id).in_(batch)))


def mark_tasks_sensitive(session: Session, image_ids: Collection[int]) -> None:
    for batch in batched(image_ids, MAX_PARAMETER_COUNT):
        session.exec(update(Task).where(col(Task.image_id).in_(batch)).values(sensitive=True))
