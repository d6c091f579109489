"""Reads TOML files."""

import tomllib
from pathlib import Path
from typing import Any

from hitl.core.errors import HitlError


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise HitlError(f"{path} is not valid TOML in UTF-8: {error}.") from None
