"""The admin's pages follow the nodes, find what is asked for, and go by the log even when it is damaged."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

import fedsem
from tests.coordinator.harness import MODEL, Server, Site, columns
from tests.coordinator.pages.site_map import PAGES
from tests.coordinator.pages.support import (
    cut_off,
    download,
    expect,
    fits_a_phone,
    follow,
    offer,
    press,
    sign_in,
)
from tests.protocol.harness import dataset


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """A coordinator that these tests may restart and damage."""
    with Server(tmp_path_factory.mktemp("admin") / "home") as running:
        yield running
    assert "traceback" not in running.log.read_text().lower()


@pytest.fixture(scope="module")
def done(own_server):
    with own_server.site() as site:
        researcher = own_server.researcher(site.path)
        job = researcher.submit(site)
        researcher.result(job)
    return researcher, job


def execute(server, statement, *values):
    with closing(sqlite3.connect(server.folder / "coordinator.db")) as database, database:
        return database.execute(statement, values).fetchone()


def test_nodes_follows_an_outage_and_remembers_it_after_a_restart(browse, own_server):
    with own_server.site() as site:
        page = browse(own_server.url, own_server.admin.token)
        health = page.locator(f"th:text-is('{site.name}') + td")
        expect(health).to_have_text("online")
        stopped = f"{datetime.now(UTC):%F %T}"
    expect(health).to_contain_text("offline since")
    said = health.inner_text()
    assert stopped <= said.removeprefix("offline since ")
    while not own_server.entries(node=site.name, kind="node-offline"):
        page.wait_for_timeout(100)

    own_server.kill()
    expect(page.get_by_role("status")).to_contain_text("The coordinator does not answer")
    own_server.start()
    sign_in(page, own_server.admin.token)
    expect(health).to_have_text(said)


def test_the_log_has_a_researchers_refusal_and_an_admins_download(browse, own_server, done):
    researcher, job = done
    browse(own_server.url, researcher.token).goto("/admin/log")
    page = browse(own_server.url, own_server.admin.token)
    page.goto(f"/jobs/{job}")
    download(page, "Result (JSON)")
    page.goto(f"/admin/log?researcher={researcher.name}")
    expect(page.locator("tr", has_text="request-refused")).to_contain_text("/admin/log")
    expect(page.locator("tr", has_text="result-read").first).to_contain_text(f"fedsem-{job}.json")


def test_filters_forgive_case_a_part_of_an_id_and_an_instant(browse, own_server, done):
    researcher, job = done
    (entry,) = own_server.entries(job=job, kind="job-done")
    page = browse(own_server.url, own_server.admin.token)
    follow(page, "Log")
    page.get_by_label("Job or study").fill(job[3:11].upper())
    page.get_by_label("Researcher").fill(researcher.name.upper())
    page.get_by_label("Kind").fill("Job-")
    for name in ("Since", "Until"):
        page.get_by_label(name).fill(entry["time"][:19].removesuffix(":00"))
    press(page, "Filter")
    follow(page, "job-done")
    expect(page.locator("tbody td:first-child")).to_have_text([str(entry["index"])])


def test_long_names_leave_every_column_in_view_and_jobs_filter_by_researcher(browse, own_server, done):
    site = Site(own_server, "n" * 64, dataset(columns()))
    site.enrol(own_server.invitation(site.name))
    offer(site, name="d" * 128)
    made = own_server.admin.ok("POST", "/v1/admin/tokens", json={"name": "r" * 128, "datasets": [f"{site.name}/*"]})
    job = own_server.client(made["token"]).post("/v1/jobs", json={"model": "y ~ x"}).json()["id"]
    page = browse(own_server.url, own_server.admin.token, viewport={"width": 1280, "height": 800})
    for path in ("/admin/nodes", "/admin/log", "/catalog", "/jobs"):
        page.goto(path)
        assert cut_off(page, ".scroll:has(.list)") == [] and fits_a_phone(page), path
    expect(page.locator("tbody th")).to_contain_text([job, done[1]])
    page.get_by_label("Researcher").select_option(done[0].name)
    press(page, "Filter")
    expect(page.locator("tbody th")).to_have_text([done[1]])


def test_messages_goes_by_the_log(browse, own_server, done):
    researcher, job = done
    change = "UPDATE jobs SET researcher = ?2, status = replace(status, ?1, ?2) WHERE id = ?3"
    execute(own_server, change, researcher.name, "mallory", job)
    page = browse(own_server.url, own_server.admin.token)
    page.goto(f"/admin/jobs/{job}")
    execute(own_server, change, "mallory", researcher.name, job)
    expect(page.locator(".heading")).to_contain_text(researcher.name)
    expect(page.locator("main")).not_to_contain_text("mallory")


EDITS = [
    ("receiver", "'nobody'"),
    ("receiver", "CAST(receiver AS BLOB)"),
    ("size", "'large'"),
    ("size", "-1.5"),
    ("seal", "''"),
    ("seal", "'zz'"),
    ("seal", "x'00ff'"),
    ("kind", "CAST(x'ff80' AS TEXT)"),
    ("time", "CAST(x'ff80' AS TEXT)"),
    ("detail", "x'ff'"),
]


def every_page(job, second, study):
    """Each page's address, with the role that may open it. A long poll that has seen nothing answers at once."""
    for page, admitted in PAGES.items():
        method, path = page.format(id=study if "/studies" in page else job, second=second, study=study).split()
        if method == "GET":
            yield from ((who, path) for who in ("owner", "admin") if who in admitted)
    yield from (
        ("admin", f"/admin/{path}") for path in (f"jobs/{study}", "log?since=2020-01-01T00:00", "log?node=site")
    )


