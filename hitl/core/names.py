"""Matches names that users type."""

import re
import unicodedata
from collections.abc import Iterable

from hitl.core.errors import HitlError


def normalize_name(name: str) -> str:
    """Returns the form in which names are compared: ignoring letter case and the kind of word separator."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def parse_choice[T: str](parameter: str, value: str, choices: Iterable[T]) -> T:
    """Returns the choice that `value` names, in any letter case and with or without separators.

    Args:
        parameter: What is being chosen, for the error message.
        choices: Strings, or a `StrEnum` class.
    """
    by_key = {normalize_name(choice).replace("_", ""): choice for choice in choices}
    key = normalize_name(value).replace("_", "")
    if key not in by_key:
        raise HitlError(f"Unknown {parameter} '{value}'. Choose from {', '.join(by_key.values())}.")
    return by_key[key]
