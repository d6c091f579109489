import pytest
import torch
from torch.nn.functional import cosine_similarity, normalize

from training.features.cache import DamagedShardError, FeatureCache
from training.features.quantization import QuantizedFeatures
from training.features.shard_stores import LocalShardStore, RemoteShardStore
from training.features.types import Features


def make_features(image_count):
    vectors = normalize(torch.randn(image_count, 257, 768, generator=torch.Generator().manual_seed(0)), dim=2)
    return Features(vectors[:, 1:], vectors[:, 0])


def make_quantized_features(image_count):
    return QuantizedFeatures.from_features(make_features(image_count))


def open_cache(directory):
    return FeatureCache(LocalShardStore(directory))


def test_dequantize_approximates_original_patches():
    original = make_features(3)
    restored = QuantizedFeatures.from_features(original).dequantize("cpu")
    assert cosine_similarity(restored.patches, original.patches, dim=2).min() > 0.99


def test_quantization_is_independent_of_batch():
    features = make_features(3)
    batched = QuantizedFeatures.from_features(features).select_rows(slice(1))
    single = QuantizedFeatures.from_features(Features(features.patches[:1], features.pooled[:1]))
    torch.testing.assert_close(single.to_tensors(), batched.to_tensors(), rtol=0, atol=0)


def test_load_returns_rows_in_requested_order_across_shards(tmp_path):
    features = make_quantized_features(4)
    open_cache(tmp_path).add("ab", features.select_rows(slice(0, 2)))
    open_cache(tmp_path).add("cd", features.select_rows(slice(2, 4)))
    assert torch.equal(open_cache(tmp_path).load("dac").codes, features.codes[[3, 0, 2]])
    assert torch.equal(open_cache(tmp_path).load_pooled("dac"), features.pooled[[3, 0, 2]])


def test_add_uses_less_than_110_kilobytes_per_image(tmp_path):
    open_cache(tmp_path).add("ab", make_quantized_features(2))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 2 * 110_000


def test_erase_removes_image_bytes_from_disk(tmp_path):
    features = make_quantized_features(2)
    cache = open_cache(tmp_path)
    cache.add("ab", features)
    cache.erase({"a"})
    assert "a" not in cache
    assert torch.equal(cache.load("b").codes, features.codes[1:])
    assert not any(features.codes[0, 0].numpy().tobytes() in path.read_bytes() for path in tmp_path.iterdir())


def test_truncated_shard_counts_as_missing(tmp_path):
    open_cache(tmp_path).add("a", make_quantized_features(1))
    (shard,) = tmp_path.iterdir()
    shard.write_bytes(shard.read_bytes()[:5000])
    assert "a" not in open_cache(tmp_path)


def test_download_during_erasure_leaves_no_local_shard(tmp_path, monkeypatch):
    url = f"file://{tmp_path}/remote"
    (tmp_path / "remote").mkdir()
    FeatureCache(RemoteShardStore(tmp_path / "writer", url, 1e9)).add("a", make_quantized_features(1))
    (remote_shard,) = (tmp_path / "remote").iterdir()
    store = RemoteShardStore(tmp_path / "reader", url, 1e9)

    def download_then_erase(source, target):
        remote_shard.rename(target)

    monkeypatch.setattr(store._filesystem, "get_file", download_then_erase)
    with pytest.raises(DamagedShardError):
        FeatureCache(store).load("a")
    assert not list((tmp_path / "reader").iterdir())
