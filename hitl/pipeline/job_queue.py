"""A writing command runs under the write lock or, while `hitl up` holds that, as a job that its daemon runs."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from types import MappingProxyType
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from hitl.context import WorkspaceContext
from hitl.core.errors import USER_FACING_ERRORS, HitlError
from hitl.storage.database import Database
from hitl.storage.repositories import jobs
from hitl.storage.tables import Job, utc_now
from scheduler.locks import try_acquire_lock

type JobArguments = dict[str, Any]
type JobHandler = Callable[[str, JobArguments], object]  # takes the command's name and returns its result

OUTCOME_RETENTION = timedelta(seconds=10)  # a sender that has not read its outcome by then is assumed dead
POLL_INTERVAL_SECONDS = 0.3

logger = logging.getLogger(__name__)

_inline_handlers: ContextVar[Mapping[Path, JobHandler]] = ContextVar("inline_handlers", default=MappingProxyType({}))


@contextmanager
def run_jobs_inline(context: WorkspaceContext, handle_job: JobHandler) -> Iterator[None]:
    """Passes this thread's commands straight to `handle_job`. The thread that serves jobs would otherwise deadlock."""
    with _inline_handlers.set({context.paths.root: handle_job}):
        yield


def run_or_enqueue[T](
    context: WorkspaceContext,
    command_name: str,
    arguments: JobArguments,
    result_type: type[T],
    run_directly: Callable[[], T],
) -> T:
    """Calls `run_directly` under the write lock, or waits for the lock's holder to run the command as a job.

    Args:
        arguments: The job's arguments, which must be JSON-serializable.
        result_type: The type into which the job's JSON result is parsed.
    """
    if handle_job := _inline_handlers.get().get(context.paths.root):
        return TypeAdapter(result_type).validate_python(handle_job(command_name, arguments))
    database = context.database
    job_id: int | None = None
    try:
        while True:
            with try_acquire_lock(context.paths.lock_file, timeout_seconds=POLL_INTERVAL_SECONDS) as is_acquired:
                job = _load_job(database, job_id)
                if job and job.outcome:
                    return _parse_outcome(job.outcome, result_type)
                if is_acquired:
                    _delete_stale_jobs(database, include_pending=True)  # a live sender enqueues its job again
                    return run_directly()
            if job is None:
                logger.info("Another hitl process is writing to this workspace; waiting for it")
                job_id = _enqueue_job(database, command_name, arguments)
    finally:
        if job_id is not None:
            with database.write_transaction() as session:
                jobs.delete_job(session, job_id)


def run_next_job(database: Database, handle_job: JobHandler, is_stopping: Callable[[], bool]) -> bool:
    """Runs the oldest pending job and stores its outcome. Returns whether there was one.

    A job that fails while `is_stopping()` stays pending, so that its sender runs it directly.
    """
    _delete_stale_jobs(database, include_pending=False)
    with database.read_transaction() as session:
        job = jobs.get_oldest_pending_job(session)
    if job is None:
        return False
    try:
        outcome = {"result": to_jsonable_python(handle_job(job.command, job.arguments))}
    except Exception as error:
        if is_stopping():
            raise
        message = str(error) if isinstance(error, USER_FACING_ERRORS) else f"{job.command} failed: {error!r}"
        outcome = {"error": message}
    with database.write_transaction() as session:
        jobs.store_job_outcome(session, job.id, outcome)
    return True


def _enqueue_job(database: Database, command_name: str, arguments: JobArguments) -> int:
    job = Job(command=command_name, arguments=arguments)
    with database.write_transaction() as session:
        session.add(job)
    return job.id


def _load_job(database: Database, job_id: int | None) -> Job | None:
    if job_id is None:
        return None
    with database.read_transaction() as session:
        return session.get(Job, job_id)


def _parse_outcome[T](outcome: Mapping[str, Any], result_type: type[T]) -> T:
    if "error" in outcome:
        raise HitlError(outcome["error"])
    return TypeAdapter(result_type).validate_python(outcome["result"])


def _delete_stale_jobs(database: Database, *, include_pending: bool) -> None:
    """A killed sender leaves its job behind, and the arguments may name a file that has been erased since."""
    finished_before = utc_now() - OUTCOME_RETENTION
    with database.read_transaction() as session:
        if not jobs.has_stale_jobs(session, finished_before, include_pending=include_pending):
            return
    with database.write_transaction() as session:
        jobs.delete_stale_jobs(session, finished_before, include_pending=include_pending)
