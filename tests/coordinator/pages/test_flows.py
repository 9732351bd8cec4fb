"""A researcher's and an admin's whole work in a browser, on a coordinator and nodes that are real processes."""

import json

import httpx
import polars as pl
import pytest
from jinja2.filters import do_filesizeformat
from pygraphviz import AGraph

import fedsem
from tests.coordinator.pages.support import (
    FREE,
    TIED,
    cut_off,
    download,
    expect,
    fits_a_phone,
    follow,
    press,
    submitted,
)

STEPS = ["configural", "metric", "scalar", "strict"]


def test_a_researcher_goes_from_the_catalog_to_a_comparison(browse, client, people):
    page = browse(client.url, client.token)
    holders = page.locator(".matrix tbody tr", has=page.get_by_text("sex", exact=True)).locator("td")
    expect(holders).to_have_text(["", "category", "f, m"])
    assert fits_a_phone(page)

    follow(page, "New job")
    model, check = page.get_by_label("Model", exact=True), page.locator("#check-body")
    model.fill("# größe 🙂\nf =~ a + b c")
    follow(page, "Go to line 2, column 12")
    page.keyboard.type("+ c + dd")
    expect(check).to_contain_text("The variable dd is in none of")
    model.fill("f =~ NA*a + b + c + d")
    expect(check).to_contain_text("NOT identified")
    model.fill(FREE)
    expect(check).to_contain_text("The model is identified.")
    expect(check.locator("svg")).to_contain_text("held by clinic")
    assert fits_a_phone(page)

    first, pooled = submitted(page), fedsem.fit(FREE, people)
    expect(page.locator(".figures")).to_contain_text(f"{pooled.fit['chisq']:.3f}")
    expect(page.locator("figure svg").first).to_be_visible()
    assert fits_a_phone(page)
    assert json.loads(download(page, "Result (JSON)"))["fit"]["chisq"] == pytest.approx(pooled.fit["chisq"], abs=1e-4)
    assert pl.read_csv(download(page, "Parameters")).height == len(pooled.to_dict()["parameters"])
    assert download(page, "Report (HTML)").startswith(b"<!doctype html>")
    assert download(page, "Summary (text)").decode() == client.result(first).summary() + "\n"
    assert download(page, "Diagram as PNG").startswith(b"\x89PNG")
    assert b"Standardized estimates" in download(page, "Standardized diagram as SVG")

    follow(page, "Reuse the model")
    expect(model).to_have_value(FREE)
    model.fill(TIED)
    second = submitted(page)
    expect(page.locator(".figures")).to_be_visible()
    follow(page, "Jobs")
    assert fits_a_phone(page)
    for job in (first, second):
        page.get_by_label(f"Compare job {job}").check()
    press(page, "Compare the ticked jobs")
    difference = fedsem.fit(TIED, people).fit["chisq"] - pooled.fit["chisq"]
    expect(page.locator("tr", has_text=f"#2 {TIED}").first).to_contain_text(f"{difference:.3f}")
    assert cut_off(page) == []
    assert fits_a_phone(page)
    assert float(pl.read_csv(download(page, "Download (CSV)"))["chisq_diff"][1]) == pytest.approx(difference, abs=1e-4)

    press(page, "Sign out")
    page.goto(f"/jobs/{first}")
    expect(page.get_by_role("heading")).to_have_text("Sign in")


@pytest.fixture(scope="module")
def sequence(client):
    """The id of a job that is an invariance sequence."""
    job = client.submit(FREE, group="sex", invariance=True)
    client.result(job)
    return job


def test_two_invariance_sequences_are_compared_in_whole_tables(browse, client, sequence):
    page = browse(client.url, client.token, viewport={"width": 1280, "height": 800})
    page.goto("/editor")
    page.get_by_label("Model", exact=True).fill(f"{FREE}; a ~~ b")
    page.get_by_text("Groups and clusters").click()
    page.get_by_label("Invariance sequence").check()
    press(page, "Submit")
    expect(page.get_by_role("alert")).to_contain_text("invariance needs a grouping column")
    page.get_by_label("Group", exact=True).fill("sex")
    second = submitted(page)
    expect(page.locator("#models a")).to_have_text(STEPS)
    page.goto(f"/compare?job={sequence}&job={second}")
    names = {f"{job} {step}" for job in (f"#1 {FREE}", "#2 a ~~ b") for step in STEPS}
    for table in ("Chi-square difference tests", "Fit of each model"):
        assert set(page.get_by_label(table).locator("td:first-child").all_inner_texts()) == names
    expect(page.locator("[data-label=pvalue]:not(:empty)")).to_have_count(7)
    assert cut_off(page) == [] and page.evaluate("document.documentElement.scrollWidth") <= 1280
    assert fits_a_phone(page)