def test_every_page_opens_on_a_damaged_log_and_chain_names_the_entry(browse, own_server):
    with own_server.site() as site:
        researcher = own_server.researcher(site.path)
        job, second = (researcher.submit(site, model=model) for model in (MODEL, "y ~ 0*x"))
        researcher.result(job), researcher.result(second)
        study = fedsem.Client(own_server.url, researcher.token).study("Trial", MODEL).id
    sealed = {entry["index"] for entry in own_server.entries() if entry["seal"]}
    entries = [entry for entry in own_server.entries(job=job) if entry["seal"]]
    message = next(entry["index"] for entry in entries if entry["signature"])
    alone = next(entry["index"] for entry in entries if entry["index"] - 1 in sealed)
    page = browse(own_server.url, own_server.admin.token)
    follow(page, "Chain")
    for field, value in EDITS:
        index = alone if field == "seal" else message
        (was,) = execute(own_server, f'SELECT {field} FROM log WHERE "index" = ?', index)
        execute(own_server, f'UPDATE log SET {field} = {value} WHERE "index" = ?', index)
        for path in ("/admin/log?since=2020-01-01T00:00", "/admin/log?kind=A&node=site", f"/admin/jobs/{job}"):
            assert page.request.get(path).status == 200, (field, value, path)
        with page.expect_navigation():
            press(page, "Verify now")
        expect(page.get_by_role("alert")).to_contain_text(f"Entry {index} in the log")
        execute(own_server, f'UPDATE log SET {field} = ? WHERE "index" = ?', was, index)
    press(page, "Verify now")
    expect(page.locator("h2 .badge")).to_have_text("intact")

    # Now every entry is damaged, by each edit in turn, and a restart leaves the coordinator nothing else to go by.
    own_server.kill()
    for turn, (field, value) in enumerate(EDITS):
        execute(own_server, f'UPDATE log SET {field} = {value} WHERE "index" % ? = ?', len(EDITS), turn)
    own_server.start()
    page.goto("/admin/chain")
    sign_in(page, own_server.admin.token)
    browsers = {"admin": page, "owner": browse(own_server.url, researcher.token)}
    for who, path in every_page(job, second, study):
        response = browsers[who].request.get(path)
        assert response.ok and "/sign-in" not in response.url, (who, path, response.text())
    press(page, "Verify now")
    expect(page.get_by_role("alert")).to_contain_text("Entry 1 in the log")
