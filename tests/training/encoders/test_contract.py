"""The contracts of `ImageEncoder` and `TextEncoder`, for every built-in encoder and an example plug-in."""

from math import isqrt

import numpy as np
import pytest
import torch
from torch import nn
from torchvision import models

from training.encoders.base import BaseImageEncoder, ImageEncoder, TextEncoder, VisionBackbone, get_model_key
from training.encoders.cnn import CnnEncoder
from training.encoders.external import ExternalModel, ExternalModelEncoder
from training.encoders.siglip import SiglipEncoder
from training.features.quantization import QuantizedFeatures

CPU = torch.device("cpu")
EXTERNAL_MODEL_SOURCE = """
import torch
from torchvision.transforms.functional import to_tensor

def load_model():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 3))
    return module, lambda image: to_tensor(image.resize((4, 4))), ["face", "hat", "plate"]
"""


class PatchEmbeddingBackbone(VisionBackbone):
    def __init__(self):
        super().__init__()
        self.projection = nn.Conv2d(3, 6, kernel_size=8, stride=8)
        self.input_size = 32
        self.blocks = [self.projection]

    def forward(self, pixels):
        patches = self.projection(pixels.to(self.dtype)).flatten(2).mT.float()
        return patches, patches.mean(1)


class PluginEncoder(BaseImageEncoder):
    def __init__(self, model_name, device, cache_directory, finetuned_weights_path, precision):
        super().__init__(model_name, device, finetuned_weights_path)

    def load_pretrained_backbone(self):
        torch.manual_seed(0)
        return PatchEmbeddingBackbone()


@pytest.fixture(params=["siglip", "cnn", "external", "plugin"])
def encoder(request, small_encoder, tmp_path, monkeypatch):
    if request.param == "cnn":
        monkeypatch.setattr(models, "get_model", lambda name, weights: models.squeezenet1_1())  # no download
        return CnnEncoder("torchvision/squeezenet1_1", 64, CPU)
    if request.param == "external":
        (tmp_path / "model.py").write_text(EXTERNAL_MODEL_SOURCE)
        source = f"{tmp_path}/model.py:load_model"
        return ExternalModelEncoder(source, ExternalModel.load(source).fingerprint, CPU)
    encoder_class = SiglipEncoder if request.param == "siglip" else PluginEncoder
    return encoder_class(str(small_encoder), CPU, tmp_path, None, "auto")


def test_encoder_satisfies_image_encoder_contract(encoder):
    assert isinstance(encoder, ImageEncoder)
    assert isinstance(encoder, TextEncoder) == isinstance(encoder, SiglipEncoder)
    assert encoder.cache_key == f"{encoder.model_key}-{encoder.variant_key}"
    encoder.check_loadable()

    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=(height, 40, 3), dtype=np.uint8) for height in (20, 40, 90)]
    features = encoder.encode(images)
    image_count, patch_count, width = features.patches.shape
    assert image_count == len(images)
    assert isqrt(patch_count) ** 2 == patch_count
    assert features.pooled.shape == (image_count, width)
    assert features.patches.dtype == features.pooled.dtype == torch.float32
    assert QuantizedFeatures.from_features(features).dequantize(CPU).patches.shape == features.patches.shape
    assert encoder.warm_up().pooled.shape == (1, width)
    torch.testing.assert_close(encoder.encode(images[1:2]).pooled, features.pooled[1:2], rtol=0.02, atol=0.01)


@pytest.mark.parametrize("encoder", ["siglip"], indirect=True)
def test_encoder_satisfies_text_encoder_contract(encoder, tmp_path):
    groups = [["a face"], ["a hat", "a cap"]]
    uncached_embeddings = encoder.load_text_embedder()(groups)
    assert not list(tmp_path.rglob("*.safetensors"))
    assert uncached_embeddings.shape == (2, encoder.warm_up().pooled.shape[1])
    assert float(uncached_embeddings[0].norm()) == pytest.approx(1)
    torch.testing.assert_close(encoder.embed_texts(groups), uncached_embeddings)


def test_plugin_model_key_extends_built_in_key_of_same_model(small_encoder, tmp_path):
    arguments = (str(small_encoder), CPU, tmp_path, tmp_path / "finetuned.safetensors", "auto")
    built_in_key = get_model_key(str(small_encoder), "finetuned.safetensors")
    assert SiglipEncoder(*arguments).model_key == built_in_key
    assert PluginEncoder(*arguments).model_key != built_in_key
    assert PluginEncoder(*arguments).model_key.startswith(built_in_key)
