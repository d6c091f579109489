"""Resolves paths, directories, hashes and lists of these to the images to erase. The files may be gone."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from connectors.io.files import resolve_path
from connectors.media.images import UnreadableImageError, compute_content_hash
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.datasets.availability import find_valid_paths, read_stat_signature
from hitl.datasets.paths import expand_paths, resolve_stored_path
from hitl.datasets.signatures import inspect_file
from hitl.storage.erasure_ledger import ErasureLedger
from hitl.storage.repositories import images, source_files
from hitl.storage.repositories.path_history import list_history_under
from hitl.storage.repositories.source_files import StoredFile

LIST_SUFFIXES = (".txt", ".lst")
_HASH_PREFIX = re.compile(r"[0-9a-f]{8,64}")
_FULL_HASH = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class ErasureRequest:
    """The arguments of `forget`.

    Attributes:
        names: Paths, directories, hashes, or files that list these.
        base_directory: What relative paths are resolved against. In a list, they count from the list's directory.
        everywhere: Also erase images that have moved from a named path, or have a copy outside a named directory.
    """

    names: Sequence[str] = ()
    base_directory: str = ""
    rater_names: Sequence[str] = ()
    everywhere: bool = False

    def to_stored(self) -> dict[str, Any]:
        """Returns a job's arguments."""
        return {
            "names": list(self.names),
            "base": self.base_directory,
            "raters": list(self.rater_names),
            "everywhere": self.everywhere,
        }

    @classmethod
    def from_stored(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(
            names=arguments.get("names", ()),
            base_directory=arguments.get("base", ""),
            rater_names=arguments.get("raters", ()),
            everywhere=arguments.get("everywhere", False),
        )


@dataclass
class ErasureTargets:
    """What to erase. A hash need not be stored, nor a path read.

    Attributes:
        pixel_hashes: Of the images to erase, where the database may lack them.
        unnamed_paths: Paths that were not named, and hold one of those images.
        unconfirmed_paths: Those of `unnamed_paths` whose image was named only through a directory.
        retained_paths: Current paths of images that have moved away from a named path, and are not erased.
    """

    content_hashes: set[str] = field(default_factory=set)
    paths: set[str] = field(default_factory=set)
    pixel_hashes: set[str] = field(default_factory=set)
    unnamed_paths: list[str] = field(default_factory=list)
    unconfirmed_paths: list[str] = field(default_factory=list)
    retained_paths: list[str] = field(default_factory=list)


class _Entry(NamedTuple):
    """One name of a request. `location` prefixes its error message."""

    location: str
    name: str
    path: Path


def resolve_targets(context: WorkspaceContext, request: ErasureRequest) -> ErasureTargets:
    """Raises `HitlError` if any name matches nothing."""
    resolver = _TargetResolver(context)
    entries = list(_expand_lists(request.names, Path(request.base_directory)))
    unmatched_entries = [
        entry for entry in entries if _FULL_HASH.fullmatch(entry.name.lower()) or not resolver.add_path(entry.path)
    ]
    resolver.add_metadata_variants()  # before the hashes, each of which names one file's content only
    for entry in unmatched_entries:
        if not resolver.add_hash(entry.name.lower()):
            raise HitlError(
                f"{entry.location}'{entry.name}' is no image, directory or hash of this workspace. Nothing was erased."
            )
    return resolver.resolve(request.everywhere)


class _TargetResolver:
    """Collects the images that names match, by how directly they were named."""

    def __init__(self, context: WorkspaceContext) -> None:
        self._database = context.database
        self._ledger = ErasureLedger(context.paths.erasure_directory)
        self._targets = ErasureTargets()
        self._explicit_ids: set[int] = set()  # by hash, or by a file that holds the image
        self._directory_ids: set[int] = set()  # by a directory that holds the image
        self._former_ids: set[int] = set()  # by a path that held the image at some time
        self._named_paths: set[str] = set()

    def add_hash(self, prefix: str) -> bool:
        """Returns whether `prefix` is a full content hash or the start of a stored one."""
        if not _HASH_PREFIX.fullmatch(prefix):
            return False
        with self._database.read_transaction() as session:
            image_ids = images.find_ids_by_hash_prefix(session, prefix)
        if len(image_ids) > 1:
            raise HitlError(f"{len(image_ids)} images' hashes start with {prefix}. Give a longer prefix.")
        self._explicit_ids.update(image_ids)
        if _FULL_HASH.fullmatch(prefix):
            self._targets.content_hashes.add(prefix)
            return True
        return bool(image_ids)

    def add_path(self, path: Path) -> bool:
        """Returns whether `path` matches anything, now or before an erasure."""
        with self._database.read_transaction() as session:
            stored_paths = set(source_files.list_paths_under(session, str(path)))
            stored_files = source_files.list_stored_files(session, str(path))
            history = list_history_under(session, str(path))
        stored_paths.update(entry.path for entry in history)
        self._targets.paths |= stored_paths
        self._former_ids.update(file.image_id for file in stored_files)
        self._former_ids.update(entry.image_id for entry in history)

        is_directory = path.is_dir()
        existing_paths = expand_paths([path]) if is_directory or path.is_file() else []
        self._named_paths.update(map(str, existing_paths))
        unchanged_ids = {file.path: file.image_id for file in stored_files if _is_unchanged(file)}
        matched_ids = self._directory_ids if is_directory else self._explicit_ids
        matched_ids.update(unchanged_ids.values())
        content_matches = [
            self._add_content(file_path, matched_ids, is_explicit=not is_directory)
            for file_path in existing_paths
            if str(file_path) not in unchanged_ids
        ]
        return bool(stored_paths) or str(path) in self._ledger or any(content_matches)

    def add_metadata_variants(self) -> None:
        """Adds the images that differ from those of the named paths only in metadata."""
        with self._database.read_transaction() as session:
            self._explicit_ids |= images.find_metadata_variants(session, self._explicit_ids)
            self._directory_ids |= images.find_metadata_variants(session, self._directory_ids)

    def resolve(self, everywhere: bool) -> ErasureTargets:
        """Decides about the images that also lie outside the named paths."""
        targets = self._targets
        candidate_ids = self._explicit_ids | self._directory_ids | self._former_ids
        with self._database.read_transaction() as session:
            stored_files = source_files.list_files_of_images(session, candidate_ids)
        valid_paths = find_valid_paths(stored_files)
        erased_ids = set()
        for image_id in sorted(candidate_ids):
            other_paths = [path for path in valid_paths.get(image_id, []) if path not in self._named_paths]
            is_confirmed = everywhere or image_id in self._explicit_ids
            if other_paths and not is_confirmed and image_id not in self._directory_ids:
                targets.retained_paths += other_paths
                continue
            erased_ids.add(image_id)
            targets.unnamed_paths += other_paths
            if not is_confirmed:
                targets.unconfirmed_paths += other_paths
        self._add_image_hashes(erased_ids, valid_paths)
        return targets

    def _add_content(self, path: Path, matched_ids: set[int], is_explicit: bool) -> bool:
        """Matches a file by its content. An explicitly named one is blocked even if it was never stored."""
        try:
            signature = inspect_file(path)
        except UnreadableImageError:
            if not is_explicit:
                return False
            content_hash = compute_content_hash(path)
            pixel_hash = ""
        else:
            content_hash = signature.content_hash
            pixel_hash = signature.pixel_hash
        with self._database.read_transaction() as session:
            image_ids = set(images.get_image_ids_by_hash(session, [content_hash]).values())
            image_ids.update(images.find_ids_by_pixel_hash(session, pixel_hash))
        matched_ids |= image_ids
        if not is_explicit:
            return bool(image_ids) or content_hash in self._ledger
        self._targets.content_hashes.add(content_hash)
        if pixel_hash:
            self._targets.pixel_hashes.add(pixel_hash)
        return True

    def _add_image_hashes(self, image_ids: Collection[int], valid_paths: Mapping[int, Sequence[str]]) -> None:
        with self._database.read_transaction() as session:
            rows = list(images.iter_image_hashes(session, image_ids))
        for image_id, content_hash, pixel_hash in rows:
            self._targets.content_hashes.add(content_hash)
            if not pixel_hash and image_id in valid_paths:  # an image of format 0001
                with suppress(UnreadableImageError):
                    signature = inspect_file(resolve_path(valid_paths[image_id][0]))
                    self._targets.pixel_hashes.add(signature.pixel_hash)


def _is_unchanged(file: StoredFile) -> bool:
    if file.error or not file.stat_signature:
        return False
    return file.stat_signature == read_stat_signature(resolve_path(file.path))


def _expand_lists(names: Sequence[str], base_directory: Path) -> Iterator[_Entry]:
    for name in names:
        if not name.strip():
            raise HitlError("An empty name would mean the whole directory. Nothing was erased.")
        path = resolve_stored_path(name, base_directory)
        if path.suffix.lower() not in LIST_SUFFIXES or not path.is_file():
            yield _Entry("", name, path)
            continue
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        for line_number, line in enumerate(lines, 1):
            listed_name = line.strip().strip('"')
            if listed_name and not listed_name.startswith("#"):
                location = f"{path}, line {line_number}: "
                yield _Entry(location, listed_name, resolve_stored_path(listed_name, path.parent))
