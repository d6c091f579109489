"""Errors that are shown to the user as one line."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from connectors.errors import ConnectorError
from scheduler.errors import WorkerError
from training.common.errors import TrainingError


class HitlError(Exception):
    """An error that the user can correct. The message is one line that names the cause and the remedy."""


class NotFoundError(HitlError):
    """A requested image or other record does not exist."""


USER_FACING_ERRORS = (HitlError, ConnectorError, TrainingError, WorkerError)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raises the libraries' errors and the operating system's as `HitlError`."""
    try:
        yield
    except (ConnectorError, TrainingError, WorkerError) as error:
        raise HitlError(str(error)) from error
    except OSError as error:
        if isinstance(error, PermissionError) and not error.errno:  # s3fs sets no errno
            raise HitlError(f"Permission denied: {error}") from error
        if not error.errno or isinstance(error, BrokenPipeError):
            raise
        location = f": {error.filename}" if error.filename else ""
        raise HitlError(f"{os.strerror(error.errno)}{location}.") from error
    except Exception as error:
        if type(error).__module__.startswith("botocore"):
            raise HitlError(f"S3 cannot be used: {error}") from error
        raise
