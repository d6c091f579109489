"""The `hitl profiles` command group."""

from pathlib import Path
from typing import Annotated

import typer

import hitl
from hitl.cli.options import (
    DEFAULT_WORKSPACE,
    JsonOption,
    ProfileOption,
    WorkspaceOption,
    forward_group_options,
    open_workspace_or_temporary,
)
from hitl.cli.output.printing import (
    escape_unprintable,
    format_percent,
    print_json,
    print_line,
    print_note,
    print_result,
    print_table,
    print_text,
)
from hitl.schemas.advisor import FilterMetrics, PreferenceStudy, RateEstimate

app = typer.Typer(help="Create privacy profiles, and evaluate the risk predicted for them.", rich_markup_mode=None)

_SCALE_PROMPT = (
    "How much would it violate your privacy if a photo online gave this away? 1 is not at all, and 5 extremely."
)


@app.callback(invoke_without_command=True)
def list_profiles(
    typer_context: typer.Context, workspace: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False
) -> None:
    if forward_group_options(typer_context, workspace, as_json):
        return
    with open_workspace_or_temporary(workspace) as opened_workspace:
        for name in opened_workspace.profiles.names():
            if as_json:
                print_json({"name": name})
            else:
                print_line(name)


@app.command("show")
def show_profile(
    profile: Annotated[str, typer.Argument(help="A stored profile or a file.")] = "default",
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Print a profile's rating of each attribute."""
    with open_workspace_or_temporary(workspace) as opened_workspace:
        ratings = opened_workspace.profiles.show(profile)
    if as_json:
        print_json(ratings)
    else:
        print_table(["Attribute", "rating"], [[name, f"{rating:.3g}"] for name, rating in ratings.items()])


@app.command("ask")
def run_questionnaire(name: str, workspace: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False) -> None:
    """Answer a questionnaire, and store it as a profile."""
    profiles = hitl.Workspace.open_or_init(workspace).profiles
    print_note(_SCALE_PROMPT)
    passed_controls = profiles.ask(name, _prompt_rating)
    if not passed_controls:
        print_note("You rated the harmless control questions as high as the rest. Ask again to change that.")
    if as_json:
        print_json({"name": name, "passed_controls": passed_controls})
    else:
        print_line(f"Stored. Use it with: hitl scan --profile {name} PATH")


@app.command("fit")
def fit_profiles(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Ratings, with a column for each person.")],
    count: Annotated[int | None, typer.Option("-k", min=2, help="By default, the K with the best silhouette.")] = None,
    name: Annotated[str, typer.Option(help="The name under which the profiles are stored.")] = "fitted",
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Cluster many people's ratings into profiles."""
    clustering = hitl.Workspace.open_or_init(workspace).profiles.fit(*files, count=count, name=name)
    if as_json:
        print_result(clustering, as_json)
        return
    print_line(" K  silhouette (higher is better)")
    for cluster_count, silhouette in clustering.silhouettes.items():
        bar = "#" * round(100 * max(silhouette, 0))
        marker = "  chosen" if cluster_count == len(clustering.sizes) else ""
        print_line(f"{cluster_count:>2}  {silhouette:6.3f} {bar}{marker}")
    sizes = ", ".join(map(str, clustering.sizes))
    print_line(f"{clustering.people} people in profiles of {sizes}, stored in {clustering.path}.")
    print_line(f"Use the largest with: hitl scan --profile {name}:profile-1 PATH")


@app.command("evaluate")
def evaluate_profiles(
    source: Annotated[str, typer.Argument(metavar="PROFILES", help="Stored profiles or a file.")] = "default",
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Evaluate AP-PR and PR-CNN on the test images."""
    rows = hitl.Workspace(workspace).profiles.evaluate(source)
    if as_json:
        for row in rows:
            print_result(row, as_json)
    else:
        cells = [[row.method, row.profiles, f"{row.l1:.3f}", *map(format_percent, row.map.values())] for row in rows]
        print_table(["Method", "profiles", "L1", *(f"MAP {level}" for level in rows[0].map)], cells)


@app.command("filter")
def evaluate_filter(
    threshold: Annotated[float, typer.Argument(min=0, max=5, help="As for `scan --fail-above`.")],
    profile: ProfileOption = "default",
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Measure a risk threshold's false negative and false positive rates on the test images."""
    print_result(hitl.Workspace(workspace).profiles.filter(threshold, profile), as_json)


@app.command("study")
def evaluate_study(
    stated: Path, from_images: Path, workspace: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False
) -> None:
    """Compare people's stated preferences with their judgments of images, and with the model's."""
    with open_workspace_or_temporary(workspace) as opened_workspace:
        study = opened_workspace.profiles.study(stated, from_images)
    print_result(study, as_json)


def _prompt_rating(question: str) -> int:
    while True:
        rating: int = typer.prompt(f"{escape_unprintable(question)} (1-5)", type=int, err=True)
        if 1 <= rating <= 5:
            return rating
        print_note("Type a number from 1 to 5.")


@print_text.register
def _print_filter_metrics(metrics: FilterMetrics) -> None:
    print_line(f"Sensitive images missed: {_format_rate(metrics.sensitive_missed)}")
    print_line(f"Harmless images flagged: {_format_rate(metrics.harmless_flagged)}")


@print_text.register
def _print_study(study: PreferenceStudy) -> None:
    judgment_cells = []
    for judgment in sorted(study.judgements, key=lambda judgment: judgment.from_images - judgment.stated):
        ratings = (judgment.stated, judgment.from_images, judgment.ap_pr, judgment.pr_cnn)
        judgment_cells.append([judgment.attribute, *("-" if value is None else f"{value:.2f}" for value in ratings)])
    print_table(["Most underestimated first", "stated", "from images", "AP-PR", "PR-CNN"], judgment_cells)
    levels = ("2+", "3+", "4+")  # every stated rating is at least 1
    judge_cells = [
        [judge.judge, str(judge.attributes), f"{judge.l1:.2f}", *(format_percent(judge.ap[level]) for level in levels)]
        for judge in study.judges
    ]
    print_table(["Against the stated", "attributes", "L1", *(f"AP {level}" for level in levels)], judge_cells)


def _format_rate(rate: RateEstimate) -> str:
    if rate.share is None or rate.interval is None:
        return "there are no such test images"
    low, high = rate.interval
    return f"{rate.share:.1%} ({low:.1%} to {high:.1%}), {rate.count} of {rate.out_of}"
