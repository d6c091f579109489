"""The forms, filled in with real Chromium. Set SCREENSHOTS to a directory to save a screenshot of each."""

from io import BytesIO

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw
from playwright.sync_api import expect

from connectors.labelstudio.forms import Form
from connectors.labelstudio.results import ParsedAnnotation
from hitl import Workspace
from hitl.labels.parsing import parse_annotation
from hitl.labels.votes import UNEDITED_PREFILL_WEIGHT, load_votes
from hitl.storage.tables import Annotation, Label, Task
from tests.browser_helpers import draw_box, open_editor, save_screenshot, submit_form
from tests.helpers import create_tasks, get_labels, get_remote_task_ids, list_rows, wait_until, write_images

RED_BOX = (480, 120, 680, 300)  # corners in an upright image of 800 x 600 pixels


@pytest.fixture
def page(browser, label_studio):
    """A page on which the lead is logged in. A request to any other host is aborted, and fails the test."""
    external_urls = []

    def abort_request(route):
        external_urls.append(route.request.url)
        route.abort()

    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.set_default_timeout(30_000)
    page.route(lambda url: not url.startswith(label_studio.url), abort_request)
    page.goto(label_studio.url)
    page.fill("#email", label_studio.email)
    page.fill("#password", label_studio.password)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url(lambda url: "login" not in url)
    yield page
    page.close()
    assert external_urls == []


def open_first_task(page, synchronizer, form, is_image_visible=True):
    synchronizer.synchronize()
    page.goto(synchronizer.client.get_project_url(synchronizer.get_project_ids()[form]))
    page.get_by_text("Label All Tasks").click()
    open_editor(page, is_image_visible)


def submit_and_collect(page, synchronizer, screenshot_name, use_keyboard=False):
    save_screenshot(page, screenshot_name)
    submit_form(page, use_keyboard)
    synchronizer.synchronize()


def get_only_annotation(workspace):
    (task,) = list_rows(workspace, Task)
    (annotation,) = list_rows(workspace, Annotation)
    return parse_annotation(task, annotation.result)


def find_red_box(page):
    """Returns the corners of the red area in the viewport, or None if there is none."""
    pixels = np.asarray(Image.open(BytesIO(page.screenshot())).convert("RGB")).astype(int)
    rows, columns = np.nonzero(np.abs(pixels - [255, 0, 0]).sum(axis=2) < 40)
    if len(rows) <= 1000:
        return None
    return int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1


@pytest.mark.parametrize("is_rotated", [False, True], ids=["upright-shared-disk", "exif-rotated-embedded"])
def test_drawn_box_is_stored_in_upright_coordinates(
    page, workspace, open_synchronizer, label_studio, tmp_path, is_rotated
):
    image = Image.new("RGB", (800, 600), "lightgrey")
    ImageDraw.Draw(image).rectangle(RED_BOX, "red")
    exif = Image.Exif()
    if is_rotated:
        image = image.transpose(Image.Transpose.ROTATE_90)
        exif[ExifTags.Base.Orientation] = 6
    image.save(tmp_path / "a.jpg", exif=exif, quality=95)
    create_tasks(workspace, [tmp_path / "a.jpg"], Form.RELABELING, workspace.context.taxonomy.ids)
    shared_directory = "" if is_rotated else label_studio.document_root
    with open_synchronizer(workspace, label_studio__shared_folder=shared_directory) as synchronizer:
        open_first_task(page, synchronizer, Form.RELABELING)
        page.locator(".lsf-label", has_text="Passport").click()
        draw_box(page, *find_red_box(page))
        page.locator("input[name=Yes]").click()
        for dropdown_index, option_name in enumerate(["Nudity", "Passport"]):  # unsure, then identifying
            page.locator(".questions button[aria-haspopup]").nth(dropdown_index).click()
            page.get_by_role("option", name=option_name).click()
            page.keyboard.press("Escape")
        page.get_by_text("No longer").click()
        page.locator("[name=remarks]").fill("a red square")
        submit_and_collect(page, synchronizer, "relabeling")
    labels = {label.attribute: label for label in list_rows(workspace, Label)}
    assert np.array(labels["passport"].boxes) * [800, 600, 800, 600] == pytest.approx(np.array([RED_BOX]), abs=4)
    assert {name for name, label in labels.items() if label.present} == {"passport", "personal_data"}
    assert set(workspace.context.taxonomy.ids) - set(labels) == {"nudity"}
    annotation = get_only_annotation(workspace)
    assert annotation.identifying == ["passport"]
    assert annotation.still_identifiable is False
    assert annotation.remarks == "a red square"


def test_each_attribute_hotkey_selects_its_label(page, workspace, open_synchronizer, tmp_path):
    create_tasks(workspace, write_images(tmp_path, 1), Form.RELABELING, workspace.context.taxonomy.ids)
    with open_synchronizer(workspace) as synchronizer:
        open_first_task(page, synchronizer, Form.RELABELING)
        label_buttons = page.locator(".questions .lsf-label").all()
        assert len(label_buttons) == 24
        for button in label_buttons:
            page.keyboard.press(button.inner_text()[-1])
            expect(page.locator(".lsf-label_selected")).to_have_text(button.text_content())
        page.get_by_text("The image did not load").click()  # makes the required question optional
        submit_and_collect(page, synchronizer, "did-not-load")
    assert get_labels(workspace) == {}
    assert workspace.status().unusable_answers == {"the image did not load": 1}


