"""Parses and builds an annotation's `result`. The server accepts any JSON there, so all validation happens here."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from connectors.errors import describe_validation_error
from connectors.labelstudio.forms import Form

Box = tuple[float, float, float, float]  # left, top, right, bottom, as fractions of the image size

IMAGE_REPORTED_REASON = "the rater reported the image"

_BOOLEAN_CHOICES = ("yes", "no")
_PRESENCE_CHOICES = ("yes", "no", "unsure")
_COVERAGE_CHOICES = ("0", "1", "2", "3", "4", "5")


class InvalidAnnotationError(Exception):
    """An annotation yields no votes. The message is the reason, and callers store it."""


@dataclass(frozen=True)
class ParsedAnnotation:
    """The validated contents of a submitted form.

    Attributes:
        votes: Whether each attribute is present. Those that the rater was unsure of are omitted.
        identifying: The attributes that identify a person.
        coverage: The saliency map's rating, from 0 to 5.
    """

    votes: dict[str, bool]
    boxes: dict[str, list[Box]] = field(default_factory=dict)
    personal_data: bool | None = None
    identifying: list[str] = field(default_factory=list)
    still_identifiable: bool | None = None
    coverage: int | None = None
    remarks: str = ""


class _ResultValue(BaseModel):
    choices: list[str] = []
    text: list[str] = []
    rectanglelabels: list[str] = []
    x: FiniteFloat = 0
    y: FiniteFloat = 0
    width: FiniteFloat = 0
    height: FiniteFloat = 0


class _ResultItem(BaseModel):
    from_name: str = ""  # a relation between two boxes has neither field
    value: _ResultValue = _ResultValue()


_RESULT_ADAPTER = TypeAdapter(list[_ResultItem])


class _Submission:
    """A result's values, grouped by the name of their form control."""

    def __init__(self, result: Any) -> None:
        try:
            items = _RESULT_ADAPTER.validate_python(result)
        except ValidationError as error:
            raise InvalidAnnotationError(f"malformed: {describe_validation_error(error)}") from None
        self.values: dict[str, list[_ResultValue]] = defaultdict(list)
        for item in items:
            self.values[item.from_name].append(item.value)

    def get_choices(self, control_name: str, allowed_choices: Collection[str]) -> list[str]:
        choices = [choice for value in self.values[control_name] for choice in value.choices]
        _check_choices(choices, allowed_choices)
        return choices

    def get_single_choice(self, control_name: str, allowed_choices: Collection[str]) -> str | None:
        choices = set(self.get_choices(control_name, allowed_choices))
        if len(choices) > 1:
            raise InvalidAnnotationError(f"several replies to {control_name}")
        return choices.pop() if choices else None

    def get_bool(self, control_name: str) -> bool | None:
        choice = self.get_single_choice(control_name, _BOOLEAN_CHOICES)
        return None if choice is None else choice == "yes"

    def get_remarks(self) -> str:
        return " ".join(line for value in self.values["remarks"] for line in value.text)


def parse_annotation(
    form: Form, attribute_ids: Sequence[str], result: Any, has_content_warning: bool = False
) -> ParsedAnnotation:
    """Parses the result of a task that asked about `attribute_ids`, in that order.

    Raises:
        InvalidAnnotationError: The result is malformed, or the rater reported the image or did not see it.
    """
    submission = _Submission(result)
    image_problem = submission.get_single_choice("trouble", ("broken", "reported"))
    if image_problem == "reported":
        raise InvalidAnnotationError(IMAGE_REPORTED_REASON)
    if image_problem == "broken":
        raise InvalidAnnotationError("the image did not load")
    if has_content_warning and not submission.get_bool("reveal"):
        raise InvalidAnnotationError("the image was left hidden")
    match form:
        case Form.RELABELING:
            return _parse_relabeling(submission, attribute_ids)
        case Form.RATING:
            return _parse_rating(submission, attribute_ids)
        case Form.STUDY:
            return _parse_study(submission, attribute_ids)
        case _:
            return _parse_quick_check(submission, attribute_ids)


