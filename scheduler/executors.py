"""Lets a caller choose whether compute-intensive functions run in this process or in a worker process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Concatenate, Protocol

from scheduler.worker import Worker


class Executor[C](Protocol):
    """Calls `function(context, *arguments)` with the executor's context, of type `C`, and returns the result."""

    def __call__[T](self, function: Callable[Concatenate[C, ...], T], /, *arguments: Any) -> T: ...


@dataclass(frozen=True)
class InProcessExecutor[C]:
    """Runs functions in the calling thread."""

    context: C

    def __call__[T](self, function: Callable[Concatenate[C, ...], T], /, *arguments: Any) -> T:
        return function(self.context, *arguments)


@dataclass(frozen=True)
class WorkerExecutor[C]:
    """Runs functions in `worker`. The function, the context, the arguments and the result must be picklable."""

    worker: Worker
    context: C
    timeout_seconds: float

    def __call__[T](self, function: Callable[Concatenate[C, ...], T], /, *arguments: Any) -> T:
        return self.worker.run(partial(function, self.context, *arguments), timeout_seconds=self.timeout_seconds)
