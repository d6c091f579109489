"""Playwright helpers for Label Studio's editor."""

import os

from playwright.sync_api import expect


def save_screenshot(page, name):
    """Does nothing unless the variable SCREENSHOTS names an output directory."""
    if output_directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{output_directory}/{name}.png")


def wait_for_image(page, selector=".picture img"):
    page.wait_for_function("selector => document.querySelector(selector)?.naturalWidth > 0", arg=selector)


def open_editor(page, is_image_visible=True):
    """Dismisses the instructions dialog, and waits for the task's image."""
    instructions = page.get_by_text("Ctrl+Enter")
    expect(instructions).to_be_visible(timeout=30_000)
    page.keyboard.press("Escape")
    expect(instructions).to_be_hidden()
    wait_for_image(page)
    page.locator(".picture canvas").first.wait_for(state="visible" if is_image_visible else "attached")


def draw_box(page, left, top, right, bottom):
    """Drags the mouse between two corners, in viewport pixels."""
    page.mouse.move(left, top)
    page.mouse.down()
    page.mouse.move(right, bottom, steps=8)
    page.mouse.up()


def submit_form(page, use_keyboard=False):
    with page.expect_response(lambda response: response.request.method == "POST" and "/annotations" in response.url):
        if use_keyboard:
            page.keyboard.press("Control+Enter")
        else:
            page.get_by_role("button", name="Submit").first.click()
