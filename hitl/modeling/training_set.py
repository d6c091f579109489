"""The labeled images that a head is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hitl.inference.classifier import BATCH_SIZE, Classifier
from hitl.inference.feature_store import FeatureStore
from hitl.storage.database import Session
from hitl.storage.repositories.labels import load_boxes, load_label_matrix
from hitl.storage.tables import Image
from training.common.types import Labels, Scores
from training.evaluation.calibration import fit_calibration
from training.trainers.patch_batches import BoxesByLabel


@dataclass(frozen=True)
class TrainingSet:
    """Cached images in id order.

    Attributes:
        duplicate_groups: The images of one group must be in the same fold.
        labels: Shape (images, outputs): 1, 0 or `UNKNOWN`.
        boxes: Corners from 0 to 1, of shape (boxes, 4), by row and column.
        finetuning_image_ids: The images that the encoder was fine-tuned on.
    """

    image_ids: NDArray[np.int64]
    content_hashes: list[str]
    duplicate_groups: list[str]
    labels: Labels
    boxes: BoxesByLabel
    finetuning_image_ids: NDArray[np.int64]

    @classmethod
    def load(
        cls, session: Session, classifier: Classifier, images: Sequence[Image], finetuning_image_ids: NDArray[np.int64]
    ) -> Self:
        image_ids = [image.id for image in images]
        return cls(
            image_ids=np.array(image_ids, np.int64),
            content_hashes=[image.content_hash for image in images],
            duplicate_groups=[image.duplicate_group for image in images],
            labels=load_label_matrix(session, image_ids, classifier.outputs),
            boxes=load_boxes_by_cell(session, image_ids, classifier.attributes),
            finetuning_image_ids=finetuning_image_ids,
        )

    def load_pooled(self, feature_store: FeatureStore) -> Tensor:
        """Returns the pooled vectors, of shape (images, width), on the encoder's device."""
        batches = batched(self.content_hashes, BATCH_SIZE)
        return torch.cat([feature_store.load_features(batch).pooled for batch in batches])

    def fit_calibration(self, logits: Scores, labels: Labels | None = None, noise_rate: float = 0.0) -> Scores:
        """Fits Platt scaling on the images that the encoder was not fine-tuned on.

        Args:
            labels: Replaces `self.labels`, to mask attributes that must stay uncalibrated.
            noise_rate: The estimated fraction of wrong labels.
        """
        if labels is None:
            labels = self.labels
        is_held_out = ~np.isin(self.image_ids, self.finetuning_image_ids)
        return fit_calibration(labels[is_held_out], logits[is_held_out], noise_rate)


def load_boxes_by_cell(session: Session, image_ids: Sequence[int], attributes: Sequence[str]) -> BoxesByLabel:
    """Returns the labels' boxes by index into `image_ids` and index into `attributes`."""
    row_by_image_id = {image_id: row for row, image_id in enumerate(image_ids)}
    return {
        (row_by_image_id[image_id], attributes.index(attribute)): np.array(boxes)
        for (image_id, attribute), boxes in load_boxes(session).items()
        if image_id in row_by_image_id and attribute in attributes
    }
