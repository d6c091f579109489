"""A real cluster of two nodes, on loopback."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from hitl import Workspace
from scheduler.ray_backend import map_distributed, run_distributed
from tests.helpers import reopen_workspace, write_square_images, write_square_labels

NODE_OPTIONS = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 200e6, "node_ip_address": "127.0.0.1"}
RECOGNIZER_SOURCE = """
import os

from training.common.entities import DetectedEntity

class FirstLineRecognizer:
    entity_types = ("first_line",)

    def analyze(self, lines):
        assert os.getpid() != {driver_pid}
        return [DetectedEntity("first_line", line.get_box(0, len(line.text)), 1.0) for line in lines[:1]]
"""
DETECTOR_SOURCE = """
from hitl.plugins import Detection

class CornerDetector:
    def __init__(self, model_name, encoder):
        pass

    def detect(self, images, queries):
        return [[[Detection((0.75, 0.5, 1, 1), 0.9)] for _ in queries] for _ in images]
"""
STRATEGY_PATH = Path(__file__).parents[2] / "docs" / "examples" / "margin_strategy.py"


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # this keeps Ray on loopback, on Linux too
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.2")
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster(initialize_head=True, head_node_args=NODE_OPTIONS | {"include_dashboard": False})
        cluster.add_node(**NODE_OPTIONS)
        yield cluster
        ray.shutdown()
        cluster.shutdown()


def test_scores_maps_and_finetuned_weights_equal_local_run(cluster, tmp_path, small_encoder, monkeypatch):
    write_square_images(tmp_path / "in", 80)
    (tmp_path / "taxonomy.toml").write_text('[[attribute]]\nid = "square"')
    monkeypatch.setenv("HITL_MODEL__ENCODER", str(small_encoder))
    monkeypatch.setenv("HITL_FINETUNE__EPOCHS", "1")
    monkeypatch.setenv("HITL_FINETUNE__SCOPE", "all")

    def compute_results(name):
        workspace = Workspace.init(tmp_path / name, tmp_path / "taxonomy.toml")
        workspace.add(write_square_labels(tmp_path / "in", range(60)))
        workspace.train()
        new_paths = [tmp_path / "in" / f"{seed}.png" for seed in range(60, 80)]
        explanations = workspace.explain(
            *new_paths[:3], out=tmp_path / f"{name}-maps", attribute="square", method="occlusion"
        )
        scores = [result.scores["square"] for result in workspace.scan(*new_paths)]
        workspace.train("finetune")
        (weights_path,) = workspace.context.paths.models_directory.glob("encoder-*.safetensors")
        maps = np.array([np.load(explanation.map) for explanation in explanations])
        return {"scores": scores, "maps": maps, "weights": load_file(weights_path)}

    expected = compute_results("local")
    monkeypatch.setenv("HITL_COMPUTE__RAY", cluster.address)
    torch.testing.assert_close(compute_results("distributed"), expected, atol=2e-3, rtol=0)


def test_ocr_runs_on_nodes(cluster, workspace, photo_directory, monkeypatch):
    def scan_letters(workspace):
        results = workspace.scan(photo_directory / "001.jpg", photo_directory / "002.jpg")
        return [(result.found, result.regions[0].box) for result in results]

    expected = scan_letters(workspace)
    monkeypatch.setattr("hitl.inference.feature_extractor.FeatureExtractor.batch_size", 1)
    monkeypatch.setattr("training.ocr.engine.OcrEngine.read_lines", None)  # only in this process
    assert scan_letters(reopen_workspace(workspace, monkeypatch, compute__ray=cluster.address)) == expected


def test_file_recognizer_runs_on_nodes(cluster, workspace, photo_directory, monkeypatch):
    (workspace.context.paths.root / "recognizer.py").write_text(RECOGNIZER_SOURCE.format(driver_pid=os.getpid()))
    with workspace.context.paths.taxonomy_file.open("a") as file:
        file.write('\n[[attribute]]\nid = "heading"\nprompts = ["text"]\nwritten = true\nclues = ["first_line"]\n')
    monkeypatch.setattr("hitl.inference.feature_extractor.FeatureExtractor.batch_size", 1)
    workspace = reopen_workspace(
        workspace,
        monkeypatch,
        compute__ray=cluster.address,
        components__recognizers='["recognizer.py:FirstLineRecognizer"]',
    )
    for result in workspace.scan(photo_directory / "001.jpg", photo_directory / "002.jpg"):
        (region,) = [region for region in result.regions if region.attribute == "heading"]
        assert region.score == result.scores["heading"]  # the entity's score is 1


def test_file_strategy_and_detector_work_with_cluster(cluster, tmp_path, small_encoder, monkeypatch):
    write_square_images(tmp_path / "in", 40)
    (tmp_path / "taxonomy.toml").write_text('[[attribute]]\nid = "square"\noutline = "face"')
    (tmp_path / "detector.py").write_text(DETECTOR_SOURCE)
    monkeypatch.setenv("HITL_MODEL__ENCODER", str(small_encoder))
    monkeypatch.setenv("HITL_COMPUTE__RAY", cluster.address)
    monkeypatch.setenv("HITL_SELECTION__STRATEGY", f"{STRATEGY_PATH}:MarginStrategy")
    monkeypatch.setenv("HITL_COMPONENTS__DETECTOR", f"{tmp_path / 'detector.py'}:CornerDetector")
    monkeypatch.setattr("hitl.inference.feature_extractor.FeatureExtractor.batch_size", 8)
    workspace = Workspace.init(tmp_path / "workspace", tmp_path / "taxonomy.toml")
    workspace.add(tmp_path / "in")
    workspace.train()
    (selected_image,) = workspace.select(1)
    assert selected_image.reason.startswith("smallest margin on square")

    path = tmp_path / "noise.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (120, 240, 3), np.uint8)).save(path)
    (result,) = workspace.redact(path, out=tmp_path / "redacted", attributes=["square"])
    assert [region.box for region in result.regions] == [[180, 60, 60, 60]]


def test_map_distributed_retries_item_of_killed_worker(cluster, tmp_path):
    marker_file = tmp_path / "killed"

    def get_node_id(index):
        import time

        import ray

        if index == 5 and not marker_file.exists():
            marker_file.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.3)
        return index, ray.get_runtime_context().get_node_id()

    indices, node_ids = zip(*map_distributed(get_node_id, range(12), cluster.address), strict=True)
    assert marker_file.exists()
    assert indices == tuple(range(12))
    assert len(set(node_ids)) == 2


def test_run_distributed_restarts_after_worker_is_killed(cluster, tmp_path):
    marker_file = tmp_path / "killed"

    def reduce_twice():
        total = torch.tensor(torch.distributed.get_rank() + 1)
        torch.distributed.all_reduce(total)
        if torch.distributed.get_rank() == 1 and not marker_file.exists():
            marker_file.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        torch.distributed.all_reduce(total)
        return int(total)

    assert run_distributed(reduce_twice, cluster.address) == 6
    assert marker_file.exists()


def test_map_distributed_reuses_gpu_worker_with_all_cores_of_its_node(cluster):
    def describe_worker(_):
        import ray

        return os.getpid(), ray.get_runtime_context().get_assigned_resources()["CPU"]

    gpu_node = cluster.add_node(**NODE_OPTIONS | {"num_cpus": 2, "num_gpus": 1})  # Ray does not check for the GPU
    pids, core_counts = zip(*map_distributed(describe_worker, range(8), cluster.address), strict=True)
    cluster.remove_node(gpu_node)
    assert len(set(pids)) <= 2
    assert set(core_counts) == {2}
