import threading

import pytest

from scheduler.prefetch import prefetch_map


def test_prefetch_map_preserves_order_and_runs_one_item_ahead():
    start_events = [threading.Event() for _ in range(3)]

    def negate_index(index):
        start_events[index].set()
        return -index

    results = prefetch_map(negate_index, range(3))
    assert next(results) == 0
    assert start_events[1].wait(30)
    assert not start_events[2].is_set()
    assert list(results) == [-1, -2]


def test_prefetch_map_accepts_empty_input():
    assert list(prefetch_map(abs, [])) == []


def test_prefetch_map_raises_at_failing_item():
    results = prefetch_map(lambda number: 1 / number, [1, 0])
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)
