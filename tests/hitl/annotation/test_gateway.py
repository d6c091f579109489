"""What a rater can and cannot do on the real built-in server."""

import csv
import re
import ssl
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect
from sqlmodel import delete, update

from connectors.errors import ConnectorError
from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation, build_result_item
from connectors.labelstudio.scripted_rater import ScriptedRater, build_result
from hitl import Workspace
from hitl.annotation.synchronizer import LabelStudioSynchronizer
from hitl.datasets.ingestion import ingest_paths
from hitl.schemas.enums import TaskPurpose
from hitl.selection.gold_tasks import UNLIMITED_ANNOTATION_COUNT
from hitl.storage.tables import Annotation, ImportedLabel, Label, Task
from tests.browser_helpers import draw_box, open_editor, save_screenshot, submit_form, wait_for_image
from tests.helpers import (
    create_tasks,
    find_free_port,
    get_labels,
    list_rows,
    log_in,
    make_image,
    reopen_workspace,
    write_coco,
    write_images,
)

ATTRIBUTE_IDS = ["face", "email"]
FACE_RESULT = build_result(Form.QUICK_CHECK, ATTRIBUTE_IDS, ParsedAnnotation({"face": True, "email": False}))


@dataclass
class ServerFixture:
    workspace: Workspace
    synchronizer: LabelStudioSynchronizer
    image_directory: Path

    def upload_tasks(self, count, **fields):
        """Uploads quick checks on new images, and returns the tasks."""
        first_seed = len(list(self.image_directory.iterdir()))
        paths = [self.image_directory / f"{seed}.png" for seed in range(first_seed, first_seed + count)]
        for path in paths:
            make_image(int(path.stem)).save(path)
        tasks = create_tasks(self.workspace, paths, Form.QUICK_CHECK, ATTRIBUTE_IDS, **fields)
        self.synchronizer.synchronize()
        return tasks

    def invite_rater(self, name):
        return ScriptedRater(self.workspace.raters.invite(name).link)

    def get_project_id(self, form=Form.QUICK_CHECK):
        return self.synchronizer.get_project_ids()[form]


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        workspace = Workspace.init(tmp_path_factory.mktemp("gateway") / "workspace")
        workspace = reopen_workspace(workspace, monkeypatch, label_studio__port=0, raters__fastest_seconds=0)
    with LabelStudioSynchronizer.open(workspace.context) as synchronizer:
        yield ServerFixture(workspace, synchronizer, tmp_path_factory.mktemp("images"))


@pytest.fixture
def server(shared_server):
    """The shared server, without the tasks and labels of earlier tests."""
    database = shared_server.workspace.context.database
    with database.write_transaction() as session:
        session.exec(update(Task).values(withdrawn=True))
    shared_server.synchronizer.synchronize()  # deletes them from the server, with their annotations
    with database.write_transaction() as session:
        for table in (Annotation, Label, ImportedLabel):
            session.exec(delete(table))
    return shared_server


@pytest.fixture
def page(browser, server):
    """A browser page. The test fails if the server denies one of the editor's requests."""
    failed_urls = []

    def record_failure(response):
        if response.status in (403, 500) and "/api/dm/views" not in response.url:  # which saves a table's layout
            failed_urls.append(response.url)

    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.set_default_timeout(30_000)
    page.on("response", record_failure)
    yield page
    page.close()
    assert failed_urls == []


def get_participant_url(crowd_link, participant_id):
    return crowd_link.link.replace("{{%PROLIFIC_PID%}}", participant_id)


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def write_certificate(directory):
    """Writes a self-signed cert.pem for localhost, and its key.pem."""
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-keyout", directory / "key.pem", "-out", directory / "cert.pem"]
    command += ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    subprocess.run(command, check=True, capture_output=True)


def answer_quick_checks(page, keys, screenshot_name):
    """Opens the editor, and answers one task with each key."""
    open_editor(page)
    checked_inputs = page.locator(".questions input:checked")
    for key in keys:
        expect(checked_inputs).to_have_count(0)
        wait_for_image(page)
        page.keyboard.press(key)
        expect(checked_inputs).to_have_count(1)
        save_screenshot(page, screenshot_name)
        submit_form(page, use_keyboard=True)


def test_invitation_survives_get_and_is_consumed_by_post(server):
    link = server.workspace.raters.invite("<b>Once</b>").link
    assert "Welcome, &lt;b&gt;Once" in httpx.get(link).text
    assert "What is recorded about you" in ScriptedRater(link).http.get("/hitl/").text
    second_response = httpx.post(link)
    assert second_response.status_code == 403
    whoami_url = f"{server.synchronizer.client.url}/api/current-user/whoami"
    assert httpx.get(whoami_url, cookies=second_response.cookies).status_code == 401


