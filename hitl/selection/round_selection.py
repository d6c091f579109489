"""Selects a round's tasks within the queues' capacity and the budget."""

from math import ceil

from connectors.labelstudio.forms import Form
from hitl.context import WorkspaceContext
from hitl.inference.classifier import Classifier
from hitl.raters.budget import count_uncommitted_annotations
from hitl.schemas.enums import Split
from hitl.selection.batch import TaskBatch
from hitl.selection.evaluation_sampling import sample_test_tasks
from hitl.selection.gold_tasks import create_gold_tasks
from hitl.selection.planner import TaskPlanner
from hitl.selection.reannotation import select_for_reannotation
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.predictions import load_predictions, load_selection_window
from hitl.storage.repositories.source_files import has_unread_files


def select_questions(
    context: WorkspaceContext, classifier: Classifier, free_capacity: dict[Form, int], round_number: int, seed: int = 0
) -> TaskBatch:
    """Selects reannotations, reviews, test images, pool images and gold tasks.

    Args:
        free_capacity: The maximum number of new tasks, by form. The rating form's part of the budget, and of a small
            pool, is reserved for `select_saliency_ratings`.
    """
    settings = context.settings
    capacity = dict(free_capacity)
    with context.database.read_transaction() as session:
        model = get_active_model(session)
        assert model
        pool = load_selection_window(session, model, settings.selection.window)
        test_split = load_predictions(session, model, Split.TEST)
        reopened_task_ids, review_tasks = select_for_reannotation(session, settings.consensus, pool)
        annotation_budget = count_uncommitted_annotations(session, settings.budget)
        if annotation_budget is not None:
            reopened_task_ids = reopened_task_ids[:annotation_budget]
            task_budget = (annotation_budget - len(reopened_task_ids)) // settings.consensus.min_answers
            capacity = _limit_capacity(capacity, task_budget)
        test_count = ceil(capacity[Form.RELABELING] / 2)
        tasks, inclusion_probabilities = sample_test_tasks(session, context.taxonomy, test_split, test_count, seed)
    capacity[Form.RELABELING] -= len(tasks)

    planner = TaskPlanner(context, classifier, pool, seed=1000 * seed + round_number)
    image_limit = planner.available_count
    with context.database.read_transaction() as session:
        if has_unread_files(session):  # better candidates may follow, so only the better half is used
            image_limit = ceil(image_limit / 2)
    capacity = _limit_capacity(capacity, image_limit)
    tasks += planner.plan_relabelings(capacity[Form.RELABELING])
    tasks += planner.plan_quick_checks(capacity[Form.QUICK_CHECK])
    with context.database.read_transaction() as session:
        gold_tasks = create_gold_tasks(session, context, pool, tasks, round_number)
    return TaskBatch([*tasks, *gold_tasks, *review_tasks], reopened_task_ids, inclusion_probabilities)


def select_saliency_ratings(
    context: WorkspaceContext, classifier: Classifier, free_capacity: int, round_number: int
) -> TaskBatch:
    settings = context.settings
    with context.database.read_transaction() as session:
        model = get_active_model(session)
        assert model
        pool = load_selection_window(session, model, settings.selection.window)
        annotation_budget = count_uncommitted_annotations(session, settings.budget)
    count = free_capacity
    if annotation_budget is not None:
        count = min(count, annotation_budget // settings.consensus.min_answers)
    return TaskBatch(TaskPlanner(context, classifier, pool, seed=round_number).plan_saliency_ratings(count))


def _limit_capacity(capacity: dict[Form, int], max_total: int) -> dict[Form, int]:
    """Scales `capacity` down to a sum of at most `max_total`. Quick checks get the rounding remainder."""
    total = sum(capacity.values())
    if total <= max_total:
        return capacity
    limited = {form: size * max_total // total for form, size in capacity.items()}
    remainder = max_total - sum(limited.values())
    limited[Form.QUICK_CHECK] = min(capacity[Form.QUICK_CHECK], limited[Form.QUICK_CHECK] + remainder)
    return limited
