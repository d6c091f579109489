"""ImageNet CNNs from timm or torchvision, truncated after their last feature map."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.models.feature_extraction import create_feature_extractor, get_graph_node_names
from torchvision.transforms.v2.functional import normalize

from training.common.hardware import get_dtype_name, get_fast_dtype
from training.common.hub import PINNED_REVISIONS, translate_load_errors
from training.encoders.base import BaseImageEncoder, VisionBackbone

TORCHVISION_PREFIX = "torchvision/"  # a model name without this prefix refers to timm

_IMAGENET_MEAN = [0.485, 0.456, 0.406]
_IMAGENET_STD = [0.229, 0.224, 0.225]


class CnnBackbone(VisionBackbone):
    """Patches are the cells of the last feature map, and the pooled vector is their mean."""

    def __init__(self, trunk: nn.Module, input_size: int, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.trunk = trunk
        self.input_size = input_size
        self.blocks = [trunk]
        self._mean = mean
        self._std = std

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        output = self.trunk(normalize(pixels, self._mean, self._std).to(self.dtype))
        feature_map = output["map"] if isinstance(output, dict) else output[-1]
        patches = feature_map.flatten(2).transpose(1, 2).float()
        return patches, patches.mean(1)


class CnnEncoder(BaseImageEncoder):
    def __init__(
        self, model_name: str, input_size: int, device: torch.device, finetuned_weights_path: Path | None = None
    ) -> None:
        super().__init__(model_name, device, finetuned_weights_path, input_size)
        self._input_size = input_size
        self.revision = PINNED_REVISIONS.get(f"timm/{model_name}", "")
        self.precision = get_dtype_name(get_fast_dtype(device))

    def load_pretrained_backbone(self) -> VisionBackbone:
        with translate_load_errors(self.model_name):
            if self.model_name.startswith(TORCHVISION_PREFIX):
                return self._load_from_torchvision()
            return self._load_from_timm()

    def _load_from_torchvision(self) -> VisionBackbone:
        network = models.get_model(self.model_name.removeprefix(TORCHVISION_PREFIX), weights="DEFAULT").eval()
        trunk = _truncate_after_last_feature_map(network, self._input_size)
        return CnnBackbone(trunk, self._input_size, _IMAGENET_MEAN, _IMAGENET_STD)

    def _load_from_timm(self) -> VisionBackbone:
        import timm  # imports huggingface_hub, which must follow training.common.hub

        overlay = {"hf_hub_id": f"timm/{self.model_name}@{self.revision}"} if self.revision else None
        trunk = timm.create_model(
            self.model_name, pretrained=True, pretrained_cfg_overlay=overlay, features_only=True, out_indices=(-1,)
        )
        config = timm.get_pretrained_cfg(self.model_name)
        assert config
        return CnnBackbone(trunk, self._input_size, list(config.mean), list(config.std))


def _truncate_after_last_feature_map(network: nn.Module, input_size: int) -> nn.Module:
    _, node_names = get_graph_node_names(network, suppress_diff_warning=True)
    with torch.no_grad():
        extractor = create_feature_extractor(network, node_names, suppress_diff_warning=True)
        outputs = extractor(torch.zeros(1, 3, input_size, input_size))
    map_names = [name for name, output in outputs.items() if getattr(output, "ndim", 0) == 4 and output.shape[2] > 1]
    trunk: nn.Module = create_feature_extractor(network, {map_names[-1]: "map"}, suppress_diff_warning=True)
    return trunk