def test_rater_is_denied_everything_except_assigned_task(server):
    server.upload_tasks(2)
    project_id = server.get_project_id()
    review_project_id = server.get_project_id(Form.REVIEW)
    rater = server.invite_rater("first")
    other_rater = server.invite_rater("second")
    task = rater.get_next_task(project_id)
    other_task = other_rater.get_next_task(project_id)
    assert rater.http.get(task["data"]["image"]).is_success
    other_annotation_id = other_rater.submit_annotation(other_task["id"], FACE_RESULT)
    storage = {"project": project_id, "path": str(server.synchronizer.built_in_server.document_root)}
    all_items = {"selectedItems": {"all": True, "excluded": []}}
    forbidden_requests = [
        ("GET", other_task["data"]["image"], None),
        ("GET", f"/api/tasks/{other_task['id']}/", None),
        ("GET", f"/api/tasks/{task['id']}/", None),
        ("GET", f"/api/projects/{project_id}/tasks/", None),
        ("GET", f"/api/tasks/{other_task['id']}/annotations/", None),
        ("GET", f"/api/annotations/{other_annotation_id}/", None),
        ("GET", f"/api/projects/{project_id}/export?exportType=JSON", None),
        ("GET", f"/api/projects/{review_project_id}", None),
        ("GET", "/api/organizations/1/memberships", None),
        ("GET", "/api/users/1/", None),
        ("GET", "/api/invite", None),
        ("GET", "/api/current-user/token", None),
        ("POST", "/api/token/", {}),
        ("POST", "/api/jwt/settings", {"legacy_api_tokens_enabled": True}),
        ("POST", f"/api/tasks/{other_task['id']}/annotations/", {"result": FACE_RESULT}),
        ("PATCH", f"/api/annotations/{other_annotation_id}/", {"result": []}),
        ("DELETE", f"/api/annotations/{other_annotation_id}/", None),
        ("PATCH", f"/api/projects/{project_id}/", {"title": "renamed"}),
        ("DELETE", f"/api/tasks/{task['id']}/", None),
        ("POST", f"/api/dm/actions?id=delete_tasks&project={project_id}", all_items),
        ("DELETE", f"/api/projects/{project_id}/", None),
        ("POST", "/api/storages/localfiles/", storage),
        ("POST", "/api/projects/", {"title": "new"}),
        ("GET", "/user/signup/", None),
    ]
    status_codes = {
        (method, url): rater.http.request(method, url, json=body).status_code
        for method, url, body in forbidden_requests
    }
    assert status_codes == dict.fromkeys(status_codes, 403)
    assert rater.http.get("/api/users").json() == []
    assert rater.http.get(f"/api/tasks?project={project_id}").json()["tasks"] == []
    assert rater.get_next_task(review_project_id) is None
    assert httpx.get(server.synchronizer.client.url + task["data"]["image"]).status_code == 401


def test_rater_annotates_once_and_cannot_set_metadata(server):
    server.upload_tasks(1)
    rater = server.invite_rater("metadata")
    task = rater.get_next_task(server.get_project_id())
    annotations_url = f"/api/tasks/{task['id']}/annotations/"
    body = {"result": FACE_RESULT, "completed_by": 1, "lead_time": 9999, "ground_truth": True}
    stored = rater.http.post(annotations_url, json=body).json()
    assert stored["completed_by"] != 1
    assert stored["lead_time"] < 300
    assert stored["ground_truth"] is False
    assert rater.http.post(annotations_url, json=body).status_code == 403
    assert rater.http.get(task["data"]["image"]).status_code == 403


def test_banned_rater_is_denied_until_restored(server):
    server.upload_tasks(2)
    project_id = server.get_project_id()
    rater = server.invite_rater("banned")
    rater.submit_annotation(rater.get_next_task(project_id)["id"], FACE_RESULT)
    task = rater.get_next_task(project_id)

    server.workspace.raters.ban("BANNED")
    for url in (task["data"]["image"], f"/api/projects/{project_id}", "/api/current-user/whoami", "/api/invite"):
        assert rater.http.get(url).status_code == 403
    assert rater.http.post(f"/api/tasks/{task['id']}/annotations/", json={"result": FACE_RESULT}).status_code == 403
    assert rater.get_next_task(project_id) is None
    assert get_labels(server.workspace) == {}

    server.workspace.raters.restore("banned")
    assert rater.get_next_task(project_id)["id"] == task["id"]
    assert len(get_labels(server.workspace)) == 2


def test_sensitive_task_needs_clearance_and_has_content_warning(server):
    server.upload_tasks(1, sensitive=True)
    rater = server.invite_rater("careful")
    assert rater.get_next_task(server.get_project_id()) is None
    server.workspace.raters.clear("careful")
    task = rater.get_next_task(server.get_project_id())
    assert "sensitive" in task["data"]["form"]["veil"][0]["value"]
    server.workspace.raters.clear("careful", False)
    assert rater.http.get(task["data"]["image"]).status_code == 403


