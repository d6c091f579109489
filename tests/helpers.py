"""Test data, and shortcuts that act on a workspace without a model or a server."""

import itertools
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
from PIL import Image as PillowImage
from PIL import ImageDraw
from sqlmodel import select

from connectors.labelstudio.client import RemoteAnnotation
from connectors.labelstudio.forms import Form
from connectors.labelstudio.scripted_rater import ScriptedRater, build_result
from hitl import Workspace
from hitl.annotation.collector import process_new_annotations, record_annotation
from hitl.datasets.ingestion import ingest_paths
from hitl.pipeline.rounds import begin_round
from hitl.pipeline.stages import run_due_stage
from hitl.raters.accounts import enroll_rater
from hitl.schemas.enums import RoundStage
from hitl.storage.repositories.raters import find_rater_by_name
from hitl.storage.tables import Image, Label, Rater, Round, SourceFile, Task, utc_now

CLI_PATH = Path(sys.executable).with_name("hitl")

_annotation_ids = itertools.count(1)


def make_image(seed, size=(160, 120)):
    """Returns a smooth image that is no near-duplicate of another seed's."""
    colors = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), dtype=np.uint8)
    return PillowImage.fromarray(colors).resize(size, PillowImage.Resampling.BICUBIC)


def write_images(directory, count):
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{seed}.png" for seed in range(count)]
    for seed, path in enumerate(paths):
        make_image(seed).save(path)
    return paths


def write_coco(path, categories, images, annotations=()):
    """Category ids are the names, and image ids the file names."""
    content = {
        "categories": [{"id": name, "name": name} for name in categories],
        "images": [{"id": image["file_name"], **image} for image in images],
        "annotations": [dict(zip(("image_id", "category_id", "bbox"), row, strict=False)) for row in annotations],
    }
    path.write_text(json.dumps(content))
    return path


def write_square_images(directory, count, suffix="png"):
    """The images of odd seeds have a white square."""
    directory.mkdir(parents=True, exist_ok=True)
    for seed in range(count):
        image = make_image(seed, (64, 64))
        if seed % 2:
            ImageDraw.Draw(image).rectangle((0, 0, 31, 31), "white")
        image.save(directory / f"{seed}.{suffix}")


def write_square_labels(directory, seeds, wrong=False):
    """Seeds below 20 are test images. `wrong` inverts every label."""
    images = [{"file_name": f"{seed}.png", "split": "test" if seed < 20 else "pool"} for seed in seeds]
    squares = [(f"{seed}.png", "square") for seed in seeds if seed % 2 != wrong]
    return write_coco(directory / "labels.json", ["square"], images, squares)


def list_rows(workspace, table):
    with workspace.context.database.read_transaction() as session:
        return session.exec(select(table)).all()


def get_labels(workspace):
    """Returns presence by file name and attribute."""
    names = {file.image_id: Path(file.path).name for file in list_rows(workspace, SourceFile)}
    return {(names[label.image_id], label.attribute): label.present for label in list_rows(workspace, Label)}


def get_labels_by_hash(workspace):
    """Returns presence by content hash and attribute."""
    hashes = {image.id: image.content_hash for image in list_rows(workspace, Image)}
    return {(hashes[label.image_id], label.attribute): label.present for label in list_rows(workspace, Label)}


def create_tasks(workspace, paths, form, attributes, **fields):
    """Adds the files, with a task for each."""
    ingest_paths(workspace.context, paths)
    image_ids = {file.path: file.image_id for file in list_rows(workspace, SourceFile)}
    with workspace.context.database.write_transaction() as session:
        if "round_number" not in fields:
            finished_round = Round(stage=RoundStage.DONE)
            session.add(finished_round)
            session.flush()
            fields["round_number"] = finished_round.number
        fields |= {"form": form, "attributes": attributes, "reason": "a test"}
        tasks = [Task(image_id=image_ids[str(path)], **fields) for path in paths]
        session.add_all(tasks)
    return tasks


def submit_annotation(workspace, rater_name, task, annotation, seconds=5):
    """Stores a simulated rater's annotation, as the collector does."""
    with workspace.context.database.write_transaction() as session:
        rater = find_rater_by_name(session, rater_name)
        rater = rater or enroll_rater(session, Rater(name=rater_name, is_lead=rater_name == "lead"))
        result = build_result(Form(task.form), task.attributes, annotation)
        remote_annotation = RemoteAnnotation(next(_annotation_ids), 0, None, False, result, seconds, utc_now())
        record_annotation(session, session.get_one(Task, task.id), rater, remote_annotation)
        process_new_annotations(session, workspace.context, [task.image_id], [rater.id])


def run_round(workspace):
    """Runs all stages of a round, and sends nothing."""
    with workspace.context.database.write_transaction() as session:
        begin_round(session)
    for _ in RoundStage:
        run_due_stage(workspace.context)


def run_rounds_forever(root, environment, started_event):
    from hitl.inference.feature_store import FeatureStore

    os.environ.update(environment)
    workspace = Workspace(root)
    FeatureStore.open_active(workspace.context).encoder.warm_up()
    started_event.set()
    while True:
        workspace.round()


def reopen_workspace(workspace, monkeypatch, **settings):
    """Keywords are settings, such as queues__rating."""
    for name, value in settings.items():
        monkeypatch.setenv(f"HITL_{name.upper()}", str(value))
    return Workspace(workspace.context.paths.root)


def sign_up_rater(client):
    """Creates an account on a server without hitl's gateway."""
    token = client._http.get(f"{client.url}/api/invite", headers=client._sdk.get_auth_headers()).json()["token"]
    account = {"email": f"simulated-{secrets.token_hex(4)}@example.com", "password": secrets.token_urlsafe(16)}
    return ScriptedRater(f"{client.url}/user/signup/?token={token}", account | {"how_find_us": "Other"})


def log_in(url, email, password):
    return ScriptedRater(f"{url}/user/login/", {"email": email, "password": password})


def get_remote_task_ids(synchronizer, form=Form.QUICK_CHECK):
    return synchronizer.client.list_task_ids(synchronizer.get_project_ids()[form])


def drop_response(monkeypatch, method, path_suffix):
    """Lets the next matching request reach the server, and then fails it as a lost connection."""
    send_request = httpx.HTTPTransport.handle_request
    dropped_bodies = []

    def handle_request(transport, request):
        response = send_request(transport, request)
        if request.method == method and request.url.path.endswith(path_suffix) and not dropped_bodies:
            dropped_bodies.append(response.read())
            raise httpx.RemoteProtocolError("Server disconnected without sending a response.")
        return response

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle_request)


def find_files_containing(directory, byte_strings):
    """Returns (file name, index in `byte_strings`) for each match in a file's path or content."""
    contents = {path: os.fsencode(path) + path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    return {
        (path.name, index)
        for path, content in contents.items()
        for index, byte_string in enumerate(byte_strings)
        if byte_string in content
    }


def run_cli(*arguments, **options):
    return subprocess.run([CLI_PATH, *map(str, arguments)], capture_output=True, text=True, **options)


def wait_until(condition, timeout_seconds=180):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout_seconds} seconds."
        time.sleep(0.2)
    return value


def is_process_running(pid):
    state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def list_child_pids(pid):
    return [int(line) for line in subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
