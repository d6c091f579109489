"""The GPU code paths, on a fake device that computes on the CPU and raises where CUDA or MPS would."""

from functools import cache

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from hitl import Workspace
from hitl.inference.encoder_loading import load_encoder
from tests.helpers import write_coco, write_square_images
from training.common.hardware import select_device

GPU = torch.device("mps")
CPU = torch.device("cpu")
UNCHECKED_FUNCTIONS = ("device", "_parse_to", "data", "_has_compatible_shallow_copy_type", "copy_", "untyped_storage")


def is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "is_on_gpu", False)


def set_location(tensor, on_gpu):
    if on_gpu and tensor.dtype == torch.float64:
        raise TypeError("MPS has no float64.")
    tensor.untyped_storage().is_on_gpu = on_gpu


def is_device(value):
    return isinstance(value, torch.device | str) and str(value) in ("cpu", "mps")


def check_all_on_gpu(function_name, tensors):
    """Scalars and index tensors may be on the CPU."""
    for position, tensor in enumerate(tensors):
        is_index = function_name.endswith("etitem__") and position > 0 and not tensor.is_floating_point()
        if tensor.ndim and not is_on_gpu(tensor) and not is_index:
            raise RuntimeError(f"{function_name} got tensors on two devices.")


class FakeGpuMode(TorchFunctionMode):
    """A tensor is on the fake GPU if its storage is marked."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        name = getattr(function, "__name__", "")
        if name in ("__get__", "__set__"):
            name = function.__self__.__name__
        leaves = tree_leaves((arguments, options))
        tensors = list(filter(torch.is_tensor, leaves))
        devices = list(filter(is_device, leaves))
        has_gpu_input = any(map(is_on_gpu, tensors))
        if name == "device" and has_gpu_input:
            return GPU
        if name in UNCHECKED_FUNCTIONS:
            return function(*arguments, **options)
        if has_gpu_input and name in ("numpy", "__array__"):
            raise TypeError("A GPU tensor must be copied to the CPU first.")
        if name == "to" and len(tensors) == 2:
            devices = [GPU if is_on_gpu(tensors[1]) else CPU]
        elif has_gpu_input:
            check_all_on_gpu(name, tensors)
        arguments, options = tree_map(lambda value: CPU if is_device(value) else value, (arguments, options))
        result = function(*arguments, **options)
        has_gpu_output = torch.device(devices[0]).type == GPU.type if devices else has_gpu_input and name != "cpu"
        if name in ("to", "cpu", "as_tensor") and has_gpu_output != has_gpu_input:
            result = result.clone()
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            set_location(tensor, has_gpu_output)
        return result


@pytest.fixture(autouse=True)
def fake_gpu(monkeypatch):
    # torch relies on these functions being cached, as the real ones are.
    monkeypatch.setattr(torch.backends.mps, "is_available", cache(lambda: True))
    monkeypatch.setattr(torch.cuda, "is_available", cache(lambda: False))
    load_encoder.cache_clear()
    assert select_device("auto") == GPU
    with FakeGpuMode():
        yield
    load_encoder.cache_clear()


def test_fake_gpu_raises_where_real_one_would():
    tensor = torch.ones(2, device=GPU)
    for operation in (
        tensor.numpy,
        tensor.double,
        lambda: tensor + torch.ones(2),
        lambda: torch.ones(2)[tensor.long()],
    ):
        with pytest.raises((TypeError, RuntimeError)):
            operation()
    assert (tensor[torch.tensor([0])] + torch.tensor(1)).cpu().numpy() == [2]


def test_training_saliency_and_finetuning_run_on_gpu(tmp_path, small_encoder, open_synchronizer, monkeypatch):
    monkeypatch.setenv("HITL_MODEL__ENCODER", str(small_encoder))
    monkeypatch.setenv("HITL_FINETUNE__EPOCHS", "2")
    write_square_images(tmp_path / "in", 120)
    images = [{"file_name": f"{seed}.png", "split": "test" if seed < 20 else "pool"} for seed in range(100)]
    boxes = [(f"{seed}.png", "square", [0, 0, 32, 32]) for seed in range(1, 100, 2)]
    label_file = write_coco(tmp_path / "in" / "labels.json", ["square"], images, boxes)
    workspace = Workspace.open_or_init(tmp_path / "workspace", label_file)
    workspace.add(label_file, tmp_path / "in")
    assert workspace.train().map > 0.9
    with open_synchronizer(workspace):
        assert workspace.round().chosen["quick_check"]
    assert next(workspace.scan(tmp_path / "in" / "1.png", risk="pr_cnn")).found == ["square"]
    for method in ("fast", "grad_cam", "integrated_gradients", "smoothgrad", "occlusion"):
        (explanation,) = workspace.explain(tmp_path / "in" / "1.png", out=tmp_path / "maps", method=method)
        assert np.ptp(np.load(explanation.map)) > 0
    assert workspace.train("finetune").map > 0.9
    svm_result = workspace.train("svm", backbone="resnet18.a1_in1k", size=96)
    assert svm_result.images == 80
    assert svm_result.map > 0.9


def test_ocr_and_redaction_run_on_gpu(workspace, photo_directory, tmp_path):
    attributes = ["signature", "phone_number"]
    (result,) = workspace.redact(photo_directory / "002.jpg", out=tmp_path / "redacted", attributes=attributes)
    assert "phone_number" in {region.attribute for region in result.regions}
