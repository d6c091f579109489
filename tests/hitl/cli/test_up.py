"""`hitl up` as a process, as a user starts and stops it."""

import json
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx

from connectors.labelstudio.forms import TEAM_FORMS, Form
from connectors.labelstudio.results import build_result_item
from hitl import Workspace
from hitl.demo.document_canvas import DocumentCanvas
from hitl.storage.tables import EntityExtraction, ModelVersion, SourceFile, Task
from tests.helpers import (
    CLI_PATH,
    is_process_running,
    list_child_pids,
    list_rows,
    log_in,
    run_cli,
    wait_until,
    write_images,
)

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "docs" / "examples"
PLUGIN_SETTINGS = """
[selection]
strategy = "margin_strategy.py:MarginStrategy"
[components]
recognizers = ["badge_recognizer.py:BadgeRecognizer"]
[intake]
test_share = 0
[queues]
relabelling = 0
rating = 0
"""


@contextmanager
def start_up(directory, *paths):
    """Yields the process and its first JSON line, which has the addresses and credentials."""
    command = [CLI_PATH, "up", *paths, "-w", directory, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=directory.parent) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.kill()


def test_up_retrains_runs_jobs_and_resumes(tmp_path, photo_directory, monkeypatch):
    monkeypatch.setenv("HITL_SCHEDULE__QUIET_SECONDS", "1")
    monkeypatch.setenv("HITL_CONSENSUS__MIN_ANSWERS", "3")  # a single rater must still get a retrained model
    directory = tmp_path / "workspace"
    with start_up(directory, photo_directory) as (process, addresses):
        workspace = Workspace(directory)
        rater = log_in(addresses["url"], addresses["email"], addresses["password"])
        project_id = int(addresses["queues"]["quick_check"].split("/")[-2])
        remote_task = wait_until(lambda: rater.get_next_task(project_id))
        assert rater.http.get(remote_task["data"]["image"]).headers["content-type"] == "image/jpeg"
        rater.submit_annotation(remote_task["id"], [build_result_item("reveal", "choices", {"choices": ["yes"]})])
        wait_until(lambda: workspace.status().model == 2 and not workspace.status().stage)
        assert set(workspace.status().rounds[0].chosen) >= set(TEAM_FORMS)

        loop_url = f"{addresses['dashboard']['url']}/api/loop"
        headers = {"Authorization": f"Bearer {addresses['dashboard']['password']}"}
        loop_status = httpx.get(loop_url, headers=headers, trust_env=False).json()
        assert loop_status["running"]
        assert loop_status["failures"] == {}
        assert rater.http.get(loop_url).status_code == 401
        assert "Another hitl is running" in run_cli("up", "-w", directory).stderr

        # These commands run as jobs of the daemon.
        assert workspace.train().verdict == "no new labels since the last fit"
        waiting_task = next(
            task for task in list_rows(workspace, Task) if task.remote_id not in (None, remote_task["id"])
        )
        paths = {file.image_id: file.path for file in list_rows(workspace, SourceFile)}
        erasure = workspace.forget(paths[waiting_task.image_id])
        assert erasure.images == 1
        assert erasure.tasks_left == 0
        last_round_number = workspace.round().round
        assert workspace.add(photo_directory).duplicates == 19

        child_pids = list_child_pids(process.pid)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        assert len(child_pids) == 2
        assert not any(map(is_process_running, child_pids))

    expected_tasks = list_rows(workspace, Task)
    with start_up(directory) as (process, _):
        assert workspace.round().round == last_round_number + 1
        child_pids = list_child_pids(process.pid)
    wait_until(lambda: not any(map(is_process_running, child_pids)))  # they exit with a killed parent too
    assert len(list_rows(workspace, ModelVersion)) == 2
    assert list_rows(workspace, Task) == expected_tasks


def test_up_uses_example_plugins_from_workspace_directory(tmp_path, small_encoder, label_studio, monkeypatch):
    monkeypatch.setenv("HITL_MODEL__ENCODER", str(small_encoder))
    monkeypatch.setenv("HITL_LABEL_STUDIO__URL", label_studio.url)
    monkeypatch.setenv("HITL_LABEL_STUDIO__TOKEN", label_studio.token)
    taxonomy_file = tmp_path / "taxonomy.toml"
    taxonomy_file.write_text('[[attribute]]\nid = "badge"\nclues = ["employee_number"]\n')
    workspace = Workspace.init(tmp_path / "workspace", taxonomy_file)
    paths = workspace.context.paths
    paths.settings_file.write_text(PLUGIN_SETTINGS)
    for file_name in ("margin_strategy.py", "badge_recognizer.py"):
        shutil.copy(EXAMPLES_DIRECTORY / file_name, paths.root)
    write_images(tmp_path / "photos", 2)
    badge = DocumentCanvas((480, 200), "white")
    badge.write_line("EMP-123456", font_size=40)
    badge.image.convert("RGB").save(tmp_path / "photos" / "badge.png")

    with start_up(paths.root, tmp_path / "photos"):
        wait_until(lambda: workspace.status().round or workspace.status().loop.failures)
        assert workspace.status().loop.failures == {}

    reasons = [task.reason for task in list_rows(workspace, Task) if task.form == Form.QUICK_CHECK]
    assert reasons
    assert all(reason.startswith("smallest margin on badge") for reason in reasons)
    file_names = {file.image_id: Path(file.path).name for file in list_rows(workspace, SourceFile)}
    detections = [
        (file_names[extraction.image_id], entity_type)
        for extraction in list_rows(workspace, EntityExtraction)
        for entity_type, _, _ in extraction.entities
    ]
    assert detections == [("badge.png", "employee_number")]
