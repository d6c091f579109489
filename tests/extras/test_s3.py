"""Images and features in a bucket, on a local S3 server."""

import shutil
from unittest.mock import Mock

import fsspec
import pytest
from moto.server import ThreadedMotoServer

from connectors.io.files import resolve_path
from connectors.media.images import compute_content_hash
from hitl import HitlError, Workspace
from hitl.datasets.ingestion import ingest_paths
from hitl.storage.tables import SourceFile
from tests.helpers import get_labels, list_rows, make_image
from training.features.shard_stores import RemoteShardStore


@pytest.fixture
def s3(monkeypatch):
    """An fsspec file system with the empty bucket "bucket"."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    host, port = server.get_host_and_port()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{host}:{port}")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "none")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "none")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    filesystem = fsspec.filesystem("s3", use_listings_cache=False)
    filesystem.mkdir("bucket")
    yield filesystem
    filesystem.rm("bucket", recursive=True)
    filesystem.clear_instance_cache()
    server.stop()


def upload_new_image(s3, tmp_path):
    make_image(999).save(tmp_path / "new.png")
    s3.put_file(str(tmp_path / "new.png"), "bucket/new.png")


def test_s3_workspace_matches_local_results_and_erases_remote_features(trained_workspace, tmp_path, s3, monkeypatch):
    directory = tmp_path / "in"
    seeds = range(10, 50)
    for seed in seeds:
        s3.put_file(str(directory / f"{seed}.png"), f"bucket/my photos/{seed}.png")
    s3.pipe({"bucket/my photos/.DS_Store": b"x", "bucket/my photos/truncated.png": b"x"})
    rows = "".join(f"s3://bucket/my photos/{seed}.png,pool,{seed % 2}\n" for seed in seeds)
    (tmp_path / "labels.csv").write_text(f"path,split,square\n{rows}")
    monkeypatch.setenv("HITL_STORE__FEATURES", "s3://bucket/features")
    remote_workspace = Workspace.init(tmp_path / "remote", trained_workspace.context.taxonomy)
    result = remote_workspace.add(tmp_path / "labels.csv", "s3://bucket/my photos")
    assert result.added == 40
    assert [file.path for file in result.rejected] == ["s3://bucket/my photos/truncated.png"]
    assert get_labels(remote_workspace).items() <= get_labels(trained_workspace).items()

    image_url = "s3://bucket/my photos/11.png"
    (remote_scan,) = trained_workspace.scan(image_url)
    (local_scan,) = trained_workspace.scan(directory / "11.png")
    assert remote_scan.scores == local_scan.scores
    assert remote_scan.path == image_url

    shutil.rmtree(remote_workspace.context.paths.features_directory)
    # No image may be encoded again.
    monkeypatch.setattr("hitl.inference.feature_extractor.FeatureExtractor.encode_images", None)
    assert remote_workspace.train().images == 40
    content_hash = compute_content_hash(directory / "11.png").encode()
    assert any(content_hash in shard for shard in s3.cat("bucket/features", recursive=True, on_error="omit").values())
    assert remote_workspace.forget(image_url).images == 1
    (shard_path,) = s3.find("bucket/features")
    assert content_hash not in s3.cat_file(shard_path)


def test_access_denied_marks_no_image_unavailable(trained_workspace, tmp_path, s3, monkeypatch):
    upload_new_image(s3, tmp_path)
    bucket_path = resolve_path("s3://bucket")
    ingest_paths(trained_workspace.context, [bucket_path])
    with monkeypatch.context() as patch:
        patch.setattr(type(bucket_path), "read_bytes", Mock(side_effect=PermissionError("Access Denied")))
        with pytest.raises(HitlError, match="cannot be fetched: Access Denied"):
            trained_workspace.train()
    assert [file.path for file in trained_workspace.status().rejected if file.path.startswith("s3")] == []


def test_add_bucket_while_up_runs(trained_workspace, tmp_path, s3, open_synchronizer):
    upload_new_image(s3, tmp_path)
    with open_synchronizer(trained_workspace):
        trained_workspace.pause()
    with trained_workspace.up():
        assert trained_workspace.add("s3://bucket").added == 1
    files = list_rows(trained_workspace, SourceFile)
    assert [file.path for file in files if file.image_id == 201] == ["s3://bucket/new.png"]


def test_remote_shard_store_limits_local_copies(tmp_path, s3):
    store = RemoteShardStore(tmp_path, "s3://bucket/features", max_local_bytes=250)
    for index in range(5):
        (tmp_path / f"{index}.safetensors").write_bytes(bytes([index] * 100))
        store.publish_shard(f"{index}.safetensors")
    assert len(list(tmp_path.iterdir())) == 2
    assert len(store.list_names()) == 5
    assert store.fetch_shard("0.safetensors").read_bytes() == bytes(100)