def test_each_diagram_has_its_own_name_and_graphviz_draws_it_whole(browse, client, sequence):
    page, files = browse(client.url, client.token), []
    page.goto(f"/jobs/{sequence}")
    for name in ("metric", "scalar"):
        follow(page, name)
        with page.expect_download() as started:
            follow(page, "Diagram as SVG")
        assert f"Model {name}" in started.value.path().read_text()
        files.append(started.value.suggested_filename.split("-", 2)[2])
    assert files == ["2-metric.svg", "3-scalar.svg"]

    rows = client.result(sequence)["scalar"].to_dict()["parameters"]
    graph = AGraph(string=download(page, "Diagram as DOT").decode())
    assert graph.draw(format="svg", prog="dot").count(b'class="edge"') == graph.number_of_edges()
    # An intercept that is fixed at zero has no arrow.
    assert graph.number_of_edges() == sum(bool(row["op"] != "~1" or row["est"]) for row in rows)
    alone = download(page, "Diagram of only m as SVG")
    assert b"Group m" in alone and b"Group f" not in alone


def test_an_invariance_sequence_is_shown_and_printed_whole(browse, client, sequence):
    page = browse(client.url, client.token)
    page.goto(f"/jobs/{sequence}?model=metric")
    expect(page.locator(".figures")).to_contain_text("df 7")
    assert pl.read_csv(download(page, "Comparison"))["df"].to_list() == [4, 7, 10, 14]
    assert download(page, "Summary (text)").decode() == client.result(sequence).summary() + "\n"
    assert cut_off(page) == []
    report, page = download(page, "Report (HTML)").decode(), page.context.new_page()
    page.set_content(report)
    for media, width in (("screen", 1280), ("print", 680)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 900})
        assert cut_off(page) == []
        expect(page.get_by_text("Intervals are 95% confidence intervals.").filter(visible=True)).to_have_count(4)


def test_everything_works_without_the_script(browse, client):
    page = browse(client.url, client.token, java_script_enabled=False)
    follow(page, "New job")
    page.get_by_label("Model", exact=True).fill(FREE)
    press(page, "Add a model")
    page.get_by_label("Model 2", exact=True).fill("\nf =~ a +* b")
    page.get_by_label("Name of model 2").fill("tied")
    press(page, "Check")
    expect(page.get_by_role("link", name="Go to line 2")).to_have_attribute("href", "#model-2")
    expect(page.get_by_label("Model 2", exact=True)).to_have_value("\nf =~ a +* b")
    page.get_by_label("Model 2", exact=True).fill(TIED)
    submitted(page)
    expect(page.locator("#models a")).to_have_text(["m1", "tied"])


def audit_of(client, job):
    headers = {"Authorization": f"Bearer {client.admin_token}"}
    return httpx.get(f"{client.url}/v1/audit", params={"job": job}, headers=headers, trust_env=False).json()["entries"]


def shows_all_that_was_sent(page, sent):
    size = do_filesizeformat(sum(entry["size"] for entry in sent))
    expect(page.locator(".route")).to_contain_text(f"{len(sent)} messages, {size} in all")
    arcs = {title.partition(":")[0] for title in page.locator(".topology path title").all_text_contents()}
    assert arcs == {f"{entry['sender']} to {entry['receiver']}" for entry in sent}
    assert set(page.locator(".kinds tbody th").all_text_contents()) == {entry["kind"] for entry in sent}
    expect(page.locator(".kinds")).not_to_contain_text("does not know")


def test_an_admin_goes_from_the_nodes_to_the_chain(browse, client):
    ring, star = (client.fit(FREE, mode=mode).to_dict()["federation"]["job"] for mode in ("ring", "trusted"))
    page = browse(client.url, client.admin_token)
    expect(page.locator("tbody .badge")).to_have_text(["online", "online"])
    assert fits_a_phone(page)

    routes = {
        ring: ("ring", {"school to clinic", "clinic to coordinator"}),
        star: ("star", {"school to coordinator", "clinic to coordinator"}),
    }
    for job, (shape, hops) in routes.items():
        follow(page, "Jobs")
        page.locator("tr", has_text=job).get_by_role("link", name="Messages").click()
        expect(page.get_by_role("img", name=shape).locator("path.sum")).to_have_count(len(hops))
        drawn = page.locator(".sequence g:has(path.sum) title").all_text_contents()
        assert {title.partition(",")[0] for title in drawn} == hops
        assert fits_a_phone(page)
        shows_all_that_was_sent(page, [entry for entry in audit_of(client, job) if entry["signature"]])

    follow(page, "In the log")
    page.get_by_label("Kind").fill("share")
    page.get_by_label("Node").fill("clinic")
    page.get_by_label("Since").fill("2020-01-01T00:00")
    press(page, "Filter")
    page.wait_for_url("**kind=share**")
    rows = {tuple(row.split("\t")[2:6]) for row in page.locator("tbody tr").all_inner_texts()}
    assert rows == {("share", "clinic", "coordinator", star)}
    assert fits_a_phone(page)

    follow(page, "Chain")
    expect(page.locator("main")).to_contain_text("has not been verified")
    press(page, "Verify now")
    expect(page.locator("h2 .badge")).to_have_text("intact")
    assert fits_a_phone(page)
