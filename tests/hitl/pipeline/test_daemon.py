"""The daemon's steps are isolated from each other's failures, and from those of Label Studio."""

import time
from contextlib import ExitStack
from datetime import timedelta

import httpx
import pytest

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation, build_result_item
from connectors.labelstudio.scripted_rater import build_result
from connectors.labelstudio.server import run_server
from hitl import HitlError, Workspace
from hitl.core.paths import get_shared_cache_directory
from hitl.pipeline import model_stages, stages
from hitl.schemas.enums import RoundStage
from hitl.storage.tables import Annotation, Image, Prediction, Task
from scheduler.worker import Worker
from tests.helpers import (
    create_tasks,
    find_free_port,
    get_labels,
    get_remote_task_ids,
    list_rows,
    log_in,
    make_image,
    reopen_workspace,
    sign_up_rater,
    wait_until,
)


@pytest.fixture
def connected_workspace(small_workspace, label_studio, monkeypatch):
    """Its stages run in this process, where a test can patch them."""
    monkeypatch.setattr(Worker, "run", lambda _, function, timeout_seconds: function())
    return reopen_workspace(
        small_workspace, monkeypatch, label_studio__url=label_studio.url, label_studio__token=label_studio.token
    )


def get_failure(workspace, step_name):
    return workspace.status().loop.failures.get(step_name, "")


def test_failing_stage_is_skipped_and_import_continues(connected_workspace, tmp_path, monkeypatch):
    def raise_key_error(*_):
        raise KeyError("key")

    monkeypatch.setitem(stages.STAGE_FUNCTIONS, RoundStage.DIAGNOSE, raise_key_error)
    monkeypatch.setattr("hitl.pipeline.daemon.IMPORT_BATCH_SIZE", 1)
    for seed in range(100, 103):
        make_image(seed).save(tmp_path / "photos" / f"{seed}.png")
    finished_rounds = []
    with connected_workspace.up(tmp_path / "photos", on_round=finished_rounds.append):
        wait_until(lambda: len(list_rows(connected_workspace, Prediction)) == 9, 60)
        wait_until(lambda: finished_rounds, 60)
        assert "KeyError" in get_failure(connected_workspace, "The inspect stage")
    assert finished_rounds[0].chosen


def test_failed_encoder_upgrade_is_retried_after_backoff(connected_workspace, tmp_path, monkeypatch):
    run_upgrade_step = model_stages.run_upgrade_step
    start_times = []
    end_times = []

    def run_timed_step(*arguments):
        start_times.append(time.monotonic())
        result = run_upgrade_step(*arguments)
        end_times.append(time.monotonic())
        return result

    connected_workspace.train()
    monkeypatch.setattr(model_stages, "run_upgrade_step", run_timed_step)
    with reopen_workspace(connected_workspace, monkeypatch, model__encoder=tmp_path / "missing-encoder").up():
        wait_until(lambda: len(start_times) >= 2, 60)
    assert start_times[1] - end_times[0] >= 2


def test_on_round_can_call_writing_commands_except_round(connected_workspace):
    outcomes = []

    def on_round(_status):
        outcomes.append(connected_workspace.train(seed=1))
        with pytest.raises(HitlError, match="on_round") as error:
            connected_workspace.round()
        outcomes.append(error.value)

    with connected_workspace.up(on_round=on_round):
        wait_until(lambda: len(outcomes) >= 2, 60)
    assert outcomes[0].model == 2


def test_up_rejects_unknown_strategy_at_start(connected_workspace, monkeypatch):
    workspace = reopen_workspace(connected_workspace, monkeypatch, selection__strategy="balnced")
    with pytest.raises(HitlError, match="'balnced'"), workspace.up():
        pass


def test_up_erases_image_that_expires_while_it_runs(connected_workspace, monkeypatch):
    workspace = reopen_workspace(connected_workspace, monkeypatch, privacy__keep_days=30)
    finished_rounds = []
    with workspace.up(on_round=finished_rounds.append):
        wait_until(lambda: finished_rounds, 60)
        expired_id, *retained_ids = sorted(image.id for image in list_rows(workspace, Image))
        assert len(retained_ids) == 5
        with workspace.context.database.write_transaction() as session:
            session.get_one(Image, expired_id).added_at -= timedelta(days=31)
        wait_until(lambda: workspace.models()[0].retired, 60)  # it was trained on that image
    assert sorted(image.id for image in list_rows(workspace, Image)) == retained_ids


