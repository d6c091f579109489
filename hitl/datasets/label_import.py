"""Stores a label file's images, splits and labels."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, islice
from pathlib import Path
from typing import Any

import numpy as np

from connectors.formats import LabeledImage
from connectors.labelstudio.results import Box
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.datasets.image_import import import_images, register_files
from hitl.datasets.label_files import normalize_boxes
from hitl.datasets.splits import try_set_provided_split
from hitl.labels.derivation import derive_labels
from hitl.labels.sensitivity import mark_flagged_images
from hitl.schemas.results import AddResult, RejectedFile
from hitl.storage.database import Database, Session
from hitl.storage.repositories.attributes import has_pool_negatives
from hitl.storage.repositories.audit import get_max_exported_image_id
from hitl.storage.repositories.exports import iter_labels
from hitl.storage.repositories.images import find_groups_in_both_splits
from hitl.storage.repositories.rows import upsert_rows
from hitl.storage.repositories.source_files import get_images_by_path
from hitl.storage.tables import Image, ImportedLabel
from hitl.taxonomy import PERSONAL_DATA, Taxonomy

BATCH_SIZE = 500  # images
ASPECT_RATIO_TOLERANCE = 0.03  # relative
BOX_TOLERANCE = 1e-3  # as a fraction of the image's side
MAX_SUGGESTION_CANDIDATES = 20_000  # file names


def check_images_exist(database: Database, entries: Sequence[LabeledImage]) -> None:
    """Raises `HitlError` for an entry that has neither a file nor a stored image."""
    entries_without_file = [entry for entry in entries if not entry.path.exists()]
    with database.read_transaction() as session:
        stored_images = get_images_by_path(session, [str(entry.path) for entry in entries_without_file])
    missing_entries = [entry for entry in entries_without_file if str(entry.path) not in stored_images]
    if not missing_entries:
        return
    entry = missing_entries[0]
    others = f", and {len(missing_entries) - 1} more are missing" if len(missing_entries) > 1 else ""
    raise HitlError(
        f"{entry.location}: there is no image {entry.path}{others}.{_suggest_file_name(entry.path)} "
        "Nothing was imported. Correct the paths, or use `hitl add --skip-missing`."
    )


def import_labels(context: WorkspaceContext, entries: Sequence[LabeledImage], source: str) -> AddResult:
    """Imports the images, and then their labels in one transaction.

    A label replaces the one imported before for the same image and attribute. `source` is the label file's name.
    """
    unread_paths, result = register_files(context.database, [entry.path for entry in entries])
    result += import_images(context, unread_paths, {str(entry.path): entry.split for entry in entries if entry.split})
    with context.database.write_transaction() as session:
        max_exported_id = get_max_exported_image_id(session)
        images = get_images_by_path(session, [str(entry.path) for entry in entries])
        overlapping_paths = set()
        entries_by_image: dict[int, list[LabeledImage]] = defaultdict(list)
        for entry in entries:
            path = str(entry.path)
            image = images.get(path)
            if not image:
                continue
            is_exported_split = image.id <= max_exported_id and entry.split == image.split
            if entry.split and not is_exported_split and not try_set_provided_split(session, image, entry.split):
                overlapping_paths.add(path)
            if error := _describe_size_mismatch(entry, image):
                result.rejected.append(RejectedFile(path, error))
            else:
                entries_by_image[image.id].append(entry)
        result.labelled += _store_labels(session, context.taxonomy, entries_by_image, source, max_exported_id)
        overlapping_groups = find_groups_in_both_splits(session)
    overlapping_paths.update(path for path, image in images.items() if image.duplicate_group in overlapping_groups)
    result.overlaps = sorted(overlapping_paths)
    return result


def find_attributes_without_negatives(database: Database, entries: Iterable[LabeledImage]) -> list[str]:
    """Returns the attributes that are present in `entries`, and labeled absent on no pool image."""
    attribute_ids = sorted({name for entry in entries for name in entry.present})
    with database.read_transaction() as session:
        return [name for name in attribute_ids if not has_pool_negatives(session, name)]


def _store_labels(
    session: Session,
    taxonomy: Taxonomy,
    entries_by_image: Mapping[int, Sequence[LabeledImage]],
    source: str,
    max_exported_id: int,
) -> int:
    """Returns the number of images whose derived labels changed."""
    changed_count = 0
    for image_ids in batched(sorted(entries_by_image), BATCH_SIZE):
        rows: list[dict[str, Any]] = []
        for image_id in image_ids:
            rows += _iter_label_rows(session.get_one(Image, image_id), entries_by_image[image_id], source)
        exported_ids = [image_id for image_id in image_ids if image_id <= max_exported_id]
        upsert_rows(session, ImportedLabel, _drop_unchanged_labels(session, rows, exported_ids))
        changed_count += derive_labels(session, image_ids)
        mark_flagged_images(session, taxonomy, image_ids)
    return changed_count


def _iter_label_rows(image: Image, entries: Sequence[LabeledImage], source: str) -> Iterator[dict[str, Any]]:
    """Yields `ImportedLabel` rows. Where an image's entries disagree, present overrides absent."""
    boxes_by_attribute: dict[str, list[Box] | None] = {name: None for entry in entries for name in entry.absent}
    for entry in entries:
        image_size = entry.size or (image.width, image.height)
        for name, pixel_boxes in entry.present.items():
            boxes_by_attribute[name] = normalize_boxes(pixel_boxes, image_size)
        if entry.personal_data is not None:
            boxes_by_attribute[PERSONAL_DATA] = [] if entry.personal_data else None
    for name, boxes in boxes_by_attribute.items():
        yield {
            "image_id": image.id,
            "attribute": name,
            "present": boxes is not None,
            "boxes": boxes or [],
            "source": source,
        }


def _drop_unchanged_labels(
    session: Session, rows: Sequence[dict[str, Any]], exported_ids: Sequence[int]
) -> list[dict[str, Any]]:
    """Drops the rows that repeat an exported image's label: they come from its export, and are no second vote."""
    labels = {(label.image_id, label.attribute): label for label in iter_labels(session, exported_ids)}

    def is_unchanged(row: dict[str, Any]) -> bool:
        label = labels.get((row["image_id"], row["attribute"]))
        if label is None or label.present != row["present"] or len(label.boxes) != len(row["boxes"]):
            return False
        return bool(np.allclose(label.boxes, row["boxes"], atol=BOX_TOLERANCE))

    return [row for row in rows if not is_unchanged(row)]


def _describe_size_mismatch(entry: LabeledImage, image: Image) -> str | None:
    """Boxes drawn on a resized copy are valid. Those drawn before an EXIF rotation are not."""
    if not entry.size or not any(entry.present.values()):
        return None
    width, height = entry.size
    if abs(width * image.height / (height * image.width) - 1) < ASPECT_RATIO_TOLERANCE:
        return None
    return (
        f"its labels are left out: their boxes are for {width} x {height} pixels, "
        f"but upright it has {image.width} x {image.height}"
    )


def _suggest_file_name(path: Path) -> str:
    siblings = islice(path.parent.glob("*"), MAX_SUGGESTION_CANDIDATES)
    names = {sibling.name.lower(): sibling.name for sibling in siblings}
    matches = difflib.get_close_matches(path.name.lower(), names, n=1)
    return f" Did you mean '{names[matches[0]]}'?" if matches else ""
