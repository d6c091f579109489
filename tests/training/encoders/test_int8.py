import pytest
import torch

from training.encoders.int8 import Int8Linear


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="int8 requires x86")
def test_int8_linear_tolerates_outliers_and_is_independent_of_batch():
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 64).requires_grad_(False)
    inputs = torch.randn(3, 20, 256)
    inputs[..., 7] *= 60
    inputs[0] *= 1000
    expected = layer(inputs)
    actual = Int8Linear(layer)(inputs)
    assert ((actual - expected).norm(dim=2) / expected.norm(dim=2)).max() < 0.03
    torch.testing.assert_close(Int8Linear(layer)(inputs[1:2]), actual[1:2])
