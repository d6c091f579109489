"""Measures each command's time and memory on a large pool, and the dashboard's latency.

python benchmarks/scale.py TRAINED_WORKSPACE OUTPUT_DIRECTORY IMAGE_COUNT [--store-only] [--pages]

The workspace's images and labels are kept. The other images are small new files, whose features are the workspace's
plus noise. With --store-only they are only rows, scores and pooled features, and only `status` and `select` run.
"""

import argparse
import hashlib
import re
import shutil
import subprocess
import sys
import time
from itertools import batched
from pathlib import Path

import httpx
import numpy as np
import torch
from PIL import Image as PillowImage

from hitl import Workspace
from hitl.algorithms.detail_signature import compute_detail_signature
from hitl.datasets.ingestion import ingest_paths
from hitl.inference.feature_store import FeatureStore
from hitl.schemas.enums import Split
from hitl.storage.repositories.images import get_content_hashes, get_max_image_id
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.predictions import load_predictions
from hitl.storage.repositories.rows import upsert_rows
from hitl.storage.tables import ActiveModel, Image, ImageSignature, Prediction, SourceFile, utc_now

CLI_PATH = Path(sys.executable).with_name("hitl")
IMAGE_SIZE = 32  # pixels
ROW_BATCH_SIZE = 50_000
SHARD_SIZE = 64  # images
FEATURE_NOISE_STD = 0.003
REQUEST_COUNT = 20  # per page and state
SEARCH_RESULTS_PATH = "/parts/results?words=a+dog"


def measure_command(title, root, *arguments):
    start_time = time.perf_counter()
    process = subprocess.Popen([CLI_PATH, *arguments, "-w", root], stdout=subprocess.DEVNULL)
    peak_kilobytes = 0
    while process.poll() is None:  # a child's ru_maxrss starts from its parent's, so VmHWM is polled
        if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak_kilobytes = max(peak_kilobytes, int(match[1]))
        time.sleep(0.02)
    assert process.returncode == 0
    print(f"{title}: {time.perf_counter() - start_time:.1f} s, {peak_kilobytes / 1e6:.2f} GB", flush=True)


def make_pixels(rng):
    return rng.integers(256, size=(IMAGE_SIZE, IMAGE_SIZE, 3), dtype=np.uint8)


def add_files(context, directory, image_count):
    rng = np.random.default_rng(0)
    for index in range(image_count):
        path = directory / f"{index // 1000}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        PillowImage.fromarray(make_pixels(rng)).save(path)
    start_time = time.perf_counter()
    ingest_paths(context, [directory])
    print(f"add {image_count} files, without encoding: {time.perf_counter() - start_time:.1f} s", flush=True)


def insert_images(session, image_ids, detail_signature):
    common_fields = {
        "width": IMAGE_SIZE,
        "height": IMAGE_SIZE,
        "perceptual_hash": bytes(32),
        "split": Split.POOL,
        "added_at": utc_now(),
    }
    image_rows, file_rows, signature_rows = [], [], []
    for image_id in image_ids:
        content_hash = hashlib.sha256(str(image_id).encode()).hexdigest()
        image_rows.append(
            {"id": image_id, "content_hash": content_hash, "duplicate_group": content_hash} | common_fields
        )
        file_rows.append({"path": f"/pool/{image_id}.jpg", "stat_signature": "", "image_id": image_id})
        signature_rows.append({"image_id": image_id, "pixel_hash": str(image_id), "detail": detail_signature})
    upsert_rows(session, Image, image_rows)
    upsert_rows(session, SourceFile, file_rows)
    upsert_rows(session, ImageSignature, signature_rows)


def add_rows(context, image_count):
    """Adds images without files, whose predictions are perturbed copies of the real ones."""
    rng = np.random.default_rng(0)
    detail_signature = compute_detail_signature(make_pixels(rng), (IMAGE_SIZE, IMAGE_SIZE))
    with context.database.write_transaction() as session:
        model = get_active_model(session)
        first_id = get_max_image_id(session) + 1
        real_scores = load_predictions(session, model, Split.POOL, include_personal_data=True).scores
        for image_ids in batched(range(first_id, first_id + image_count), ROW_BATCH_SIZE):
            insert_images(session, image_ids, detail_signature)
            sampled_scores = real_scores[rng.integers(len(real_scores), size=len(image_ids))]
            scores = sampled_scores ** rng.uniform(0.8, 1.2, (len(image_ids), 1))
            prediction_rows = [
                {"image_id": image_id, "model_id": model.id, "probabilities": probabilities.tobytes()}
                for image_id, probabilities in zip(image_ids, scores.astype(np.float32), strict=True)
            ]
            upsert_rows(session, Prediction, prediction_rows)


