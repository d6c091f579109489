"""Locations on disk. A workspace refers to its own files by relative path, so it can be moved."""

import os
import re
import secrets
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from connectors.io.files import write_atomically

type PathLike = str | Path

SETTINGS_FILE_NAME = "hitl.toml"


def get_shared_cache_directory() -> Path:
    """Returns the cache of all workspaces: the Label Studio installation and text embeddings, no personal data."""
    return Path(os.environ.get("HITL_CACHE") or user_cache_path("hitl")).absolute()


class _Entry:
    """A descriptor for a file or directory directly below the workspace's root."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, paths: WorkspacePaths, _owner: type) -> Path:
        return paths.root / self.name


@dataclass(frozen=True)
class WorkspacePaths:
    root: Path

    settings_file = _Entry(SETTINGS_FILE_NAME)
    taxonomy_file = _Entry("taxonomy.toml")
    database_file = _Entry("hitl.sqlite3")
    lock_file = _Entry("writer.lock")
    failure_log_file = _Entry("failures.log")
    identity_file = _Entry("identity")
    password_file = _Entry("dashboard-password")
    postgres_marker_file = _Entry("store-is-in-postgresql")
    features_directory = _Entry("features")
    models_directory = _Entry("models")
    profiles_directory = _Entry("profiles")
    erasure_directory = _Entry("erased")
    snapshot_directory = _Entry("before-migration")
    label_studio_directory = _Entry("label-studio")

    def is_reserved(self, path: Path) -> bool:
        """Whether `path`, which is below `root`, is one of hitl's own files or lies in one of its directories."""
        top_level_name = path.relative_to(self.root).parts[0]
        reserved_names = [entry.name for entry in vars(WorkspacePaths).values() if isinstance(entry, _Entry)]
        return top_level_name in reserved_names or top_level_name.startswith(self.database_file.name)

    def get_identity(self) -> str:
        """Returns the workspace's name in a shared database or bucket. A restored workspace gets a new one."""
        if not self.identity_file.exists():
            write_atomically(self.identity_file, f"hitl_{secrets.token_hex(6)}".encode())
        return re.sub(r"\W", "", self.identity_file.read_text())
