"""Converts the paths that users name to the form in which they are stored."""

import os
from collections.abc import Iterable
from pathlib import Path

from connectors.io.files import is_remote, iter_files, resolve_path
from hitl.core.paths import SETTINGS_FILE_NAME


def expand_paths(paths: Iterable[Path]) -> list[Path]:
    """Returns the named files and those in the named directories, each once. Nested workspaces are skipped."""
    file_paths: list[Path] = []
    for path in paths:
        if path.is_dir():
            file_paths += iter_files(path.resolve(), skip_markers=[SETTINGS_FILE_NAME])
        else:
            file_paths.append(canonicalize_path(path))
    return list(dict.fromkeys(file_paths))


def canonicalize_path(path: Path) -> Path:
    """Resolves a file's parent directory. A symbolic link to a file keeps its name."""
    return path if is_remote(path) else Path(os.path.realpath(path.parent), path.name)


def resolve_stored_path(name: str | Path, base_directory: Path) -> Path:
    """Returns the stored form of a file's or a directory's path. It need not exist."""
    path = resolve_path(name)
    if is_remote(path):
        return path
    path = base_directory / path
    return path.resolve() if path.is_dir() else canonicalize_path(path)
