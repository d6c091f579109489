"""Fits a classifier's head and its localization head on the pool's labels."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from hitl.context import WorkspaceContext
from hitl.inference.classifier import BATCH_SIZE, Classifier
from hitl.inference.model_spec import ModelSpec
from hitl.inference.training_metadata import TrainingMetadata
from hitl.modeling.recipes.registry import load_recipe
from hitl.modeling.training_set import TrainingSet, load_boxes_by_cell
from hitl.storage.repositories.images import get_content_hashes
from hitl.storage.tables import Image
from training.common.types import BoxArray
from training.evaluation.calibration import apply_calibration
from training.heads.localization import LocalizationInput
from training.heads.patch import PatchHead
from training.trainers.localization import train_localization_head

MAX_LOCALIZATION_IMAGES = 2000


def fit_classifier(
    context: WorkspaceContext,
    classifier: Classifier,
    spec: ModelSpec,
    images: Sequence[Image],
    finetuning_image_ids: NDArray[np.int64] | None = None,
) -> Classifier:
    """Returns a copy of `classifier` with a head that the recipe of `spec` has fitted and calibrated.

    Args:
        images: Cached images, in id order.
        finetuning_image_ids: The images that the encoder was fine-tuned on, if any.
    """
    if finetuning_image_ids is None:
        finetuning_image_ids = np.zeros(0, np.int64)
    if not images:
        metadata = replace(classifier.training_metadata, finetuning_image_ids=finetuning_image_ids)
        return replace(classifier, training_metadata=metadata)
    with context.database.read_transaction() as session:
        training_set = TrainingSet.load(session, classifier, images, finetuning_image_ids)
    fit = load_recipe(context, spec).fit_head(context, spec, classifier, training_set)
    metadata = TrainingMetadata(
        image_ids=training_set.image_ids,
        labels=fit.labels,
        out_of_fold_scores=apply_calibration(fit.logits, fit.calibration),
        calibration=fit.calibration,
        finetuning_image_ids=finetuning_image_ids,
    )
    # A localization head takes patch logits, so it is dropped if a recipe returns another type of head.
    localization_head = classifier.localization_head if isinstance(fit.head, PatchHead) else None
    return replace(classifier, head=fit.head, localization_head=localization_head, training_metadata=metadata)


def fit_localization_head(context: WorkspaceContext, classifier: Classifier, seed: int) -> Classifier:
    """Returns a copy of `classifier` whose localization head is trained on the boxes of the head's training images."""
    head = classifier.head
    if not (classifier.localization_head and isinstance(head, PatchHead)):
        return classifier
    image_ids = classifier.training_metadata.image_ids.tolist()
    boxes_by_row: dict[int, dict[int, BoxArray]] = defaultdict(dict)
    with context.database.read_transaction() as session:
        for (row, column), boxes in sorted(load_boxes_by_cell(session, image_ids, classifier.attributes).items()):
            boxes_by_row[row][column] = boxes
        hash_by_image_id = get_content_hashes(session, [image_ids[row] for row in boxes_by_row])
    if not boxes_by_row:
        return classifier
    rows = np.random.default_rng(seed).permutation(list(boxes_by_row))[:MAX_LOCALIZATION_IMAGES].tolist()
    examples = []
    for batch in batched(sorted(rows), BATCH_SIZE):
        content_hashes = [hash_by_image_id[image_ids[row]] for row in batch]
        batch_patches = classifier.feature_store.load_features(content_hashes).patches
        for row, patches, logits in zip(batch, batch_patches, head.compute_patch_logits(batch_patches), strict=True):
            examples.append(
                (LocalizationInput.from_logits(patches, logits, list(boxes_by_row[row])), boxes_by_row[row])
            )
    localization_head = copy.deepcopy(classifier.localization_head)
    train_localization_head(localization_head, examples, seed)
    return replace(classifier, localization_head=localization_head)
