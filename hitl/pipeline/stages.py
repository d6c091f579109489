"""The stages of a round. Each can be killed and run again.

They import torch inside, so that the process which submits them to the worker never loads it.
"""

from collections.abc import Callable

from connectors.labelstudio.forms import Form
from hitl.context import WorkspaceContext
from hitl.inference.evaluation import EvaluationSet
from hitl.labels.rater_model import refit_rater_model
from hitl.pipeline.pool_stages import score_next_batch
from hitl.pipeline.rounds import complete_stage, get_free_capacity
from hitl.schemas.enums import RoundStage, Split
from hitl.selection.batch import TaskBatch
from hitl.storage.database import Session
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.predictions import load_annotated_predictions
from hitl.storage.repositories.rounds import get_latest_round
from hitl.storage.tables import Round


def run_due_stage(context: WorkspaceContext) -> None:
    """Runs the due stage, if there is one. Its tasks and the move to the next stage are one transaction."""
    with context.database.read_transaction() as session:
        current_round = get_latest_round(session)
    if current_round is None or current_round.stage == RoundStage.DONE:
        return
    stage = RoundStage(current_round.stage)
    task_batch = STAGE_FUNCTIONS[stage](context, current_round.number)
    evaluation = None
    if stage is RoundStage.SCORE:
        with context.database.read_transaction() as session:
            evaluation = _evaluate_active_model(session)
    with context.database.write_transaction() as session:
        if task_batch:
            task_batch.store(session, context, current_round.number)
        current_round = session.get_one(Round, current_round.number)
        if evaluation:
            current_round.model_id, current_round.test_ap = evaluation
        complete_stage(session, context.settings, current_round)


def skip_due_stage(context: WorkspaceContext) -> bool:
    """Moves the round past its due stage. Returns False if there is no model, which the later stages need."""
    with context.database.write_transaction() as session:
        model = get_active_model(session)
        current_round = get_latest_round(session)
        if model is None or current_round is None:
            return False
        if current_round.stage == RoundStage.SCORE:
            current_round.model_id = model.id
        complete_stage(session, context.settings, current_round)
    return True


def _evaluate_active_model(session: Session) -> tuple[int, dict[str, float]]:
    """Returns the active model's id, and its test average precision by attribute."""
    model = get_active_model(session)
    assert model
    predictions = load_annotated_predictions(session, model, Split.TEST)
    estimates = EvaluationSet.from_predictions(session, predictions).estimate_average_precisions()
    return model.id, {attribute: estimate.ap for attribute, estimate in estimates.items()}


def _aggregate_votes(context: WorkspaceContext, _round_number: int) -> None:
    refit_rater_model(context)


def _train_model(context: WorkspaceContext, _round_number: int) -> None:
    from hitl.modeling.training import retrain_model

    retrain_model(context)


def _score_images(context: WorkspaceContext, _round_number: int) -> None:
    score_next_batch(context)


def _diagnose_model(context: WorkspaceContext, _round_number: int) -> None:
    from hitl.diagnostics.inspector import run_error_analysis

    run_error_analysis(context)


def _select_questions(context: WorkspaceContext, round_number: int) -> TaskBatch:
    from hitl.inference.classifier_factory import load_active_classifier
    from hitl.selection.round_selection import select_questions

    classifier = load_active_classifier(context)
    return select_questions(context, classifier, _load_free_capacity(context), round_number)


def _generate_saliency_tasks(context: WorkspaceContext, round_number: int) -> TaskBatch:
    from hitl.inference.classifier_factory import load_active_classifier
    from hitl.selection.round_selection import select_saliency_ratings

    classifier = load_active_classifier(context)
    return select_saliency_ratings(context, classifier, _load_free_capacity(context)[Form.RATING], round_number)


def _load_free_capacity(context: WorkspaceContext) -> dict[Form, int]:
    with context.database.read_transaction() as session:
        return get_free_capacity(session, context.settings.queues)


# Each takes the round's number, and returns the tasks to store, if it creates any.
STAGE_FUNCTIONS: dict[RoundStage, Callable[[WorkspaceContext, int], TaskBatch | None]] = {
    RoundStage.AGGREGATE: _aggregate_votes,
    RoundStage.TRAIN: _train_model,
    RoundStage.SCORE: _score_images,
    RoundStage.DIAGNOSE: _diagnose_model,
    RoundStage.SELECT: _select_questions,
    RoundStage.GENERATE_SALIENCY: _generate_saliency_tasks,
}
