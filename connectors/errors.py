"""The package's exception type, and the formatting of validation errors."""

from pydantic import ValidationError

_MESSAGE_BY_ERROR_TYPE = {"extra_forbidden": "no such key", "model_type": "expected keys and values"}


class ConnectorError(Exception):
    """A file is invalid or a server request failed. The message is a single user-facing line."""


def describe_validation_error(error: ValidationError) -> str:
    """Formats the first error, for example `images[3].width: input should be a valid integer`."""
    details = error.errors()[0]
    message = _MESSAGE_BY_ERROR_TYPE.get(details["type"], details["msg"].removeprefix("Value error, "))
    message = message[0].lower() + message[1:]
    location = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in details["loc"]).lstrip(".")
    return f"{location}: {message}" if location else message
