"""A complete round and a complete training run, as sequences of stages on an `Executor`."""

import logging
from typing import TYPE_CHECKING

from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.inference.model_spec import ModelSpec, RecipeName
from hitl.labels.rater_model import refit_rater_model
from hitl.pipeline import model_stages, rounds, stages
from hitl.schemas.enums import RoundStage
from hitl.schemas.results import RoundStatus, TrainingResult
from scheduler.executors import Executor

if TYPE_CHECKING:
    from hitl.annotation.synchronizer import LabelStudioSynchronizer

logger = logging.getLogger(__name__)


def run_round(
    context: WorkspaceContext, executor: Executor[WorkspaceContext], synchronizer: LabelStudioSynchronizer
) -> RoundStatus:
    """Finishes an interrupted round, or else runs a new one."""
    synchronizer.synchronize()
    with context.database.write_transaction() as session:
        if not rounds.get_due_stage(session):
            rounds.begin_round(session)
    for _ in RoundStage:
        executor(stages.run_due_stage)
    synchronizer.synchronize()
    with context.database.read_transaction() as session:
        return rounds.list_finished_rounds(session)[-1]


def run_training(
    context: WorkspaceContext,
    executor: Executor[WorkspaceContext],
    recipe: str,
    backbone: str | None,
    input_size: int | None,
    seed: int | None,
) -> TrainingResult:
    """The default recipe refits the head. Any other, or a changed `model.encoder`, runs an encoder upgrade."""
    spec = executor(model_stages.create_spec, recipe, backbone, input_size, seed)
    executor(refit_rater_model)
    if spec.is_default_recipe:
        return _train_default_recipe(context, executor, spec, seed)
    if spec.recipe == RecipeName.FINETUNE:  # its baseline is the frozen encoder on the same labels
        executor(model_stages.retrain_model, None)
    return _run_encoder_upgrade(executor, spec)


def _train_default_recipe(
    context: WorkspaceContext, executor: Executor[WorkspaceContext], spec: ModelSpec, seed: int | None
) -> TrainingResult:
    """Retries a failed upgrade to `model.encoder`. If that fails again, refits the active model's head."""
    with context.database.read_transaction() as session:
        is_change_due = model_stages.is_encoder_change_due(session, context)
        previous_upgrade = model_stages.find_encoder_upgrade(session, context)
    if is_change_due:
        return _run_encoder_upgrade(executor, spec)
    if previous_upgrade and previous_upgrade.error:
        try:
            return _run_encoder_upgrade(executor, spec)
        except HitlError as error:
            logger.warning("%s", error)
    return executor(model_stages.retrain_model, seed)


def _run_encoder_upgrade(executor: Executor[WorkspaceContext], spec: ModelSpec) -> TrainingResult:
    while True:
        if result := executor(model_stages.run_upgrade_step, spec):
            return result
