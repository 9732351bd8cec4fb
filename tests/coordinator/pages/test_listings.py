"""Pages of things that can be very many: variables, jobs, log entries and a job's messages."""

from fedsem_coordinator.pages import catalog, jobs, sequence
from fedsem_coordinator.pages.labels import options_in_a_line
from fedsem_coordinator.pages.message_log import ENTRIES_PER_PAGE
from fedsem_estimation.options import Options
from fedsem_protocol.audit.chain import Entry
from fedsem_protocol.wire.transport import CatalogColumn
from tests.coordinator.pages.support import Visitor, offer, soup


def paged(visitor, path, selector):
    """The texts on each page, following its link to the next."""
    page = soup(visitor.get(path))
    following = page.select_one("a[rel=next]")
    rest = paged(visitor, following["href"], selector) if following else []
    return [[found.text for found in page.select(selector)], *rest]


def test_the_catalog_sets_variables_with_the_same_holders_together(server):
    names, sites = [f"q{number}" for number in range(catalog.VARIABLES_PER_PAGE + 10)], [server.site(), server.site()]
    sites.sort(key=lambda site: site.name)
    for site, held in zip(sites, (names, names[::2]), strict=True):
        offer(site, variables=tuple(CatalogColumn(name, "number") for name in held))
    visitor = Visitor(server, server.researcher(*(site.path for site in sites)).token)
    first, second = paged(visitor, "/catalog", ".matrix tbody code")
    assert first + second == names[::2] + names[1::2]


def test_paging_shows_each_job_and_each_entry_once(server):
    site = server.site()
    researcher = server.researcher(site.path)
    ids = [researcher.submit(site) for _ in range(jobs.JOBS_PER_PAGE + 1)]
    for id in ids:
        researcher.ok("POST", f"/v1/jobs/{id}/cancel")
    assert paged(Visitor(server, researcher.token), "/jobs?state=", "tbody .id") == [ids[:0:-1], ids[:1]]

    admin, address = Visitor(server, server.admin.token), f"/admin/log?researcher={researcher.name}&job=&since="
    logged = [str(entry["index"]) for entry in server.entries(researcher=researcher.name)]
    assert len(logged) > ENTRIES_PER_PAGE
    for order, expected in (("oldest", logged), ("newest", logged[::-1])):
        pages = paged(admin, f"{address}&order={order}&until=2999-01-01T00:00", "tbody td:first-child")
        assert [index for page in pages for index in page] == expected


def test_a_bad_filter_is_explained(server):
    response = Visitor(server, server.admin.token).get("/admin/log", since="yesterday")
    assert (response.status_code, soup(response).select_one(".alert").text[:6]) == (422, "since:")


def test_a_long_job_is_drawn_in_bounded_parts_that_miss_no_message():
    entries = [
        Entry("upload", "ab"[number % 2], "coordinator", round=number // 10, size=1, signature="00", index=number + 1)
        for number in range(1000)
    ]
    first, last = sequence.steps(entries)
    second, end = sequence.steps(entries[last:])
    assert (len(first), end) == (sequence.MAX_STEPS, None)
    assert [(step.count, step.size) for step in first + second] == [(5, 5)] * 200


def test_a_fit_that_overrides_its_study_with_a_default_says_so():
    assert options_in_a_line(Options(preset="sem"), Options(preset="growth")) == "Preset: the default"
