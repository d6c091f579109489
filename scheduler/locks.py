"""Inter-process file locks, which the operating system releases however their holder exits."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def try_acquire_lock(path: Path, *, timeout_seconds: float = 0) -> Iterator[bool]:
    """Yields whether the exclusive lock on `path` was acquired within `timeout_seconds`."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=timeout_seconds)
    except Timeout:
        is_acquired = False
    else:
        is_acquired = True
    try:
        yield is_acquired
    finally:
        lock.release()
