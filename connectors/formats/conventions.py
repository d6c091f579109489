"""Infers a label file's split and image directories from the naming conventions of published data sets."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, cast

from pydantic import BeforeValidator

from connectors.formats.base import Split
from connectors.io.files import is_remote, resolve_path

_SPLIT_BY_ALIAS = {
    "training": "train",
    "trainval": "train",
    "valid": "val",
    "validation": "val",
    "minival": "val",
    "dev": "val",
    "testing": "test",
}
_SPLIT_IN_FILE_NAME = re.compile(
    r"(?<![a-z])(?P<split>trainval|train|minival|validation|valid|val|test)(?:-dev)?(?P<year>20\d\d)?(?![a-z])"
)


def _normalize_split(value: object) -> object:
    if not isinstance(value, str):
        return value
    name = value.strip().lower()
    return _SPLIT_BY_ALIAS.get(name, name) or None


SplitField = Annotated[Split | None, BeforeValidator(_normalize_split)]


def infer_split(path: Path) -> Split | None:
    """Returns the split in a name such as val2017.txt or lvis_v1_train.json.

    A name without a year, such as "test", counts only if a sibling has "train" at the same position.
    """
    if path.name == "_annotations.coco.json":
        path = path.parent
    name = path.name.lower()
    match = _SPLIT_IN_FILE_NAME.search(name)
    if match is None:
        return None
    if match["year"] or name.startswith("lvis") or path.with_name(name.replace(match["split"], "train")).exists():
        return cast(Split, _normalize_split(match["split"]))
    return None


class ImagePathResolver:
    """Resolves file names against a label file's directory, and against the parent of its `annotations` directory."""

    def __init__(self, label_path: Path) -> None:
        ancestors = label_path.absolute().parents[:2]
        dataset_roots = [ancestor.parent for ancestor in ancestors if ancestor.name.lower() == "annotations"]
        match = _SPLIT_IN_FILE_NAME.search(label_path.stem.lower())
        split_name = match[0] if match else ""
        subdirectory_names = dict.fromkeys(("", "images", split_name, f"images/{split_name}"))
        candidates = (root / name for root in (label_path.parent, *dataset_roots) for name in subdirectory_names)
        self._directories = [directory for directory in candidates if directory.is_dir()]

    def resolve(self, name: str, fallback_names: Iterable[str] = ()) -> Path:
        """Returns the first candidate path that is a file, or else the most likely candidate."""
        path = resolve_path(name)
        if is_remote(path):
            return path
        posix_names = [file_name.replace("\\", "/") for file_name in (name, *fallback_names)]
        candidates = [directory / file_name for file_name in posix_names for directory in self._directories]
        return next((candidate for candidate in candidates if candidate.is_file()), candidates[0])
