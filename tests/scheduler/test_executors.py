import operator
from contextlib import closing

from scheduler.executors import InProcessExecutor, WorkerExecutor
from scheduler.worker import Worker


def test_in_process_executor_passes_context_first():
    assert InProcessExecutor(10)(operator.sub, 3) == 7


def test_worker_executor_passes_context_first():
    with closing(Worker()) as worker:
        assert WorkerExecutor(worker, 10, timeout_seconds=60)(operator.sub, 3) == 7
