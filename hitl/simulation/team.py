"""Simulated raters who annotate tasks through the built-in server's assignment and screening."""

import random
from collections.abc import Sequence
from datetime import timedelta
from itertools import count, cycle

import numpy as np

from connectors.labelstudio.client import RemoteAnnotation
from connectors.labelstudio.forms import Form
from connectors.labelstudio.scripted_rater import build_result
from hitl.annotation.collector import record_annotation
from hitl.context import WorkspaceContext
from hitl.labels.sensitivity import mark_flagged_images
from hitl.raters.assignment import assign_next_task, count_remaining_training_tasks, is_in_training
from hitl.raters.screening import screen_rater
from hitl.schemas.enums import TaskPurpose
from hitl.simulation.rater_models import GroundTruth, RaterErrorModel
from hitl.storage.database import Session
from hitl.storage.repositories.simulation import add_content_warnings, count_open_tasks_by_form
from hitl.storage.tables import Rater, Task, utc_now

SECONDS_PER_ACTION = 2
_FORMS = (Form.QUICK_CHECK, Form.RELABELING)


class SimulatedTeam:
    """Raters who take turns, in an order that `seed` determines.

    Attributes:
        error_models: By rater id.
        action_counts: The actions so far, by the purpose of their tasks.
    """

    def __init__(
        self,
        context: WorkspaceContext,
        ground_truth: dict[int, GroundTruth],
        crowd: Sequence[RaterErrorModel],
        *,
        seed: int,
        annotation_rng: np.random.Generator,
        is_screened: bool,
    ) -> None:
        order = np.random.default_rng(seed).permutation(len(crowd)).tolist()
        self.error_models = {rater_id: crowd[index] for rater_id, index in enumerate(order, 1)}
        self.action_counts = dict.fromkeys(TaskPurpose, 0)
        self._context = context
        self._ground_truth = ground_truth
        self._is_screened = is_screened
        self._annotation_rng = annotation_rng
        self._assignment_rng = random.Random(seed)
        self._rater_ids = cycle(self.error_models)
        self._annotation_ids = count(1)
        self._started_at = utc_now()

    def insert_raters(self, session: Session) -> None:
        """A single rater is the lead."""
        is_lead = len(self.error_models) == 1
        for rater_id in self.error_models:
            session.add(Rater(id=rater_id, name=str(rater_id), can_view_sensitive=True, is_lead=is_lead))

    def annotate_open_tasks(self, session: Session) -> set[int]:
        """Continues until no rater is assigned a task. Returns the ids of the annotated images."""
        image_ids = set()
        idle_count = 0
        while idle_count < len(self.error_models):
            rater = session.get_one(Rater, next(self._rater_ids))
            if task := self._assign_task(session, rater):
                self._annotate_task(session, rater, task)
                image_ids.add(task.image_id)
                idle_count = 0
            else:
                idle_count += 1
        return image_ids

    def _assign_task(self, session: Session, rater: Rater) -> Task | None:
        """Tries the forms in a random order that favors the longer queue."""
        open_counts = count_open_tasks_by_form(session)
        priorities = {form: open_counts[form] * self._assignment_rng.random() for form in _FORMS if form in open_counts}
        for form in sorted(priorities, key=lambda form: -priorities[form]):
            if is_in_training(session, rater, form) and not count_remaining_training_tasks(session, rater, form):
                rater.trained_forms = [*rater.trained_forms, form]
            if task := assign_next_task(session, self._context.settings, rater, form, self._assignment_rng):
                return task
        return None

    def _annotate_task(self, session: Session, rater: Rater, task: Task) -> None:
        form = Form(task.form)
        annotation, action_count = self.error_models[rater.id].sample_annotation(
            form, task.attributes, task.prefill, self._ground_truth[task.image_id], self._annotation_rng
        )
        self.action_counts[TaskPurpose(task.purpose)] += action_count
        annotation_id = next(self._annotation_ids)
        remote_annotation = RemoteAnnotation(
            id=annotation_id,
            author_id=rater.id,
            editor_id=None,
            skipped=False,
            result=build_result(form, task.attributes, annotation),
            duration_seconds=SECONDS_PER_ACTION * action_count,
            updated_at=self._started_at + timedelta(seconds=annotation_id),
        )
        record_annotation(session, task, rater, remote_annotation)
        taxonomy = self._context.taxonomy
        if any(annotation.votes.get(attribute) for attribute in taxonomy.sensitive_ids):
            mark_flagged_images(session, taxonomy, [task.image_id])
            add_content_warnings(session)  # as the next synchronization would
        if self._is_screened:
            screen_rater(session, rater, self._context.settings.raters.fastest_seconds)
