"""The annotation forms. Each has a fixed labeling config, and each task's data supplies the attributes to ask about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from html import escape
from importlib.resources import files
from itertools import zip_longest
from typing import Any

_NO_HOTKEYS = "qwetasdfg"  # one per row; the hotkey for "yes" is the row's number
# The editor reserves h, m, o, p, r, u and v. The personal data question uses y and n.
_LABEL_HOTKEYS = "1234567890qwetasdfgzxcbijkl"
_BOX_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b58900", "#7b3294")
_CONTENT_WARNING = "This image may show something sensitive, such as nudity or a medical record. Show it"

# The maximum number of attributes in one task.
QUICK_CHECK_SIZE = len(_NO_HOTKEYS)
RELABELING_SIZE = 24


@dataclass(frozen=True)
class AttributeOption:
    """An attribute as it is shown to raters. With `whole_image` it is a checkbox instead of a box label."""

    id: str
    name: str
    description: str
    whole_image: bool


class Form(StrEnum):
    """A type of task. The value is stored, and names the form's templates in `layouts/`."""

    QUICK_CHECK = "quick_check"
    RELABELING = "relabelling"
    RATING = "rating"
    REVIEW = "review"
    STUDY = "study"

    @property
    def title(self) -> str:  # type: ignore[override]
        return _TITLES[self]

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self]

    @property
    def is_quick_check(self) -> bool:
        """Whether the form has the quick check's layout: one yes/no/unsure row per attribute."""
        return self in (Form.QUICK_CHECK, Form.REVIEW)

    @property
    def supports_boxes(self) -> bool:
        return self in (Form.RELABELING, Form.STUDY)

    def build_config(self, project_token: str) -> str:
        """Returns the labeling config XML, which embeds `project_token` to identify its project."""
        if self.is_quick_check:
            row_template = _read_template("quick_check.xml")
            rows = "".join(row_template.format(row=row_index) for row_index in range(QUICK_CHECK_SIZE))
            controls = f'<View className="meaning"><Header value="Is it in the image? No mark is no."/></View>{rows}'
        else:
            fragments = {name: _read_template(f"{name}.xml") for name in ("marks", "judgement", "identifiers")}
            controls = _read_template(f"{self}.xml").format(**fragments)
        style = _read_template("style.css")
        return _read_template("frame.xml").format(project_token=project_token, style=style, controls=controls)

    def build_instructions(self, options: Sequence[AttributeOption]) -> str:
        """Returns the HTML of the instructions dialog."""
        definitions = "".join(
            f"<li><b>{escape(option.name)}</b>: {escape(option.description)}</li>" for option in options
        )
        template = _read_template(f"{self}.html") + _read_template("every_form.html")
        html = template.format(gdpr=_read_template("gdpr.html"), definitions=definitions)
        return html.replace("</p>\n", "</p><br>")  # the dialog strips styles, and its paragraphs have no margin

    def build_task_data(self, options: Sequence[AttributeOption], has_content_warning: bool = False) -> dict[str, Any]:
        """Returns the value of `form` in a task's data. A content warning hides the image until it is acknowledged."""
        options = [
            replace(option, name=_escape_variables(option.name), description=_escape_variables(option.description))
            for option in options
        ]
        warning_choice = {"value": _CONTENT_WARNING, "alias": "yes", "hotkey": "alt+w"}
        data = {"veil": [warning_choice] if has_content_warning else []}
        if self.is_quick_check:
            return data | _build_quick_check_data(options)
        if self.supports_boxes:
            question = "What is personal data?" if self is Form.STUDY else "What is in the image?"
            return data | _build_box_form_data(options, question)
        (option,) = options
        return data | {"question": f"{option.name}: is it in the image?", "meaning": option.description}


TEAM_FORMS = (Form.QUICK_CHECK, Form.RELABELING, Form.RATING)

_TITLES = {
    Form.QUICK_CHECK: "Quick check",
    Form.RELABELING: "GDPR relabelling",
    Form.RATING: "Saliency rating",
    Form.REVIEW: "Review",
    Form.STUDY: "Privacy study",
}
_DESCRIPTIONS = {
    Form.QUICK_CHECK: "Is it in the image? One key for each yes.",
    Form.RELABELING: "Box what is in the image, and judge whether it is personal data.",
    Form.RATING: "Does the model look at the right place?",
    Form.REVIEW: "For the lead: labels that are still in doubt.",
    Form.STUDY: "Box what you consider personal data.",
}


def _build_quick_check_data(options: Sequence[AttributeOption]) -> dict[str, Any]:
    """Fills every row of the config. An unused row has no choices, and the style sheet hides it."""
    data: dict[str, Any] = {}
    for row_index, (no_hotkey, option) in enumerate(zip_longest(_NO_HOTKEYS, options)):
        hotkeys = {"Yes": f"{row_index + 1}", "No": no_hotkey, "Unsure": f"shift+{row_index + 1}"} if option else {}
        data[f"name{row_index}"] = option.name if option else ""
        data[f"meaning{row_index}"] = option.description if option else ""
        data[f"replies{row_index}"] = [
            {"value": choice, "alias": choice.lower(), "hotkey": hotkey} for choice, hotkey in hotkeys.items()
        ]
    return data


def _build_box_form_data(options: Sequence[AttributeOption], question: str) -> dict[str, Any]:
    choices = [{"value": option.name, "alias": option.id} for option in options]
    box_labels: list[dict[str, str]] = []
    checkboxes: list[dict[str, str]] = []
    for index, option in enumerate(options):
        label = choices[index] | {"hotkey": _LABEL_HOTKEYS[index], "hint": option.description}
        if option.whole_image:
            checkboxes.append(label)
        else:
            box_labels.append(label | {"background": _BOX_COLORS[index % len(_BOX_COLORS)]})
    hints = []
    if box_labels:
        hints.append("Pick, then draw a box.")
    if checkboxes:
        hints.append("Tick what applies.")
    header = f"{question} {' '.join(hints)}"
    return {"question": header, "regions": box_labels, "ticks": checkboxes, "attributes": choices}


def _escape_variables(text: str) -> str:
    """Prevents the editor from substituting a task's field for `$word`."""
    return text.replace("$", "$\N{WORD JOINER}")


def _read_template(file_name: str) -> str:
    return (files(__package__) / "layouts" / file_name).read_text(encoding="utf-8")
