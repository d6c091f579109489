"""Assigns tasks on the built-in server, by applying the assignment policy to the database."""

from dataclasses import dataclass
from random import Random

from connectors.labelstudio.forms import TEAM_FORMS, Form
from hitl.config import BudgetSettings, Settings
from hitl.raters.assignment_policy import assign_task
from hitl.raters.budget import is_budget_exhausted
from hitl.raters.screening import list_current_streak
from hitl.storage.database import Session
from hitl.storage.repositories import annotations, assignments
from hitl.storage.tables import Campaign, Rater, Task, TaskAssignment


def assign_next_task(session: Session, settings: Settings, rater: Rater, form: Form, rng: Random) -> Task | None:
    """Returns the rater's current task or a new one. Only reviews continue once the rater is finished."""
    if form not in list_allowed_forms(session, rater):
        return None
    if form is not Form.REVIEW and is_finished(session, settings.budget, rater):
        return None
    return assign_task(_DatabaseTaskQueue(session, rater, form), settings.raters.check_share, rng)


def list_allowed_forms(session: Session, rater: Rater) -> list[Form]:
    if rater.campaign_id:
        return [Form(session.get_one(Campaign, rater.campaign_id).form)]
    return [*TEAM_FORMS, Form.REVIEW] if rater.is_lead else list(TEAM_FORMS)


def is_in_training(session: Session, rater: Rater, form: Form) -> bool:
    """Training lasts until the rater has seen their feedback. A form without training tasks has no training."""
    if rater.is_lead or form in rater.trained_forms:
        return False
    return assignments.has_training_tasks(session, rater, form)


def count_remaining_training_tasks(session: Session, rater: Rater, form: Form) -> int:
    if not is_in_training(session, rater, form):
        return 0
    return assignments.count_available_training_tasks(session, rater, form)


def count_available_tasks(session: Session, rater: Rater, form: Form) -> int:
    """Counts the tasks that the rater could be assigned, without training and gold tasks."""
    if form is Form.STUDY:
        return assignments.count_available_study_tasks(session, rater, form)
    return assignments.count_available_ordinary_tasks(session, rater, form)


def is_finished(session: Session, budget: BudgetSettings, rater: Rater) -> bool:
    """Whether the rater is banned, has completed their study set or their campaign's tasks, or has no budget."""
    if rater.ban_reason:
        return True
    if rater.study_set is not None:
        return assignments.count_remaining_study_tasks(session, rater) == 0
    if rater.campaign_id:
        campaign = session.get_one(Campaign, rater.campaign_id)
        if annotations.count_completed_tasks(session, rater.id) >= campaign.task_count:
            return True
    return is_budget_exhausted(session, budget)


@dataclass(frozen=True)
class _DatabaseTaskQueue:
    """Implements `TaskQueue[Task]`."""

    session: Session
    rater: Rater
    form: Form

    @property
    def is_study(self) -> bool:
        return self.form is Form.STUDY

    @property
    def is_lead(self) -> bool:
        return self.rater.is_lead

    def is_in_training(self) -> bool:
        return is_in_training(self.session, self.rater, self.form)

    def find_assigned_task(self) -> Task | None:
        return assignments.find_assigned_task(self.session, self.rater, self.form)

    def find_training_task(self) -> Task | None:
        return assignments.find_training_task(self.session, self.rater, self.form)

    def find_study_task(self) -> Task | None:
        return assignments.find_study_task(self.session, self.rater, self.form)

    def find_ordinary_task(self) -> Task | None:
        return assignments.find_ordinary_task(self.session, self.rater, self.form)

    def find_gold_task(self) -> Task | None:
        return assignments.find_gold_task(self.session, self.rater, self.form)

    def get_streak_length(self) -> int:
        return len(list_current_streak(self.session, self.rater))

    def count_completed_tasks(self) -> int:
        return annotations.count_completed_tasks(self.session, self.rater.id)

    def count_gold_assignments(self) -> int:
        return assignments.count_gold_assignments(self.session)

    def count_annotations(self) -> int:
        return annotations.count_non_training_annotations(self.session)

    def assign(self, task: Task) -> None:
        self.session.merge(TaskAssignment(task_id=task.id, rater_id=self.rater.id))
