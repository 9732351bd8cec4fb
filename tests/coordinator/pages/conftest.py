import shutil
from contextlib import ExitStack

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import fedsem
from fedsem_protocol.wire.transport import CatalogColumn
from tests.coordinator.harness import Server, columns
from tests.coordinator.pages.support import POPULATION, offer, sign_in
from tests.protocol.harness import dataset


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("pages") / "home") as running:
        yield running
    assert "traceback" not in running.log.read_text().lower()


@pytest.fixture(scope="package")
def site(server):
    """A working node with the numbers x and y, the category g and the text t."""
    site = server.site(dataset(columns(), {"g": ["a, b", "c"] * 50, "t": ["u", "v"] * 50}))
    offer(site, variables=(*site.offer.variables, CatalogColumn("g", "category"), CatalogColumn("t", "text")))
    with site:
        yield site


@pytest.fixture(scope="package")
def people():
    rows = fedsem.simulate(POPULATION, 400, 1).with_row_index("id")
    return rows.with_columns(sex=pl.Series(["f", "m"] * 200))


@pytest.fixture(scope="package")
def client(people, tmp_path_factory):
    """A coordinator and two linked nodes, all real processes."""
    folder = tmp_path_factory.mktemp("sites")
    people.select("id", "a", "b", "sex").write_csv(folder / "school.csv")
    people.select("id", "c", "d").write_csv(folder / "clinic.csv")
    with fedsem.rehearsal([folder / "school.csv", folder / "clinic.csv"], "id") as running:
        yield running


@pytest.fixture(scope="package")
def chromium():
    """For this package only, since Playwright keeps an event loop running in this thread."""
    # The headless shell is the same engine without the windows, which are most of a short test's cost.
    path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path or pytest.skip("Chromium is not installed")) as browser,
    ):
        yield browser


@pytest.fixture
def browse(chromium):
    """Signs in by keyboard. Any error in the console, from a script or the content policy, fails the test."""
    complaints = []

    def note(message):
        if message.type in ("error", "warning") and "Failed to load resource" not in message.text:
            complaints.append(message.text)

    with ExitStack() as stack:

        def opened(url, token=None, **settings):
            page = stack.enter_context(chromium.new_context(base_url=url, **settings)).new_page()
            page.on("console", note)
            page.on("pageerror", complaints.append)
            page.on("dialog", complaints.append)
            page.goto("/")
            if token:
                sign_in(page, token)
            return page

        yield opened
    assert complaints == []
