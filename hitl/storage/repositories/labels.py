"""Reads derived labels as arrays."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, String, cast
from sqlmodel import Session, col, exists, func, select

from hitl.schemas.enums import Split, TaskPurpose
from hitl.storage.repositories.conditions import HAS_LABEL
from hitl.storage.tables import Image, ImportedLabel, Label, LabelRevision, Task
from hitl.taxonomy import PERSONAL_DATA
from training.common.types import UNKNOWN, Labels


def get_latest_revision_id(session: Session) -> int:
    """Returns the id of the latest change to the pool's labels, or 0."""
    query = select(LabelRevision.id).join(Image).where(Image.split == Split.POOL)
    return session.exec(query.order_by(col(LabelRevision.id).desc()).limit(1)).first() or 0


def count_revisions_since(session: Session, revision_id: int) -> tuple[int, datetime]:
    """Returns how many pool images have labels newer than `revision_id`, and when the last one changed."""
    query = select(func.count(), func.max(LabelRevision.created_at)).join(Image)
    return session.exec(query.where(Image.split == Split.POOL, LabelRevision.id > revision_id)).one()


def list_labeled_images(session: Session, split: Split) -> list[Image]:
    return list(session.exec(select(Image).where(Image.split == split, HAS_LABEL).order_by(col(Image.id))))


def load_label_matrix(
    session: Session, image_ids: Sequence[int], attributes: Sequence[str], *, confirmed_only: bool = False
) -> Labels:
    """Returns shape (images, attributes): 1 for present, 0 for absent, or `UNKNOWN`."""
    conditions = [col(Label.confirmed).is_(True)] if confirmed_only else []
    return _load_label_matrix(session, image_ids, attributes, conditions)


def load_boxes(session: Session) -> dict[tuple[int, str], list[list[float]]]:
    """Returns corners from 0 to 1, by image id and attribute, for the labels that have boxes."""
    rows = session.exec(select(Label.image_id, Label.attribute, Label.boxes).where(Label.present))
    return {(image_id, attribute): list(boxes) for image_id, attribute, boxes in rows if boxes}


def load_test_weights(session: Session, image_ids: Sequence[int], attributes: Sequence[str]) -> NDArray[np.float64]:
    """Returns sampling weights of shape (images, attributes): 1 / inclusion probability, or 1 for imported labels."""
    row_by_image_id = {image_id: row for row, image_id in enumerate(image_ids)}
    weights = np.ones((len(image_ids), len(attributes)))
    probability = col(Task.inclusion_probability)
    for task in session.exec(select(Task).where(probability.is_not(None)).order_by(probability)):
        if task.inclusion_probability and task.image_id in row_by_image_id:
            column_mask = np.isin(attributes, [*task.attributes, PERSONAL_DATA])
            weights[row_by_image_id[task.image_id], column_mask] = 1 / task.inclusion_probability
    is_imported = exists().where(
        col(ImportedLabel.image_id) == Label.image_id, col(ImportedLabel.attribute) == Label.attribute
    )
    is_sampled = col(Label.image_id).in_(select(Task.image_id).where(Task.purpose == TaskPurpose.TEST))
    imported_labels = _load_label_matrix(session, image_ids, attributes, [is_sampled, is_imported])
    return np.where(imported_labels == UNKNOWN, weights, 1)


def _load_label_matrix(
    session: Session, image_ids: Sequence[int], attributes: Sequence[str], conditions: Sequence[ColumnElement[bool]]
) -> Labels:
    labels = np.full((len(image_ids), len(attributes)), UNKNOWN, np.int8)
    if not len(image_ids):
        return labels
    requested_ids = np.array(image_ids, np.int64)
    sort_order = np.argsort(requested_ids)
    # One result row per attribute and value: one per label takes ten times as long.
    joined_ids = func.aggregate_strings(cast(col(Label.image_id), String), " ")
    query = select(Label.attribute, Label.present, joined_ids).where(col(Label.attribute).in_(attributes), *conditions)
    for attribute, present, id_text in session.exec(query.group_by(col(Label.attribute), col(Label.present))):
        labeled_ids = np.fromstring(id_text, np.int64, sep=" ")
        rows = sort_order[np.searchsorted(requested_ids, labeled_ids, sorter=sort_order) % len(requested_ids)]
        is_requested = requested_ids[rows] == labeled_ids
        labels[rows[is_requested], attributes.index(attribute)] = present
    return labels
