"""The default recipe, a patch head on the configured encoder, and its variant with a fine-tuned encoder."""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError
from hitl.core.progress import show_progress
from hitl.inference.classifier import BATCH_SIZE, Classifier
from hitl.inference.classifier_factory import create_zero_shot_classifier
from hitl.inference.model_spec import ModelSpec, create_default_spec, create_finetune_spec
from hitl.modeling.recipes.base import HeadFit, RecipeOptions
from hitl.modeling.training_set import TrainingSet
from training.common.hashing import hash_to_uint32
from training.common.types import Labels
from training.evaluation.class_balance import is_one_sided, mask_attributes
from training.evaluation.folds import FOLD_COUNT
from training.heads.patch import PatchHead
from training.trainers.patch_head import fit_patch_head


class PatchRecipe:
    def create_spec(self, context: WorkspaceContext, options: RecipeOptions) -> ModelSpec:
        _reject_backbone_options(options)
        return create_default_spec(context, options.seed)

    def build_classifier(self, context: WorkspaceContext, spec: ModelSpec) -> Classifier:
        return create_zero_shot_classifier(context, spec)

    def fit_head(
        self, context: WorkspaceContext, spec: ModelSpec, classifier: Classifier, training_set: TrainingSet
    ) -> HeadFit:
        """Trains on as many images as `model.memory_gb` holds. The others are scored, and calibrate the head too."""
        assert isinstance(classifier.head, PatchHead)
        labels = training_set.labels
        content_hashes = training_set.content_hashes
        one_sided = is_one_sided(labels)
        bytes_per_image = classifier.load_head_inputs(content_hashes[:1]).byte_count
        max_image_count = int(1e9 * context.settings.model.memory_gb / bytes_per_image)
        rows = sample_within_memory_limit(labels, training_set.duplicate_groups, max_image_count)
        index_by_row = {row: index for index, row in enumerate(rows)}
        sampled_boxes = {
            (index_by_row[row], column): boxes
            for (row, column), boxes in training_set.boxes.items()
            if row in index_by_row
        }
        with show_progress("Training", FOLD_COUNT + 1) as advance:
            result = fit_patch_head(
                classifier.head,
                lambda indices: classifier.load_head_inputs([content_hashes[rows[index]] for index in indices]),
                labels[rows],
                sampled_boxes,
                [training_set.duplicate_groups[row] for row in rows],
                spec.seed,
                advance,
                one_sided,
            )
        logits = np.empty(labels.shape, np.float32)
        logits[rows] = result.out_of_fold_logits
        unsampled_rows = [row for row in range(len(labels)) if row not in index_by_row]
        for batch in batched(unsampled_rows, BATCH_SIZE):
            features = classifier.feature_store.load_features([content_hashes[row] for row in batch])
            logits[list(batch)] = result.head(*features.head_inputs).cpu().numpy()
        calibration = training_set.fit_calibration(logits, mask_attributes(labels, one_sided), result.noise_rate)
        return HeadFit(result.head, logits, calibration, labels)


class FinetuneRecipe(PatchRecipe):
    def create_spec(self, context: WorkspaceContext, options: RecipeOptions) -> ModelSpec:
        _reject_backbone_options(options)
        return create_finetune_spec(context, options.seed)


def sample_within_memory_limit(labels: Labels, duplicate_groups: Sequence[str], max_image_count: int) -> list[int]:
    """Returns sorted rows, at least one for each fold. Images with rare attributes are likelier to be drawn."""
    is_positive = labels == 1
    sampling_weights = 1 / len(labels) + is_positive @ (1 / is_positive.sum(0).clip(1))
    uniform_keys = np.array([hash_to_uint32(group) for group in duplicate_groups])
    order = np.argsort(uniform_keys / sampling_weights, kind="stable")
    return sorted(order[: max(FOLD_COUNT, max_image_count)].tolist())


def _reject_backbone_options(options: RecipeOptions) -> None:
    if options.backbone or options.input_size:
        raise HitlError("backbone and size apply to the recipes svm and cnn. The others use model.encoder.")
