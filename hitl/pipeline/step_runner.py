"""Isolates the daemon's steps: a failure is recorded and retried with exponential backoff, while the others go on."""

import logging
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from hitl.context import WorkspaceContext
from hitl.core.errors import USER_FACING_ERRORS, HitlError
from hitl.pipeline.state import set_step_failure
from hitl.storage.repositories.pipeline import reset_activities
from hitl.storage.tables import utc_now

MAX_BACKOFF_SECONDS = 120

logger = logging.getLogger(__name__)


class StepRunner:
    """Runs named steps.

    Attributes:
        last_error: The latest exception of any step.
        failure_counts: The number of consecutive failures, by step name.
    """

    def __init__(self, context: WorkspaceContext, is_stopping: Callable[[], bool]) -> None:
        self.last_error: Exception | None = None
        self.failure_counts: Counter[str] = Counter()
        self._context = context
        self._is_stopping = is_stopping
        self._retry_times: dict[str, float] = {}
        with context.database.write_transaction() as session:
            reset_activities(session)

    def run_step(self, step_name: str, step: Callable[[], bool]) -> bool:
        """Returns the result of `step`, or False if it fails or is backing off."""
        if self.is_backing_off(step_name):
            return False
        try:
            result = step()
            if step_name in self.failure_counts:
                set_step_failure(self._context.database, step_name, None)
                del self.failure_counts[step_name]
        except Exception as error:
            if not self._is_stopping():
                self._record_failure(step_name, error)
            return False
        return result

    def is_backing_off(self, step_name: str) -> bool:
        return time.monotonic() < self._retry_times.get(step_name, 0)

    def delay_retry(self, step_name: str, failure_count: int) -> None:
        """Suspends the step for 2 ** `failure_count` seconds, and at most `MAX_BACKOFF_SECONDS`."""
        self._retry_times[step_name] = time.monotonic() + min(2**failure_count, MAX_BACKOFF_SECONDS)

    def _record_failure(self, step_name: str, error: Exception) -> None:
        self.last_error = error
        self.failure_counts[step_name] += 1
        self.delay_retry(step_name, self.failure_counts[step_name])
        log_path = self._context.paths.failure_log_file
        cause = str(error) if isinstance(error, USER_FACING_ERRORS) else f"{error!r} (details in {log_path})"
        logger.warning("%s failed, and will be retried: %s", step_name, cause)
        with suppress(OSError, HitlError), log_path.open("a") as log_file:  # a full disk may be the cause
            print(utc_now(), step_name, *traceback.format_exception(error), file=log_file)
            set_step_failure(self._context.database, step_name, cause)