def add_features(context, pooled_only):
    """Gives each uncached image a cached image's features, plus noise."""
    cache = FeatureStore.open_active(context).cache
    rng = np.random.default_rng(0)
    with context.database.read_transaction() as session:
        content_hashes = [content_hash for _, content_hash in sorted(get_content_hashes(session).items())]
    cached_hashes = [content_hash for content_hash in content_hashes if content_hash in cache]
    new_hashes = [content_hash for content_hash in content_hashes if content_hash not in cache]
    for batch in batched(new_hashes, SHARD_SIZE):
        start = rng.integers(len(cached_hashes) - SHARD_SIZE)
        source_hashes = cached_hashes[start : start + len(batch)]
        if pooled_only:
            cache.add_tensors(batch, {"pooled": add_noise(cache.load_pooled(source_hashes))})
        else:
            features = cache.load(source_hashes)
            add_noise(features.pooled)
            add_noise(features.offset)
            cache.add(batch, features)


def add_noise(tensor):
    """Modifies `tensor` in place, and returns it."""
    return tensor.add_(FEATURE_NOISE_STD * torch.randn(tensor.shape))


def measure_pages(client, paths, state):
    for path in paths:
        responses = [client.get(path).raise_for_status() for _ in range(REQUEST_COUNT)]
        latencies_ms = [1000 * response.elapsed.total_seconds() for response in responses]
        print(f"{state}, {path}: median {np.median(latencies_ms):.0f} ms, max {max(latencies_ms):.0f} ms", flush=True)


def measure_dashboard(workspace):
    """Loads each page while idle, and then while another process trains."""
    context = workspace.context
    paths = [
        "/",
        f"/attributes/{context.taxonomy.ids[1]}",
        "/images/7",
        "/team",
        "/search?words=a+dog",
        SEARCH_RESULTS_PATH,
        "/advisor",
    ]
    with workspace.dashboard() as server:
        headers = {"Authorization": f"Bearer {server.secret}"}
        client = httpx.Client(base_url=server.url, headers=headers, timeout=600, trust_env=False)
        for path in ("/api/status", SEARCH_RESULTS_PATH):
            start_time = time.perf_counter()
            client.get(path).raise_for_status()
            print(f"the first {path}: {time.perf_counter() - start_time:.1f} s")
        measure_pages(client, paths, "idle")
        training_process = subprocess.Popen(["nice", "-5", CLI_PATH, "train", "--seed", "9", "-w", context.paths.root])
        time.sleep(15)
        measure_pages(client, paths, "training")
        assert training_process.poll() is None
        training_process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trained_workspace", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("image_count", type=int)
    parser.add_argument("--store-only", action="store_true")
    parser.add_argument("--pages", action="store_true")
    arguments = parser.parse_args()
    root = shutil.copytree(arguments.trained_workspace, arguments.output_directory / "workspace")
    workspace = Workspace(root)
    context = workspace.context
    new_image_count = arguments.image_count - workspace.status().images
    if arguments.store_only:
        add_rows(context, new_image_count)
        add_features(context, pooled_only=True)
    else:
        add_files(context, arguments.output_directory / "files", new_image_count)
        add_features(context, pooled_only=False)
        measure_command("train, which scores every image for the first time", root, "train")
        with context.database.write_transaction() as session:
            session.get_one(ActiveModel, 1).label_revision_id = 0  # as if labels had changed
        measure_command("round, with a retraining and Label Studio's start", root, "round")
    measure_command("status", root, "status")
    measure_command("select -n 200", root, "select", "-n", "200")
    if arguments.pages:
        measure_dashboard(workspace)


if __name__ == "__main__":
    main()
