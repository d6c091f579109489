import numpy as np
import pytest
import torch
from torch import nn

from saliency.attribution import compute_grad_cam


def test_grad_cam_returns_one_map_per_target():
    model = nn.Sequential(nn.Identity(), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    inputs = torch.zeros(1, 2, 4, 4)
    inputs[0, 0, 0, 3] = 1
    inputs[0, 1, 2, 1] = 1
    maps = compute_grad_cam(model, model[0], (inputs,), [0, 1])
    assert [np.unravel_index(saliency_map.argmax(), saliency_map.shape) for saliency_map in maps] == [(0, 3), (2, 1)]


def test_grad_cam_rejects_layer_with_token_layout():
    model = nn.Sequential(nn.Identity(), nn.Flatten())
    with pytest.raises(ValueError, match="channels"):
        compute_grad_cam(model, model[0], (torch.ones(1, 4, 3),), [0])
