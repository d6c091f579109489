"""Joint training of an encoder and a head, one resumable epoch at a time."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import ceil
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from training.common.errors import TrainingError
from training.common.hardware import get_fast_dtype
from training.common.preprocessing import resize_to_batch
from training.common.types import UNKNOWN, IndexArray, Labels, Pixels
from training.encoders.base import VisionBackbone
from training.heads.base import ClassifierHead
from training.trainers.checkpoint import Checkpoint, TrainerState
from training.trainers.lora import add_lora_adapters, merge_lora_adapters

ImageBatch = tuple[list[Pixels], NDArray[np.float32]]  # images, and their (images, entity types) scores
BatchLoader = Callable[[IndexArray], ImageBatch]
FinetuneScope = Literal["last_blocks", "adapters", "all"]


@dataclass(frozen=True)
class FinetuneConfig:
    scope: FinetuneScope
    block_count: int  # for the scope "last_blocks"
    learning_rate: float
    head_learning_rate: float
    batch_size: int
    max_epochs: int
    patience: int  # early stopping: epochs without a lower validation loss
    seed: int


class Finetuner:
    """Resumes from `checkpoint` if there is one.

    Batch normalization statistics stay frozen, so the result does not depend on the micro-batch size. In a torch
    process group, each process takes a slice of every batch, and all end with the same weights.
    """

    def __init__(
        self,
        backbone: VisionBackbone,
        head: ClassifierHead,
        config: FinetuneConfig,
        device: torch.device,
        checkpoint: bytes | None = None,
    ) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(config.seed)
            _unfreeze_backbone(backbone, config)
        self._backbone = backbone.to(device).eval()
        self._head = head.requires_grad_(True).to(device).eval()
        self._config = config
        self._device = device

        # The keys and the order of these parameters are part of the checkpoint format.
        backbone_parameters = {f"vision.{name}": value for name, value in _get_trainable_parameters(backbone).items()}
        head_parameters = {f"head.{head.STORED_NAMES[name]}": value for name, value in head.named_parameters()}
        self._parameters = backbone_parameters | head_parameters
        groups = [{"params": [value], "lr": config.learning_rate} for value in backbone_parameters.values()]
        groups += [{"params": [value], "lr": config.head_learning_rate} for value in head_parameters.values()]
        self._optimizer = torch.optim.Adam(groups, fused=True)

        self._autocast_dtype = get_fast_dtype(device)
        if device.type == "cuda" and self._autocast_dtype == torch.float32:
            self._autocast_dtype = torch.float16  # its small gradients need loss scaling
        self._scaler = torch.GradScaler(device.type, init_scale=1024, enabled=self._autocast_dtype == torch.float16)

        self._best_weights = self._copy_weights()
        self.state = TrainerState(micro_batch_size=config.batch_size)
        if checkpoint:
            self._restore_checkpoint(Checkpoint.from_bytes(checkpoint))

    @property
    def is_finished(self) -> bool:
        epochs_since_best = self.state.epoch - self.state.best_epoch
        return self.state.epoch >= self._config.max_epochs or epochs_since_best >= self._config.patience

    def run_epoch(
        self,
        load_batch: BatchLoader,
        labels: Labels,
        train_rows: IndexArray,
        validation_rows: IndexArray,
        advance: Callable[[int], None],
    ) -> None:
        """Trains for one epoch, and records the weights if the validation loss is the lowest so far.

        Args:
            load_batch: Loads rows of `labels`, in a background thread. It may set an unreadable image's row to UNKNOWN.
            advance: Called with the image count of each completed batch.
        """
        state = self.state
        if state.epoch == 0:
            state.best_loss = self._compute_validation_loss(load_batch, labels, validation_rows)
        shuffled_rows = np.random.default_rng([self._config.seed, state.epoch]).permutation(train_rows)
        for rows, batch, global_batch_size in _iter_batches(load_batch, shuffled_rows, self._config.batch_size):
            self._run_batch(batch, labels[rows], loss_divisor=global_batch_size, is_training=True)
            self._update_weights()
            advance(global_batch_size)
        state.epoch += 1
        loss = self._compute_validation_loss(load_batch, labels, validation_rows)
        if loss < state.best_loss:
            state.best_epoch = state.epoch
            state.best_loss = loss
            self._best_weights = self._copy_weights()

    def extract_best_weights(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Returns the best epoch's trained backbone weights, with adapters merged, and its head's stored tensors.

        Training cannot continue afterwards.
        """
        self._load_weights(self._best_weights)
        merge_lora_adapters(self._backbone)
        return _get_trainable_parameters(self._backbone), self._head.to_tensors()

    def serialize_checkpoint(self) -> bytes:
        optimizer_state = self._optimizer.state_dict()["state"]
        return Checkpoint(self.state, self._parameters, self._best_weights, optimizer_state).to_bytes()

    def _restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.state = checkpoint.state
        self._load_weights(checkpoint.weights)
        self._best_weights = dict(checkpoint.best_weights)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": checkpoint.optimizer_state})

    def _update_weights(self) -> None:
        if distributed.is_initialized():
            # A process's slice may be empty, or be retried after running out of memory. DistributedDataParallel would
            # therefore need `no_sync` and an extra backward pass, and could not overlap reduction with computation.
            for parameter in self._parameters.values():
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                distributed.all_reduce(parameter.grad)
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._parameters.values(), 1.0)
        self._scaler.step(self._optimizer)
        self._scaler.update()

    def _compute_validation_loss(self, load_batch: BatchLoader, labels: Labels, rows: IndexArray) -> float:
        local_loss = sum(
            self._run_batch(batch, labels[batch_rows], loss_divisor=1, is_training=False)
            for batch_rows, batch, _ in _iter_batches(load_batch, rows, self._config.batch_size)
        )
        total_loss = torch.tensor(local_loss, dtype=torch.float32, device=self._device)
        if distributed.is_initialized():
            distributed.all_reduce(total_loss)
        return float(total_loss)

    def _run_batch(self, batch: ImageBatch, labels: Labels, loss_divisor: int, is_training: bool) -> float:
        """Returns the loss, and sets the gradients if `is_training`. Out of memory, it halves the micro-batch size."""
        images, entity_scores = batch
        while True:
            self._optimizer.zero_grad()
            size = self.state.micro_batch_size
            slices = [slice(start, start + size) for start in range(0, len(labels), size)]
            try:
                return sum(
                    self._run_micro_batch((images[rows], entity_scores[rows]), labels[rows], loss_divisor, is_training)
                    for rows in slices
                )
            except torch.OutOfMemoryError:
                if size == 1:
                    raise TrainingError("One image does not fit the device's memory. Fine-tune fewer blocks.") from None
            self.state.micro_batch_size = size // 2
            torch.cuda.empty_cache()

    def _run_micro_batch(self, batch: ImageBatch, labels: Labels, loss_divisor: int, is_training: bool) -> float:
        images, entity_scores = batch
        targets = torch.from_numpy(labels).to(self._device)
        with torch.set_grad_enabled(is_training):
            with torch.autocast(self._device.type, self._autocast_dtype, enabled=self._autocast_dtype != torch.float32):
                patches, pooled = self._backbone(resize_to_batch(images, self._backbone.input_size, self._device))
            logits = self._head(patches, pooled, torch.from_numpy(entity_scores).to(self._device))
            losses = binary_cross_entropy_with_logits(logits, (targets == 1).float(), reduction="none")
            loss = (losses * (targets != UNKNOWN)).sum() / loss_divisor
        if is_training:
            self._scaler.scale(loss).backward()
        return float(loss.detach())

    def _copy_weights(self) -> dict[str, Tensor]:
        return {name: parameter.detach().to("cpu", copy=True) for name, parameter in self._parameters.items()}

    @torch.no_grad()
    def _load_weights(self, weights: Mapping[str, Tensor]) -> None:
        for name, parameter in self._parameters.items():
            parameter.copy_(weights[name])


