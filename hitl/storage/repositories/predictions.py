"""Reads stored predictions as arrays."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement
from sqlmodel import Session, col, select

from hitl.schemas.enums import RoundStage, Split
from hitl.storage.repositories.conditions import HAS_LABEL_OR_TASK
from hitl.storage.repositories.labels import load_label_matrix
from hitl.storage.repositories.models import get_active_model, list_compatible_model_ids
from hitl.storage.repositories.rows import count_rows
from hitl.storage.tables import Image, ModelVersion, Prediction, Round
from hitl.taxonomy import PERSONAL_DATA
from training.common.types import Labels, Scores


@dataclass(frozen=True)
class PredictionMatrix:
    """Scored images of one split. `scores` and `labels` have shape (images, attributes)."""

    image_ids: NDArray[np.int64]
    content_hashes: list[str]
    duplicate_groups: NDArray[np.str_]
    attributes: list[str]
    scores: Scores
    labels: Labels

    @cached_property
    def row_by_image_id(self) -> dict[int, int]:
        return {image_id: row for row, image_id in enumerate(self.image_ids.tolist())}

    def concatenate(self, other: PredictionMatrix) -> PredictionMatrix:
        return PredictionMatrix(
            image_ids=np.concatenate([self.image_ids, other.image_ids]),
            content_hashes=self.content_hashes + other.content_hashes,
            duplicate_groups=np.concatenate([self.duplicate_groups, other.duplicate_groups]),
            attributes=self.attributes,
            scores=np.concatenate([self.scores, other.scores]),
            labels=np.concatenate([self.labels, other.labels]),
        )

    def get_column_groups(self, attribute_groups: list[list[str]]) -> list[list[int]]:
        """Returns each group's column indices, omitting attributes that are newer than the model."""
        groups = [
            [self.attributes.index(name) for name in group if name in self.attributes] for group in attribute_groups
        ]
        return [group for group in groups if group]


def load_predictions(
    session: Session,
    model: ModelVersion,
    split: Split,
    *conditions: ColumnElement[bool],
    include_personal_data: bool = False,
) -> PredictionMatrix:
    """Returns a split's predictions in image id order. Only other repositories pass `conditions`.

    Args:
        include_personal_data: Adds a last column for the GDPR judgment.
    """
    attributes = [*model.attributes, PERSONAL_DATA] if include_personal_data else list(model.attributes)
    query = select(Image.id, Image.content_hash, Image.duplicate_group, Prediction.probabilities).join(Prediction)
    query = query.where(_is_usable_for(session, model), Image.split == split, *conditions)
    rows = session.connection().execute(query.order_by(col(Image.id))).all()
    image_ids, content_hashes, groups, blobs = map(list, zip(*rows, strict=True)) if rows else ([], [], [], [])
    return PredictionMatrix(
        image_ids=np.array(image_ids, np.int64),
        content_hashes=content_hashes,
        duplicate_groups=np.array(groups, np.str_),
        attributes=attributes,
        scores=_decode_probabilities(blobs, model)[:, : len(attributes)],
        labels=load_label_matrix(session, image_ids, attributes),
    )


def load_predictions_by_id(
    session: Session, model: ModelVersion, split: Split, image_ids: Sequence[int]
) -> PredictionMatrix:
    """`image_ids` holds at most `MAX_PARAMETER_COUNT` ids."""
    return load_predictions(session, model, split, col(Image.id).in_(image_ids))


def load_annotated_predictions(
    session: Session, model: ModelVersion, split: Split, *, include_personal_data: bool = False
) -> PredictionMatrix:
    """Returns the predictions for a split's images that have a label or a task."""
    return load_predictions(session, model, split, HAS_LABEL_OR_TASK, include_personal_data=include_personal_data)


def load_annotated_pool(session: Session) -> PredictionMatrix | None:
    """Returns `load_annotated_predictions` for the active model and the pool, or None without a model."""
    model = get_active_model(session)
    return load_annotated_predictions(session, model, Split.POOL) if model else None


def iter_unannotated_scores(session: Session, model: ModelVersion) -> Iterator[Scores]:
    """Yields, in batches of shape (images, attributes), the scores of pool images with no label and no task."""
    query = select(Prediction.probabilities).join(Image)
    query = query.where(_is_usable_for(session, model), Image.split == Split.POOL, ~HAS_LABEL_OR_TASK)
    for blobs in session.connection().scalars(query.execution_options(yield_per=2000)).partitions():
        yield _decode_probabilities(blobs, model)[:, :-1]


def load_selection_window(session: Session, model: ModelVersion, window_size: int) -> PredictionMatrix:
    """Returns the predictions for the pool images that this round selects from."""
    return load_predictions(session, model, Split.POOL, build_window_condition(session, window_size))


def build_window_condition(session: Session, window_size: int) -> ColumnElement[bool]:
    """For other repositories: images with a label or task, and a slice of the rest that rotates with each round."""
    slice_count = max(1, math.ceil(count_rows(session, Image, Image.split == Split.POOL) / window_size))
    round_count = count_rows(session, Round, Round.stage == RoundStage.DONE)
    return HAS_LABEL_OR_TASK | (col(Image.id) % slice_count == round_count % slice_count)


def _is_usable_for(session: Session, model: ModelVersion) -> ColumnElement[bool]:
    return col(Prediction.model_id).in_(list_compatible_model_ids(session, model))


def _decode_probabilities(blobs: Sequence[bytes], model: ModelVersion) -> Scores:
    return np.frombuffer(b"".join(blobs), np.float32).reshape(-1, len(model.attributes) + 1)
