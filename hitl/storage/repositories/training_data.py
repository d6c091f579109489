"""The labeled images that models are trained on, and the history of training runs."""

from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any

from sqlmodel import Session, col, func, select

from hitl.schemas.enums import Split
from hitl.storage.repositories.conditions import HAS_FILE, HAS_LABEL
from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT, count_rows
from hitl.storage.tables import Image, Label, LabelRevision, ModelVersion, SourceFile


def list_labeled_hashes_without_file(session: Session) -> list[str]:
    return list(session.exec(select(Image.content_hash).where(HAS_LABEL, ~HAS_FILE)))


def count_labeled_pool_images(session: Session, *, has_file: bool) -> int:
    return count_rows(session, Image, Image.split == Split.POOL, HAS_LABEL, HAS_FILE if has_file else ~HAS_FILE)


def list_labeled_pool_ids(session: Session, max_revision_id: int) -> list[int]:
    """Returns the labeled pool images whose labels have not changed since `max_revision_id`."""
    query = select(Image.id).join(LabelRevision)
    return list(session.exec(query.where(Image.split == Split.POOL, HAS_LABEL, LabelRevision.id <= max_revision_id)))


def has_any_file(session: Session, image_ids: Sequence[int]) -> bool:
    batches = batched(image_ids, MAX_PARAMETER_COUNT)
    return any(count_rows(session, SourceFile, col(SourceFile.image_id).in_(batch)) for batch in batches)


def count_pool_images_by_label_origin(session: Session) -> dict[str, int]:
    query = select(Label.origin, func.count(col(Label.image_id).distinct())).join(Image)
    return dict(session.exec(query.where(Image.split == Split.POOL).group_by(Label.origin)).all())


def list_newer_model_specs(session: Session, model_id: int) -> list[tuple[int, Mapping[str, Any]]]:
    """Returns the id and the stored spec of each model after `model_id`, newest first."""
    query = select(ModelVersion.id, ModelVersion.spec).where(ModelVersion.id > model_id)
    return list(session.exec(query.order_by(col(ModelVersion.id).desc())))