def _iter_batches(
    load_batch: BatchLoader, rows: IndexArray, batch_size: int
) -> Iterator[tuple[IndexArray, ImageBatch, int]]:
    """Yields this process's rows of each batch, their data, and the batch's size over all processes.

    A thread prefetches the next batch. A DataLoader prefetches only in subprocesses, which import `__main__` again, and
    so fail in a user's script that has no `__name__` guard.
    """
    global_batches = np.array_split(rows, ceil(len(rows) / batch_size))
    local_batches = global_batches
    if distributed.is_initialized():
        local_batches = [batch[distributed.get_rank() :: distributed.get_world_size()] for batch in global_batches]
    with ThreadPoolExecutor(1) as executor:
        next_batch = executor.submit(load_batch, local_batches[0])
        for index, local_rows in enumerate(local_batches):
            batch = next_batch.result()
            if index + 1 < len(local_batches):
                next_batch = executor.submit(load_batch, local_batches[index + 1])
            yield local_rows, batch, len(global_batches[index])


def _get_trainable_parameters(module: nn.Module) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def _unfreeze_backbone(backbone: VisionBackbone, config: FinetuneConfig) -> None:
    backbone.requires_grad_(config.scope == "all")
    if config.scope == "last_blocks":
        for block in backbone.blocks[-config.block_count :]:
            block.requires_grad_(True)
    elif config.scope == "adapters":
        for block in backbone.blocks:
            add_lora_adapters(block)
