"""The commands that run and observe the active learning loop."""

from pathlib import Path
from typing import Annotated

import typer

import hitl
from hitl.cli.options import DEFAULT_WORKSPACE, INPUT_PATHS, JsonOption, WorkspaceOption
from hitl.cli.output.pipeline import print_dashboard_address, print_round_history
from hitl.cli.output.printing import echo_results, print_note, print_result, print_results

app = typer.Typer()


@app.command("up")
def run_pipeline(
    paths: Annotated[list[Path] | None, INPUT_PATHS] = None,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Run the loop until Ctrl-C: start Label Studio, send tasks, and retrain on the answers."""
    from hitl.cli.monitor import run_until_interrupted

    paths = paths or []
    run_until_interrupted(hitl.Workspace.open_or_init(directory, *paths), paths, as_json)


@app.command("demo")
def run_demo(
    labels: Annotated[Path | None, typer.Argument(help="A COCO file whose pool labels the raters will give.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Rounds of annotation and retraining.")] = 3,
    directory: WorkspaceOption = Path("hitl-demo"),
    as_json: JsonOption = False,
) -> None:
    """Run the loop with simulated raters, on synthetic images or on a label file."""
    from hitl.demo import runner

    finished_rounds = list(echo_results(runner.run_demo(directory, labels, rounds), as_json))
    if not as_json:
        print_round_history(finished_rounds)
    print_note(f"The raters were simulated. To look around, or to label by hand: hitl up -w {directory}")


@app.command("round")
def run_round(directory: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False) -> None:
    """Run one round now: collect answers, retrain, score, select and send tasks."""
    workspace = hitl.Workspace(directory)
    print_result(workspace.round(), as_json)
    if not workspace.context.settings.label_studio.url:
        print_note("Raters can answer while `hitl up` runs.")


@app.command("select")
def preview_selection(
    count: Annotated[int, typer.Option("-n", min=1, help="The number of images.")] = 20,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Show the images that would be selected next, and why. Sends nothing."""
    selected_images = hitl.Workspace(directory).select(count)
    print_results(selected_images, as_json)
    if len(selected_images) < count:
        print_note(f"Only {len(selected_images)} pool images have a label left to query. `hitl add` adds more.")


@app.command("status")
def show_status(directory: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False) -> None:
    """Show the round, the queues and each attribute's metrics."""
    print_result(hitl.Workspace(directory).status(), as_json)


@app.command("dashboard")
def serve_dashboard(directory: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False) -> None:
    """Serve the dashboard alone, until Ctrl-C. `up` serves it too."""
    with hitl.Workspace(directory).dashboard() as server:
        print_dashboard_address(server.url, server.secret, as_json)
        server.wait()
