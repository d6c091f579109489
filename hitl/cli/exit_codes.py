"""Exit codes. Typer itself exits with 2 on a usage error."""

from collections.abc import Iterable
from enum import IntEnum

from hitl.schemas.results import ImageError


class ExitCode(IntEnum):
    SUCCESS = 0
    FAILURE = 1
    RISK_EXCEEDED = 3


def get_exit_code(results: Iterable[object]) -> ExitCode:
    """Consumes all of `results`, and returns `FAILURE` if any is an `ImageError`."""
    exit_code = ExitCode.SUCCESS
    for result in results:
        if isinstance(result, ImageError):
            exit_code = ExitCode.FAILURE
    return exit_code
