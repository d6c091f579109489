"""The commands that create a workspace and manage its data."""

from pathlib import Path
from typing import Annotated

import typer

import hitl
from hitl.cli.exit_codes import ExitCode
from hitl.cli.options import DEFAULT_WORKSPACE, INPUT_PATHS, JsonOption, WorkspaceOption
from hitl.cli.output.data import print_audit_log
from hitl.cli.output.printing import print_json, print_line, print_result, print_results

app = typer.Typer()


@app.command("init")
def create_workspace(
    taxonomy: Annotated[str, typer.Option(help="gdpr24, vispr68, a TOML file or a COCO file.")] = "gdpr24",
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Create a workspace."""
    context = hitl.Workspace.init(directory, taxonomy).context
    attribute_ids = context.taxonomy.ids
    if as_json:
        print_json({"workspace": str(context.paths.root), "attributes": attribute_ids})
    else:
        print_line(f"Created {context.paths.root} with {len(attribute_ids)} attributes. Next: hitl up DIRECTORY")


@app.command("add")
def add_paths(
    paths: Annotated[list[Path], INPUT_PATHS],
    skip_missing: Annotated[
        bool, typer.Option("--skip-missing", help="Import a label file even if some of its images are missing.")
    ] = False,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Add images and labels. Safe to repeat."""
    workspace = hitl.Workspace.open_or_init(directory, *paths)
    print_result(workspace.add(*paths, skip_missing=skip_missing), as_json)


@app.command("relocate")
def relocate_directory(
    old_directory: Annotated[Path, typer.Argument(help="Where the images were when they were added.")],
    new_directory: Annotated[Path, typer.Argument(help="Where they are now.")],
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Update the stored paths after a directory has moved. Exits with 1 if some images are not at the new location."""
    result = hitl.Workspace(directory).relocate(old_directory, new_directory)
    print_result(result, as_json)
    if result.missing:
        raise typer.Exit(ExitCode.FAILURE)


@app.command("export")
def export_data(
    format_name: Annotated[str, typer.Option("--format", help="coco, csv, votes, scores or model.")],
    output_path: Annotated[Path, typer.Option("--out", help="The file to write or, for a model, the directory.")],
    include_missing: Annotated[
        bool, typer.Option("--include-missing", help="Also write images that have no file, named by their hash.")
    ] = False,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Export the labels, the votes, the scores or the model."""
    print_result(hitl.Workspace(directory).export(format_name, output_path, include_missing=include_missing), as_json)


@app.command("forget")
def erase_data(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="PATH...", help="Images, directories, hashes, or .txt lists of these.")
    ] = None,
    rater_names: Annotated[
        list[str] | None, typer.Option("--rater", help="Erase this rater and their answers.")
    ] = None,
    everywhere: Annotated[
        bool, typer.Option("--everywhere", help="Also erase images that have moved, or have a copy elsewhere.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be erased.")] = False,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Erase images and all that derives from them. With no PATH, finish an interrupted erasure."""
    names = names or []
    result = hitl.Workspace(directory).forget(*names, raters=rater_names or [], everywhere=everywhere, dry_run=dry_run)
    print_result(result, as_json)
    if result.tasks_left:
        raise typer.Exit(ExitCode.FAILURE)


@app.command("backup")
def write_backup(
    output_path: Annotated[Path, typer.Option("--out", help="The ZIP file to write.")],
    features: Annotated[bool, typer.Option("--features", help="Include the feature cache: 0.1 MB an image.")] = False,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Copy the workspace into one file, even while it runs. Your image files are not in it."""
    path = hitl.Workspace(directory).backup(output_path, features=features)
    if as_json:
        print_json({"path": str(path)})
    else:
        print_line(f"Wrote {path}. It holds personal data and passwords.")


@app.command("restore")
def restore_backup(
    backup_file: Annotated[Path, typer.Argument(metavar="BACKUP")],
    erasure_directory: Annotated[
        Path | None, typer.Option("--erased", help="The old workspace's `erased`, if from another machine.")
    ] = None,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Create a workspace from a backup, without what has been erased since."""
    root = hitl.Workspace.restore(backup_file, directory, erased=erasure_directory).context.paths.root
    if as_json:
        print_json({"workspace": str(root)})
    else:
        print_line(f"Restored {root}. Next: hitl up")


@app.command("doctor")
def run_health_checks(directory: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False) -> None:
    """Check the set-up and the store. Exits with 1 if a check fails."""
    checks = hitl.Workspace(directory).doctor()
    print_results(checks, as_json)
    if not all(check.ok for check in checks):
        raise typer.Exit(ExitCode.FAILURE)


@app.command("log")
def show_audit_log(directory: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False) -> None:
    """Print who was shown which image and what was exported, as CSV."""
    print_audit_log(hitl.Workspace(directory).access_log(), as_json)
