"""hitl against a baseline assembled from the same libraries, in one run on the same cores.

python benchmarks/speed.py LABELS.json DIRECTORY [round] [encoding] [maps] [exchange] [interfaces] [--epochs 8]

The baseline's epochs all take the same time. With fewer than eight, their time is extrapolated to eight.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from pathlib import Path

import httpx
import numpy as np
import timm
import torch
from captum.attr import LayerGradCam
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2
from transformers import AutoImageProcessor, SiglipVisionModel

from connectors.formats import read_dataset
from connectors.labelstudio.client import NewTask
from connectors.labelstudio.forms import Form
from connectors.labelstudio.server import run_server
from hitl import Workspace
from hitl.annotation.collector import collect_annotations
from hitl.annotation.synchronizer import LabelStudioSynchronizer
from hitl.annotation.uploader import LINKED_BATCH_SIZE, upload_tasks
from hitl.core.paths import get_shared_cache_directory
from hitl.datasets.image_loader import list_stored_images
from hitl.datasets.ingestion import ingest_paths
from hitl.inference.classifier_factory import load_active_classifier
from hitl.inference.feature_extractor import ExtractionItem
from hitl.inference.saliency_maps import SaliencyInput, compute_saliency_maps
from hitl.pipeline.rounds import begin_round, list_remaining_stages
from hitl.pipeline.stages import run_due_stage
from hitl.schemas.enums import RoundStage, Split
from hitl.selection.planner import TaskPlanner
from hitl.storage.repositories.images import get_content_hashes
from hitl.storage.repositories.models import get_active_model
from hitl.storage.repositories.predictions import load_predictions
from hitl.storage.repositories.rows import list_rows
from hitl.storage.tables import LabelStudioProject, Task
from training.common.types import UNKNOWN

SELECTION_SIZE = 200
REFERENCE_EPOCH_COUNT = 8
ZERO_SHOT_SCRIPT = """
import sys, torch, transformers, PIL.Image
separator = sys.argv.index("--")
name, prompts, paths = sys.argv[1], sys.argv[2:separator], sys.argv[separator + 1 :]
model = transformers.AutoModel.from_pretrained(name, local_files_only=True)
processor = transformers.AutoProcessor.from_pretrained(name, local_files_only=True)
with torch.no_grad():
    texts = model.get_text_features(**processor(text=prompts, padding="max_length", max_length=64, return_tensors="pt"))
    for start in range(0, len(paths), 16):
        pixels = processor(images=[PIL.Image.open(path) for path in paths[start : start + 16]], return_tensors="pt")
        print(model.get_image_features(**pixels).pooler_output @ texts.pooler_output.T)
