"""Converts the active model's predictions to a table."""

from collections.abc import Mapping

from hitl.core.errors import HitlError
from hitl.schemas.enums import Split
from hitl.storage.database import Session
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.predictions import load_predictions
from hitl.taxonomy import Taxonomy


def build_score_table(
    session: Session, taxonomy: Taxonomy, paths: Mapping[int, str]
) -> tuple[list[str], list[list[object]]]:
    """Returns the header and one row per scored image of `paths`, which is by image id."""
    model = get_active_model(session)
    if not model:
        raise HitlError("There are no scores yet. Run `hitl train` first.")
    columns = [column for column, name in enumerate(model.attributes) if taxonomy.find(name)]
    rows: list[list[object]] = []
    for split in Split:
        predictions = load_predictions(session, model, split)
        for image_id, scores in zip(predictions.image_ids.tolist(), predictions.scores, strict=True):
            if image_id in paths:
                probabilities = scores[columns].astype(float).round(6).tolist()
                rows.append([paths[image_id], split.value, *probabilities])
    attribute_ids = [model.attributes[column] for column in columns]
    return ["path", "split", *attribute_ids], rows
