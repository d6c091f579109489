"""The entry point of the `hitl` command."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from typing import Annotated

import typer

import hitl
from hitl.cli.commands import analysis, data, models, pipeline, profiles, raters, scan
from hitl.cli.exit_codes import ExitCode
from hitl.cli.output.printing import ConsoleLogHandler, escape_unprintable, print_line, print_note
from hitl.core import progress
from hitl.core.errors import HitlError, translate_errors

app = typer.Typer(
    help="Detects personal data in images, and learns from human labels. Start with `hitl up DIRECTORY`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(pipeline.app)
app.add_typer(data.app)
app.add_typer(models.app)
app.add_typer(analysis.app)
app.add_typer(scan.app)
app.add_typer(raters.app, name="raters")
app.add_typer(profiles.app, name="profiles")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_line(f"hitl {hitl.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def _configure_process() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # a script's background job starts with SIGINT ignored
        signal.signal(signal_number, signal.default_int_handler)
    gc.set_threshold(100_000)  # by default, garbage collection takes a fifth of a short command's time
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    """Saves a second at exit. Triton's bindings would report the uncollected objects as leaks on standard error."""
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _configure_output() -> None:
    progress.is_enabled = True
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for package in ("hitl", "connectors", "training"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.addHandler(ConsoleLogHandler())
        logger.propagate = False


def main() -> None:
    _configure_process()
    _configure_output()
    try:
        with translate_errors():
            app()
    except HitlError as error:
        print_note(f"hitl: {escape_unprintable(str(error))}")
        sys.exit(ExitCode.FAILURE)
