"""SIGKILL at random times. KILLS=100 gives the long run, and `-s` shows the stages that were interrupted."""

import multiprocessing
import os
import random
import signal
import subprocess
import time
from collections import Counter

import numpy as np

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from connectors.labelstudio.scripted_rater import build_result
from hitl import Workspace
from hitl.pipeline.rounds import get_due_stage, list_remaining_stages
from hitl.schemas.enums import RoundStage
from hitl.storage.tables import Annotation, PipelineActivity, Task
from tests.helpers import (
    CLI_PATH,
    create_tasks,
    get_labels,
    is_process_running,
    list_child_pids,
    list_rows,
    run_rounds_forever,
    sign_up_rater,
    wait_until,
    write_square_images,
    write_square_labels,
)

KILL_COUNT = int(os.environ.get("KILLS", "6"))
SCRIPTED_SEEDS = range(60, 60 + 2 * KILL_COUNT)  # of the images that both runs have annotated

# Most kills hit `round` in a process with preloaded imports, so that they interrupt the work and not the start-up.
fork_server = multiprocessing.get_context("forkserver")
fork_server.set_forkserver_preload(
    [
        "hitl.pipeline.daemon",
        "hitl.selection.round_selection",
        "hitl.diagnostics.inspector",
        "transformers.models.siglip.modeling_siglip",
    ]
)


class ScriptedRun:
    """A workspace whose two raters annotate only the scripted tasks, one in seven incorrectly."""

    def __init__(self, directory, image_directory, open_synchronizer):
        self.workspace = Workspace.init(directory, image_directory / "labels.json")
        self.workspace.add(image_directory / "labels.json")
        self.seeds_by_task_key = {}
        self._image_directory = image_directory
        self._annotated_keys = set()
        queue_sizes = {"queues__quick_check": 4, "queues__relabelling": 2, "queues__rating": 2}
        with open_synchronizer(self.workspace, **queue_sizes) as synchronizer:
            self._raters = [sign_up_rater(synchronizer.client) for _ in range(2)]

    def add_tasks(self, seeds):
        paths = [self._image_directory / f"{seed}.png" for seed in seeds]
        tasks = create_tasks(self.workspace, paths, Form.QUICK_CHECK, ["square"], round_number=None)
        self.seeds_by_task_key |= {task.key: seed for task, seed in zip(tasks, seeds, strict=True)}

    def annotate_sent_tasks(self):
        for task in list_rows(self.workspace, Task):
            if task.remote_id and task.key in self.seeds_by_task_key and task.key not in self._annotated_keys:
                seed = self.seeds_by_task_key[task.key]
                has_square = seed % 2 == 1
                vote = not has_square if seed % 7 == 0 else has_square
                result = build_result(Form.QUICK_CHECK, ["square"], ParsedAnnotation({"square": vote}))
                self._raters[seed % 3 % 2].submit_annotation(task.remote_id, result)
                self._annotated_keys.add(task.key)

    def run_to_completion(self):
        """Returns the final labels."""
        for _ in range(3):
            self.workspace.round()
            self.annotate_sent_tasks()
        return get_labels(self.workspace)


def describe_stage(workspace):
    with workspace.context.database.read_transaction() as session:
        return get_due_stage(session) or "importing or synchronizing"


def kill_round(workspace, rng, round_seconds, target_stage):
    """With a `target_stage`, kills soon after it begins: some stages are too short to hit at random."""
    started_event = fork_server.Event()
    arguments = (workspace.context.paths.root, dict(os.environ), started_event)
    process = fork_server.Process(target=run_rounds_forever, args=arguments)
    process.start()
    assert started_event.wait(120)
    deadline = time.monotonic() + 5 * round_seconds
    while target_stage and describe_stage(workspace) != target_stage and time.monotonic() < deadline:
        time.sleep(0.002)
    time.sleep(rng.uniform(0, 0.02 if target_stage else round_seconds))
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def kill_up(workspace, rng):
    def list_activities():
        return [(row.description, row.started_at) for row in list_rows(workspace, PipelineActivity) if row.description]

    stale_activities = list_activities()
    with subprocess.Popen([CLI_PATH, "up", "-w", workspace.context.paths.root], stdout=subprocess.DEVNULL) as process:
        first_activities = wait_until(lambda: list_activities() != stale_activities and list_activities())
        wait_until(lambda: list_activities() != first_activities)  # the worker has started
        time.sleep(rng.uniform(0, 3))
        child_pids = list_child_pids(process.pid)
        process.kill()
    assert child_pids
    wait_until(lambda: not any(map(is_process_running, child_pids)), 30)


def test_kills_lose_nothing_duplicate_nothing_and_change_no_label(
    tmp_path, small_encoder, open_synchronizer, monkeypatch
):
    monkeypatch.setenv("HITL_MODEL__ENCODER", str(small_encoder))
    image_directory = tmp_path / "in"
    write_square_images(image_directory, SCRIPTED_SEEDS.stop)
    write_square_labels(image_directory, range(SCRIPTED_SEEDS.start))
    reference_run = ScriptedRun(tmp_path / "reference", image_directory, open_synchronizer)
    killed_run = ScriptedRun(tmp_path / "killed", image_directory, open_synchronizer)
    reference_run.add_tasks(SCRIPTED_SEEDS)
    expected_labels = reference_run.run_to_completion()
    start_time = time.monotonic()
    reference_run.workspace.train(seed=1)
    reference_run.workspace.round()
    round_seconds = 1.5 * (time.monotonic() - start_time)

    workspace = killed_run.workspace
    rng = random.Random(0)
    interrupted_stages = Counter()
    for kill_index, seeds in enumerate(np.array_split(SCRIPTED_SEEDS, KILL_COUNT)):
        killed_run.annotate_sent_tasks()
        killed_run.add_tasks(seeds.tolist())
        if kill_index % 10 == 5:
            kill_up(workspace, rng)
        else:
            target_stage = rng.choice(list_remaining_stages(RoundStage.AGGREGATE)) if kill_index % 2 else None
            kill_round(workspace, rng, round_seconds, target_stage)
        interrupted_stages[str(describe_stage(workspace))] += 1
    print(dict(interrupted_stages))

    assert killed_run.run_to_completion() == expected_labels
    assert len(expected_labels) == SCRIPTED_SEEDS.stop
    tasks = list_rows(workspace, Task)
    annotated_task_ids = sorted(annotation.task_id for annotation in list_rows(workspace, Annotation))
    assert annotated_task_ids == [task.id for task in tasks if task.key in killed_run.seeds_by_task_key]
    selections = [(task.round_number, task.image_id, task.form) for task in tasks]
    assert len(set(selections)) == len(selections)
    with open_synchronizer(workspace) as synchronizer:
        remote_keys = [
            key
            for project_id in synchronizer.get_project_ids().values()
            for key in synchronizer.client.get_task_keys_after(project_id, 0).values()
        ]
    assert sorted(remote_keys) == sorted(task.key for task in tasks if not task.withdrawn)
    assert all(check.ok for check in workspace.doctor())
