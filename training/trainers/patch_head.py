"""Cross-validated training of the patch head on partial, possibly noisy labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from training.common.types import UNKNOWN, BoolArray, IndexArray, Labels, Scores
from training.evaluation.calibration import estimate_label_noise
from training.evaluation.class_balance import MAX_CLASS_RATIO, has_both_classes, is_one_sided
from training.evaluation.folds import split_into_folds
from training.evaluation.metrics import compute_average_precisions, compute_nan_mean
from training.heads.inputs import HeadInputs
from training.heads.patch import PatchHead
from training.trainers.patch_batches import BoxesByLabel, TrainingBatch, build_training_batch, count_exact_columns
from training.trainers.patch_objective import optimize_head

CHUNK_SIZE = 32  # images per batch
MAX_ROBUST_MAP_DROP = 0.02  # the noise-robust loss is rejected if it lowers the out-of-fold mAP by more


@dataclass(frozen=True)
class FitResult:
    """`out_of_fold_logits` has each image's logits from a head that was trained on no image of its group."""

    head: PatchHead
    out_of_fold_logits: Scores
    noise_rate: float


@dataclass(frozen=True)
class _Chunk:
    fold: int
    rows: IndexArray
    inputs: HeadInputs
    batch: TrainingBatch


def fit_patch_head(
    initial_head: PatchHead,
    load_inputs: Callable[[Sequence[int]], HeadInputs],
    labels: Labels,
    boxes: BoxesByLabel,
    groups: Sequence[str],
    seed: int = 0,
    advance: Callable[[int], None] = lambda step_count: None,
    one_sided: BoolArray | None = None,
) -> FitResult:
    """Fits a copy of `initial_head`, with a noise-robust loss if some labels appear to be wrong.

    Args:
        load_inputs: Returns the inputs for rows of `labels`.
        boxes: Restrict the patches that a positive label trains.
        groups: Each row's group key. A group's rows share a fold.
        advance: Called with 1 after each fold's fit.
        one_sided: The attributes that keep the mean logit of `initial_head`. Defaults to those whose `labels` are
            one-sided; pass it if `labels` are a biased sample.
    """
    exact_column_counts = count_exact_columns(labels)
    chunks = []
    for fold, fold_rows in enumerate(split_into_folds(groups, seed)):
        sorted_rows = fold_rows[np.argsort(exact_column_counts[fold_rows], kind="stable")]  # minimizes padding
        for rows in np.array_split(sorted_rows, ceil(len(sorted_rows) / CHUNK_SIZE)):
            inputs = load_inputs(rows.tolist())
            chunks.append(_Chunk(fold, rows, inputs, build_training_batch(initial_head, inputs, rows, labels, boxes)))
    trainer = _CrossValidator(initial_head, chunks, labels, is_one_sided(labels) if one_sided is None else one_sided)

    logits = trainer.compute_out_of_fold_logits(0, advance)
    noise_rate = estimate_label_noise(labels, trainer.initial_logits, logits)
    if noise_rate:
        # Poor prompts also make labels appear wrong, and in that case the robust loss lowers the accuracy.
        robust_logits = trainer.compute_out_of_fold_logits(noise_rate, advance)
        gains = compute_average_precisions(labels, robust_logits) - compute_average_precisions(labels, logits)
        map_gain = compute_nan_mean(gains)
        if map_gain is not None and map_gain < -MAX_ROBUST_MAP_DROP:
            noise_rate = 0.0
        else:
            logits = robust_logits
    return FitResult(trainer.fit_head(noise_rate), logits, noise_rate)


class _CrossValidator:
    def __init__(self, initial_head: PatchHead, chunks: list[_Chunk], labels: Labels, one_sided: BoolArray) -> None:
        self._initial_head = initial_head
        self._chunks = chunks
        self._labels = labels
        self._one_sided = one_sided
        self.initial_logits = self._compute_logits(initial_head)

    def fit_head(self, noise_rate: float, excluded_fold: int | None = None) -> PatchHead:
        batches = [chunk.batch for chunk in self._chunks if chunk.fold != excluded_fold]
        head = optimize_head(self._initial_head, batches, noise_rate)
        if self._one_sided.any():
            training_labels = self._labels.copy()
            for chunk in self._chunks:
                if chunk.fold == excluded_fold:
                    training_labels[chunk.rows] = UNKNOWN
            self._constrain_one_sided(head, training_labels)
        return head

    def compute_out_of_fold_logits(self, noise_rate: float, advance: Callable[[int], None]) -> Scores:
        logits = np.zeros(self._labels.shape, np.float32)
        for fold in sorted({chunk.fold for chunk in self._chunks}):
            head = self.fit_head(noise_rate, excluded_fold=fold)
            for chunk in self._chunks:
                if chunk.fold == fold:
                    logits[chunk.rows] = chunk.inputs.compute_logits(head)
            advance(1)
        return logits

    def _compute_logits(self, head: PatchHead) -> Scores:
        logits = np.zeros(self._labels.shape, np.float32)
        for chunk in self._chunks:
            logits[chunk.rows] = chunk.inputs.compute_logits(head)
        return logits

    def _constrain_one_sided(self, head: PatchHead, training_labels: Labels) -> None:
        """Removes from `head` the base rate that it learned for the one-sided attributes.

        With both classes, the bias is shifted until the change from the initial logits has mean zero, with the classes
        weighted MAX_CLASS_RATIO to 1. This preserves the learned ranking. With a single class, the parameters are reset
        to their initial values.
        """
        logit_deltas = self._compute_logits(head) - self.initial_logits
        is_two_class = has_both_classes(training_labels)
        for column in np.flatnonzero(self._one_sided & is_two_class).tolist():
            deltas_by_class = [logit_deltas[training_labels[:, column] == label, column] for label in (0, 1)]
            minority, majority = sorted(deltas_by_class, key=len)
            head.bias[column] -= float(np.average([minority.mean(), majority.mean()], weights=[1, MAX_CLASS_RATIO]))
        for column in np.flatnonzero(self._one_sided & ~is_two_class).tolist():
            for name, parameter in head.named_parameters():
                parameter[column] = self._initial_head.get_parameter(name)[column]
