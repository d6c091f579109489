"""The queue of commands that wait for the process which holds the write lock."""

from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, delete, select, update

from hitl.storage.repositories.rows import count_rows
from hitl.storage.tables import Job, utc_now

_IS_PENDING = col(Job.outcome).is_(None)


def get_oldest_pending_job(session: Session) -> Job | None:
    return session.exec(select(Job).where(_IS_PENDING).order_by(col(Job.id))).first()


def store_job_outcome(session: Session, job_id: int, outcome: dict[str, Any]) -> None:
    """Does nothing if the job's sender has deleted it."""
    session.exec(update(Job).where(col(Job.id) == job_id).values(outcome=outcome, finished_at=utc_now()))


def delete_job(session: Session, job_id: int) -> None:
    session.exec(delete(Job).where(col(Job.id) == job_id))


def has_stale_jobs(session: Session, finished_before: datetime, *, include_pending: bool) -> bool:
    return count_rows(session, Job, _build_stale_condition(finished_before, include_pending)) > 0


def delete_stale_jobs(session: Session, finished_before: datetime, *, include_pending: bool) -> None:
    session.exec(delete(Job).where(_build_stale_condition(finished_before, include_pending)))


def _build_stale_condition(finished_before: datetime, include_pending: bool) -> ColumnElement[bool]:
    is_unclaimed = col(Job.finished_at) < finished_before
    return is_unclaimed | _IS_PENDING if include_pending else is_unclaimed
