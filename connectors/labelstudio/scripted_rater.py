"""Drives a rater's account from a script, with the same HTTP requests as a browser."""

from collections.abc import Mapping, Sequence
from typing import Any

import httpx

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation, build_box_items, build_result_item

_CHOICE_BY_VOTE = {True: "yes", False: "no", None: "unsure"}


class ScriptedRater:
    """A logged-in HTTP session."""

    def __init__(self, login_url: str, fields: Mapping[str, str] = {}, **httpx_options: Any) -> None:
        """Opens `login_url`, such as an invitation link, and submits its form with `fields`."""
        base_url = httpx.URL(login_url).copy_with(raw_path=b"/")
        self.http = httpx.Client(base_url=base_url, timeout=60, trust_env=False, **httpx_options)
        self.http.get(login_url).raise_for_status()
        self.http.post(login_url, data={**fields, "csrfmiddlewaretoken": self.http.cookies.get("csrftoken")})
        self.http.get("/api/current-user/whoami").raise_for_status()

    def get_next_task(self, project_id: int) -> dict[str, Any] | None:
        response = self.http.post("/api/dm/actions", params={"id": "next_task", "project": project_id}, json={})
        if response.status_code == httpx.codes.NOT_FOUND:
            return None
        return dict(response.raise_for_status().json())

    def submit_annotation(self, task_id: int, result: Sequence[Mapping[str, Any]]) -> int:
        """Returns the annotation's ID."""
        response = self.http.post(f"/api/tasks/{task_id}/annotations/", json={"result": result})
        return int(response.raise_for_status().json()["id"])


def build_result(form: Form, attribute_ids: Sequence[str], annotation: ParsedAnnotation) -> list[dict[str, Any]]:
    """Returns a result that `parse_annotation` parses as `annotation`, with any content warning acknowledged."""
    items = build_box_items(annotation.boxes) if form.supports_boxes else []
    choices_by_control = _build_choices(form, attribute_ids, annotation) | {"reveal": ["yes"]}
    for control_name, choices in choices_by_control.items():
        items.append(build_result_item(control_name, "choices", {"choices": choices}))
    if annotation.remarks:
        items.append(build_result_item("remarks", "textarea", {"text": [annotation.remarks]}))
    return items


def _build_choices(form: Form, attribute_ids: Sequence[str], annotation: ParsedAnnotation) -> dict[str, list[str]]:
    """Returns the selected choices by control name."""
    votes = annotation.votes
    if form.is_quick_check:
        return {
            f"reply{row_index}": [_CHOICE_BY_VOTE[votes.get(attribute_id)]]
            for row_index, attribute_id in enumerate(attribute_ids)
        }
    if form.supports_boxes:
        present_ids = [attribute_id for attribute_id, is_present in votes.items() if is_present]
        return {
            "ticks": [attribute_id for attribute_id in present_ids if attribute_id not in annotation.boxes],
            "unsure": [attribute_id for attribute_id in attribute_ids if attribute_id not in votes],
            "personal_data": [_CHOICE_BY_VOTE[bool(annotation.personal_data)]],
            "identifying": annotation.identifying,
        }
    return {
        "present": [_CHOICE_BY_VOTE[votes.get(attribute_ids[0])]],
        "coverage": [] if annotation.coverage is None else [str(annotation.coverage)],
    }
