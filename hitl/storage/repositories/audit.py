"""The audit log: who was shown which image, and which files were written. Recording takes its own transaction."""

import getpass
from collections.abc import Collection, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, exists, func, select

from hitl.schemas.audit import AuditAction, AuditLogEntry
from hitl.schemas.results import DataCopy
from hitl.storage.database import Database
from hitl.storage.repositories.images import get_image_by_hash, get_max_image_id
from hitl.storage.repositories.source_files import get_first_paths
from hitl.storage.tables import Annotation, AuditEvent, Image, Rater, Task, TaskAssignment


class _Event(NamedTuple):
    timestamp: datetime
    actor: str
    action: str
    image_id: int | None
    output_path: str | None = None


def record_display(database: Database, actor: str, image_ids: Collection[int]) -> None:
    with database.write_transaction() as session:
        stored_ids = session.exec(select(Image.id).where(col(Image.id).in_(image_ids))).all()
        session.add_all(AuditEvent(actor=actor, action=AuditAction.SHOWN, image_id=image_id) for image_id in stored_ids)


def record_derived_file(database: Database, action: AuditAction, content_hash: str, output_path: Path) -> None:
    """Records an overlay or a redacted copy, unless its image is not in the workspace."""
    with database.read_transaction() as session:
        image = get_image_by_hash(session, content_hash)
    if not image:
        return
    with database.write_transaction() as session:
        session.add(AuditEvent(actor=getpass.getuser(), action=action, image_id=image.id, output_path=str(output_path)))


def record_export(database: Database, action: str, output_path: Path) -> None:
    """Records an output that may hold data of every image stored so far."""
    with database.write_transaction() as session:
        event = AuditEvent(
            actor=getpass.getuser(), action=action, max_image_id=get_max_image_id(session), output_path=str(output_path)
        )
        session.add(event)


def list_audit_log(session: Session) -> list[AuditLogEntry]:
    """Returns the entries in chronological order."""
    paths = get_first_paths(session)
    events = [
        _Event(row.created_at, row.actor, row.action, row.image_id, row.output_path)
        for row in session.exec(select(AuditEvent))
    ]
    events += _iter_rater_events(session)
    return [
        AuditLogEntry(
            at=_format_timestamp(event.timestamp),
            who=event.actor,
            action=str(event.action),
            path=paths.get(event.image_id, f"image {event.image_id}") if event.image_id else None,
            written=event.output_path,
        )
        for event in sorted(events, key=lambda event: event.timestamp)
    ]


def get_max_exported_image_id(session: Session) -> int:
    """Returns the highest image id that a label export may hold, or 0."""
    is_label_export = col(AuditEvent.action).in_([AuditAction.EXPORT_COCO, AuditAction.EXPORT_CSV])
    return session.exec(select(func.max(AuditEvent.max_image_id)).where(is_label_export)).one() or 0


def list_exports_since(session: Session, image_id: int) -> list[DataCopy]:
    """Returns the exports, reports and backups that were written after the image was added."""
    return _list_copies(session, col(AuditEvent.max_image_id) >= image_id)


def list_derived_files(session: Session, image_id: int, action: AuditAction) -> list[DataCopy]:
    return _list_copies(session, (col(AuditEvent.image_id) == image_id) & (col(AuditEvent.action) == action))


def _list_copies(session: Session, condition: ColumnElement[bool]) -> list[DataCopy]:
    events = session.exec(select(AuditEvent).where(condition).order_by(col(AuditEvent.id)))
    return [DataCopy(_format_timestamp(event.created_at), event.action, str(event.output_path)) for event in events]


def _iter_rater_events(session: Session) -> Iterator[_Event]:
    """An external server does not report its assignments, so its annotations are listed instead."""
    assignments = select(TaskAssignment.assigned_at, Rater.name, Task.image_id).select_from(TaskAssignment)
    for timestamp, rater_name, image_id in session.exec(assignments.join(Task).join(Rater)):
        yield _Event(timestamp, rater_name, AuditAction.ASSIGNED, image_id)
    is_assigned = exists().where(
        col(TaskAssignment.task_id) == Annotation.task_id, col(TaskAssignment.rater_id) == Annotation.rater_id
    )
    annotations = select(Annotation.submitted_at, Rater.name, Task.image_id).select_from(Annotation).where(~is_assigned)
    for timestamp, rater_name, image_id in session.exec(annotations.join(Task).join(Rater)):
        yield _Event(timestamp, rater_name, AuditAction.ANSWERED, image_id)


def _format_timestamp(timestamp: datetime) -> str:
    return timestamp.isoformat(timespec="seconds")
