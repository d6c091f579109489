"""Path resolution, atomic writes and directory traversal."""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from connectors.errors import ConnectorError

_REMOTE_URL = re.compile(r"(s3):/+(.*)")  # `Path` collapses the two slashes into one


def resolve_path(name: str | Path) -> Path:
    """Returns a local path with `~` expanded or, for an s3:// URL, an object with the same interface."""
    url_match = _REMOTE_URL.fullmatch(str(name))
    if url_match is None:
        return Path(name).expanduser()
    try:
        from upath import UPath
    except ModuleNotFoundError:
        raise ConnectorError("S3 paths require the 's3' extra: pip install 'privacy-hitl[s3]'.") from None
    scheme, object_path = url_match.groups()
    return cast(Path, UPath(f"{scheme}://{object_path}", use_listings_cache=False))


def is_remote(path: str | Path) -> bool:
    return bool(_REMOTE_URL.match(str(path)))


@contextmanager
def open_atomic(path: Path, *, mode: int = 0o600, durable: bool = True) -> Iterator[IO[bytes]]:
    """Opens a temporary file that replaces `path` on success and is deleted on failure.

    Args:
        mode: The file's permission bits.
        durable: Whether to call fsync. Without it, the file may be empty after a power failure.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary_name = tempfile.mkstemp(suffix=".part", prefix=".", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fchmod(descriptor, mode)
            if durable:
                os.fsync(descriptor)
        Path(temporary_name).replace(path)
    except BaseException:
        Path(temporary_name).unlink(missing_ok=True)
        raise


def write_atomically(path: Path, content: bytes, *, mode: int = 0o600) -> None:
    with open_atomic(path, mode=mode) as file:
        file.write(content)


def write_to_first_free_path(candidate_paths: Iterable[Path], content: bytes) -> Path:
    """Writes to the first candidate that does not exist, and returns it. Safe against concurrent writers."""
    for path in candidate_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        try:
            write_atomically(path, content)
        except BaseException:
            path.unlink()
            raise
        return path
    raise FileExistsError("Every path in candidate_paths exists.")


def iter_files(directory: Path, *, skip_markers: Collection[str] = ()) -> Iterator[Path]:
    """Yields every non-hidden file below `directory`, in a deterministic order.

    Symbolic links are followed, and each directory is visited once. A directory that cannot be listed is yielded
    like a file, so that reading it reports the cause.

    Args:
        skip_markers: A local directory that contains a file with one of these names is skipped.
    """
    if is_remote(directory):
        yield from _iter_remote_files(directory)
        return
    visited_directories: set[Path] = set()
    listing_errors: list[OSError] = []
    for root, subdirectory_names, file_names in os.walk(directory, followlinks=True, onerror=listing_errors.append):
        real_root = Path(root).resolve()
        if real_root in visited_directories or any(marker in file_names for marker in skip_markers):
            subdirectory_names.clear()
            continue
        visited_directories.add(real_root)
        subdirectory_names[:] = sorted(name for name in subdirectory_names if not name.startswith("."))
        yield from (Path(root, name) for name in sorted(file_names) if not name.startswith("."))
    yield from (Path(error.filename) for error in listing_errors)


def _iter_remote_files(directory: Path) -> Iterator[Path]:
    for key in cast(Any, directory).fs.find(str(directory)):
        is_hidden = "/." in key
        has_empty_segment = "//" in key or key.endswith("/")
        if not is_hidden and not has_empty_segment:
            yield resolve_path(f"s3://{key}")
