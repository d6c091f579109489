"""Measures a simulation run against the ground truth."""

import numpy as np

from connectors.labelstudio.forms import Form
from hitl.inference.evaluation import EvaluationSet
from hitl.labels.votes import LabelKey
from hitl.schemas.enums import Split, TaskPurpose
from hitl.schemas.results import LearningCurvePoint, SimulatedRater
from hitl.simulation.runner import SimulationRun
from hitl.storage.repositories import simulation as repository
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.predictions import load_predictions
from hitl.storage.repositories.rows import list_rows
from hitl.storage.tables import Rater
from training.evaluation.metrics import compute_average_precisions, compute_nan_mean

MAJORITY_VOTE_COUNT = 3


def measure_point(run: SimulationRun) -> LearningCurvePoint:
    dataset = run.dataset
    with run.context.database.read_transaction() as session:
        model = get_active_model(session)
        assert model
        test_split = load_predictions(session, model, Split.TEST)
        estimates = EvaluationSet.from_predictions(session, test_split).estimate_average_precisions()
        tasks = repository.list_ordinary_tasks(session)
        labeled_positives = repository.find_positive_label_keys(session)
        annotation_counts = repository.count_annotations_by_purpose(session)

    average_precisions = compute_average_precisions(dataset.labels[dataset.list_rows(Split.TEST)], test_split.scores)
    true_ap = dict(zip(test_split.attributes, average_precisions.tolist(), strict=True))
    intervals = [
        (true_ap[attribute], estimate.ap, *estimate.split_interval)
        for attribute, estimate in estimates.items()
        if estimate.split_interval and not np.isnan(true_ap[attribute])
    ]

    truth = dataset.ground_truth
    pool_ids = {task.image_id for task in tasks if task.purpose == TaskPurpose.LABEL}
    queried_keys = {(task.image_id, name) for task in tasks for name in task.attributes if name in truth[task.image_id]}
    actual_positives = {(image_id, name) for image_id, name in queried_keys if truth[image_id][name] is not None}
    true_positives = actual_positives & labeled_positives
    rare_attributes = dataset.list_rare_attributes()
    return LearningCurvePoint(
        images=len(pool_ids),
        answers=annotation_counts[TaskPurpose.LABEL],
        actions=run.team.action_counts[TaskPurpose.LABEL],
        test_images=len({task.image_id for task in tasks} - pool_ids),
        test_answers=annotation_counts[TaskPurpose.TEST],
        checks=annotation_counts[TaskPurpose.GOLD],
        training=annotation_counts[TaskPurpose.TRAINING],
        all_actions=sum(run.team.action_counts.values()),
        reviews=sum(task.form == Form.REVIEW for task in tasks),
        map=compute_nan_mean(list(true_ap.values())),
        rare_positives=sum(image_id in pool_ids and name in rare_attributes for image_id, name in true_positives),
        f1=_compute_f1(labeled_positives & queried_keys, actual_positives),
        majority_f1=_compute_f1(_simulate_majority_vote(run, queried_keys), actual_positives),
        intervals=intervals,
    )


def summarize_raters(run: SimulationRun) -> list[SimulatedRater]:
    with run.context.database.read_transaction() as session:
        return [
            SimulatedRater(
                habits=run.team.error_models[rater.id].name,
                answers=repository.count_rater_annotations(session, rater.id),
                stopped=rater.ban_reason,
            )
            for rater in list_rows(session, Rater)
        ]


def _simulate_majority_vote(run: SimulationRun, keys: set[LabelKey]) -> set[LabelKey]:
    """Returns the positives among `keys` if the run's raters took turns to give three votes on each image."""
    raters = list(run.team.error_models.values())
    rng = np.random.default_rng(len(keys))
    first_rater_indices: dict[int, int] = {}
    positives = set()
    for image_id, attribute in sorted(keys):
        first_index = first_rater_indices.setdefault(image_id, MAJORITY_VOTE_COUNT * len(first_rater_indices))
        voters = [raters[(first_index + offset) % len(raters)] for offset in range(MAJORITY_VOTE_COUNT)]
        votes = [voter.sample_vote(run.dataset.ground_truth[image_id][attribute], rng) for voter in voters]
        if 2 * sum(votes) > MAJORITY_VOTE_COUNT:
            positives.add((image_id, attribute))
    return positives


def _compute_f1(predicted: set[LabelKey], actual: set[LabelKey]) -> float | None:
    if not predicted and not actual:
        return None
    return 2 * len(predicted & actual) / (len(predicted) + len(actual))
