"""Calls functions at fixed intervals through APScheduler. Each function determines whether it has work to do."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime

from apscheduler.schedulers.background import BackgroundScheduler

# A job may run longer than its interval, and APScheduler would log a warning for each skipped run.
_apscheduler_log = logging.getLogger(f"{__name__}.apscheduler")
_apscheduler_log.setLevel(logging.ERROR)


class PeriodicScheduler:
    """Runs each job in a separate thread. A job never overlaps itself."""

    def __init__(self) -> None:
        self._is_stopping = False
        self._scheduler = BackgroundScheduler(
            timezone=UTC, logger=_apscheduler_log, job_defaults={"coalesce": True, "misfire_grace_time": None}
        )

    def add_job(self, interval_seconds: float, step: Callable[[], bool]) -> None:
        """Calls `step` at the start and then at each interval. While it returns True, it is repeated immediately."""

        def run_steps() -> None:
            while not self._is_stopping and step():
                pass

        self._scheduler.add_job(run_steps, "interval", seconds=interval_seconds, next_run_time=datetime.now(UTC))

    def start(self) -> None:
        self._scheduler.start()

    def stop(self, interrupt: Callable[[], None]) -> None:
        """Starts no more steps, calls `interrupt` to abort the long-running ones, and waits for the rest."""
        self._is_stopping = True
        interrupt()
        self._scheduler.shutdown()
