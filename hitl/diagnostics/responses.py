"""Loads the raters' parsed annotations."""

from collections.abc import Collection
from dataclasses import dataclass

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from hitl.labels.parsing import parse_annotation
from hitl.storage.database import Session
from hitl.storage.repositories.error_analysis import list_counted_annotations
from hitl.storage.tables import Task


@dataclass(frozen=True)
class RaterResponse:
    task: Task
    rater_id: int
    annotation: ParsedAnnotation


def load_responses(session: Session, forms: Collection[Form] | None = None) -> list[RaterResponse]:
    """Returns each rater's latest annotation of each task, oldest first. `forms` of None means all forms."""
    rows = list_counted_annotations(session, forms)
    latest_rows = {(task.id, annotation.rater_id): (annotation, task) for annotation, task in rows}
    return [
        RaterResponse(task, annotation.rater_id, parse_annotation(task, annotation.result))
        for annotation, task in latest_rows.values()
    ]
