"""A custodian who never reads a terminal: a real node, mail server, console and browser."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

import fedsem
from tests.party_node.mail import mail_server
from tests.party_node.sites import FEDSEM, MODEL, Federation, Site, eventually, people, stop

HOSTILE = "<img src=x onerror=alert(1)>"
ROWS = people(400).with_columns(x4=pl.when(pl.int_range(400) >= 3).then("x4"))
"""Three people have a pattern of blanks of their own."""


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    with closing(Federation(tmp_path_factory.mktemp("console"))) as federation:
        federation.join({"clinic": ROWS})
        yield federation


@pytest.fixture
def link(federation):
    arguments = ["node", "console", "--dir", federation.sites[0].home.folder]
    process = subprocess.Popen([*FEDSEM, *arguments], stdout=subprocess.PIPE, text=True)
    process.stdout.readline()
    yield process.stdout.readline().strip()
    stop(process)


@pytest.fixture
def page():
    """Any complaint of the browser's, such as one from the content policy, fails the test."""
    path, complaints = shutil.which("chromium") or pytest.skip("Chromium is not installed"), []
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path).new_page()
        page.on("console", lambda message: "Failed to load" in message.text or complaints.append(message.text))
        page.on("dialog", complaints.append)
        yield page
    assert not complaints


def test_a_custodian_is_notified_protects_a_study_and_later_ends_it(federation, link, page):
    (site,) = federation.sites
    with mail_server() as mailbox, ThreadPoolExecutor() as background:
        with site.editing() as document:
            document["notices"]["urls"] = [mailbox.url]
        opening = background.submit(
            federation.client.study, HOSTILE, MODEL, purpose="Sleep", missing="fiml", timeout=90
        )
        (notice,) = eventually(lambda: mailbox.messages)
        assert "Hold 1 waits for your decision" in notice
        assert not any(word in notice for word in ("x4", "small-stratum", "img", "ada"))
        page.goto(link)
        request = page.get_by_role("region", name="Hold 1")
        expect(request).to_contain_text(HOSTILE)
        expect(request).to_contain_text("small-stratum")
        expect(request.get_by_role("button").first).to_have_text("Protect and approve")
        request.get_by_role("button").first.click()
        expect(page.get_by_text("Hold 1 is protected.")).to_be_visible()
        study = opening.result()
    assert "protected" in [warning["code"] for warning in study.fit(MODEL).to_dict()["warnings"]]

    for section, fact in [("Data", "400 rows"), ("Peers", "No other node"), ("What has left", "released")]:
        page.get_by_role("link", name=section).click()
        expect(page.get_by_role("main")).to_contain_text(fact)
    page.get_by_role("link", name="Health").click()
    expect(page.get_by_text("connected", exact=True)).to_be_visible()

    eventually(lambda: MODEL in site.do("studies"))
    page.get_by_role("link", name="Studies").click()
    expect(page.get_by_text(MODEL)).to_be_visible()
    page.get_by_role("link", name="End the study").click()
    page.get_by_role("button", name="End it").click()
    expect(page.get_by_text("ended", exact=True)).to_be_visible()
    eventually(lambda: "study-ended" in str(federation.admin.call("GET", "/v1/audit", params={"kind": "study-ended"})))
    with pytest.raises(fedsem.FedsemError, match="ended"):
        study.fit(MODEL)
    assert httpx.get(link, trust_env=False).status_code == 403
    assert httpx.get(page.url, trust_env=False).status_code == 403


def test_the_console_refuses_all_but_its_one_browser(link):
    own, _ = link.split("/?")
    browser = httpx.Client(base_url=own, trust_env=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0))
    for address in ("/", "/?token=", "/?token=é", "/requests"):
        assert browser.get(address).status_code == 403
    assert browser.get(link, headers={"Host": "rebound.example:8000"}).status_code == 403
    root = re.search(r'href="(.*?)"', browser.get(link).text)[1]
    requests, decide, form = f"{root}requests", f"{root}requests/decide", {"hold": 99, "answer": "approve"}
    assert browser.get(link).status_code == 403
    cookie = {"Cookie": f"fedsem-console={browser.cookies['fedsem-console']}"}
    assert browser.get(requests, headers=cookie).status_code == 200
    assert "frame-ancestors 'none'" in browser.get(requests).headers["content-security-policy"]
    assert "hold-closed" in browser.post(decide, data=form, headers={"Origin": own}).text
    assert browser.post(decide, data=form).status_code == 403
    for headers in (
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": own, "Sec-Fetch-Site": "same-site"},
        {"Origin": "http://rebound.example:8000", "Host": "rebound.example:8000"},
        {"Origin": own, "Host": "127.0.0.1.rebound.example"},
    ):
        assert browser.get(requests, headers=headers | cookie).status_code == 403
        assert browser.post(decide, data=form, headers=headers | cookie).status_code == 403


def test_one_fingerprint_pins_a_roster_unless_anything_in_it_differs(federation, tmp_path):
    north, south, late = (Site(tmp_path, name) for name in ("north", "south", "late"))

    def enrol(site):
        site.do("init")
        site.do("enrol", federation.url, "--invitation", federation.invite(site.name))

    def roster(site):
        return site.do("fingerprint", "--roster").strip()

    enrol(north)
    enrol(south)
    first = roster(north)
    assert "Newly pinned: clinic, north." in south.do("pin", "--roster", first.upper().replace("-", " "))
    enrol(late)
    assert "fingerprint-mismatch" in north.attempt("pin", "--roster", first)[1]
    assert "Newly pinned: late." in south.do("pin", "--roster", roster(late))

    # Another key now stands under north's name. Neither north's own roster nor a newcomer's word gets it pinned.
    own = roster(north)
    federation.admin.call("POST", "/v1/admin/nodes/north/revoke")
    enrol(Site(tmp_path / "impostor", "north"))
    assert "fingerprint-mismatch" in late.attempt("pin", "--roster", own)[1]
    assert "peer-key-changed" in south.attempt("pin", "--roster", roster(late))[1]
