"""Finds the images that the active model has not scored, and stores its predictions.

An image is stale if it has no prediction from that model. The functions return content hashes by image id.
"""

from collections.abc import Sequence
from itertools import batched

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, or_, select
from sqlmodel.sql.expression import Select

from hitl.schemas.enums import Split
from hitl.storage.repositories.conditions import HAS_FILE, HAS_LABEL
from hitl.storage.repositories.models import list_compatible_model_ids
from hitl.storage.repositories.predictions import PredictionMatrix, build_window_condition, load_predictions
from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT, upsert_rows
from hitl.storage.tables import Image, ModelVersion, Prediction
from training.common.types import Scores


def find_urgent_images(session: Session, model: ModelVersion) -> dict[int, str]:
    """Returns the stale images that have a label, or no prediction from a compatible model."""
    return dict(session.exec(_select_stale_images(model).where(_is_urgent(session, model))).all())


def find_deferrable_images(session: Session, model: ModelVersion, limit: int | None) -> dict[int, str]:
    """Returns the other stale images, oldest prediction first. Missing images come last, so they do not use `limit`."""
    query = _select_stale_images(model).where(~_is_urgent(session, model))
    query = query.order_by(~HAS_FILE, col(Prediction.model_id), col(Image.id))
    return dict(session.exec(query.limit(limit)).all())


def filter_deferrable_images(session: Session, model: ModelVersion, image_ids: Sequence[int]) -> dict[int, str]:
    """Returns those of `image_ids` that are stale and not urgent."""
    query = _select_stale_images(model).where(~_is_urgent(session, model))
    hash_by_image_id: dict[int, str] = {}
    for batch in batched(image_ids, MAX_PARAMETER_COUNT):
        hash_by_image_id.update(session.exec(query.where(col(Image.id).in_(batch))).all())
    return hash_by_image_id


def load_stale_window_predictions(session: Session, model: ModelVersion, window_size: int) -> PredictionMatrix:
    """Returns older models' predictions for the unlabeled images of the selection window."""
    is_in_window = build_window_condition(session, window_size)
    return load_predictions(session, model, Split.POOL, is_in_window, col(Prediction.model_id) != model.id, ~HAS_LABEL)


def save_predictions(session: Session, model_id: int, image_ids: Sequence[int], scores: Scores) -> None:
    rows = [
        {"image_id": image_id, "model_id": model_id, "probabilities": image_scores.tobytes()}
        for image_id, image_scores in zip(image_ids, scores, strict=True)
    ]
    upsert_rows(session, Prediction, rows)


def _select_stale_images(model: ModelVersion) -> Select[int, str]:
    query = select(Image.id, Image.content_hash).outerjoin(Prediction)
    return query.where(col(Prediction.model_id).is_distinct_from(model.id))


def _is_urgent(session: Session, model: ModelVersion) -> ColumnElement[bool]:
    model_id = col(Prediction.model_id)
    return or_(model_id.is_(None), ~model_id.in_(list_compatible_model_ids(session, model)), HAS_LABEL)
