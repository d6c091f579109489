"""The commands that train, compare and activate models."""

from enum import StrEnum
from typing import Annotated

import typer

import hitl
from hitl.cli.options import DEFAULT_WORKSPACE, JsonOption, WorkspaceOption
from hitl.cli.output.models import print_comparison, print_models
from hitl.cli.output.printing import print_result
from hitl.core.errors import HitlError

app = typer.Typer()


class ModelAction(StrEnum):
    LIST = "list"
    COMPARE = "compare"
    ROLLBACK = "rollback"


@app.command("train")
def train_model(
    recipe: Annotated[str, typer.Option(help="patch, finetune, the papers' svm and cnn, or a plug-in.")] = "patch",
    backbone: Annotated[str | None, typer.Option(help="For svm and cnn: a timm name, or torchvision/NAME.")] = None,
    size: Annotated[int | None, typer.Option(min=96, max=1024, help="The backbone's input size, in pixels.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**32 - 1, help="Refits even with no new labels.")] = None,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Fit a model on the pool's labels, and use it if it wins against the current one."""
    print_result(hitl.Workspace(directory).train(recipe, backbone=backbone, size=size, seed=seed), as_json)


@app.command("adopt")
def adopt_model(
    source: Annotated[
        str,
        typer.Argument(metavar="FILE.py:FUNCTION", help="It returns a module, its preprocessing and attribute names."),
    ],
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Use your own torch model, frozen, for saliency maps, ratings and diagnostics."""
    print_result(hitl.Workspace(directory).adopt(source), as_json)


@app.command("models")
def manage_models(
    action: Annotated[ModelAction, typer.Argument()] = ModelAction.LIST,
    model_ids: Annotated[list[int] | None, typer.Argument(metavar="[MODEL]...")] = None,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """List models, compare some (the last two by default), or roll back to one (the one before by default)."""
    workspace = hitl.Workspace(directory)
    if action is ModelAction.LIST:
        print_models(workspace.models(), as_json)
    elif action is ModelAction.COMPARE:
        model_ids = model_ids or [info.model for info in workspace.models()[-2:]]
        print_comparison({model_id: workspace.figures(model_id) for model_id in model_ids}, as_json)
    elif not model_ids:
        print_result(workspace.roll_back(), as_json)
    elif len(model_ids) == 1:
        print_result(workspace.use(model_ids[0]), as_json)
    else:
        raise HitlError(f"rollback takes one model, got {len(model_ids)}.")