def test_up_recovers_from_unmounted_directory(connected_workspace, tmp_path):
    unmounted_directory = (tmp_path / "photos").rename(tmp_path / "unmounted")
    with connected_workspace.up():
        wait_until(lambda: connected_workspace.status().missing == 6, 60)
        unmounted_directory.rename(tmp_path / "photos")
        wait_until(lambda: connected_workspace.status().queues["relabelling"].waiting, 60)
        assert connected_workspace.status().missing == 0


def test_up_survives_restart_of_external_server(trained_workspace, tmp_path, monkeypatch):
    port = find_free_port()

    def start_server():
        return run_server(get_shared_cache_directory(), tmp_path / "server", port)

    with ExitStack() as daemon_scope:
        with start_server() as server:
            workspace = reopen_workspace(
                trained_workspace, monkeypatch, label_studio__url=server.url, label_studio__token=server.token
            )
            daemon = daemon_scope.enter_context(workspace.up())
            assert daemon.desk.client.url == server.url
            project_id = daemon.synchronizer.get_project_ids()[Form.QUICK_CHECK]
            wait_until(lambda: workspace.status().round and all(task.remote_id for task in list_rows(workspace, Task)))
        assert "did not answer" in wait_until(lambda: get_failure(workspace, "Label Studio"))
        with start_server() as server:
            rater = log_in(server.url, server.email, server.password)
            result = [build_result_item("reveal", "choices", {"choices": ["yes"]})]
            rater.submit_annotation(rater.get_next_task(project_id)["id"], result)
            wait_until(lambda: workspace.status().answers == 1 and not workspace.status().loop.failures)
    assert not any(task.withdrawn for task in list_rows(workspace, Task))


def test_up_reports_and_survives_server_errors(trained_workspace, tmp_path, open_synchronizer, monkeypatch):
    workspace = trained_workspace
    faults_by_message = {
        "Connection refused": httpx.ConnectError("Connection refused"),
        "timed out": httpx.ReadTimeout("timed out"),
        "answered 500": {"status_code": 500, "text": "<html>"},
        "refused the token": {"status_code": 401, "json": {"detail": "Token is expired"}},
    }
    send_request = httpx.HTTPTransport.handle_request
    active_fault = None

    def handle_request(transport, request):
        fault = active_fault
        if isinstance(fault, Exception):
            raise fault
        return httpx.Response(**fault) if fault else send_request(transport, request)

    create_tasks(workspace, [tmp_path / "in" / "170.png"], Form.QUICK_CHECK, ["square"])
    monkeypatch.setattr("hitl.pipeline.step_runner.MAX_BACKOFF_SECONDS", 0)
    monkeypatch.setattr("hitl.pipeline.daemon.PipelineDaemon._run_work_step", lambda _: False)
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle_request)
    with open_synchronizer(workspace) as synchronizer, workspace.up():
        rater = sign_up_rater(synchronizer.client)
        remote_task_id = min(wait_until(lambda: get_remote_task_ids(synchronizer)))
        for message in faults_by_message:
            active_fault = faults_by_message[message]
            wait_until(lambda message=message: message in get_failure(workspace, "Label Studio"), 30)
        active_fault = None
        result = build_result(Form.QUICK_CHECK, ["square"], ParsedAnnotation({"square": True}))
        rater.submit_annotation(remote_task_id, result)
        wait_until(lambda: list_rows(workspace, Annotation) and not workspace.status().loop.failures, 30)
        workspace.backup(tmp_path / "while-running.zip")
        assert get_remote_task_ids(synchronizer) == {task.remote_id for task in list_rows(workspace, Task)}
    restored_workspace = Workspace.restore(tmp_path / "while-running.zip", tmp_path / "restored")
    assert get_labels(restored_workspace) == get_labels(workspace)
