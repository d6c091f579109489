"""The inputs and outputs of label derivation. An `image_ids` argument holds at most `MAX_PARAMETER_COUNT` ids."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sqlmodel import Session, col, delete, func, select

from connectors.labelstudio.forms import Form
from hitl.storage.repositories.conditions import CASTS_VOTES, IS_COUNTED_VOTE
from hitl.storage.repositories.rows import upsert_rows
from hitl.storage.tables import Annotation, ImportedLabel, Label, LabelRevision, Rater, Task, utc_now


class LabelValues(NamedTuple):
    """A `Label` without its key. Table instances are too slow to create for every label of a large import."""

    present: bool
    boxes: list[list[float]]
    origin: str
    probability: float
    confirmed: bool


def list_annotated_image_ids(session: Session) -> list[int]:
    """Returns, in order, the images that have an annotation on a task that casts votes."""
    query = select(Task.image_id).join(Annotation).where(CASTS_VOTES).distinct()
    return list(session.exec(query.order_by(col(Task.image_id))))


def summarize_annotations(session: Session) -> tuple[int, datetime | None]:
    """Returns the count and the latest submission time of the annotations by raters who are not banned."""
    query = select(func.count(), func.max(Annotation.submitted_at)).join(Rater).where(col(Rater.ban_reason).is_(None))
    return session.exec(query).one()


def iter_imported_labels(session: Session, image_ids: Collection[int]) -> Iterable[Any]:
    """Yields plain rows with the columns of `ImportedLabel`."""
    return session.connection().execute(select(ImportedLabel).where(col(ImportedLabel.image_id).in_(image_ids)))


def iter_counted_annotations(session: Session, image_ids: Collection[int]) -> Iterable[tuple[Any, Task, Rater]]:
    """Yields the result, task and rater of each annotation that casts votes: oldest first, but reviews last."""
    query = select(Annotation.result, Task, Rater).join(Task).join(Rater)
    query = query.where(col(Task.image_id).in_(image_ids), IS_COUNTED_VOTE)
    is_review = col(Task.form) == Form.REVIEW
    return session.exec(query.order_by(is_review, col(Annotation.submitted_at), col(Annotation.remote_id)))


def load_labels(session: Session, image_ids: Collection[int]) -> dict[tuple[int, str], LabelValues]:
    """Returns the labels by image id and attribute."""
    rows = session.connection().execute(select(Label).where(col(Label.image_id).in_(image_ids)))
    return {
        (row.image_id, row.attribute): LabelValues(row.present, row.boxes, row.origin, row.probability, row.confirmed)
        for row in rows
    }


def delete_labels(session: Session, image_ids: Collection[int]) -> None:
    session.exec(delete(Label).where(col(Label.image_id).in_(image_ids)))


def upsert_labels(session: Session, labels: Mapping[tuple[int, str], LabelValues]) -> None:
    rows = [
        {
            "image_id": image_id,
            "attribute": attribute,
            "present": label.present,
            "boxes": label.boxes,
            "origin": label.origin,
            "probability": label.probability,
            "confirmed": label.confirmed,
        }
        for (image_id, attribute), label in labels.items()
    ]
    upsert_rows(session, Label, rows)


def record_label_revisions(session: Session, image_ids: Collection[int]) -> None:
    """Replaces each image's revision with one that has a higher id."""
    session.exec(delete(LabelRevision).where(col(LabelRevision.image_id).in_(image_ids)))
    rows = [{"image_id": image_id, "created_at": utc_now()} for image_id in sorted(image_ids)]
    upsert_rows(session, LabelRevision, rows)
