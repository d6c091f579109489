"""Samples test images for annotation, with known inclusion probabilities."""

import numpy as np

from connectors.labelstudio.forms import RELABELING_SIZE, Form
from hitl.schemas.enums import TaskPurpose
from hitl.selection.candidates import Candidates
from hitl.storage.database import Session
from hitl.storage.repositories.predictions import PredictionMatrix
from hitl.storage.repositories.selection import list_tasks_by_purpose
from hitl.storage.tables import Task
from hitl.taxonomy import Taxonomy
from training.common.hashing import hash_to_uniform
from training.common.types import UNKNOWN, FloatArray
from training.evaluation.sampling import compute_sampling_weights, draw_priority_sample


def sample_test_tasks(
    session: Session, taxonomy: Taxonomy, test_split: PredictionMatrix, count: int, seed: int
) -> tuple[list[Task], dict[int, float]]:
    """Draws `count` (image, attribute group) pairs by priority sampling.

    Args:
        seed: Determines each pair's uniform key, so it must be the same in every round.

    Returns:
        The new tasks, and the updated inclusion probabilities of earlier tasks by their ids.
    """
    if not count or not len(test_split.image_ids):
        return [], {}
    candidates = Candidates.load(session, test_split)
    column_groups = test_split.get_column_groups(taxonomy.get_attribute_groups(RELABELING_SIZE))
    is_queryable = (test_split.labels == UNKNOWN) & ~candidates.queried_masks[Form.RELABELING]
    is_queryable &= candidates.displayable_mask[:, None]
    is_eligible = np.stack([is_queryable[:, columns].any(1) for columns in column_groups], axis=1)
    uniform_keys = [
        hash_to_uniform(f"{content_hash} {group_index} {seed}")
        for content_hash in test_split.content_hashes
        for group_index in range(len(column_groups))
    ]
    sampling_weights = compute_sampling_weights(test_split.scores, column_groups)
    flat_indices, flat_probabilities = draw_priority_sample(
        sampling_weights.ravel(), np.array(uniform_keys), is_eligible.ravel(), count
    )
    probabilities = flat_probabilities.reshape(is_eligible.shape)
    rows, group_indices = np.unravel_index(flat_indices, is_eligible.shape)
    tasks = [
        Task(
            image_id=int(test_split.image_ids[row]),
            form=Form.RELABELING,
            purpose=TaskPurpose.TEST,
            attributes=[test_split.attributes[column] for column in column_groups[group_index]],
            reason="a test image, drawn to measure the model",
            inclusion_probability=float(probabilities[row, group_index]),
        )
        for row, group_index in zip(rows, group_indices, strict=True)
    ]
    return tasks, _compute_cumulative_probabilities(session, test_split, column_groups, probabilities)


def _compute_cumulative_probabilities(
    session: Session, test_split: PredictionMatrix, column_groups: list[list[int]], probabilities: FloatArray
) -> dict[int, float]:
    """Returns, by the id of each earlier task, its maximum inclusion probability over all draws."""
    group_index_by_attribute = {
        test_split.attributes[column]: group_index
        for group_index, columns in enumerate(column_groups)
        for column in columns
    }
    cumulative_probabilities = {}
    for task in list_tasks_by_purpose(session, TaskPurpose.TEST):
        row = test_split.row_by_image_id.get(task.image_id)
        if not task.inclusion_probability or row is None or task.attributes[0] not in group_index_by_attribute:
            continue
        probability = float(probabilities[row, group_index_by_attribute[task.attributes[0]]])
        cumulative_probabilities[task.id] = max(task.inclusion_probability, probability)
    return cumulative_probabilities
