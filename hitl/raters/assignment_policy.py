"""Decides which task a rater gets next. All reads and writes go through a `TaskQueue`."""

from random import Random
from typing import Protocol

NEWCOMER_TASK_COUNT = 20  # a rater who has completed fewer tasks is a newcomer
SUSPICIOUS_STREAK_LENGTH = 4  # identical responses in a row

# The probability that a gold task replaces an ordinary one.
SUSPICIOUS_GOLD_PROBABILITY = 0.5
NEWCOMER_GOLD_PROBABILITY = 0.2
BASE_GOLD_PROBABILITY = 0.05


class TaskQueue[T](Protocol):
    """One rater's view of one form's tasks. The policy calls a method only when it needs the result."""

    @property
    def is_study(self) -> bool: ...

    @property
    def is_lead(self) -> bool: ...

    def is_in_training(self) -> bool: ...

    def find_assigned_task(self) -> T | None: ...

    def find_training_task(self) -> T | None: ...

    def find_study_task(self) -> T | None: ...

    def find_ordinary_task(self) -> T | None: ...

    def find_gold_task(self) -> T | None: ...

    def get_streak_length(self) -> int:
        """Returns the number of identical responses at the end of the rater's history."""

    def count_completed_tasks(self) -> int:
        """Counts the rater's tasks, of all forms."""

    def count_gold_assignments(self) -> int:
        """Counts them over all raters and forms."""

    def count_annotations(self) -> int:
        """Counts them over all raters and forms, without training."""

    def assign(self, task: T) -> None: ...


def assign_task[T](queue: TaskQueue[T], max_gold_fraction: float, rng: Random) -> T | None:
    """Returns the rater's current task, without extending its timeout, or else assigns and returns a new one."""
    task = queue.find_assigned_task()
    if task is not None:
        return task
    task = _select_new_task(queue, max_gold_fraction, rng)
    if task is not None:
        queue.assign(task)
    return task


def is_gold_task_due[T](queue: TaskQueue[T], max_gold_fraction: float, rng: Random) -> bool:
    """Draws at random, while keeping gold tasks within `max_gold_fraction` of all annotations."""
    if queue.is_lead or rng.random() >= _get_gold_probability(queue):
        return False
    return queue.count_gold_assignments() + 1 <= max_gold_fraction * (queue.count_annotations() + 1)


def _select_new_task[T](queue: TaskQueue[T], max_gold_fraction: float, rng: Random) -> T | None:
    if queue.is_in_training():
        return queue.find_training_task()
    if queue.is_study:
        return queue.find_study_task()
    ordinary_task = queue.find_ordinary_task()
    if ordinary_task is not None and is_gold_task_due(queue, max_gold_fraction, rng):
        return queue.find_gold_task() or ordinary_task
    return ordinary_task


def _get_gold_probability[T](queue: TaskQueue[T]) -> float:
    if queue.get_streak_length() >= SUSPICIOUS_STREAK_LENGTH:
        return SUSPICIOUS_GOLD_PROBABILITY
    if queue.count_completed_tasks() < NEWCOMER_TASK_COUNT:
        return NEWCOMER_GOLD_PROBABILITY
    return BASE_GOLD_PROBABILITY
