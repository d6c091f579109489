import numpy as np
import pytest
import torch
from torchvision import models

from training.encoders.cnn import CnnEncoder


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("model_name", "input_size", "expected_shape"),
    [("alexnet", 224, (36, 256)), ("googlenet", 224, (49, 1024)), ("inception_v3", 256, (36, 2048))],
)
def test_encode_returns_last_feature_map_of_torchvision_model(monkeypatch, model_name, input_size, expected_shape):
    build_model = models.get_model
    options = {} if model_name == "alexnet" else {"init_weights": False}
    monkeypatch.setattr(models, "get_model", lambda name, weights: build_model(name, **options))  # no download
    encoder = CnnEncoder(f"torchvision/{model_name}", input_size, torch.device("cpu"))
    assert encoder.encode([np.zeros((32, 32, 3), np.uint8)] * 2).patches.shape == (2, *expected_shape)
