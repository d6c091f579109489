"""The built-in server's latency for one scripted rater and for eight at once, and whether every annotation is stored.

python benchmarks/raters.py IMAGE_DIRECTORY
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from connectors.labelstudio.scripted_rater import ScriptedRater, build_result
from hitl import Workspace
from hitl.annotation.synchronizer import LabelStudioSynchronizer
from hitl.datasets.ingestion import ingest_paths
from hitl.storage.tables import Task

ATTRIBUTE_IDS = ["face", "person", "name"]
CONCURRENT_RATER_COUNT = 8
TASKS_PER_RATER = 15
MEAN_THINK_TIME_SECONDS = 2.0
SYNC_INTERVAL_SECONDS = 2  # as in `hitl up`


def measure_latencies(rater, project_id, seed):
    """Annotates all tasks, and returns the seconds from each submission until the next task's image has loaded."""
    rng = np.random.default_rng(seed)
    latencies = []
    task = rater.get_next_task(project_id)
    while task:
        time.sleep(MEAN_THINK_TIME_SECONDS * rng.uniform(0.5, 1.5))
        start_time = time.perf_counter()
        annotation = ParsedAnnotation({attribute_id: rng.random() < 0.5 for attribute_id in ATTRIBUTE_IDS})
        rater.submit_annotation(task["id"], build_result(Form.QUICK_CHECK, ATTRIBUTE_IDS, annotation))
        task = rater.get_next_task(project_id)
        if task:
            rater.http.get(task["data"]["image"]).raise_for_status()
        latencies.append(time.perf_counter() - start_time)
    return latencies


def run_benchmark(workspace, synchronizer, rater_count, image_ids):
    with workspace.context.database.write_transaction() as session:
        for image_id in image_ids:
            session.add(Task(image_id=image_id, form=Form.QUICK_CHECK, attributes=ATTRIBUTE_IDS, reason=""))
    synchronizer.synchronize()
    initial_count = workspace.status().answers
    project_id = synchronizer.get_project_ids()[Form.QUICK_CHECK]
    invitations = [workspace.raters.invite(f"simulated-{rater_count}-{index}") for index in range(rater_count)]
    raters = [ScriptedRater(invitation.link) for invitation in invitations]
    with ThreadPoolExecutor(rater_count) as executor:
        futures = [executor.submit(measure_latencies, rater, project_id, seed) for seed, rater in enumerate(raters)]
        while not all(future.done() for future in futures):
            time.sleep(SYNC_INTERVAL_SECONDS)
            synchronizer.synchronize()
    latencies_ms = 1000 * np.concatenate([future.result() for future in futures])
    median, p95 = np.quantile(latencies_ms, [0.5, 0.95])
    stored_count = workspace.status().answers - initial_count
    print(
        f"{rater_count} at once: median {median:.0f} ms, 95th percentile {p95:.0f} ms; "
        f"{stored_count} of {len(latencies_ms)} annotations stored"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_directory", type=Path)
    paths = sorted(parser.parse_args().image_directory.absolute().iterdir())
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace.init(directory)
        image_count = ingest_paths(workspace.context, paths[: (1 + CONCURRENT_RATER_COUNT) * TASKS_PER_RATER]).added
        image_ids = range(1, image_count + 1)
        with LabelStudioSynchronizer.open(workspace.context) as synchronizer:
            run_benchmark(workspace, synchronizer, 1, image_ids[:TASKS_PER_RATER])
            run_benchmark(workspace, synchronizer, CONCURRENT_RATER_COUNT, image_ids[TASKS_PER_RATER:])


if __name__ == "__main__":
    main()