"""


@contextmanager
def measure_time(seconds_by_name, name):
    start_time = time.perf_counter()
    yield
    seconds_by_name[name] = time.perf_counter() - start_time
    print(f"  {name}: {seconds_by_name[name]:.2f} s", flush=True)


def print_speedup(title, baseline_seconds, hitl_seconds):
    speedup = baseline_seconds / hitl_seconds
    print(f"{title}: {baseline_seconds:.2f} s against {hitl_seconds:.2f} s, {speedup:.1f} times faster", flush=True)


def time_baseline_round(dataset, epoch_count):
    """Returns the seconds to fine-tune a ResNet-50, score the pool, and compute Grad-CAM for the selected images."""
    preprocess = v2.Compose([v2.Resize((224, 224)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    pool = [image for image in dataset.images if image.split != "test"]
    model = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=len(dataset.categories))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    seconds = {}

    def collate(images):
        labels = torch.tensor([[name in image.present for name in dataset.categories] for image in images]).float()
        return torch.stack([preprocess(Image.open(image.path).convert("RGB")) for image in images]), labels

    with measure_time(seconds, "epochs"):
        for _ in range(epoch_count):
            for pixels, labels in DataLoader(pool, 32, shuffle=True, collate_fn=collate):
                optimizer.zero_grad()
                torch.nn.functional.binary_cross_entropy_with_logits(model(pixels), labels).backward()
                optimizer.step()
    with measure_time(seconds, "scoring"), torch.no_grad():
        scores = torch.cat([model.eval()(pixels).sigmoid() for pixels, _ in DataLoader(pool, 32, collate_fn=collate)])
    with measure_time(seconds, "selection and saliency maps"):
        for row in (scores * (1 - scores)).sum(1).topk(SELECTION_SIZE).indices.tolist():
            LayerGradCam(model, model.layer4).attribute(collate([pool[row]])[0], target=int(scores[row].argmax()))
    seconds["epochs"] *= REFERENCE_EPOCH_COUNT / epoch_count
    return sum(seconds.values())


def benchmark_round(workspace, arguments):
    """All pool labels are known, so the round selects nothing. Selection is timed again with the labels hidden."""
    seconds = {}
    with measure_time(seconds, "first pass"):
        workspace.add(arguments.labels)
    workspace.select(1)  # caches the prompt embeddings, which are computed once per taxonomy
    with measure_time(seconds, "round"):
        with workspace.context.database.write_transaction() as session:
            begin_round(session)
        for stage in list_remaining_stages(RoundStage.AGGREGATE):
            with measure_time(seconds, stage):
                run_due_stage(workspace.context)
    with measure_time(seconds, "selection"):
        selected_count = len(select_without_labels(workspace.context))
    status = workspace.status()
    map_count = sum(sum(row.counts) for row in status.weaknesses.ratings)
    print(f"  test mAP {100 * status.map:.1f}; {map_count} maps rated by their boxes; {selected_count} selected")
    baseline_seconds = time_baseline_round(read_dataset(arguments.labels), arguments.epochs)
    hitl_seconds = seconds["round"] + seconds["selection"]
    print_speedup("A round, features cached", baseline_seconds, hitl_seconds)
    print_speedup("With the first pass", baseline_seconds, hitl_seconds + seconds["first pass"])


def select_without_labels(context):
    with context.database.read_transaction() as session:
        pool = load_predictions(session, get_active_model(session), Split.POOL)
    pool = replace(pool, labels=np.full_like(pool.labels, UNKNOWN))
    return TaskPlanner(context, load_active_classifier(context), pool, 0).plan_quick_checks(SELECTION_SIZE)


def write_large_jpeg(source_path, output_path):
    noise = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1))  # so that the file has a photo's size
    pixels = np.asarray(Image.open(source_path).convert("RGB").resize((4000, 3000))) + noise
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(output_path, quality=92)


def benchmark_encoding(workspace, arguments):
    model_name = workspace.context.settings.model.encoder
    classifier = load_active_classifier(workspace.context)
    extractor = classifier.extractor
    model = SiglipVisionModel.from_pretrained(model_name).eval()
    processor = AutoImageProcessor.from_pretrained(model_name)
    small_paths = [image.path for image in read_dataset(arguments.labels).images[:64]]
    large_paths = [arguments.directory / f"large-{index}.jpg" for index in range(32)]
    for source_path, output_path in zip(small_paths, large_paths, strict=False):
        write_large_jpeg(source_path, output_path)

    @torch.no_grad()
    def encode_with_baseline(paths):
        for batch in batched(paths, 16):
            model(**processor([Image.open(path).convert("RGB") for path in batch], return_tensors="pt"))

    def encode_with_hitl(paths):
        for item in extractor.extract_batch([ExtractionItem([path], entities=[]) for path in paths]):
            classifier.predict(extractor.build_features(item.features, [[]]))

    for title, paths in (("Encoding", small_paths), ("Encoding 12-megapixel JPEGs", large_paths)):
        seconds = {}
        for name, encode in (("baseline", encode_with_baseline), ("hitl", encode_with_hitl)):
            encode(paths[:2])  # warm-up
            with measure_time(seconds, name):
                encode(paths)
        print_speedup(f"{title}, {len(paths)} in {extractor.encoder.precision}", seconds["baseline"], seconds["hitl"])


def benchmark_saliency(workspace, _arguments):
    """The baseline, Grad-CAM through the whole model, is timed on every twentieth pair and extrapolated."""
    classifier = load_active_classifier(workspace.context)
    with workspace.context.database.read_transaction() as session:
        images = list_stored_images(session, sorted(get_content_hashes(session))[:SELECTION_SIZE])
    seconds = {}
    pairs = []
    with measure_time(seconds, "hitl"):
        for image in images:
            saliency_input = SaliencyInput.from_cache(classifier.feature_store, image)
            columns = np.flatnonzero(classifier.predict(saliency_input.features)[0, :-1] >= 0.5).tolist()
            if columns:
                compute_saliency_maps(classifier, saliency_input, columns)
                pairs += [(image, column) for column in columns]

    backbone = classifier.extractor.encoder.load_pretrained_backbone().eval().requires_grad_(False)

    class EndToEndModel(torch.nn.Module):
        def forward(self, pixels):
            return classifier.head(*backbone(pixels), torch.zeros(1, len(classifier.head.entity_types)))

    grad_cam = LayerGradCam(EndToEndModel(), classifier.head.logit_maps)
    sampled_pairs = pairs[::20]
    with measure_time(seconds, "sampled pairs"):
        for image, column in sampled_pairs:
            resized_image = Image.open(image.paths[0]).convert("RGB").resize((256, 256))
            pixels = v2.functional.to_dtype(v2.functional.to_image(resized_image), scale=True)
            grad_cam.attribute(pixels[None].requires_grad_(), target=column)
    print_speedup(f"{len(pairs)} maps", seconds["sampled pairs"] * len(pairs) / len(sampled_pairs), seconds["hitl"])


def benchmark_synchronization(_workspace, arguments):
    paths = [image.path for image in read_dataset(arguments.labels).images[:1000]]
    with (
        tempfile.TemporaryDirectory() as directory,
        run_server(get_shared_cache_directory(), Path(directory, "server"), 0) as server,
    ):
        os.environ.update(
            HITL_LABEL_STUDIO__URL=server.url,
            HITL_LABEL_STUDIO__TOKEN=server.token,
            HITL_LABEL_STUDIO__SHARED_FOLDER=str(server.document_root),
        )
        context = Workspace.init(Path(directory, "workspace")).context
        ingest_paths(context, paths)
        with context.database.write_transaction() as session:
            for image_id in sorted(get_content_hashes(session)):
                session.add(Task(image_id=image_id, form=Form.QUICK_CHECK, attributes=["face"], reason=""))
        with LabelStudioSynchronizer.open(context) as synchronizer:
            project_id = synchronizer.get_project_ids()[Form.QUICK_CHECK]
            with context.database.read_transaction() as session:
                (project,) = [row for row in list_rows(session, LabelStudioProject) if row.remote_id == project_id]
            benchmark_upload(context, synchronizer, project, paths, server.document_root)
            benchmark_collection(context, synchronizer.client, project)


def benchmark_upload(context, synchronizer, project, paths, document_root):
    """The baseline only copies each image to the shared directory, with its metadata and unverified."""
    client = synchronizer.client
    seconds = {}
    with measure_time(seconds, "upload"):
        upload_tasks(context, client, project, synchronizer.shared_directory)
    task_data = client._sdk.tasks.get(str(min(client.list_task_ids(project.remote_id)))).data
    with measure_time(seconds, "one by one"):
        for index, path in enumerate(paths):
            shutil.copyfile(path, document_root / f"{index}.jpg")
            client._sdk.tasks.create(project=project.remote_id, data=task_data)
    print_speedup("Sending 1,000 tasks", seconds["one by one"], seconds["upload"])

    with measure_time(seconds, "8,000 with no images"):
        for _ in range(8000 // LINKED_BATCH_SIZE):
            client.import_tasks(project.remote_id, [NewTask(task_data)] * LINKED_BATCH_SIZE)
    print_speedup("The same without images", seconds["one by one"], seconds["8,000 with no images"] / 8)


def benchmark_collection(context, client, project):
    """The baseline exports the whole project."""
    seconds = {}
    time.sleep(31)  # changes of the last 30 seconds are fetched again
    collect_annotations(context, client, project)
    for task_id in sorted(client.list_task_ids(project.remote_id))[:20]:
        client._sdk.annotations.create(task_id, result=[])
    with measure_time(seconds, "collection"):
        assert collect_annotations(context, client, project) == 20
    with measure_time(seconds, "export"):
        url = f"{client.url}/api/projects/{project.remote_id}/export?download_all_tasks=true"
        assert len(client._http.get(url, headers=client._sdk.get_auth_headers(), timeout=900).json()) == 10_000
    print_speedup("Collecting 20 changes among 10,000", seconds["export"], seconds["collection"])


def benchmark_interfaces(workspace, arguments):
    """Scans uncached photos through the CLI, Python and HTTP. The baseline is `ZERO_SHOT_SCRIPT`."""
    context = workspace.context
    images = read_dataset(arguments.labels).images[:64]
    paths = [arguments.directory / f"new-{index}.jpg" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        path.write_bytes(image.path.read_bytes() + b" ")
    batches = (paths[:1], paths)
    cli_path = Path(sys.executable).with_name("hitl")
    baseline = [sys.executable, "-c", ZERO_SHOT_SCRIPT, context.settings.model.encoder, *context.taxonomy.ids, "--"]
    commands = {"--help": [cli_path, "--help"], "status": [cli_path, "status", "-w", context.paths.root]}
    for batch in batches:
        commands[f"a script, {len(batch)}"] = baseline + batch
        commands[f"scan, {len(batch)}"] = [cli_path, "scan", *batch, "-w", context.paths.root]
    seconds = {}
    for name, command in commands.items():
        with measure_time(seconds, name):
            subprocess.run(command, check=True, capture_output=True)
    with (
        workspace.serve() as server,
        httpx.Client(headers={"Authorization": f"Bearer {server.secret}"}, trust_env=False, timeout=60) as client,
    ):
        list(workspace.scan(paths[0]))  # warm-up
        for batch in batches:
            with measure_time(seconds, f"Python, {len(batch)}"):
                list(workspace.scan(*batch))
            with measure_time(seconds, f"HTTP, {len(batch)}"):
                for path in batch:
                    client.post(f"{server.url}/scan", content=path.read_bytes()).raise_for_status()


BENCHMARKS = {
    "round": benchmark_round,
    "encoding": benchmark_encoding,
    "maps": benchmark_saliency,
    "exchange": benchmark_synchronization,
    "interfaces": benchmark_interfaces,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("directory", type=Path, help="A new one, for the round to include a first pass.")
    parser.add_argument("benchmarks", nargs="*", default=BENCHMARKS)
    parser.add_argument("--epochs", type=int, default=REFERENCE_EPOCH_COUNT)
    arguments = parser.parse_args()
    os.environ.update(
        HITL_QUEUES__QUICK_CHECK=str(SELECTION_SIZE),
        HITL_QUEUES__RATING=str(SELECTION_SIZE),
        HITL_QUEUES__RELABELLING="0",
    )
    workspace = Workspace.open_or_init(arguments.directory / "workspace", arguments.labels)
    for name in arguments.benchmarks:
        BENCHMARKS[name](workspace, arguments)


if __name__ == "__main__":
    main()
