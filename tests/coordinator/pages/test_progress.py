"""Following a job in a browser while a custodian holds it."""

import re
from datetime import UTC, datetime, timedelta

from tests.coordinator.harness import MODEL, Holding
from tests.coordinator.pages.support import expect, fits_a_phone, follow, offer, press, submitted


def test_a_held_job_is_cancelled_and_the_next_goes_on_when_approved(browse, server):
    with server.site() as free, server.site() as holding:
        holding.custodian = Holding(holding.custodian.data)
        offer(holding, hold_hours=48)
        page = browse(server.url, server.researcher(free.path, holding.path).token)
        follow(page, "New job")
        page.get_by_label("Model", exact=True).fill(MODEL)
        submitted(page)
        tile = page.locator(".tiles li", has_text=holding.name)
        said = page.locator("#live .caution")
        expect(said).to_contain_text(f"Waiting for the custodian of {holding.name}")
        expect(said).to_contain_text("goes on by itself")
        expect(said).to_contain_text(
            re.compile(f"not decided by {datetime.now(UTC) + timedelta(hours=48):%F}.*expires")
        )
        expect(page.locator("main")).not_to_contain_text("new-roster")
        expect(page.locator(".tiles li", has_text=free.name)).to_contain_text("answered")
        assert fits_a_phone(page)
        follow(page, "Cancel the job")
        follow(page, "No, go back")
        expect(tile).to_contain_text("held")
        follow(page, "Cancel the job")
        press(page, "Yes, cancel the job")
        expect(page.locator("h1 .badge")).to_have_text("cancelled")

        follow(page, "Reuse the model")
        submitted(page)
        expect(tile).to_contain_text("held")
        holding.custodian.approved.set()
        expect(page.locator("h1 .badge")).to_have_text("done")
        expect(page.locator("#news")).to_contain_text("done")


def test_a_job_that_ends_does_not_interrupt_a_link_being_followed(browse, server):
    with server.site() as site:
        site.custodian = Holding(site.custodian.data)
        researcher = server.researcher(site.path)
        job, page, slow = researcher.submit(site), browse(server.url, researcher.token), []
        page.goto(f"/jobs/{job}")
        page.route("**/catalog", lambda route: slow.append(route))
        with page.expect_request("**/catalog"):
            page.get_by_role("link", name="Catalog").click(no_wait_after=True)
        with page.expect_response(f"**/jobs/{job}"):
            site.custodian.approved.set()
        slow[0].continue_()
        expect(page.locator("h1")).to_have_text("Catalog")


def test_the_log_of_a_node_has_its_holds_and_the_jobs_that_failed_for_its_absence(browse, server):
    with server.site() as site:
        site.custodian = Holding(site.custodian.data)
        researcher = server.researcher(site.path)
        held = researcher.submit(site)
        researcher.until(held, "held")
        site.custodian.approved.set()
        researcher.result(held)
    page = browse(server.url, server.admin.token)
    expect(page.locator(f"tr:has(th:text-is('{site.name}'))")).to_contain_text("offline")
    failed = researcher.submit(site)
    assert researcher.failure(failed)["code"] == "node-offline"
    listed = [
        [node for node in server.admin.ok("GET", "/v1/admin/nodes")["nodes"] if node["name"] == site.name]
        for _ in range(5)
    ]
    assert all(each == listed[0] for each in listed)  # Otherwise the page would be redrawn without end.
    follow(page, f"Log of {site.name}")
    expect(page.locator("tr", has_text="job-held")).to_contain_text(held)
    expect(page.locator("tr", has_text="job-failed")).to_contain_text(failed)