def build_box_items(boxes: Mapping[str, Sequence[Sequence[float]]]) -> list[dict[str, Any]]:
    """Converts each attribute's boxes, in the coordinates of `Box`, to result items, which use percentages."""
    items = []
    for attribute_id, attribute_boxes in boxes.items():
        for left, top, right, bottom in attribute_boxes:
            value = {
                "x": 100 * left,
                "y": 100 * top,
                "width": 100 * (right - left),
                "height": 100 * (bottom - top),
                "rectanglelabels": [attribute_id],
            }
            items.append(build_result_item("boxes", "rectanglelabels", value))
    return items


def build_result_item(control_name: str, control_type: str, value: Mapping[str, Any]) -> dict[str, Any]:
    item_id = secrets.token_hex(5)
    return {"id": item_id, "from_name": control_name, "to_name": "image", "type": control_type, "value": value}


def _parse_quick_check(submission: _Submission, attribute_ids: Sequence[str]) -> ParsedAnnotation:
    """A row without a choice is a negative vote."""
    choices = {
        attribute_id: submission.get_single_choice(f"reply{row_index}", _PRESENCE_CHOICES)
        for row_index, attribute_id in enumerate(attribute_ids)
    }
    votes = {attribute_id: choice == "yes" for attribute_id, choice in choices.items() if choice != "unsure"}
    return ParsedAnnotation(votes)


def _parse_relabeling(submission: _Submission, attribute_ids: Sequence[str]) -> ParsedAnnotation:
    personal_data = submission.get_bool("personal_data")
    if personal_data is None:
        raise InvalidAnnotationError("no reply to personal_data")
    boxes: dict[str, list[Box]] = defaultdict(list)
    for value in submission.values["boxes"]:
        _check_choices(value.rectanglelabels, attribute_ids)
        for attribute_id in value.rectanglelabels:
            boxes[attribute_id].append(_parse_box(value))
    # The editor also submits the controls that personal_data = "no" hides.
    identifying = submission.get_choices("identifying", attribute_ids) if personal_data else []
    present_ids = {*boxes, *identifying, *submission.get_choices("ticks", attribute_ids)}
    unsure_ids = submission.get_choices("unsure", attribute_ids)
    voted_ids = [attribute_id for attribute_id in attribute_ids if attribute_id not in unsure_ids]
    return ParsedAnnotation(
        votes={attribute_id: attribute_id in present_ids for attribute_id in voted_ids},
        boxes={attribute_id: boxes[attribute_id] for attribute_id in boxes if attribute_id not in unsure_ids},
        personal_data=personal_data,
        identifying=identifying,
        still_identifiable=submission.get_bool("still_identifiable") if personal_data else None,
        remarks=submission.get_remarks(),
    )


def _parse_study(submission: _Submission, attribute_ids: Sequence[str]) -> ParsedAnnotation:
    """Returns only positive votes, since an unselected attribute may still be present."""
    annotation = _parse_relabeling(submission, attribute_ids)
    if not annotation.personal_data:  # the label controls are hidden, so their values are unintended
        return replace(annotation, votes={}, boxes={})
    positive_votes = {attribute_id: True for attribute_id, is_present in annotation.votes.items() if is_present}
    return replace(annotation, votes=positive_votes)


def _parse_rating(submission: _Submission, attribute_ids: Sequence[str]) -> ParsedAnnotation:
    (attribute_id,) = attribute_ids
    presence = submission.get_single_choice("present", _PRESENCE_CHOICES)
    coverage = submission.get_single_choice("coverage", _COVERAGE_CHOICES)
    remarks = submission.get_remarks()
    if presence == "unsure":
        return ParsedAnnotation({}, remarks=remarks)
    if presence == "no" or (presence is None and coverage is None):
        return ParsedAnnotation({attribute_id: False}, remarks=remarks)
    return ParsedAnnotation({attribute_id: True}, coverage=int(coverage) if coverage else None, remarks=remarks)


def _check_choices(choices: list[str], allowed_choices: Collection[str]) -> None:
    if any(choice not in allowed_choices for choice in choices):
        raise InvalidAnnotationError("a choice that the form did not offer")


def _parse_box(value: _ResultValue) -> Box:
    """Clips the box to the image."""
    percentages = (value.x, value.y, value.x + value.width, value.y + value.height)
    left, top, right, bottom = (min(max(percentage / 100, 0.0), 1.0) for percentage in percentages)
    if left >= right or top >= bottom:
        raise InvalidAnnotationError("a box with no area in the image")
    return left, top, right, bottom
