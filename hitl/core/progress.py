"""Progress bars and log lines, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn, TimeRemainingColumn

LOG_INTERVAL_SECONDS = 30  # between progress lines where there is no terminal

console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
is_enabled = False  # the command line enables progress; the Python API and the worker show none


@contextmanager
def disable_progress() -> Iterator[None]:
    """Hides the progress bars that start inside the block."""
    global is_enabled
    was_enabled = is_enabled
    is_enabled = False
    try:
        yield
    finally:
        is_enabled = was_enabled


@contextmanager
def show_progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances a progress bar by a step count. With no `total`, the bar is indeterminate."""
    columns: list[ProgressColumn] = [TextColumn("{task.description}"), BarColumn()]
    if total:
        columns += [TextColumn("{task.completed}/{task.total}"), TimeRemainingColumn()]
    draws_bar = is_enabled and console.is_terminal and total not in (0, 1)
    logs_lines = is_enabled and not draws_bar
    next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS

    def advance(step_count: int) -> None:
        nonlocal next_log_time
        display.advance(task_id, step_count)
        if logs_lines and time.monotonic() >= next_log_time:
            console.print(f"{description}: {display.tasks[0].completed:.0f} of {total}")
            next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS

    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not draws_bar,
        redirect_stdout=sys.stdout.isatty(),
        speed_estimate_period=300,
    ) as display:
        task_id = display.add_task(description, total=total)
        yield advance
