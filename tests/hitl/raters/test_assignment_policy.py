"""The assignment policy, on a queue in memory."""

from dataclasses import dataclass, field
from random import Random

import pytest

from hitl.raters.assignment_policy import assign_task, is_gold_task_due

MAX_GOLD_FRACTION = 0.1


@dataclass
class FakeQueue:
    """Each task is a string. By default it has every kind of task, and room for more gold tasks."""

    assigned_task: str | None = None
    training_task: str | None = "training"
    ordinary_task: str | None = "ordinary"
    gold_task: str | None = "gold"
    is_study: bool = False
    is_lead: bool = False
    in_training: bool = False
    streak_length: int = 0
    completed_count: int = 100
    gold_assignment_count: int = 0
    annotation_count: int = 1000
    new_assignments: list[str] = field(default_factory=list)

    def is_in_training(self):
        return self.in_training

    def find_assigned_task(self):
        return self.assigned_task

    def find_training_task(self):
        return self.training_task

    def find_study_task(self):
        return "study"

    def find_ordinary_task(self):
        return self.ordinary_task

    def find_gold_task(self):
        return self.gold_task

    def get_streak_length(self):
        return self.streak_length

    def count_completed_tasks(self):
        return self.completed_count

    def count_gold_assignments(self):
        return self.gold_assignment_count

    def count_annotations(self):
        return self.annotation_count

    def assign(self, task):
        self.new_assignments.append(task)


class ConstantRandom(Random):
    def __init__(self, value):
        super().__init__()
        self.value = value

    def random(self):
        return self.value


@pytest.mark.parametrize(
    ("queue_fields", "expected_task"),
    [
        pytest.param({}, "gold", id="gold-task-is-due"),
        pytest.param({"gold_task": None}, "ordinary", id="no-gold-task"),
        pytest.param({"is_lead": True}, "ordinary", id="lead"),
        pytest.param({"is_study": True}, "study", id="study"),
        pytest.param({"in_training": True}, "training", id="training"),
    ],
)
def test_assign_task_records_selected_task(queue_fields, expected_task):
    queue = FakeQueue(**queue_fields)
    assert assign_task(queue, MAX_GOLD_FRACTION, ConstantRandom(0)) == expected_task
    assert queue.new_assignments == [expected_task]


@pytest.mark.parametrize(
    "queue_fields",
    [
        pytest.param({"ordinary_task": None}, id="only-gold-tasks-left"),
        pytest.param({"in_training": True, "training_task": None}, id="training-feedback-not-seen"),
    ],
)
def test_assign_task_returns_none(queue_fields):
    queue = FakeQueue(**queue_fields)
    assert assign_task(queue, MAX_GOLD_FRACTION, ConstantRandom(0)) is None
    assert queue.new_assignments == []


def test_assign_task_returns_current_task_without_renewing_it():
    queue = FakeQueue(assigned_task="current", in_training=True)
    assert assign_task(queue, MAX_GOLD_FRACTION, ConstantRandom(0)) == "current"
    assert queue.new_assignments == []


@pytest.mark.parametrize(
    ("streak_length", "completed_count", "expected_probability"),
    [(4, 100, 0.5), (4, 5, 0.5), (3, 19, 0.2), (3, 20, 0.05)],
)
def test_gold_probability_depends_on_rater_history(streak_length, completed_count, expected_probability):
    queue = FakeQueue(streak_length=streak_length, completed_count=completed_count)
    assert is_gold_task_due(queue, MAX_GOLD_FRACTION, ConstantRandom(expected_probability - 0.001))
    assert not is_gold_task_due(queue, MAX_GOLD_FRACTION, ConstantRandom(expected_probability))


def test_gold_tasks_never_exceed_max_fraction():
    queue = FakeQueue(streak_length=10, annotation_count=0)
    rng = Random(0)
    for _ in range(500):
        if assign_task(queue, MAX_GOLD_FRACTION, rng) == "gold":
            queue.gold_assignment_count += 1
        queue.annotation_count += 1
        assert queue.gold_assignment_count <= MAX_GOLD_FRACTION * queue.annotation_count
    assert queue.gold_assignment_count >= 45
