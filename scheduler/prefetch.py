"""Overlaps computing the next result with consuming the current one."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def prefetch_map[A, B](function: Callable[[A], B], items: Iterable[A]) -> Generator[B]:
    """Like `map`, in a thread that runs one item ahead of the caller. Closing the generator waits for that item."""
    with ThreadPoolExecutor(1) as thread_pool:
        current_future: Future[B] | None = None
        for item in items:
            next_future = thread_pool.submit(function, item)
            if current_future is not None:
                yield current_future.result()
            current_future = next_future
        if current_future is not None:
            yield current_future.result()
