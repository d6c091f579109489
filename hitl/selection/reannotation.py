"""Selects the annotated tasks that need another rater, or the lead's review."""

from collections import defaultdict
from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.special import expit, logit

from connectors.labelstudio.forms import QUICK_CHECK_SIZE, Form
from hitl.config import ConsensusSettings
from hitl.labels.votes import VotesByKey, aggregate_with_stored_model, is_authoritative, load_votes
from hitl.schemas.enums import TaskPurpose
from hitl.storage.database import Session
from hitl.storage.repositories.predictions import PredictionMatrix
from hitl.storage.repositories.raters import count_active_raters
from hitl.storage.repositories.selection import count_extra_annotations, find_label_keys_with_review
from hitl.storage.repositories.votes import list_annotated_image_ids
from hitl.storage.tables import Task

MIN_EXPECTED_ERRORS = 0.15  # among a task's labels, to reopen it
MIN_REVIEW_ERROR_PROBABILITY = 0.4  # of one label, to review it


@dataclass(frozen=True)
class _TaskUncertainty:
    """`error_probabilities` has, by attribute, the probability that the derived label is wrong."""

    task: Task
    error_probabilities: dict[str, float]

    @property
    def expected_errors(self) -> float:
        return sum(self.error_probabilities.values())


def select_for_reannotation(
    session: Session, settings: ConsensusSettings, pool: PredictionMatrix
) -> tuple[list[int], list[Task]]:
    """Returns the ids of the tasks to reopen, most uncertain first, and new review tasks."""
    max_annotation_count = min(settings.max_answers, count_active_raters(session))
    # Test tasks have a separate quota, so that the model's scores on the pool do not affect them.
    quotas = {purpose: _compute_quota(session, settings, purpose) for purpose in (TaskPurpose.LABEL, TaskPurpose.TEST)}
    reopened_task_ids = []
    review_tasks = []
    for uncertainty in _rank_tasks_by_uncertainty(session, pool):
        task = uncertainty.task
        purpose = TaskPurpose(task.purpose)
        if task.withdrawn or task.valid_annotation_count >= max_annotation_count:
            if review_task := _create_review_task(uncertainty):
                review_tasks.append(review_task)
        elif task.valid_annotation_count < task.required_annotation_count:
            continue  # it is still open
        elif uncertainty.expected_errors >= MIN_EXPECTED_ERRORS and quotas[purpose] >= 1:
            quotas[purpose] -= 1
            reopened_task_ids.append(task.id)
    return reopened_task_ids, review_tasks


def _compute_quota(session: Session, settings: ConsensusSettings, purpose: TaskPurpose) -> int:
    """Returns how many more extra annotations `extra_answers` allows."""
    task_count, used_count = count_extra_annotations(session, purpose, settings.min_answers)
    return ceil(settings.extra_answers * task_count) - used_count


def _rank_tasks_by_uncertainty(session: Session, pool: PredictionMatrix) -> list[_TaskUncertainty]:
    """Each label is attributed to the task of its latest vote."""
    keys_with_review = find_label_keys_with_review(session)
    attributes = set(pool.attributes)
    votes_by_key = {
        key: votes
        for key, votes in load_votes(session, list_annotated_image_ids(session)).items()
        if key[1] in attributes
        and key not in keys_with_review
        and not is_authoritative(votes)
        and votes[-1].form != Form.STUDY
    }
    error_probabilities = _compute_error_probabilities(session, pool, votes_by_key)
    tasks: dict[int, Task] = {}
    probabilities_by_task: dict[int, dict[str, float]] = defaultdict(dict)
    for ((_, attribute), votes), probability in zip(votes_by_key.items(), error_probabilities, strict=True):
        if task := votes[-1].task:
            tasks[task.id] = task
            probabilities_by_task[task.id][attribute] = probability
    uncertainties = [_TaskUncertainty(task, probabilities_by_task[task.id]) for task in tasks.values()]
    return sorted(uncertainties, key=lambda uncertainty: -uncertainty.expected_errors)


def _compute_error_probabilities(session: Session, pool: PredictionMatrix, votes_by_key: VotesByKey) -> list[float]:
    """The prior is the model's out-of-fold score on a pool image, and the attribute's prevalence on a test image."""
    result = aggregate_with_stored_model(session, votes_by_key)
    rows = pool.row_by_image_id
    columns = {attribute: column for column, attribute in enumerate(pool.attributes)}
    scores = [
        pool.scores[rows[image_id], columns[attribute]] if image_id in rows else np.nan
        for image_id, attribute in votes_by_key
    ]
    prior_log_odds = np.where(np.isnan(scores), result.prior_log_odds, logit(np.clip(scores, 0.001, 0.999)))
    posteriors = expit(prior_log_odds + result.evidence_log_odds)
    return list(np.where(result.probabilities > 0.5, 1 - posteriors, posteriors).tolist())


def _create_review_task(uncertainty: _TaskUncertainty) -> Task | None:
    task = uncertainty.task
    attributes = [
        attribute
        for attribute in task.attributes
        if uncertainty.error_probabilities.get(attribute, 0) >= MIN_REVIEW_ERROR_PROBABILITY
    ]
    if not attributes:
        return None
    noun = "answer" if task.valid_annotation_count == 1 else "answers"
    return Task(
        image_id=task.image_id,
        form=Form.REVIEW,
        purpose=task.purpose,
        attributes=attributes[:QUICK_CHECK_SIZE],
        reason=f"still in doubt after {task.valid_annotation_count} {noun}",
        sensitive=task.sensitive,
    )
