from concurrent.futures import ThreadPoolExecutor

import pytest

from hitl.pipeline.job_queue import run_next_job, run_or_enqueue
from hitl.storage.repositories.rows import delete_all_rows
from hitl.storage.tables import MIN_TIMESTAMP, Job
from scheduler.locks import try_acquire_lock
from tests.helpers import list_rows, wait_until


def store_job(workspace, **fields):
    with workspace.context.database.write_transaction() as session:
        session.add(Job(command="add", arguments={"paths": ["/a/private/name.jpg"]}, **fields))


def run_job_returning(workspace, result):
    return run_next_job(workspace.context.database, lambda *_: result, is_stopping=lambda: False)


def test_run_next_job_deletes_unclaimed_outcome(workspace):
    store_job(workspace, outcome={"result": 0}, finished_at=MIN_TIMESTAMP)
    assert not run_job_returning(workspace, 0)
    assert list_rows(workspace, Job) == []


def test_forget_purges_pending_job_of_killed_sender(workspace):
    store_job(workspace)
    workspace.forget()
    for path in workspace.context.paths.root.glob("hitl.*"):
        assert b"private/name" not in path.read_bytes()


def test_waiting_sender_enqueues_deleted_job_again(workspace):
    context = workspace.context
    with ThreadPoolExecutor() as threads, try_acquire_lock(context.paths.lock_file):
        future = threads.submit(run_or_enqueue, context, "score", {}, int, lambda: pytest.fail("It ran directly"))
        wait_until(lambda: list_rows(workspace, Job))
        with context.database.write_transaction() as session:
            delete_all_rows(session, Job)
        wait_until(lambda: run_job_returning(workspace, 7))
        assert future.result() == 7
