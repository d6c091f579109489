"""Fine-tunes an encoder on the workspace's images, one epoch for each call."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor

from connectors.io.files import write_atomically
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.core.paths import WorkspacePaths
from hitl.core.progress import show_progress
from hitl.datasets.image_loader import ImageUnavailableError, StoredImage, list_stored_images
from hitl.inference.classifier import Classifier
from hitl.inference.encoder_loading import EncoderConfig, load_encoder
from hitl.inference.feature_extractor import MIN_DECODE_SIZE
from hitl.inference.model_file import Head
from hitl.inference.model_spec import ModelSpec
from hitl.modeling.finetuning_files import FinetuningFile, get_finetuning_path
from hitl.modeling.head_fitting import fit_classifier
from hitl.modeling.recipes.registry import build_classifier
from hitl.schemas.enums import Split
from hitl.storage.repositories.labels import list_labeled_images, load_label_matrix
from hitl.storage.tables import Image
from scheduler.ray_backend import run_distributed
from training.common.entities import compute_entity_scores
from training.common.hashing import hash_to_coarse_uniform
from training.common.serialization import save_tensors
from training.common.types import UNKNOWN, BoolArray, IndexArray, Labels
from training.evaluation.class_balance import has_both_classes, mask_attributes
from training.trainers.finetuning import FinetuneConfig, Finetuner, ImageBatch

# Fractions of the pool's duplicate groups.
HOLDOUT_FRACTION = 0.25  # never fine-tuned on, so that they can decide promotion
VALIDATION_FRACTION = 0.1  # for early stopping

HEAD_LEARNING_RATE = 1e-3
CNN_LEARNING_RATE_FACTOR = 10

# Keys of the initial state's file, beside the head's tensors.
_IMAGE_IDS_KEY = "images"
_VALIDATION_MASK_KEY = "checked"


def read_finetuning_image_ids(paths: WorkspacePaths, spec: ModelSpec) -> NDArray[np.int64] | None:
    """Returns the images of the fine-tuning run in progress, or None if `spec` has no fine-tuning."""
    if not spec.finetuned_weights_file:
        return None
    return load_file(get_finetuning_path(paths, spec, FinetuningFile.INITIAL_STATE))[_IMAGE_IDS_KEY].numpy()


def run_epoch(context: WorkspaceContext, spec: ModelSpec) -> bool:
    """Returns whether fine-tuning has finished, in which case the encoder's and the head's weights are written."""
    assert spec.finetuned_weights_file
    paths = context.paths
    job = _create_epoch_job(context, spec)
    checkpoint, best_weights = run_distributed(job.run, context.settings.compute.ray)
    write_atomically(get_finetuning_path(paths, spec, FinetuningFile.CHECKPOINT), checkpoint)
    if not best_weights:
        return False
    encoder_weights, head_weights = best_weights
    save_tensors(get_finetuning_path(paths, spec, FinetuningFile.HEAD), head_weights)
    save_tensors(paths.models_directory / spec.finetuned_weights_file, encoder_weights)
    return True


@dataclass(frozen=True)
class _EpochJob:
    """All inputs of one epoch, so that it can run on other machines. Those must be able to read the image files."""

    encoder_config: EncoderConfig
    head: Head
    config: FinetuneConfig
    images: list[StoredImage]
    entity_scores: NDArray[np.float32]
    labels: Labels
    is_validation: BoolArray
    checkpoint: bytes | None

    def run(self) -> tuple[bytes, list[dict[str, Tensor]]]:
        """Returns the new checkpoint and, after the last epoch, the best encoder's and head's weights."""
        labels = self.labels.copy()

        def load_batch(rows: IndexArray) -> ImageBatch:
            images = []
            for row in rows:
                try:
                    images.append(self.images[row].load_pixels(MIN_DECODE_SIZE))
                except ImageUnavailableError:  # a placeholder, which is excluded from the loss
                    images.append(np.zeros((8, 8, 3), np.uint8))
                    labels[row] = UNKNOWN
            return images, self.entity_scores[rows]

        encoder = load_encoder(self.encoder_config)
        backbone = encoder.load_pretrained_backbone()
        finetuner = Finetuner(backbone, self.head, self.config, encoder.device, self.checkpoint)
        if not finetuner.is_finished:
            train_rows = np.flatnonzero(~self.is_validation)
            validation_rows = np.flatnonzero(self.is_validation)
            with show_progress(f"Fine-tuning, epoch {finetuner.state.epoch + 1}", len(train_rows)) as advance:
                finetuner.run_epoch(load_batch, labels, train_rows, validation_rows, advance)
        checkpoint = finetuner.serialize_checkpoint()
        if not finetuner.is_finished:
            return checkpoint, []
        return checkpoint, [
            {name: tensor.detach().cpu() for name, tensor in weights.items()}
            for weights in finetuner.extract_best_weights()
        ]


def _create_epoch_job(context: WorkspaceContext, spec: ModelSpec) -> _EpochJob:
    classifier = build_classifier(context, replace(spec, finetuned_weights_file=None))
    initial_state_path = get_finetuning_path(context.paths, spec, FinetuningFile.INITIAL_STATE)
    if not initial_state_path.exists():
        save_tensors(initial_state_path, _create_initial_state(context, classifier, spec))
    initial_state = load_file(initial_state_path)
    image_ids = initial_state.pop(_IMAGE_IDS_KEY).tolist()
    is_validation = initial_state.pop(_VALIDATION_MASK_KEY).numpy()
    classifier.head.load_tensors(initial_state)
    with context.database.read_transaction() as session:
        images = list_stored_images(session, image_ids)
        labels = load_label_matrix(session, image_ids, classifier.outputs)
    if not spec.is_cnn:
        labels = mask_attributes(labels, ~has_both_classes(labels))
    entities_by_hash = classifier.feature_store.load_entities([image.content_hash for image in images])
    entities_by_image = [entities_by_hash.get(image.content_hash, []) for image in images]
    checkpoint_path = get_finetuning_path(context.paths, spec, FinetuningFile.CHECKPOINT)
    return _EpochJob(
        encoder_config=classifier.extractor.config,
        head=classifier.head,
        config=_create_finetune_config(spec),
        images=images,
        entity_scores=compute_entity_scores(entities_by_image, classifier.extractor.entity_columns),
        labels=labels,
        is_validation=is_validation,
        checkpoint=checkpoint_path.read_bytes() if checkpoint_path.exists() else None,
    )


def _create_finetune_config(spec: ModelSpec) -> FinetuneConfig:
    settings = spec.finetune_settings
    assert settings
    config = FinetuneConfig(
        scope=settings["scope"],
        block_count=settings["blocks"],
        learning_rate=settings["learning_rate"],
        head_learning_rate=HEAD_LEARNING_RATE,
        batch_size=settings["batch_size"],
        max_epochs=settings["epochs"],
        patience=settings["patience"],
        seed=spec.seed,
    )
    if spec.is_cnn:
        return replace(config, scope="all", learning_rate=CNN_LEARNING_RATE_FACTOR * config.learning_rate)
    return config


def _create_initial_state(context: WorkspaceContext, classifier: Classifier, spec: ModelSpec) -> dict[str, Tensor]:
    """Fixes the images and the initial head. Unless on a CNN, it is fitted: that distorts the encoder least."""
    with context.database.read_transaction() as session:
        pool_images = list_labeled_images(session, Split.POOL)
    images = [image for image in pool_images if _get_split_key(image) >= HOLDOUT_FRACTION]
    if not spec.is_cnn:
        images = classifier.feature_store.ensure_cached(images)
    validation_mask = [_get_split_key(image) < HOLDOUT_FRACTION + VALIDATION_FRACTION for image in images]
    if all(validation_mask) or not any(validation_mask):
        raise HitlError("There are too few labelled pool images to fine-tune on. Label a few hundred first.")
    if not spec.is_cnn:
        train_images = [
            image for image, is_validation in zip(images, validation_mask, strict=True) if not is_validation
        ]
        classifier = fit_classifier(context, classifier, spec, train_images)
    return classifier.head.to_tensors() | {
        _IMAGE_IDS_KEY: torch.tensor([image.id for image in images]),
        _VALIDATION_MASK_KEY: torch.tensor(validation_mask),
    }


def _get_split_key(image: Image) -> float:
    """Returns a constant in [0, 1) for each duplicate group, so that no run is fine-tuned on a held-out image."""
    return hash_to_coarse_uniform(image.duplicate_group)
