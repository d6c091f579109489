from scheduler.periodic import PeriodicScheduler
from tests.helpers import wait_until


def test_periodic_scheduler_repeats_step_until_stopped():
    calls = []
    scheduler = PeriodicScheduler()
    scheduler.add_job(0.05, lambda: calls.append(None))
    scheduler.start()
    wait_until(lambda: len(calls) > 2)
    scheduler.stop(interrupt=calls.clear)
    assert len(calls) <= 1