def test_report_withdraws_image_from_all_queues_immediately(server):
    server.upload_tasks(1)
    path = max(server.image_directory.iterdir(), key=lambda path: int(path.stem))
    create_tasks(server.workspace, [path], Form.RELABELING, ATTRIBUTE_IDS)
    server.synchronizer.synchronize()
    reporter = server.invite_rater("reporter")
    other_rater = server.invite_rater("other")
    other_task = other_rater.get_next_task(server.get_project_id(Form.RELABELING))
    document_root = server.synchronizer.built_in_server.document_root
    assert len(list(document_root.rglob("*.jpg"))) == 2

    report = [build_result_item("trouble", "choices", {"choices": ["reported"]})]
    reporter.submit_annotation(reporter.get_next_task(server.get_project_id())["id"], report)
    assert other_rater.http.get(other_task["data"]["image"]).status_code == 403
    server.synchronizer.synchronize()
    assert list(document_root.rglob("*.jpg")) == []
    assert server.workspace.status().reported == [str(path)]

    server.workspace.raters.release(path)
    assert server.workspace.status().reported == []


def test_concurrent_raters_give_each_task_its_required_annotation_count(server):
    tasks = server.upload_tasks(24, required_annotation_count=2)
    project_id = server.get_project_id()

    def annotate_all_tasks(rater):
        annotation_ids = []
        while task := rater.get_next_task(project_id):
            rater.http.get(task["data"]["image"]).raise_for_status()
            annotation_ids.append(rater.submit_annotation(task["id"], FACE_RESULT))
        return annotation_ids

    raters = [server.invite_rater(f"concurrent-{index}") for index in range(8)]
    with ThreadPoolExecutor(len(raters)) as executor:
        futures = [executor.submit(annotate_all_tasks, rater) for rater in raters]
        while not all(future.done() for future in futures):
            server.synchronizer.synchronize()
    server.synchronizer.synchronize()

    annotations = list_rows(server.workspace, Annotation)
    submitted_ids = [annotation_id for future in futures for annotation_id in future.result()]
    assert sorted(annotation.remote_id for annotation in annotations) == sorted(submitted_ids)
    task_rater_pairs = {(annotation.task_id, annotation.rater_id) for annotation in annotations}
    assert Counter(task_id for task_id, _ in task_rater_pairs) == {task.id: 2 for task in tasks}


def test_gold_task_is_indistinguishable_from_ordinary_task(server, monkeypatch):
    def remove_ids(task):
        return re.sub(r"[0-9a-f]{24}|\d+", "", str(task))

    server.upload_tasks(1)
    server.upload_tasks(1, purpose=TaskPurpose.GOLD, gold_positives=["face"])
    monkeypatch.setattr("hitl.raters.assignment_policy.is_gold_task_due", lambda *_: True)
    rater = server.invite_rater("screened")
    gold_task = rater.get_next_task(server.get_project_id())
    rater.submit_annotation(gold_task["id"], FACE_RESULT)
    assert get_labels(server.workspace) == {}
    ordinary_task = rater.get_next_task(server.get_project_id())
    assert gold_task["id"] > ordinary_task["id"]
    assert remove_ids(gold_task) == remove_ids(ordinary_task)


def test_participant_completes_consent_training_and_tasks(server, page, tmp_path):
    server.upload_tasks(
        2, purpose=TaskPurpose.TRAINING, gold_positives=["face"], required_annotation_count=UNLIMITED_ANNOTATION_COUNT
    )
    server.upload_tasks(3)
    crowd = server.workspace.raters.crowd(places=1, tasks=2, pay=1.5, code="C0DE")
    page.goto(get_participant_url(crowd, "5f00aa"))
    save_screenshot(page, "consent")
    assert page.locator("input").count() == 0
    page.get_by_role("button", name="I agree").click()
    save_screenshot(page, "home")

    page.get_by_role("link", name="Practise").click()
    answer_quick_checks(page, keys="21", screenshot_name="training")
    expect(page.get_by_text("is there, and you did not mark it")).to_have_count(1)
    wait_for_image(page, "figure img")
    save_screenshot(page, "feedback")

    page.get_by_role("button", name="Start the tasks").click()
    answer_quick_checks(page, keys="11", screenshot_name="task")
    expect(page.locator("code")).to_have_text("C0DE")
    save_screenshot(page, "completion-code")
    assert sum(get_labels(server.workspace).values()) == 2

    assert "places are taken" in httpx.get(get_participant_url(crowd, "second")).text
    assert "lacks your participant id" in httpx.get(crowd.link).text
    raters_path, answers_path = server.workspace.raters.export(tmp_path)
    (participant,) = (row for row in read_csv(raters_path) if row["participant"] == "5f00aa")
    assert participant["standing"] == "finished"
    assert participant["answers"] == "4"
    assert participant["pay"] == "1.5"
    assert float(participant["minutes"]) > 0
    assert [row["present"] for row in read_csv(answers_path)] == ["email", "face", "face", "face"]
    server.workspace.raters.close(crowd.crowd)
    assert "expired" in httpx.get(get_participant_url(crowd, "5f00aa")).text


