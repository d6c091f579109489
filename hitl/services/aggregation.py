"""Aggregates any table of binary votes, with no workspace."""

from pathlib import Path

import numpy as np

from connectors.formats.votes import read_votes
from hitl.algorithms.aggregation import AggregationRule, aggregate_votes
from hitl.algorithms.dawid_skene import fit_rater_model
from hitl.algorithms.rater_model import VoteTable
from hitl.core.errors import translate_errors
from hitl.core.names import parse_choice
from hitl.core.paths import PathLike
from hitl.schemas.results import ConsensusLabel


@translate_errors()
def consensus(path: PathLike, rule: str = "weighted") -> list[ConsensusLabel]:
    """Aggregates yes/no votes into one label per task. Only a worker's last vote on a task counts.

    Args:
        path: A CSV file with the columns task, worker and label.
        rule: "weighted" (Dawid-Skene), "majority" or "union".

    Returns:
        Each task's label and probability, in order of first appearance.
    """
    aggregation_rule = parse_choice("rule", rule, AggregationRule)
    last_votes = {(vote.task, vote.worker): vote.is_positive for vote in read_votes(Path(path).expanduser())}
    tasks = list(dict.fromkeys(task for task, _ in last_votes))
    task_indices = {task: index for index, task in enumerate(tasks)}
    workers = sorted({worker for _, worker in last_votes})
    rater_keys = {worker: str(index) for index, worker in enumerate(workers)}
    votes = VoteTable(
        item_indices=np.array([task_indices[task] for task, _ in last_votes]),
        raters=np.array([rater_keys[worker] for _, worker in last_votes]),
        is_positive=np.array(list(last_votes.values())),
        weights=np.ones(len(last_votes)),
        attributes=np.full(len(tasks), ""),
        is_targeted=np.zeros(len(tasks), bool),
    )
    probabilities = aggregate_votes(votes, aggregation_rule, fit_rater_model(votes)).probabilities.tolist()
    return [
        ConsensusLabel(task, int(probability > 0.5), probability)
        for task, probability in zip(tasks, probabilities, strict=True)
    ]
