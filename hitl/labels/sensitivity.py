"""Decides which images may show a sensitive attribute, so that only cleared raters get their tasks."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, compress

import numpy as np
from numpy.typing import NDArray

from hitl.labels.parsing import parse_annotation
from hitl.schemas.enums import Split
from hitl.storage.database import Session
from hitl.storage.repositories.labels import load_label_matrix
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.predictions import PredictionMatrix, load_predictions_by_id
from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT
from hitl.storage.repositories.sensitivity import (
    find_images_with_imported_positives,
    iter_valid_annotations,
    list_images_with_unmarked_open_tasks,
    mark_tasks_sensitive,
)
from hitl.taxonomy import Taxonomy

SENSITIVE_SCORE_THRESHOLD = 0.15


def find_sensitive_images(
    session: Session, taxonomy: Taxonomy, image_ids: Sequence[int], predictions: PredictionMatrix | None = None
) -> NDArray[np.bool_]:
    """Returns, for each image, whether it may show a sensitive attribute.

    It may if any label or vote says so, or if its score reaches `SENSITIVE_SCORE_THRESHOLD`: a negative vote can be
    a false negative. An image with no score may too, unless a label file or the lead says otherwise.

    Args:
        predictions: The images' scores, if the caller has them. Otherwise they are read from the database.
    """
    attributes = taxonomy.sensitive_ids
    if not attributes or not image_ids:
        return np.zeros(len(image_ids), bool)
    matrices = [predictions] if predictions else _iter_stored_predictions(session, image_ids)
    scores = _gather_scores(matrices, image_ids, attributes)
    is_confirmed_absent = load_label_matrix(session, image_ids, attributes, confirmed_only=True) == 0
    is_suspected = np.where(np.isnan(scores), ~is_confirmed_absent, scores >= SENSITIVE_SCORE_THRESHOLD).any(axis=1)
    is_flagged = np.isin(image_ids, list(_find_flagged_images(session, taxonomy, image_ids)))
    return np.asarray(is_suspected | is_flagged)


def mark_open_tasks(session: Session, taxonomy: Taxonomy) -> None:
    """Marks the tasks of the sensitive images that have an open task. A mark is never removed."""
    image_ids = list_images_with_unmarked_open_tasks(session)
    is_sensitive = find_sensitive_images(session, taxonomy, image_ids)
    mark_tasks_sensitive(session, list(compress(image_ids, is_sensitive)))


def mark_flagged_images(session: Session, taxonomy: Taxonomy, image_ids: Sequence[int]) -> None:
    """Marks the tasks of those images for which a new label or vote reports a sensitive attribute."""
    mark_tasks_sensitive(session, _find_flagged_images(session, taxonomy, image_ids))


def _find_flagged_images(session: Session, taxonomy: Taxonomy, image_ids: Sequence[int]) -> set[int]:
    """Returns the images that a label file or any rater, even an outvoted or banned one, found sensitive."""
    attributes = set(taxonomy.sensitive_ids)
    if not attributes:
        return set()
    flagged_ids = find_images_with_imported_positives(session, image_ids, attributes)
    for task, result in iter_valid_annotations(session, image_ids):
        if attributes.isdisjoint(task.attributes):
            continue
        votes = parse_annotation(task, result).votes
        if any(votes.get(attribute) for attribute in attributes):
            flagged_ids.add(task.image_id)
    return flagged_ids


def _iter_stored_predictions(session: Session, image_ids: Sequence[int]) -> Iterator[PredictionMatrix]:
    model = get_active_model(session)
    if not model:
        return
    for batch in batched(image_ids, MAX_PARAMETER_COUNT):
        for split in Split:
            yield load_predictions_by_id(session, model, split, batch)


def _gather_scores(
    matrices: Iterable[PredictionMatrix], image_ids: Sequence[int], attributes: Sequence[str]
) -> NDArray[np.float64]:
    """Returns shape (images, attributes), with NaN where no matrix has a score."""
    scores = np.full((len(image_ids), len(attributes)), np.nan)
    for matrix in matrices:
        rows = [row for row, image_id in enumerate(image_ids) if image_id in matrix.row_by_image_id]
        matrix_scores = matrix.scores[[matrix.row_by_image_id[image_ids[row]] for row in rows]]
        for column, attribute in enumerate(attributes):
            if attribute in matrix.attributes:
                scores[rows, column] = matrix_scores[:, matrix.attributes.index(attribute)]
    return scores
