from dataclasses import replace

import numpy as np
import pytest
import torch

from training.common.entities import BUILT_IN_ENTITY_TYPES
from training.common.errors import TrainingError
from training.common.preprocessing import resize_to_batch
from training.common.serialization import save_tensors
from training.encoders.siglip import SiglipEncoder
from training.heads.linear import LinearHead
from training.trainers.finetuning import FinetuneConfig, Finetuner

CPU = torch.device("cpu")
CONFIG = FinetuneConfig(
    scope="last_blocks",
    block_count=1,
    learning_rate=1e-3,
    head_learning_rate=0.1,
    batch_size=8,
    max_epochs=3,
    patience=2,
    seed=0,
)
LABELS = np.array([[row % 2] for row in range(32)], np.int8)
TRAIN_ROWS = np.arange(24)
VALIDATION_ROWS = np.arange(24, 32)


def load_batch(rows):
    """Positives are bright, and negatives are dark."""
    images = [np.full((32, 32, 3), 40 + 150 * (row % 2) + row, np.uint8) for row in rows]
    return images, np.zeros((len(rows), len(BUILT_IN_ENTITY_TYPES)), np.float32)


@pytest.fixture
def make_encoder(small_encoder, tmp_path):
    return lambda weights_path=None: SiglipEncoder(str(small_encoder), CPU, tmp_path, weights_path)


@pytest.fixture
def make_finetuner(make_encoder):
    def build_finetuner(checkpoint=None, **overrides):
        backbone = make_encoder().load_pretrained_backbone()
        return Finetuner(backbone, LinearHead(1, 32), replace(CONFIG, **overrides), CPU, checkpoint)

    return build_finetuner


def run_epoch(finetuner, labels=LABELS):
    finetuner.run_epoch(load_batch, labels, TRAIN_ROWS, VALIDATION_ROWS, lambda image_count: None)


def run_to_completion(finetuner, labels=LABELS):
    while not finetuner.is_finished:
        run_epoch(finetuner, labels)
    return finetuner


def limit_memory(finetuner, max_image_count):
    def check_batch_size(module, inputs):
        if len(inputs[0]) > max_image_count:
            raise torch.OutOfMemoryError

    finetuner._backbone.register_forward_pre_hook(check_batch_size)
    return finetuner


@pytest.mark.parametrize(
    ("scope", "is_trained"),
    [
        ("last_blocks", lambda name: "layers.1." in name),
        ("adapters", lambda name: "layers." in name and name.endswith(".weight") and "norm" not in name),
        ("all", lambda name: True),
    ],
)
def test_best_weights_match_scope_and_reproduce_finetuned_model(
    make_finetuner, make_encoder, tmp_path, scope, is_trained
):
    finetuner = run_to_completion(make_finetuner(scope=scope))
    weights, head_tensors = finetuner.extract_best_weights()
    assert set(weights) == set(filter(is_trained, make_encoder().load_pretrained_backbone().state_dict()))

    save_tensors(tmp_path / "finetuned", weights)
    images, _ = load_batch(VALIDATION_ROWS)
    before = make_encoder().encode(images)
    after = make_encoder(tmp_path / "finetuned").encode(images)
    _, expected_pooled = finetuner._backbone(resize_to_batch(images, 32, CPU))
    assert after.pooled == pytest.approx(expected_pooled.detach(), abs=0.05)
    assert (after.pooled - before.pooled).abs().max() > 0.05
    logits = LinearHead.from_tensors(head_tensors)(*after.head_inputs)[:, 0]
    assert logits[1::2].min() > logits[::2].max()


@pytest.mark.parametrize("scope", ["last_blocks", "adapters"])
def test_resuming_after_every_epoch_equals_uninterrupted_run(make_finetuner, scope):
    resumed = make_finetuner(scope=scope)
    while not resumed.is_finished:
        run_epoch(resumed)
        resumed = make_finetuner(resumed.serialize_checkpoint(), scope=scope)
    uninterrupted = run_to_completion(make_finetuner(scope=scope))
    torch.testing.assert_close(resumed.extract_best_weights(), uninterrupted.extract_best_weights())


def test_early_stopping_restores_best_weights(make_finetuner):
    contradictory_labels = LABELS.copy()
    contradictory_labels[TRAIN_ROWS] = 1
    contradictory_labels[VALIDATION_ROWS] = 0
    finetuner = run_to_completion(make_finetuner(max_epochs=50), contradictory_labels)
    assert finetuner.state.epoch == 2
    assert finetuner.state.best_epoch == 0
    _, head_tensors = finetuner.extract_best_weights()
    assert not head_tensors["weight"].any()


def test_out_of_memory_halves_micro_batch_and_reaches_same_loss(make_finetuner):
    limited = run_to_completion(limit_memory(make_finetuner(), max_image_count=3))
    unlimited = run_to_completion(make_finetuner())
    assert limited.state.micro_batch_size == 2
    assert unlimited.state.micro_batch_size == 8
    assert limited.state.best_loss == pytest.approx(unlimited.state.best_loss, rel=0.1)


def test_out_of_memory_on_one_image_raises(make_finetuner):
    with pytest.raises(TrainingError, match="does not fit"):
        run_epoch(limit_memory(make_finetuner(), max_image_count=0))
