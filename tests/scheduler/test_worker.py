import os
import subprocess
import sys
import time
from contextlib import closing
from functools import partial

import pytest

from scheduler.errors import WorkerError
from scheduler.worker import Worker
from tests.helpers import is_process_running, wait_until

PARENT_SCRIPT = """
import functools, os, time
from scheduler.worker import Worker
worker = Worker()
print(worker.run(os.getpid, timeout_seconds=60), flush=True)
worker.run(functools.partial(time.sleep, 600), timeout_seconds=600)
"""


def test_worker_reuses_process_until_timeout_or_crash():
    with closing(Worker()) as worker:
        first_pid = worker.run(os.getpid, timeout_seconds=60)
        with pytest.raises(ValueError, match="invalid literal"):
            worker.run(partial(int, "x"), timeout_seconds=60)
        assert worker.run(os.getpid, timeout_seconds=60) == first_pid
        with pytest.raises(WorkerError, match="timed out"):
            worker.run(partial(time.sleep, 600), timeout_seconds=0.1)
        assert not is_process_running(first_pid)
        with pytest.raises(WorkerError, match="died"):
            worker.run(partial(os._exit, 1), timeout_seconds=60)
        assert worker.run(partial(int, "7"), timeout_seconds=60) == 7


def test_busy_worker_exits_when_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT_SCRIPT], stdout=subprocess.PIPE) as parent:
        worker_pid = int(parent.stdout.readline())
        parent.kill()
    assert wait_until(lambda: not is_process_running(worker_pid))
