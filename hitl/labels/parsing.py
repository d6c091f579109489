"""Parses stored annotations in terms of the current attribute ids."""

from dataclasses import replace
from typing import Any

from connectors.labelstudio import results
from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from hitl.storage.tables import Task


def parse_annotation(task: Task, result: Any, has_content_warning: bool = False) -> ParsedAnnotation:
    """Parses an annotation's `result`, which has the ids that its form was sent with.

    Raises:
        InvalidAnnotationError: `result` casts no votes.
    """
    form_attributes = task.form_attributes or task.attributes
    annotation = results.parse_annotation(Form(task.form), form_attributes, result, has_content_warning)
    if not task.form_attributes:
        return annotation
    current_ids = dict(zip(task.form_attributes, task.attributes, strict=True))
    return replace(
        annotation,
        votes={current_ids[name]: is_present for name, is_present in annotation.votes.items()},
        boxes={current_ids[name]: boxes for name, boxes in annotation.boxes.items()},
        identifying=[current_ids[name] for name in annotation.identifying],
    )
