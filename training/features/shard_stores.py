"""Storage for the feature cache's shards: a directory, or object storage with a local LRU cache."""

import json
import os
from pathlib import Path
from typing import Any

from safetensors import safe_open

SHARD_SUFFIX = ".safetensors"
_MAX_HEADER_BYTES = 2**20


class LocalShardStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def list_names(self) -> set[str]:
        """Returns the names of all files, including incomplete ones."""
        return {path.name for path in self.directory.glob("*")}

    def read_metadata(self, name: str) -> dict[str, str]:
        with safe_open(self.directory / name, "pt") as file:
            return dict(file.metadata())

    def fetch_shard(self, name: str) -> Path:
        """Returns the shard's local path."""
        return self.directory / name

    def publish_shard(self, name: str) -> None:
        """Called after the shard has been written to `directory`."""

    def remove_shard(self, name: str) -> None:
        (self.directory / name).unlink(missing_ok=True)


class RemoteShardStore(LocalShardStore):
    """Stores shards under `url`, and at most `max_local_bytes` of the most recently used ones in `directory`."""

    def __init__(self, directory: Path, url: str, max_local_bytes: float) -> None:
        super().__init__(directory)
        self._filesystem, self._root = _open_filesystem(url)
        self._max_local_bytes = max_local_bytes

    def list_names(self) -> set[str]:
        """Includes local-only shards, which were written before the remote store was configured and stay local."""
        return super().list_names() | {path.rpartition("/")[2] for path in self._filesystem.find(self._root)}

    def read_metadata(self, name: str) -> dict[str, str]:
        """Downloads only the safetensors header."""
        if (self.directory / name).exists():
            return super().read_metadata(name)
        with self._filesystem.open(self._get_remote_path(name), block_size=2**14) as file:
            header_size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(header_size, _MAX_HEADER_BYTES)))
        return dict(header["__metadata__"])

    def fetch_shard(self, name: str) -> Path:
        local_path = self.directory / name
        if not local_path.exists():
            self._evict_local_shards()
            temporary_path = local_path.with_suffix(f".{os.getpid()}.part")
            self._filesystem.get_file(self._get_remote_path(name), temporary_path)
            temporary_path.replace(local_path)
            if not self._exists_remotely(name):  # erased during the download
                local_path.unlink(missing_ok=True)
        os.utime(local_path)
        return local_path

    def publish_shard(self, name: str) -> None:
        self._filesystem.put_file(self.directory / name, self._get_remote_path(name))
        self._evict_local_shards()

    def remove_shard(self, name: str) -> None:
        """Removes the remote copy first, so that a concurrent `fetch_shard` cannot leave a local copy behind."""
        if self._exists_remotely(name):
            self._filesystem.rm_file(self._get_remote_path(name))
        super().remove_shard(name)

    def _get_remote_path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _exists_remotely(self, name: str) -> bool:
        return bool(self._filesystem.exists(self._get_remote_path(name)))

    def _evict_local_shards(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        stats = {path: path.stat() for path in self.directory.glob(f"*{SHARD_SUFFIX}")}
        total_bytes = 0
        for path in sorted(stats, key=lambda path: stats[path].st_mtime, reverse=True):
            total_bytes += stats[path].st_size
            if total_bytes > self._max_local_bytes and self._exists_remotely(path.name):
                path.unlink(missing_ok=True)


def list_remote_directories(url: str) -> set[str]:
    filesystem, root = _open_filesystem(url)
    try:
        entries = filesystem.ls(root, detail=True)
    except FileNotFoundError:
        return set()
    return {entry["name"].rstrip("/").rpartition("/")[2] for entry in entries if entry["type"] == "directory"}


def _open_filesystem(url: str) -> tuple[Any, str]:
    """Returns an fsspec file system and the path of `url` in it."""
    import fsspec  # only a workspace with remote storage needs it

    filesystem, root = fsspec.url_to_fs(url, use_listings_cache=False)
    return filesystem, root
