"""Cache keys of features, and what read-only commands may do to a cache."""

import shutil

import pytest
from safetensors.torch import load_file, save_file

from connectors.media.images import compute_content_hash
from hitl import HitlError
from hitl.governance.unlearning import unlearn_images
from hitl.inference.feature_caches import list_caches
from hitl.inference.feature_extractor import FeatureExtractor
from hitl.inference.feature_store import FeatureStore
from hitl.reporting.search import search_pool
from hitl.storage.tables import Image, SourceFile
from tests.helpers import list_rows, make_image, reopen_workspace, write_coco
from training.common.hashing import hash_strings


@pytest.fixture
def small_encoder(small_encoder, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(small_encoder, tmp_path / "encoder")


@pytest.fixture
def unversioned_workspace(trained_workspace, small_encoder):
    """Its cache directory is keyed by the encoder's name and preprocessing alone."""
    (directory,) = trained_workspace.context.paths.features_directory.iterdir()
    directory.rename(directory.with_name(hash_strings(str(small_encoder), "squashed-bilinear-4bit")))
    return trained_workspace


def read_shards(workspace):
    return {path: path.read_bytes() for path in workspace.context.paths.features_directory.rglob("*.safetensors")}


def count_cached_images(workspace):
    return len(FeatureStore.open_active(workspace.context).cache)


def change_precision(workspace, monkeypatch):
    precision = "bfloat16" if FeatureStore.open_active(workspace.context).encoder.precision == "float32" else "float32"
    return reopen_workspace(workspace, monkeypatch, model__precision=precision)


def test_changed_precision_uses_another_cache(trained_workspace, monkeypatch):
    assert count_cached_images(change_precision(trained_workspace, monkeypatch)) == 0


def test_changed_local_encoder_invalidates_features_and_model(trained_workspace, small_encoder, tmp_path):
    weights = load_file(small_encoder / "model.safetensors")
    save_file({name: 1.5 * tensor for name, tensor in weights.items()}, small_encoder / "model.safetensors")
    assert count_cached_images(trained_workspace) == 0
    with pytest.raises(HitlError, match="have changed since model 1"):
        next(trained_workspace.scan(tmp_path / "in" / "1.png"))
    assert trained_workspace.train().verdict == "the encoder's files have changed"


def test_moved_local_encoder_can_be_replaced(trained_workspace, small_encoder, tmp_path, monkeypatch):
    workspace = reopen_workspace(
        trained_workspace, monkeypatch, model__encoder=small_encoder.rename(tmp_path / "moved")
    )
    assert workspace.train().images == 140


def test_unversioned_cache_serves_without_image_files(unversioned_workspace, tmp_path, monkeypatch):
    shutil.rmtree(tmp_path / "in")
    monkeypatch.setattr(FeatureExtractor, "encode_images", None)
    assert unversioned_workspace.train(seed=1).images == 140


def test_unversioned_cache_is_bound_by_first_writer_and_still_erased(unversioned_workspace, tmp_path, monkeypatch):
    unversioned_workspace.train()
    workspace = change_precision(unversioned_workspace, monkeypatch)
    assert count_cached_images(workspace) == 0
    image_hash = compute_content_hash(tmp_path / "in" / "30.png")
    workspace.forget(tmp_path / "in" / "30.png")
    assert not any(image_hash.encode() in content for content in read_shards(workspace).values())


def test_unlearn_images_erases_features_before_loading_an_encoder(trained_workspace, tmp_path, monkeypatch):
    image = next(image for image in list_rows(trained_workspace, Image) if image.split == "pool")
    monkeypatch.setattr(FeatureExtractor, "encoder", property(lambda _: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        unlearn_images(trained_workspace.context, [image.id], [image.content_hash])
    assert not any(image.content_hash in cache for cache in list_caches(trained_workspace.context))


def test_figures_encodes_test_images_without_storing_them(trained_workspace, tmp_path):
    expected = trained_workspace.figures(1).map
    shutil.rmtree(trained_workspace.context.paths.features_directory)
    assert trained_workspace.figures(1).map == pytest.approx(expected)
    (tmp_path / "in" / "1.png").unlink()
    files_before = list_rows(trained_workspace, SourceFile)
    trained_workspace.figures(1)
    assert read_shards(trained_workspace) == {}
    assert list_rows(trained_workspace, SourceFile) == files_before


@pytest.mark.parametrize(
    "run_command",
    [
        lambda workspace, path: next(workspace.scan(path)),
        lambda workspace, path: workspace.select(5),
        lambda workspace, path: workspace.figures(1),
        lambda workspace, path: search_pool(workspace.context, "a square", 5),
    ],
    ids=["scan", "select", "compare", "search"],
)
def test_read_only_command_leaves_damaged_shards_unchanged(trained_workspace, tmp_path, run_command):
    for path, content in read_shards(trained_workspace).items():
        path.write_bytes(content[:-100])
    shards_before = read_shards(trained_workspace)
    run_command(trained_workspace, tmp_path / "in" / "1.png")
    assert read_shards(trained_workspace) == shards_before


def test_search_reflects_erasure_followed_by_addition(trained_workspace, tmp_path):
    search_pool(trained_workspace.context, "a square", 200)
    trained_workspace.forget(tmp_path / "in" / "30.png")
    make_image(999).save(tmp_path / "in" / "new.png")
    trained_workspace.add(
        write_coco(tmp_path / "in" / "new.json", ["square"], [{"file_name": "new.png", "split": "pool"}])
    )
    result_ids = {match.image for match in search_pool(trained_workspace.context, "a square", 200)}
    assert result_ids == {image.id for image in list_rows(trained_workspace, Image) if image.split == "pool"}
