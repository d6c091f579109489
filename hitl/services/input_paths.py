"""Validates and expands the input paths that callers name."""

from collections.abc import Sequence
from pathlib import Path

from connectors.io.files import resolve_path
from hitl.core.errors import HitlError
from hitl.core.paths import PathLike
from hitl.datasets.paths import expand_paths


def resolve_existing_path(name: PathLike) -> Path:
    """Returns the absolute path of a local or remote file or directory, which must exist."""
    path = resolve_path(name)
    if not path.exists():
        raise HitlError(f"There is no file or directory {path}. Check the path.")
    return path.absolute()


def resolve_existing_paths(names: Sequence[PathLike]) -> list[Path]:
    return [resolve_existing_path(name) for name in names]


def list_image_files(names: Sequence[PathLike]) -> list[Path]:
    """Returns the named files and the files below the named directories. There must be at least one."""
    files = expand_paths(resolve_existing_paths(names))
    if not files:
        raise HitlError(f"There are no files in {', '.join(map(str, names))}. Name an image or a directory of images.")
    return files


def assign_output_names(names: Sequence[PathLike], output_directory: Path) -> dict[Path, Path]:
    """Maps each input file to its copy's path relative to `output_directory`, keeping the directory structure.

    If `output_directory` is below an input directory, the earlier copies in it are not inputs.
    """
    input_directories = [path.resolve() for path in resolve_existing_paths(names) if path.is_dir()]
    files = list_image_files(names)
    if any(directory in output_directory.parents for directory in input_directories):
        files = [file for file in files if output_directory not in file.parents]
    return {file: _get_relative_name(file, input_directories) for file in files}


def _get_relative_name(file: Path, input_directories: Sequence[Path]) -> Path:
    for directory in input_directories:
        if directory in file.parents:
            return Path(str(file.relative_to(directory)))  # through a string, since `file` may be remote
    return Path(file.name)