def test_study_gives_each_set_to_three_raters_and_casts_no_negative_votes(server, page, tmp_path):
    attribute_ids = ["face", "person", "email", "ticket"]
    paths = write_images(tmp_path, 400)[-24:]  # seeds that no other test of this server uses
    sensitive_ids = server.workspace.context.taxonomy.sensitive_ids
    images = [{"file_name": path.name, "split": "pool", "neg_category_ids": sensitive_ids} for path in paths]
    positives = [(path.name, attribute_ids[min(index // 2, 3)]) for index, path in enumerate(paths)]
    label_file = write_coco(tmp_path / "labels.json", attribute_ids + sensitive_ids, images, positives)
    ingest_paths(server.workspace.context, [label_file])
    study = server.workspace.raters.study(sets=2, code="FIN")
    assert list(study.uncovered) == [1, 2]
    for uncovered_ids in study.uncovered.values():
        assert set(attribute_ids).isdisjoint(uncovered_ids)
    server.synchronizer.synchronize()
    project_id = server.get_project_id(Form.STUDY)

    page.goto(get_participant_url(study, "p0"))
    page.get_by_role("button", name="I agree").click()
    page.get_by_role("link", name="Start").click()
    open_editor(page)
    page.keyboard.press("y")
    page.locator(".lsf-label", has_text="Signature").click()
    canvas = page.locator(".picture canvas").first.bounding_box()
    draw_box(page, canvas["x"] + 50, canvas["y"] + 50, canvas["x"] + 250, canvas["y"] + 200)
    save_screenshot(page, "study")
    submit_form(page)

    empty_result = build_result(Form.STUDY, [], ParsedAnnotation({}, personal_data=True))
    task_ids = {participant_id: [] for participant_id in ("p1", "p2", "p3", "p4", "p5")}
    for participant_id, assigned_ids in task_ids.items():
        rater = ScriptedRater(get_participant_url(study, participant_id))
        while task := rater.get_next_task(project_id):
            assigned_ids.append(task["id"])
            rater.submit_annotation(task["id"], empty_result)
        assert "FIN" in rater.http.get("/hitl/").text
        assert rater.get_next_task(server.get_project_id()) is None
    assert task_ids["p1"] == task_ids["p2"]
    assert task_ids["p3"] == task_ids["p4"] == task_ids["p5"]
    assert len(set(task_ids["p1"] + task_ids["p3"])) == 20
    labels = get_labels(server.workspace)
    assert {attribute_id for (_, attribute_id), is_present in labels.items() if not is_present} == set(sensitive_ids)
    assert [attribute_id for _, attribute_id in labels].count("signature") == 1


def test_tls_listener_serves_remote_raters(workspace, tmp_path, monkeypatch):
    root = workspace.context.paths.root
    write_certificate(root)
    workspace = reopen_workspace(
        workspace,
        monkeypatch,
        raters__public_url=f"https://localhost:{find_free_port()}",
        raters__listen="127.0.0.1",
        raters__certificate="cert.pem",
        raters__private_key="cert.pem",
    )
    with pytest.raises(ConnectorError, match="matching PEM files"), LabelStudioSynchronizer.open(workspace.context):
        pass

    workspace = reopen_workspace(workspace, monkeypatch, raters__private_key="key.pem")
    create_tasks(workspace, write_images(tmp_path / "in", 1), Form.QUICK_CHECK, ATTRIBUTE_IDS)
    with LabelStudioSynchronizer.open(workspace.context) as synchronizer:
        synchronizer.synchronize()
        link = workspace.raters.invite("remote").link
        assert link.startswith("https://")
        rater = ScriptedRater(link, verify=ssl.create_default_context(cafile=root / "cert.pem"))
        task = rater.get_next_task(synchronizer.get_project_ids()[Form.QUICK_CHECK])
        assert rater.http.get(task["data"]["image"]).is_success
        rater.submit_annotation(task["id"], FACE_RESULT)
        assert {cookie.secure for cookie in rater.http.cookies.jar} == {True}
        assert rater.http.get("/hitl/", headers={"Host": "other.example"}).status_code == 400
        server = synchronizer.built_in_server
        assert log_in(server.url, server.email, server.password).http.get("/api/invite").is_success
    assert get_labels(workspace)["0.png", "face"]
