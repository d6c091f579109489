"""Response signatures: strings that are equal for annotations which take the same keystrokes.

They are stored and compared with later ones, so no value may change.
"""

from enum import StrEnum

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from hitl.algorithms.box_fusion import is_unedited_prefill
from hitl.storage.tables import SKIPPED, Task

_RATING_PREFIX = "a rating of "
_POSITIVES_PREFIX = "yes to "


class ResponseSignature(StrEnum):
    UNSCREENED = ""  # a report, or an annotation that could not be parsed
    SKIP = SKIPPED
    ALL_NEGATIVE = "nothing"
    ALL_UNSURE = "unsure"
    ALL_POSITIVE = "yes to all"
    UNEDITED_PREFILL = "as pre-filled"


def get_invalid_signature(invalid_reason: str) -> str:
    return ResponseSignature.SKIP if invalid_reason == SKIPPED else ResponseSignature.UNSCREENED


def compute_signature(task: Task, annotation: ParsedAnnotation) -> str:
    positives = [name for name in task.attributes if annotation.votes.get(name)]
    if not positives:
        return ResponseSignature.ALL_NEGATIVE if annotation.votes else ResponseSignature.ALL_UNSURE
    if task.form == Form.RATING:
        return f"{_RATING_PREFIX}{annotation.coverage}"
    if task.prefill and all(
        is_unedited_prefill(annotation.boxes.get(name, []), task.prefill.get(name, []))
        for name in {*positives, *task.prefill}
    ):
        return ResponseSignature.UNEDITED_PREFILL
    if len(positives) == len(task.attributes):
        return ResponseSignature.ALL_POSITIVE
    if task.form == Form.QUICK_CHECK:  # its keys select rows, whichever attributes those show
        return _POSITIVES_PREFIX + ", ".join(str(task.attributes.index(name) + 1) for name in positives)
    return _POSITIVES_PREFIX + ", ".join(positives)
