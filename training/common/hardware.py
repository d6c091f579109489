"""Selection of the compute device and the numeric precision."""

import torch

from training.common.errors import TrainingError


def select_device(name: str) -> torch.device:
    """`name` is a torch device name, or "auto" for the first available of CUDA, MPS and the CPU."""
    device_counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": 1 if torch.backends.mps.is_available() else 0,
        "cpu": 1,
    }
    if name == "auto":
        return torch.device(next(device_type for device_type, count in device_counts.items() if count))
    device = torch.device(name)
    if (device.index or 0) >= device_counts[device.type]:
        raise TrainingError(f"This machine has no device {name}. Set model.device to auto.")
    return device


def get_fast_dtype(device: torch.device) -> torch.dtype:
    """Returns bfloat16 if `device` supports it natively, else float32, which is faster than emulated bfloat16."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bfloat16 else torch.float32


def get_dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def select_precision(name: str, device: torch.device) -> str:
    """Resolves the encoder's precision. "auto" prefers bfloat16 to int8, which is slightly less accurate."""
    has_int8 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    if name == "int8" and not has_int8:
        raise TrainingError("int8 requires an x86 CPU with AVX2. Set model.precision to auto.")
    if name != "auto":
        return name
    if get_fast_dtype(device) == torch.bfloat16:
        return "bfloat16"
    return "int8" if has_int8 else "float32"
