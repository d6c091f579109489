"""Keeps the latest snapshot, and refreshes it in a worker process so that pages respond at once."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

from hitl.context import WorkspaceContext
from hitl.reporting.snapshot import get_snapshot_signature, take_snapshot
from hitl.schemas.dashboard import Snapshot
from scheduler.worker import Worker

WORKER_TIMEOUT_SECONDS = 900
_IDLE_FACTOR = 3  # a slow snapshot uses at most a quarter of a core


class SnapshotCache:
    def __init__(self, context: WorkspaceContext) -> None:
        self._context = context
        self._worker = Worker()
        self._thread_pool = ThreadPoolExecutor(1)
        self._lock = threading.Lock()
        self._is_closing = threading.Event()
        self._snapshot: Snapshot | None = None
        self._signature = object()
        self._pending_refresh: Future[None] | None = None
        self._refresh_seconds = 0.0
        self._refresh_end_time = 0.0

    def close(self) -> None:
        self._is_closing.set()
        self._worker.close()
        self._thread_pool.shutdown()

    def clear(self) -> None:
        self._snapshot = None
        self._signature = object()

    def get_snapshot(self, timeout_seconds: float) -> tuple[Snapshot | None, bool]:
        """Returns the newest snapshot that is available within the timeout, and whether it is up to date."""
        deadline = time.monotonic() + timeout_seconds
        for _ in range(3):  # a refresh that was already running may be stale when it ends
            refresh = self._start_refresh_if_stale()
            if not refresh:
                return self._snapshot, True
            if self._refresh_seconds > timeout_seconds or not wait([refresh], deadline - time.monotonic()).done:
                break
        return self._snapshot, False

    def _start_refresh_if_stale(self) -> Future[None] | None:
        with self._lock:
            if self._pending_refresh and self._pending_refresh.done():
                finished_refresh = self._pending_refresh
                self._pending_refresh = None
                finished_refresh.result()
            if not self._pending_refresh:
                with self._context.database.read_transaction() as session:
                    signature = get_snapshot_signature(session)
                if signature != self._signature:
                    self._pending_refresh = self._thread_pool.submit(self._refresh, signature)
            return self._pending_refresh

    def _refresh(self, signature: object) -> None:
        is_warm = self._snapshot is not None
        if is_warm and self._refresh_seconds > 1:
            self._is_closing.wait(self._refresh_end_time + _IDLE_FACTOR * self._refresh_seconds - time.monotonic())
        start_time = time.monotonic()
        self._snapshot = self._worker.run(partial(take_snapshot, self._context), timeout_seconds=WORKER_TIMEOUT_SECONDS)
        self._signature = signature
        self._refresh_end_time = time.monotonic()
        # A first refresh includes the worker's start, and so does not predict the next one.
        self._refresh_seconds = self._refresh_end_time - start_time if is_warm else 0
