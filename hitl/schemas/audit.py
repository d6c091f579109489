"""The audit log's entries. Their field names are JSON keys, and the actions are stored."""

from dataclasses import dataclass
from enum import StrEnum


class AuditAction(StrEnum):
    """The actions with a fixed name. Those of reports and rater exports are composed by their writers."""

    SHOWN = "shown"
    ASSIGNED = "handed to a rater"
    ANSWERED = "answered"
    OVERLAY = "overlay"
    REDACTED_COPY = "redacted copy"
    BACKUP = "backup"
    EXPORT_COCO = "export coco"
    EXPORT_CSV = "export csv"
    EXPORT_VOTES = "export votes"
    EXPORT_SCORES = "export scores"
    EXPORT_MODEL = "export model"


@dataclass(frozen=True)
class AuditLogEntry:
    """`path` is the image's, or None for an export of all images. `written` is the output file."""

    at: str
    who: str
    action: str
    path: str | None
    written: str | None
