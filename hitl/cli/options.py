"""Options and arguments that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import hitl

DEFAULT_WORKSPACE = Path("hitl-workspace")
INPUT_PATHS = typer.Argument(metavar="PATH...", help="Images, directories or label files.")

WorkspaceOption = Annotated[
    Path, typer.Option("--workspace", "-w", envvar="HITL_WORKSPACE", help="The workspace's directory.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ImagePathsArgument = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images or directories.")]
ProfileOption = Annotated[
    str, typer.Option(help="A stored privacy profile or a file, with :COLUMN if it holds several.")
]


def forward_group_options(typer_context: typer.Context, workspace: Path, as_json: bool) -> bool:
    """Makes a group's options the defaults of its subcommand's parameters of the same names.

    Returns whether there is a subcommand.
    """
    subcommand = typer_context.invoked_subcommand
    if subcommand:
        typer_context.default_map = {subcommand: {"workspace": workspace, "as_json": as_json}}
    return bool(subcommand)


@contextmanager
def open_workspace_or_temporary(directory: Path, model_directory: Path | None = None) -> Iterator[hitl.Workspace]:
    """Yields the workspace in `directory`, or a temporary one for an exported model or a missing default directory."""
    from hitl.export.model_bundle import is_bundle

    if model_directory is None and is_bundle(directory):
        model_directory = directory
    if model_directory or (directory == DEFAULT_WORKSPACE and not directory.exists()):
        with hitl.Workspace.temporary(model_directory) as workspace:
            yield workspace
    else:
        yield hitl.Workspace(directory)
