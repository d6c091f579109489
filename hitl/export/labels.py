"""Converts stored labels to a dataset."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from connectors.formats import Dataset, LabeledImage, PixelBox
from connectors.io.files import resolve_path
from hitl.storage.database import Session
from hitl.storage.repositories.exports import LabelRow, iter_images, iter_labels
from hitl.storage.tables import Image
from hitl.taxonomy import PERSONAL_DATA, Taxonomy


def build_dataset(session: Session, taxonomy: Taxonomy, paths: Mapping[int, str]) -> Dataset:
    """Returns every image of `paths`, which is by image id, with or without labels."""
    labels_by_image = defaultdict(list)
    for label in iter_labels(session):
        labels_by_image[label.image_id].append(label)
    attribute_ids = set(taxonomy.ids)
    images = [
        _build_labeled_image(image, paths[image.id], labels_by_image[image.id], attribute_ids)
        for image in iter_images(session)
        if image.id in paths
    ]
    return Dataset(taxonomy.ids, images)


def _build_labeled_image(
    image: Image, path: str, labels: Sequence[LabelRow], attribute_ids: Collection[str]
) -> LabeledImage:
    attribute_labels = [label for label in labels if label.attribute in attribute_ids]
    return LabeledImage(
        path=resolve_path(path),
        size=(image.width, image.height),
        split=image.provided_split or image.split,  # type: ignore[arg-type]
        present={
            label.attribute: [_to_pixel_box(corners, image) for corners in label.boxes]
            for label in attribute_labels
            if label.present
        },
        absent=frozenset(label.attribute for label in attribute_labels if not label.present),
        personal_data=next((label.present for label in labels if label.attribute == PERSONAL_DATA), None),
    )


def _to_pixel_box(corners: Sequence[float], image: Image) -> PixelBox:
    """Converts corners from 0 to 1 to (x, y, width, height) in pixels, with three decimals."""
    left, top, right, bottom = corners
    x = left * image.width
    y = top * image.height
    return round(x, 3), round(y, 3), round(right * image.width - x, 3), round(bottom * image.height - y, 3)
