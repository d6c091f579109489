"""`hitl scan`, `redact` and `serve`, which need no workspace."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from hitl.cli.exit_codes import ExitCode, get_exit_code
from hitl.cli.options import (
    DEFAULT_WORKSPACE,
    ImagePathsArgument,
    JsonOption,
    ProfileOption,
    WorkspaceOption,
    open_workspace_or_temporary,
)
from hitl.cli.output.inference import print_server_usage
from hitl.cli.output.printing import echo_results, print_json, print_note
from hitl.cli.output.scans import echo_as_csv, echo_as_text
from hitl.core.errors import HitlError
from hitl.schemas.results import ImageError, ScanResult

app = typer.Typer()

ModelOption = Annotated[
    Path | None, typer.Option("--model", help="An exported model's directory, in place of a workspace.")
]


@app.command("scan")
def scan_images(
    paths: ImagePathsArgument,
    profile: ProfileOption = "default",
    risk: Annotated[str, typer.Option(help="ap_pr, or pr_cnn, which is learned from the pool's labels.")] = "ap_pr",
    fail_above: Annotated[float, typer.Option(min=0, max=5, help="Exit with 3 if a risk is higher.")] = 5,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    model_directory: ModelOption = None,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Report the personal data in images, and its privacy risk. Exits with 1 if an image cannot be read."""
    if as_csv and as_json:
        raise HitlError("Choose --csv or --json, not both.")
    with open_workspace_or_temporary(directory, model_directory) as workspace:
        results = workspace.scan(*paths, profile=profile, risk=risk)
        if as_json:
            results = echo_results(results, as_json)
        elif as_csv:
            results = echo_as_csv(results)
        else:
            results = echo_as_text(results)
        exit_code = _get_scan_exit_code(results, fail_above)
    if not (as_json or as_csv):
        print_note("A low risk does not mean safe. `hitl profiles filter` gives the false negative rate.")
    raise typer.Exit(exit_code)


def _get_scan_exit_code(results: Iterable[ScanResult | ImageError], risk_threshold: float) -> ExitCode:
    """Consumes all of `results`. An unreadable image takes precedence over a risk above `risk_threshold`."""
    exit_code = ExitCode.SUCCESS
    for result in results:
        if isinstance(result, ImageError):
            exit_code = ExitCode.FAILURE
        elif result.risk > risk_threshold and exit_code is ExitCode.SUCCESS:
            exit_code = ExitCode.RISK_EXCEEDED
    return exit_code


@app.command("redact")
def redact_images(
    paths: ImagePathsArgument,
    output_directory: Annotated[Path, typer.Option("--out", help="The directory for the copies.")],
    profile: ProfileOption = "default",
    attributes: Annotated[
        list[str] | None,
        typer.Option("--attribute", help="What to cover. By default, all that the profile rates 3 or more."),
    ] = None,
    style: Annotated[str, typer.Option(help="black, or pixelate, which hides less.")] = "black",
    model_directory: ModelOption = None,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Write copies with personal data covered and no metadata. Exits with 1 if an image cannot be read."""
    with open_workspace_or_temporary(directory, model_directory) as workspace:
        results = workspace.redact(
            *paths, out=output_directory, profile=profile, attributes=attributes or [], style=style
        )
        exit_code = get_exit_code(echo_results(results, as_json))
    print_note("Look at the copies before you share them: about one face or plate in twenty is missed.")
    raise typer.Exit(exit_code)


@app.command("serve")
def serve_inference(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8091,
    host: Annotated[str, typer.Option(help="The address to listen on, with plain HTTP.")] = "127.0.0.1",
    token: Annotated[str, typer.Option(envvar="HITL_TOKEN", help="By default, a new one.")] = "",
    profile: ProfileOption = "default",
    model_directory: ModelOption = None,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Scan and redact uploaded images over HTTP, until Ctrl-C. Nothing is stored."""
    with (
        open_workspace_or_temporary(directory, model_directory) as workspace,
        workspace.serve(host, port, token=token, profile=profile) as server,
    ):
        if as_json:
            print_json({"url": server.url, "token": server.secret})
        else:
            print_server_usage(server.url, "$HITL_TOKEN" if token else server.secret)
        server.wait()
