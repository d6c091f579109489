"""The dashboard in Chromium and over HTTP, after several rounds and on an empty workspace."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from hitl import Workspace
from hitl.storage.tables import Image, PipelineActivity, SourceFile, Task
from tests.browser_helpers import save_screenshot
from tests.helpers import get_labels, list_rows, run_round, submit_annotation, write_square_images, write_square_labels

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=40_000)


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory, small_encoder):
    """Three rounds with two simulated raters, who get one image in nine wrong."""
    directory = tmp_path_factory.mktemp("populated_workspace")
    write_square_images(directory / "in", 300)
    (directory / "in" / "149.png").rename(directory / "in" / f"149.{MARKUP}.png")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "MODEL__ENCODER": small_encoder,
            "RATERS__FASTEST_SECONDS": 0,
            "DASHBOARD__PORT": 0,
        }.items():
            patch.setenv(f"HITL_{name}", str(value))
        patch.setenv("HITL_QUEUES__QUICK_CHECK", "20")
        workspace = Workspace.open_or_init(directory / "workspace", write_square_labels(directory / "in", range(50)))
    workspace.add(directory / "in" / "labels.json", directory / "in")
    seeds = {
        file.image_id: int(Path(file.path).name.split(".")[0])
        for file in list_rows(workspace, SourceFile)
        if file.image_id
    }
    for _ in range(2):
        run_round(workspace)
        for task in [
            task
            for task in list_rows(workspace, Task)
            if not task.valid_annotation_count and task.purpose in ("label", "test")
        ]:
            is_present = bool(seeds[task.image_id] % 2) != (seeds[task.image_id] % 9 == 0)
            reply = ParsedAnnotation(
                {"square": is_present},
                {"square": [(0, 0, 0.5, 0.5)] * is_present},
                is_present,
                coverage=0,
                remarks=MARKUP,
            )
            for name in ("simulated-one", MARKUP):
                submit_annotation(workspace, name, task, reply)
    run_round(workspace)
    return workspace.context.paths.root


@pytest.fixture
def populated_workspace(template_directory, small_encoder, tmp_path_factory, monkeypatch):
    """A copy that one test may change."""
    monkeypatch.setenv("HITL_MODEL__ENCODER", str(small_encoder))
    return Workspace(shutil.copytree(template_directory, tmp_path_factory.mktemp("copy") / "workspace"))


@pytest.fixture
def server(populated_workspace):
    with populated_workspace.dashboard() as handle:
        yield handle


@contextmanager
def open_dashboard(browser, server, **options):
    """Fails on any console error, and on any request to another host."""
    errors, page = [], browser.new_context(**options).new_page()
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda sent: sent.url.startswith((server.url, "blob:", "data:")) or errors.append(sent.url))
    page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else errors.append(dialog.message))
    page.goto(server.url)
    page.get_by_label("Password").fill(server.secret)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    yield page
    page.context.close()
    assert errors == []


@pytest.fixture
def page(browser, server):
    with open_dashboard(browser, server) as dashboard_page:
        yield dashboard_page


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
        yield client


def press_by_keyboard(page, role, name):
    target = page.get_by_role(role, name=name).first
    expect(target).to_be_visible()
    for _ in range(200):
        if target.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reaches {name}")


def expect_images_loaded(page, selector):
    expect(page.locator(selector).first).to_be_visible()
    page.locator(selector).first.scroll_into_view_if_needed()
    expect(page.locator(selector).first).not_to_have_js_property("naturalWidth", 0)


def test_overview_pauses_pins_rolls_back_and_shows_failures(page, populated_workspace):
    expect(page.get_by_role("img", name="Test AP against answers spent").locator("circle")).to_have_count(3)
    press_by_keyboard(page, "button", "Pause")
    expect(page.get_by_role("heading", name="Paused")).to_be_visible()
    page.keyboard.press("Enter")  # the focus has stayed
    press_by_keyboard(page, "button", "Pin Square")
    expect(page.get_by_role("button", name="Pin Square")).to_have_attribute("aria-pressed", "true")
    press_by_keyboard(page, "button", "Roll back to 1")
    expect(page.get_by_role("row", name=re.compile("^1 .*in use"))).to_be_visible()
    status = populated_workspace.status()
    assert status.model == 1
    assert status.loop.pinned == ["square"]
    assert not status.loop.paused
    with populated_workspace.context.database.write_transaction() as session:
        session.merge(PipelineActivity(name="The round", failure=MARKUP))
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)  # with no reload
    save_screenshot(page, "overview")


def test_attribute_page_shows_curves_galleries_and_model_comparison(page):
    press_by_keyboard(page, "link", "Square")
    for chart in ("Precision against recall", "Share of positives against probability", "Maps by rating"):
        expect(page.get_by_role("img", name=chart)).to_be_visible()
    expect_images_loaded(page, ".gallery img")
    press_by_keyboard(page, "button", "Compare")
    expect(page.locator("#comparison polyline")).to_have_count(2)
    expect_images_loaded(page, "#comparison img")
    save_screenshot(page, "attribute")


def test_image_page_shows_boxes_corrects_and_erases(page, populated_workspace, server):
    paths = {file.image_id: Path(file.path).name for file in list_rows(populated_workspace, SourceFile)}
    drawn = (
        t
        for t in list_rows(populated_workspace, Task)
        if (t.form, t.purpose) == (Form.RELABELING, "label") and t.valid_annotation_count
    )
    task = next(task for task in drawn if get_labels(populated_workspace)[paths[task.image_id], "square"])
    page.goto(f"{server.url}/images/{task.image_id}?attribute=square")
    expect_images_loaded(page, "#picture")
    expect(page.locator(".box")).to_have_count(3)
    expect(page.locator("main")).to_contain_text(task.reason)
    expect(page.locator("q").first).to_have_text(MARKUP)
    page.get_by_role("checkbox", name="simulated-one").uncheck()
    expect(page.locator(".box:visible")).to_have_count(2)
    press_by_keyboard(page, "button", "Square: No")
    expect(page.get_by_text("from the lead's review")).to_be_visible()
    assert get_labels(populated_workspace)[paths[task.image_id], "square"] is False
    assert ("dashboard", "shown") in {(entry.who, entry.action) for entry in populated_workspace.access_log()}
    press_by_keyboard(page, "button", "Erase")
    expect(page.get_by_role("status")).to_contain_text("It is erased")
    assert task.image_id not in [image.id for image in list_rows(populated_workspace, Image)]


def test_search_finds_similar_pool_images_and_creates_tasks(page, populated_workspace, server):
    press_by_keyboard(page, "link", "Search")
    page.get_by_role("searchbox").fill("a white square")
    page.keyboard.press("Enter")
    expect(page.locator("#results figure")).to_have_count(48)
    before = len(list_rows(populated_workspace, Task))
    page.get_by_label("Pick all").check()
    press_by_keyboard(page, "button", "Send for labelling")
    expect(page.get_by_role("status")).to_contain_text("of 48 images join")
    sent, tests = (
        list_rows(populated_workspace, Task)[before:],
        {image.id for image in list_rows(populated_workspace, Image) if image.split == "test"},
    )
    assert sent
    assert not any(task.image_id in tests for task in sent)

    path = next(file.path for file in list_rows(populated_workspace, SourceFile) if file.image_id == sent[0].image_id)
    page.get_by_label("Use a photo").set_input_files(path)
    expect(page.locator("#results figcaption").first).to_have_text(re.compile(rf"Image {sent[0].image_id}\s*1.00"))
    page.goto(f"{server.url}/search?like={sent[-1].image_id}")
    expect(page.locator("#results figcaption label").first).to_have_text(f"Image {sent[-1].image_id}")


def test_team_page_sorts_invites_and_bans(page, populated_workspace):
    press_by_keyboard(page, "link", "Team")
    expect(page.get_by_text("Fleiss' kappa")).to_be_visible()
    page.get_by_label("Name").fill("simulated-new")
    page.keyboard.press("Enter")
    expect(page.locator("#invitation")).to_contain_text("/hitl/join/")
    expect(page.get_by_role("rowheader", name="simulated-new")).to_be_visible()
    press_by_keyboard(page, "button", "Answers")
    expect(page.locator("#raters tbody th").last).to_have_text(MARKUP)
    press_by_keyboard(page, "button", f"Ban {MARKUP}")
    expect(page.get_by_text("banned by the lead")).to_be_visible()
    assert MARKUP in populated_workspace.status().stopped_raters


def test_advisor_works_on_a_phone_and_stores_no_upload(browser, server, populated_workspace, tmp_path):
    write_square_images(tmp_path, 2, "jpg")
    files = set(populated_workspace.context.paths.root.rglob("*"))
    with open_dashboard(browser, server, viewport={"width": 375, "height": 740}, color_scheme="dark") as page:
        press_by_keyboard(page, "link", "Advisor")
        page.get_by_label("Drop a photo").set_input_files(tmp_path / "1.jpg")
        expect(page.get_by_text("rated 3")).to_be_visible()
        page.get_by_text("Make your own profile").click()
        for group in page.get_by_role("group").filter(has=page.locator("> legend")).all():
            group.get_by_label("5" if "Square" in group.inner_text() else "1").check()
        page.get_by_label("The profile's name").fill("Mine")
        page.keyboard.press("Enter")
        expect(page.get_by_text("rated 5")).to_be_visible()
        press_by_keyboard(page, "button", "Make a redacted copy")
        with page.expect_download() as download:
            press_by_keyboard(page, "link", "Download the copy")
        assert download.value.path().read_bytes().startswith(b"\xff\xd8")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    new = {file.name for file in set(populated_workspace.context.paths.root.rglob("*")) - files}
    assert {name for name in new if not name.startswith("hitl.sqlite3")} == {"profiles", "mine.csv"}


def test_pages_of_an_empty_workspace_name_the_next_step(browser, workspace):
    advice = {
        "/": "hitl add",
        "/search": "hitl add",
        "/team": "hitl up",
        "/attributes/face": "hitl train",
        "/advisor": "Drop a",
    }
    with workspace.dashboard() as server, open_dashboard(browser, server) as page:
        for path, words in advice.items():
            page.goto(server.url + path)
            expect(page.locator("main")).to_contain_text(words)


def test_every_route_but_health_requires_authentication(http, server):
    bearer = {"Authorization": f"Bearer {server.secret}"}
    described = http.get("/openapi.json", headers=bearer).json()["paths"]
    routes = [
        (method, path.replace("{number}", "1")) for path, operations in described.items() for method in operations
    ]
    routes += [
        ("get", path) for path in ("/", "/openapi.json", "/static/app.js", "/parts/results", "/images/1", "/nowhere")
    ]
    wrong = {"Authorization": "Bearer wrong"}
    assert len(routes) > 25
    assert [path for method, path in routes if http.request(method, path, headers=wrong).status_code != 401] == [
        "/health"
    ]
    assert http.post("/login", data={"password": "wrong"}).status_code == 401
    assert http.post("/login", data={"password": server.secret, "padding": 2000 * "x"}).status_code == 401
    assert http.get("/api/loop", headers=bearer | {"Host": "elsewhere.example"}).status_code == 400
    assert http.get("/images/99999", headers=bearer).status_code == 404


def test_write_requires_csrf_token_and_same_origin(http, server):
    http.post("/login", data={"password": server.secret})
    token = {"X-CSRF-Token": re.search(r'name="csrf" content="(.+?)"', http.get("/").text)[1]}

    def post_write(headers):
        return http.post("/api/loop", json={"paused": False}, headers=headers).status_code

    assert post_write({}) == 403
    assert post_write(token | {"Origin": "http://127.0.0.1:1"}) == 403
    assert post_write(token | {"Origin": server.url}) == 200
    http.post("/logout", headers=token)
    assert http.get("/api/loop").status_code == 401


def test_api_and_metrics_match_status(http, server, populated_workspace):
    http.headers["Authorization"], status = f"Bearer {server.secret}", populated_workspace.status()
    assert http.get("/api/status").json()["map"] == status.map
    metrics = {family.name: family.samples for family in text_string_to_metric_families(http.get("/metrics").text)}
    assert metrics["hitl_images"][0].value == status.images
    assert metrics["hitl_test_ap"][0].labels == {"attribute": "square"}
    test_image = next(image.id for image in list_rows(populated_workspace, Image) if image.split == "test")
    assert "is a test image" in http.post("/api/tasks", json={"images": [test_image]}).json()["detail"]


@pytest.mark.parametrize("is_requested", [False, True])
def test_report_works_offline_with_images_and_names_only_on_request(
    browser, populated_workspace, tmp_path, is_requested
):
    report = Path(populated_workspace.report(tmp_path / "report.html", images=is_requested, names=is_requested).path)
    page, requests = browser.new_context(offline=True).new_page(), []
    page.on("request", lambda sent: requests.append(sent.url))
    page.goto(report.as_uri())
    expect(page.get_by_role("img", name="Precision against recall")).to_be_visible()
    text = page.inner_text("main")
    assert (page.locator("img").count() > 0) == is_requested
    assert ("simulated-one" in text) == is_requested
    assert (MARKUP in text) == is_requested
    assert requests == [report.as_uri()]
    assert ".png" not in report.read_text()
    assert page.locator("script").count() == 0
