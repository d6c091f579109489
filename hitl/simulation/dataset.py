"""What all runs of a simulation share: the images' features, held in memory, and their true labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import batched
from pathlib import Path
from typing import Self

import numpy as np

from connectors.formats import LabeledImage
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.core.progress import show_progress
from hitl.datasets.formats import is_label_file
from hitl.datasets.label_files import normalize_boxes, read_label_file
from hitl.inference.classifier import Classifier
from hitl.inference.classifier_factory import create_zero_shot_classifier
from hitl.schemas.enums import Split
from hitl.simulation.rater_models import GroundTruth
from hitl.storage.repositories.source_files import get_images_by_path, list_all_paths
from hitl.storage.tables import Image
from hitl.taxonomy import Taxonomy
from training.common.types import UNKNOWN, Labels, Scores
from training.evaluation.calibration import apply_calibration
from training.heads.inputs import HeadInputs
from training.heads.patch import PatchHead
from training.trainers.patch_head import CHUNK_SIZE


@dataclass(frozen=True, kw_only=True)
class _InMemoryClassifier(Classifier):
    """Holds all images' head inputs, so that no round dequantizes features or applies the prompts again."""

    head_inputs: HeadInputs
    row_by_content_hash: dict[str, int]

    @classmethod
    def from_classifier(cls, classifier: Classifier, content_hashes: Sequence[str]) -> Self:
        def iter_batches() -> Iterator[HeadInputs]:
            for batch in batched(content_hashes, CHUNK_SIZE):
                yield classifier.load_head_inputs(batch)
                advance(len(batch))

        with show_progress("Loading features", len(content_hashes)) as advance:
            head_inputs = HeadInputs.concatenate(iter_batches(), len(content_hashes))
        inherited_fields = {field.name: getattr(classifier, field.name) for field in fields(classifier)}
        rows = {content_hash: row for row, content_hash in enumerate(content_hashes)}
        return cls(**inherited_fields, head_inputs=head_inputs, row_by_content_hash=rows)

    def load_head_inputs(self, content_hashes: Sequence[str]) -> HeadInputs:
        return self.head_inputs.select_rows([self.row_by_content_hash[content_hash] for content_hash in content_hashes])

    def predict_cached(self, content_hashes: Sequence[str]) -> Scores:
        assert isinstance(self.head, PatchHead)
        logits = self.load_head_inputs(content_hashes).compute_logits(self.head)
        return apply_calibration(logits, self.training_metadata.calibration)


@dataclass(frozen=True)
class SimulationDataset:
    """A label file's images.

    Attributes:
        context: Its taxonomy has only the attributes that the label file has labels for.
        ground_truth: By image id.
        labels: The true labels, with one row for each of `images`.
    """

    context: WorkspaceContext
    zero_shot_classifier: Classifier
    images: list[Image]
    ground_truth: dict[int, GroundTruth]
    labels: Labels

    @classmethod
    def from_label_file(cls, context: WorkspaceContext, path: Path, add_paths: Callable[..., object]) -> Self:
        """`add_paths` is `Workspace.add`. It imports the label file, unless the workspace has other images."""
        format_references = context.settings.components.dataset_formats
        if not is_label_file(path, format_references):
            raise HitlError(f"{path} is not a label file. Name one that ends in .json or .csv.")
        entries = read_label_file(path, context.taxonomy, format_references)
        with context.database.read_transaction() as session:
            stored_paths = set(list_all_paths(session))
        entry_paths = {str(entry.path) for entry in entries}
        if entry_paths <= stored_paths:
            add_paths()  # finishes reading and encoding the stored images
        elif stored_paths <= entry_paths:
            add_paths(path)
        else:
            raise HitlError(f"This workspace holds other images. Name a new one with -w, or `hitl add {path}`.")
        return cls._from_entries(context, entries)

    @classmethod
    def _from_entries(cls, context: WorkspaceContext, entries: Sequence[LabeledImage]) -> Self:
        """Entries whose image the workspace has not read are omitted."""
        with context.database.read_transaction() as session:
            image_by_path = get_images_by_path(session)
        image_by_id: dict[int, Image] = {}
        ground_truth: dict[int, GroundTruth] = {}
        for entry in entries:
            if image := image_by_path.get(str(entry.path)):
                image_by_id[image.id] = image
                ground_truth[image.id] = _extract_ground_truth(entry, image)
        images = [image_by_id[image_id] for image_id in sorted(image_by_id)]
        known_ids = {attribute_id for truth in ground_truth.values() for attribute_id in truth}
        attributes = tuple(attribute for attribute in context.taxonomy.attributes if attribute.id in known_ids)
        if not attributes or {image.split for image in images} != set(Split):
            raise HitlError("A simulation needs labels, on both pool and test images. Add more to the label file.")
        context = replace(context, taxonomy=Taxonomy(attribute=attributes))
        content_hashes = [image.content_hash for image in images]
        classifier = _InMemoryClassifier.from_classifier(create_zero_shot_classifier(context), content_hashes)
        labels = [[_get_label(ground_truth[image.id], attribute.id) for attribute in attributes] for image in images]
        return cls(context, classifier, images, ground_truth, np.array(labels, np.int8))

    def list_rows(self, split: Split) -> list[int]:
        return [row for row, image in enumerate(self.images) if image.split == split]

    def list_rare_attributes(self) -> list[str]:
        """Returns the third of the attributes with the fewest positives in the pool, among those that have any."""
        positive_counts = (self.labels[self.list_rows(Split.POOL)] == 1).sum(0)
        columns = [column for column in np.argsort(positive_counts, kind="stable") if positive_counts[column]]
        return [self.zero_shot_classifier.attributes[column] for column in columns[: max(1, len(columns) // 3)]]


def _extract_ground_truth(entry: LabeledImage, image: Image) -> GroundTruth:
    size = entry.size or (image.width, image.height)
    boxes_by_attribute = {attribute: normalize_boxes(boxes, size) for attribute, boxes in entry.present.items()}
    return dict.fromkeys(entry.absent) | boxes_by_attribute


def _get_label(ground_truth: GroundTruth, attribute: str) -> int:
    if attribute not in ground_truth:
        return UNKNOWN
    return 0 if ground_truth[attribute] is None else 1
