"""COCO files, with LVIS's `neg_category_ids` to distinguish absent labels from unknown ones."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from connectors.errors import ConnectorError
from connectors.formats.base import Dataset, LabeledImage, PixelBox
from connectors.formats.conventions import ImagePathResolver, SplitField, infer_split
from connectors.formats.parsing import LenientModel, is_json_file, load_json, validate_content


class _Category(LenientModel):
    id: str
    name: str = Field(min_length=1)


class _Image(LenientModel):
    id: str
    file_name: str = ""
    coco_url: str = ""  # LVIS has no file_name
    width: int | None = None
    height: int | None = None
    split: SplitField = None
    neg_category_ids: list[str] | None = None
    personal_data: bool | None = None


class _Annotation(LenientModel):
    image_id: str
    category_id: str
    bbox: Annotated[PixelBox | None, BeforeValidator(lambda box: box or None)] = None


class _CocoFile(LenientModel):
    categories: list[_Category]
    images: list[_Image] = []
    annotations: list[_Annotation] | None = None


class CocoFormat:
    """The fallback format for JSON files."""

    def detect(self, path: Path) -> bool:
        return is_json_file(path)

    def read(self, path: Path, is_known_attribute: Callable[[str], bool]) -> Dataset:
        coco: _CocoFile = validate_content(_CocoFile, load_json(path), f"{path} is not a valid COCO file")
        _check_unique_ids(path, "category", (category.id for category in coco.categories))
        _check_unique_ids(path, "image", (image.id for image in coco.images))
        name_by_id = {category.id: category.name for category in coco.categories}
        present_by_image_id = _group_annotations(path, coco, name_by_id)

        # A file without `annotations`, such as a test set's image list, implies no negative labels.
        default_negative_ids = [] if coco.annotations is None else list(name_by_id)
        resolver = ImagePathResolver(path)
        default_split = infer_split(path)
        images = []
        for index, image in enumerate(coco.images):
            record_name = f"images[{index}]"
            file_name = image.file_name or "/".join(image.coco_url.split("/")[-2:])
            if not file_name:
                raise ConnectorError(f"{path}: {record_name} has no file_name.")
            negative_ids = default_negative_ids if image.neg_category_ids is None else image.neg_category_ids
            negative_names = frozenset(
                _get_category_name(name_by_id, category_id, path, record_name) for category_id in negative_ids
            )
            present = present_by_image_id[image.id]
            images.append(
                LabeledImage(
                    path=resolver.resolve(file_name),
                    size=(image.width, image.height) if image.width and image.height else None,
                    split=image.split or default_split,
                    present=present,
                    absent=negative_names.difference(present),
                    personal_data=image.personal_data,
                    location=f"{path}, {record_name}",
                )
            )
        return Dataset(list(name_by_id.values()), images)


def format_coco(dataset: Dataset) -> str:
    """Returns COCO JSON. A present category without boxes gets one annotation without `bbox`."""
    id_by_name = {name: category_id for category_id, name in enumerate(dataset.categories, 1)}
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id, image in enumerate(dataset.images, 1):
        images.append(_serialize_image(image_id, image, id_by_name))
        for name, boxes in image.present.items():
            common_fields = {"image_id": image_id, "category_id": id_by_name[name], "iscrowd": 0}
            annotations.extend({**common_fields, "bbox": box, "area": box[2] * box[3]} for box in boxes)
            if not boxes:
                annotations.append(common_fields)
    return json.dumps(
        {
            "info": {},
            "categories": [{"id": category_id, "name": name} for name, category_id in id_by_name.items()],
            "images": images,
            "annotations": [{"id": annotation_id} | fields for annotation_id, fields in enumerate(annotations, 1)],
        }
    )


def _serialize_image(image_id: int, image: LabeledImage, id_by_name: Mapping[str, int]) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "id": image_id,
        "file_name": str(image.path),
        "split": image.split,
        "personal_data": image.personal_data,
    }
    if image.size:
        fields["width"], fields["height"] = image.size
    fields["neg_category_ids"] = sorted(id_by_name[name] for name in image.absent)
    return fields


def _check_unique_ids(path: Path, record_type: str, record_ids: Iterable[str]) -> None:
    for record_id, count in Counter(record_ids).items():
        if count > 1:
            raise ConnectorError(f"{path}: the {record_type} id {record_id} is used twice. Each id must be unique.")


def _group_annotations(
    path: Path, coco: _CocoFile, name_by_id: Mapping[str, str]
) -> dict[str, dict[str, list[PixelBox]]]:
    """Returns the boxes by image ID and category name."""
    present_by_image_id: dict[str, dict[str, list[PixelBox]]] = {image.id: {} for image in coco.images}
    for index, annotation in enumerate(coco.annotations or []):
        record_name = f"annotations[{index}]"
        if annotation.image_id not in present_by_image_id:
            raise ConnectorError(
                f"{path}: {record_name} has the image id {annotation.image_id}, which is not in 'images'."
            )
        name = _get_category_name(name_by_id, annotation.category_id, path, record_name)
        boxes = present_by_image_id[annotation.image_id].setdefault(name, [])
        if annotation.bbox:
            boxes.append(annotation.bbox)
    return present_by_image_id


def _get_category_name(name_by_id: Mapping[str, str], category_id: str, path: Path, record_name: str) -> str:
    if category_id not in name_by_id:
        raise ConnectorError(f"{path}: {record_name} has the category id {category_id}, which is not in 'categories'.")
    return name_by_id[category_id]
