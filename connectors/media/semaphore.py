"""A semaphore for threads that each need a different amount of one resource."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class WeightedSemaphore:
    """Limits the sum of concurrent reservations to `capacity`. Small requests do not starve a large one."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._available = capacity
        self._queue_lock = threading.Lock()  # held by the one thread that waits for capacity
        self._released = threading.Condition()

    @contextmanager
    def reserve(self, amount: int) -> Iterator[None]:
        """Block until `amount` is available. An `amount` above the capacity runs alone. Not reentrant."""
        amount = min(amount, self._capacity)
        with self._queue_lock, self._released:
            self._released.wait_for(lambda: self._available >= amount)
            self._available -= amount
        try:
            yield
        finally:
            with self._released:
                self._available += amount
                self._released.notify()
