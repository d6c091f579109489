"""Trains, activates, evaluates and diagnoses models."""

from pathlib import Path

from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.core.plugins import make_absolute_reference
from hitl.diagnostics.weaknesses import build_weakness_report
from hitl.pipeline import commands, model_stages
from hitl.schemas.diagnostics import WeaknessReport
from hitl.schemas.results import EvaluationMetrics, TrainingResult
from hitl.storage.repositories.pipeline import find_previous_model_id
from hitl.storage.repositories.predictions import load_annotated_pool


def train_model(
    context: WorkspaceContext, recipe: str, backbone: str | None, input_size: int | None, seed: int | None
) -> TrainingResult:
    recipe_reference = make_absolute_reference(recipe, Path.cwd())  # the daemon has another working directory
    arguments = {"recipe": recipe_reference, "backbone": backbone, "size": input_size, "seed": seed}
    return commands.run_command(context, commands.TRAIN, arguments)


def adopt_model(context: WorkspaceContext, source: str) -> TrainingResult:
    """`source` is FILE.py:FUNCTION."""
    return commands.run_command(context, commands.ADOPT, {"source": str(Path(source).expanduser().absolute())})


def activate_model(context: WorkspaceContext, model_id: int) -> TrainingResult:
    return commands.run_command(context, commands.ACTIVATE, {"model": model_id})


def roll_back_model(context: WorkspaceContext) -> TrainingResult:
    with context.database.read_transaction() as session:
        model_id = find_previous_model_id(session)
    if model_id is None:
        raise HitlError("No earlier model was in use. `hitl models` lists them all.")
    return activate_model(context, model_id)


def evaluate_model(context: WorkspaceContext, model_id: int) -> EvaluationMetrics:
    return model_stages.evaluate_model(context, model_stages.get_model(context, model_id))


def get_weakness_report(context: WorkspaceContext) -> WeaknessReport:
    with context.database.read_transaction() as session:
        return build_weakness_report(session, context, load_annotated_pool(session))
