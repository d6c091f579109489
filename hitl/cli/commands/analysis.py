"""The commands that analyze the model and the labeling process."""

from pathlib import Path
from typing import Annotated

import typer

import hitl
from hitl.cli.exit_codes import get_exit_code
from hitl.cli.options import DEFAULT_WORKSPACE, ImagePathsArgument, JsonOption, WorkspaceOption
from hitl.cli.output.analysis import print_consensus_labels, print_learning_curves
from hitl.cli.output.diagnostics import print_attribute_details, print_overview
from hitl.cli.output.printing import echo_results, print_note, print_result

app = typer.Typer()


@app.command("explain")
def explain_images(
    paths: ImagePathsArgument,
    output_directory: Annotated[Path, typer.Option("--out", help="The directory for overlays and raw maps.")],
    attribute: Annotated[str | None, typer.Option(help="By default, each attribute that is predicted.")] = None,
    method: Annotated[
        str | None, typer.Option(help="fast, grad_cam, integrated_gradients, smoothgrad or occlusion.")
    ] = None,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Write saliency maps, which show the regions behind a prediction."""
    results = hitl.Workspace(directory).explain(*paths, out=output_directory, attribute=attribute, method=method)
    if not results:
        print_note("No attribute reaches saliency.threshold. Name one with --attribute.")
    raise typer.Exit(get_exit_code(echo_results(results, as_json)))


@app.command("weaknesses")
def show_weaknesses(
    attribute: Annotated[str | None, typer.Argument(help="Show this attribute's error causes and examples.")] = None,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Show where the model is weak, why, and what to do."""
    workspace = hitl.Workspace(directory)
    attribute_id = workspace.context.taxonomy[attribute].id if attribute else None
    report = workspace.weaknesses()
    if attribute_id:
        report = report.filter_by_attribute(attribute_id)
    if as_json:
        print_result(report, as_json)
    elif attribute_id:
        print_attribute_details(report)
    else:
        print_overview(report)


@app.command("report")
def write_report(
    output_path: Annotated[Path, typer.Option("--out", help="The HTML file to write.")],
    images: Annotated[bool, typer.Option("--images", help="Include examples of errors, with saliency maps.")] = False,
    names: Annotated[bool, typer.Option("--names", help="Include raters' names and remarks.")] = False,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Write the findings as one HTML file that works offline."""
    print_result(hitl.Workspace(directory).report(output_path, images=images, names=names), as_json)


@app.command("simulate")
def simulate_rounds(
    labels: Annotated[Path, typer.Argument(help="A COCO file, whose labels the simulated raters give.")],
    images: Annotated[int, typer.Option(min=1, help="Pool images to label.")] = 300,
    seeds: Annotated[int, typer.Option(min=1, help="Runs to average over.")] = 3,
    crowd: Annotated[str, typer.Option(help="perfect, or reference: twelve noisy raters.")] = "perfect",
    policies: Annotated[
        list[str] | None, typer.Option("--way", help="The policy: hitl, random or thesis; by default the first two.")
    ] = None,
    known: Annotated[int, typer.Option(min=0, help="Pool images that start with their labels.")] = 0,
    directory: WorkspaceOption = Path("hitl-simulation"),
    as_json: JsonOption = False,
) -> None:
    """Simulate the loop against known labels, and compare its learning curve with random sampling."""
    workspace = hitl.Workspace.open_or_init(directory, labels)
    policies = [policy.lower() for policy in policies or ("hitl", "random")]
    curves = workspace.simulate(labels, ways=policies, crowd=crowd.lower(), images=images, seeds=seeds, known=known)
    print_learning_curves(curves, as_json)
    print_note("The raters were simulated. Counts are the pool's. Actions are keystrokes and boxes.")


@app.command("consensus")
def aggregate_votes(
    vote_file: Annotated[Path, typer.Argument(metavar="VOTES.csv", help="With the columns task, worker and label.")],
    rule: Annotated[str, typer.Option(help="weighted, majority or union.")] = "weighted",
    directory: Annotated[Path | None, typer.Option("--workspace", "-w", help="Not needed.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Aggregate any yes/no votes. Prints CSV: task, label, probability."""
    print_consensus_labels(hitl.consensus(vote_file, rule), as_json)