def test_quick_check_accepts_mouse_and_keyboard(page, workspace, open_synchronizer, tmp_path):
    create_tasks(workspace, write_images(tmp_path, 2), Form.QUICK_CHECK, ["face", "email", "ticket"])
    with open_synchronizer(workspace) as synchronizer:
        open_first_task(page, synchronizer, Form.QUICK_CHECK)
        page.locator("input[name=Yes]").nth(0).click()
        page.locator("input[name=Unsure]").nth(2).click()
        submit_and_collect(page, synchronizer, "quick-check")
        expect(page.locator("input[name=Yes]").nth(0)).not_to_be_checked()
        page.keyboard.press("q")
        page.keyboard.press("2")
        page.keyboard.press("Shift+3")
        submit_and_collect(page, synchronizer, "quick-check-keyboard", use_keyboard=True)
    assert get_labels(workspace) == {
        ("0.png", "face"): True,
        ("0.png", "email"): False,
        ("1.png", "face"): False,
        ("1.png", "email"): True,
    }


def test_saliency_rating_stores_coverage_and_remarks(page, workspace, open_synchronizer, tmp_path):
    create_tasks(workspace, write_images(tmp_path, 1), Form.RATING, ["face"], saliency=np.eye(5).tolist())
    with open_synchronizer(workspace) as synchronizer:
        open_first_task(page, synchronizer, Form.RATING)
        page.get_by_text("Wrong place").click()
        page.locator("[name=remarks]").fill("the wall")
        submit_and_collect(page, synchronizer, "rating")
    assert get_only_annotation(workspace) == ParsedAnnotation({"face": True}, coverage=0, remarks="the wall")


def test_prefill_is_editable_and_weighs_less_if_unedited(page, workspace, open_synchronizer, tmp_path):
    prefill = {"face": [[0.1, 0.2, 0.4, 0.6]], "email": [[0.5, 0.5, 0.9, 0.7]]}
    create_tasks(workspace, write_images(tmp_path, 1), Form.RELABELING, workspace.context.taxonomy.ids, prefill=prefill)
    with open_synchronizer(workspace) as synchronizer:
        open_first_task(page, synchronizer, Form.RELABELING)
        canvas = page.locator(".picture canvas").first.bounding_box()
        page.mouse.click(canvas["x"] + 0.7 * canvas["width"], canvas["y"] + 0.6 * canvas["height"])
        page.keyboard.press("Backspace")
        page.keyboard.press("y")
        submit_and_collect(page, synchronizer, "prefill")
    with workspace.context.database.read_transaction() as session:
        votes = load_votes(session, [1])
    (face_vote,) = votes[1, "face"]
    (email_vote,) = votes[1, "email"]
    assert face_vote.present
    assert face_vote.weight == UNEDITED_PREFILL_WEIGHT
    assert not email_vote.present


def test_sensitive_image_is_hidden_until_revealed(page, workspace, open_synchronizer, tmp_path):
    attribute_ids = workspace.context.taxonomy.ids[:9]
    Image.new("RGB", (800, 600), "red").save(tmp_path / "a.png")
    create_tasks(workspace, [tmp_path / "a.png"], Form.QUICK_CHECK, attribute_ids, sensitive=True)
    with open_synchronizer(workspace, label_studio__all_cleared=True) as synchronizer:
        open_first_task(page, synchronizer, Form.QUICK_CHECK, is_image_visible=False)
        save_screenshot(page, "content-warning")
        assert find_red_box(page) is None
        page.keyboard.press("Alt+w")
        wait_until(lambda: find_red_box(page), timeout_seconds=10)
        page.keyboard.press("9")
        submit_and_collect(page, synchronizer, "revealed")
    assert [name for (_, name), is_present in get_labels(workspace).items() if is_present] == [attribute_ids[8]]


def test_report_needs_no_other_input(page, workspace, open_synchronizer, tmp_path):
    create_tasks(workspace, write_images(tmp_path, 1), Form.RELABELING, workspace.context.taxonomy.ids)
    with open_synchronizer(workspace) as synchronizer:
        open_first_task(page, synchronizer, Form.RELABELING)
        page.get_by_text("Report this image").click()
        submit_and_collect(page, synchronizer, "reported")
        assert get_remote_task_ids(synchronizer, Form.RELABELING) == set()
    assert get_labels(workspace) == {}
    assert workspace.status().reported == [str(tmp_path / "0.png")]


def test_whole_image_attribute_is_checkbox_with_escaped_name(page, open_synchronizer, tmp_path):
    taxonomy_file = tmp_path / "taxonomy.toml"
    taxonomy_file.write_text('[[attribute]]\nid = "party"\nname = "<b>Party</b> & $image"\nwhole_image = true')
    workspace = Workspace.init(tmp_path / "workspace", taxonomy_file)
    create_tasks(workspace, write_images(tmp_path, 1), Form.RELABELING, ["party"])
    with open_synchronizer(workspace) as synchronizer:
        open_first_task(page, synchronizer, Form.RELABELING)
        page.locator(".questions").get_by_text("<b>Party</b> &").click()
        assert "data:image" not in page.locator(".questions").inner_text()
        page.keyboard.press("n")
        submit_and_collect(page, synchronizer, "checkboxes")
    assert get_labels(workspace) == {("0.png", "party"): True, ("0.png", "personal_data"): False}
