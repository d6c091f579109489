"""The contents of raters.csv and answers.csv. Their column names and order are a public format."""

import json
from collections.abc import Sequence

from connectors.io.csv_files import format_csv
from connectors.labelstudio.results import ParsedAnnotation
from hitl.labels.parsing import parse_annotation
from hitl.schemas.results import RaterStatus
from hitl.storage.database import Session
from hitl.storage.repositories.annotations import iter_annotations_by_rater
from hitl.storage.tables import Annotation, Task

RATER_COLUMNS = (
    "name", "participant", "standing", "reason", "cleared", "answers", "reports", "minutes", "pay",
    "hit_rate", "false_alarm_rate", "check_questions", "check_errors",
)  # fmt: skip
ANNOTATION_COLUMNS = (
    "rater", "path", "form", "purpose", "set", "given_at", "seconds", "problem", "present", "absent", "boxes",
    "personal_data", "identifying", "still_identifiable", "coverage", "remarks",
)  # fmt: skip


def format_raters_csv(statuses: Sequence[RaterStatus]) -> str:
    return format_csv(RATER_COLUMNS, ([getattr(status, column) for column in RATER_COLUMNS] for status in statuses))


def format_annotations_csv(session: Session) -> str:
    records = (_build_annotation_record(*row) for row in iter_annotations_by_rater(session))
    return format_csv(ANNOTATION_COLUMNS, ([record[column] for column in ANNOTATION_COLUMNS] for record in records))


def _build_annotation_record(
    annotation: Annotation, task: Task, rater_name: str, path: str | None
) -> dict[str, object]:
    parsed = ParsedAnnotation({}) if annotation.invalid_reason else parse_annotation(task, annotation.result)
    return {
        "rater": rater_name,
        "path": path,
        "form": task.form,
        "purpose": task.purpose,
        "set": task.study_set,
        "given_at": annotation.submitted_at.isoformat(timespec="seconds"),
        "seconds": annotation.duration_seconds,
        "problem": annotation.invalid_reason,
        "present": "; ".join(name for name, is_present in parsed.votes.items() if is_present),
        "absent": "; ".join(name for name, is_present in parsed.votes.items() if not is_present),
        "boxes": json.dumps(parsed.boxes, ensure_ascii=False) if parsed.boxes else "",
        "personal_data": parsed.personal_data,
        "identifying": "; ".join(parsed.identifying),
        "still_identifiable": parsed.still_identifiable,
        "coverage": parsed.coverage,
        "remarks": parsed.remarks,
    }
