"""`hitl raters` and its subcommands."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

import hitl
from hitl.cli.options import DEFAULT_WORKSPACE, JsonOption, WorkspaceOption, forward_group_options
from hitl.cli.output.printing import print_json, print_line, print_result
from hitl.cli.output.raters import print_raters

app = typer.Typer(help="List, invite and ban raters, and open a paid crowd or a study.", rich_markup_mode=None)

NameArgument = Annotated[str, typer.Argument(help="The rater's name.")]
ClearedOption = Annotated[bool, typer.Option("--cleared", help="Allow sensitive images.")]
PayOption = Annotated[float, typer.Option(min=0, help="The pay per participant.")]
CodeOption = Annotated[str | None, typer.Option(help="The completion code. By default, a random one.")]
DaysOption = Annotated[float, typer.Option(help="The link's lifetime.")]


@app.callback(invoke_without_command=True)
def run_default_command(
    typer_context: typer.Context, workspace: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False
) -> None:
    if not forward_group_options(typer_context, workspace, as_json):
        list_raters(workspace, as_json)


@app.command("list")
def list_raters(workspace: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False) -> None:
    """List each rater's standing, workload and accuracy."""
    print_raters(hitl.Workspace(workspace).raters.list(), as_json)


@app.command("invite")
def invite_rater(
    name: NameArgument,
    cleared: ClearedOption = False,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Print a single-use login link for a rater."""
    print_result(hitl.Workspace(workspace).raters.invite(name, cleared=cleared), as_json)


@app.command("ban")
def ban_rater(name: NameArgument, workspace: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False) -> None:
    """Deny a rater access, and exclude their answers."""
    hitl.Workspace(workspace).raters.ban(name)
    message = f"{name} is banned. Their answers no longer count, and their tasks go to others."
    _print_confirmation(message, {"banned": name}, as_json)


@app.command("restore")
def restore_rater(
    name: NameArgument, workspace: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False
) -> None:
    """Reverse a ban, whether by the lead or by screening."""
    hitl.Workspace(workspace).raters.restore(name)
    _print_confirmation(f"{name} can work again, and their answers count.", {"restored": name}, as_json)


@app.command("clear")
def set_clearance(
    name: NameArgument,
    revoke: Annotated[bool, typer.Option("--revoke", help="Revoke the clearance.")] = False,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Allow a rater to be assigned sensitive images."""
    hitl.Workspace(workspace).raters.clear(name, cleared=not revoke)
    state = "no longer cleared" if revoke else "cleared"
    _print_confirmation(f"{name} is {state} for sensitive images.", {"name": name, "cleared": not revoke}, as_json)


@app.command("release")
def release_image(path: Path, workspace: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False) -> None:
    """Make a reported image eligible for tasks again."""
    hitl.Workspace(workspace).raters.release(path)
    _print_confirmation(f"{path} is eligible for tasks again.", {"released": str(path)}, as_json)


@app.command("crowd")
def create_crowd(
    max_participants: Annotated[int, typer.Option("--places", min=1, help="The maximum number of participants.")] = 10,
    task_count: Annotated[int, typer.Option("--tasks", min=1, help="Tasks per participant.")] = 30,
    form: Annotated[str, typer.Option(help="quick_check, relabelling or rating.")] = "quick_check",
    pay: PayOption = 0,
    code: CodeOption = None,
    cleared: ClearedOption = False,
    days: DaysOption = 7,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Print a link for paid participants, in Prolific's format."""
    link = hitl.Workspace(workspace).raters.crowd(
        places=max_participants, tasks=task_count, form=form, pay=pay, code=code, cleared=cleared, days=days
    )
    print_result(link, as_json)


@app.command("study")
def create_study(
    set_count: Annotated[
        int, typer.Option("--sets", min=1, help="Sets of ten images, each for three participants.")
    ] = 6,
    seed: Annotated[int, typer.Option(min=0, help="The random seed for selecting images.")] = 0,
    pay: PayOption = 0,
    code: CodeOption = None,
    cleared: ClearedOption = False,
    days: DaysOption = 7,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Print a link for the thesis's experiment on what people consider personal data."""
    raters = hitl.Workspace(workspace).raters
    print_result(raters.study(sets=set_count, pay=pay, code=code, cleared=cleared, days=days, seed=seed), as_json)


@app.command("close")
def close_crowd(crowd: int, workspace: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False) -> None:
    """Disable the link of a crowd or a study."""
    hitl.Workspace(workspace).raters.close(crowd)
    _print_confirmation(f"The link of crowd {crowd} is disabled.", {"closed": crowd}, as_json)


@app.command("export")
def export_raters(
    output_directory: Annotated[Path, typer.Option("--out", help="The directory for raters.csv and answers.csv.")],
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Write each rater's answers, time and pay."""
    raters_path, answers_path = hitl.Workspace(workspace).raters.export(output_directory)
    fields = {"raters": str(raters_path), "answers": str(answers_path)}
    _print_confirmation(f"Wrote {raters_path} and {answers_path}.", fields, as_json)


def _print_confirmation(message: str, fields: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        print_json(dict(fields))
    else:
        print_line(message)
