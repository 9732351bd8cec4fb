import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from tests.coordinator.harness import Server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("pages") / "home") as running:
        yield running
    assert "traceback" not in running.log.read_text().lower()


@pytest.fixture(scope="module")
def chromium():
    """For one module only, since Playwright keeps an event loop running in this thread."""
    path = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def browse(chromium):
    """Signs in by keyboard. Any error in the console, from a script or the content policy, fails the test."""
    complaints = []

    def note(message):
        if message.type in ("error", "warning") and "status of 422" not in message.text:  # a refused form
            complaints.append(message.text)

    with ExitStack() as stack:

        def signed_in(url, token, **settings):
            page = stack.enter_context(chromium.new_context(base_url=url, **settings)).new_page()
            page.on("console", note)
            page.on("pageerror", complaints.append)
            page.on("dialog", complaints.append)
            page.goto("/")
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            page.get_by_role("button", name="Sign out").wait_for()
            return page

        yield signed_in
    assert complaints == []
