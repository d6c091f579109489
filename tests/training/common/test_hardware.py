import torch

from training.common.hardware import select_precision


def test_select_precision_keeps_explicit_precision():
    assert select_precision("float32", torch.device("cpu")) == "float32"
