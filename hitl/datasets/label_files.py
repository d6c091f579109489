"""Reads label files, and maps their categories to a taxonomy's attributes."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from connectors.formats import Dataset, LabeledImage, PixelBox
from connectors.labelstudio.results import Box
from hitl.core.errors import HitlError
from hitl.datasets.formats import is_label_file, read_dataset
from hitl.datasets.paths import canonicalize_path
from hitl.taxonomy import Taxonomy, create_taxonomy, load_built_in
from hitl.taxonomy.mapping import CategoryMapping

DEFAULT_TAXONOMY = "gdpr24"


def infer_taxonomy(paths: Sequence[Path]) -> Taxonomy:
    """Returns gdpr24 or, for VISPR, vispr68, unless the label files among `paths` have categories that it lacks."""
    datasets = [read_dataset(path, load_built_in(DEFAULT_TAXONOMY)) for path in paths if is_label_file(path)]
    categories = [name for dataset in datasets for name in dataset.categories]
    taxonomy_names = [dataset.exhaustive_taxonomy for dataset in datasets if dataset.exhaustive_taxonomy]
    built_in = load_built_in(taxonomy_names[0] if taxonomy_names else DEFAULT_TAXONOMY)
    return create_taxonomy(categories) if CategoryMapping(categories, built_in).unknown_names else built_in


def read_label_file(path: Path, taxonomy: Taxonomy, format_references: Sequence[str] = ()) -> list[LabeledImage]:
    """Returns the file's images, with labels by attribute id. `format_references` are plug-in formats."""
    dataset = read_dataset(path, taxonomy, format_references)
    source_taxonomy = load_built_in(dataset.exhaustive_taxonomy) if dataset.exhaustive_taxonomy else None
    categories = list(dict.fromkeys(dataset.categories + (source_taxonomy.ids if source_taxonomy else [])))
    mapping = CategoryMapping(categories, taxonomy)
    if mapping.unknown_names:
        raise HitlError(_describe_unknown_categories(mapping.unknown_names, path, dataset, taxonomy))
    entries = []
    for image in dataset.images:
        absent_names: Collection[str] = image.absent
        if source_taxonomy:
            absent_names = _find_unmarked_categories(categories, image, source_taxonomy)
        labels = mapping.map_labels(image.present, absent_names)
        present = {attribute_id: boxes for attribute_id, boxes in labels.items() if boxes is not None}
        absent = frozenset(labels.keys() - present.keys())
        entries.append(replace(image, path=canonicalize_path(image.path), present=present, absent=absent))
    return entries


def normalize_boxes(pixel_boxes: Sequence[PixelBox], image_size: tuple[int, int]) -> list[Box]:
    """Converts (x, y, width, height) in pixels to corners clipped to [0, 1]. Boxes with no area left are dropped."""
    image_width, image_height = image_size
    boxes = []
    for x, y, width, height in pixel_boxes:
        left = max(x / image_width, 0.0)
        top = max(y / image_height, 0.0)
        right = min((x + width) / image_width, 1.0)
        bottom = min((y + height) / image_height, 1.0)
        if left < right and top < bottom:
            boxes.append((left, top, right, bottom))
    return boxes


def _find_unmarked_categories(categories: Sequence[str], image: LabeledImage, source_taxonomy: Taxonomy) -> set[str]:
    """Returns the categories that are not present in `image` under any of their names."""
    present = {source_taxonomy.find(name) for name in image.present} - {None}
    return {name for name in categories if name not in image.present and source_taxonomy.find(name) not in present}


def _describe_unknown_categories(names: Sequence[str], path: Path, dataset: Dataset, taxonomy: Taxonomy) -> str:
    name = names[0]
    locations = (image.location for image in dataset.images if name in image.present or name in image.absent)
    others = f" and {len(names) - 1} more" if len(names) > 1 else ""
    return (
        f"{next(locations, '') or path} has the unknown category '{name}'{others}.{taxonomy.suggest_name(name)} "
        "Rename it, add it to taxonomy.toml, or add the file to a new workspace."
    )
