"""What custodians and researchers write stays text, in pages, diagrams and downloads."""

import csv
import io
from xml.etree import ElementTree

from fedsem_protocol.wire.transport import CatalogColumn
from tests.coordinator.harness import columns
from tests.coordinator.pages.support import download, expect, fits_a_phone, follow, offer, press, submitted
from tests.protocol.harness import dataset

MARKUP = "\"'><img src=x onerror=alert(1)>{{7*7}}"
CLOSING = "</textarea></svg></pre><script>alert(1)</script>"
FORMULA = "=HYPERLINK(1)"
MODEL = f"y ~ x  # {CLOSING}{MARKUP}"


def shows_as_text(page, *texts):
    for text in texts:
        expect(page.locator("main")).to_contain_text(text)
    assert page.locator("main :is(img, script), [onerror]").count() == 0
    assert fits_a_phone(page)


def test_hostile_text_stays_text(browse, server):
    site = server.site(dataset(columns(), {MARKUP: [CLOSING, FORMULA] * 50}))
    variables = (
        CatalogColumn("x", "number", CLOSING),
        CatalogColumn("y", MARKUP),
        CatalogColumn(MARKUP, "category", shareable=True),
    )
    offer(site, variables=variables, label=CLOSING, key=f"{MARKUP} id", namespace=CLOSING)
    with site:
        page = browse(server.url, server.researcher(site.path).token)
        shows_as_text(page, MARKUP, CLOSING)
        page.get_by_role("searchbox").fill(MARKUP)
        press(page, "Find")
        expect(page.locator(".matrix tbody th")).to_have_text([MARKUP])

        follow(page, "New job")
        page.get_by_label("Model", exact=True).fill("y ~ <img src=x>")
        expect(page.locator(".excerpt")).to_contain_text("<img src=x>")
        page.get_by_label("Model", exact=True).fill(MODEL)
        page.get_by_text("Groups and clusters").click()
        page.get_by_label("Group", exact=True).fill(MARKUP)
        page.get_by_label("Group order").fill(f"{CLOSING}\n{FORMULA}")
        expect(page.locator("#check svg").first).to_contain_text(CLOSING)
        press(page, "Add a model")
        expect(page.get_by_label("Model 2", exact=True)).to_have_value(MODEL)
        page.get_by_label("Name of model 1").fill(MARKUP)
        page.get_by_label("Name of model 2").fill(FORMULA)
        shows_as_text(page, CLOSING)

        job = submitted(page)
        expect(page.locator("figure svg").first).to_contain_text(CLOSING)
        shows_as_text(page, MODEL, FORMULA)
        drawing = ElementTree.fromstring(download(page, "Diagram as SVG"))
        assert CLOSING in "".join(drawing.itertext())
        assert not [element for element in drawing.iter() if element.tag.endswith(("script", "img"))]
        with page.expect_download() as started:
            follow(page, f"Diagram of only {CLOSING} as SVG")
        assert started.value.suggested_filename.endswith("-1-textarea-svg-pre-script-alert-1-script.svg")
        rows = list(csv.DictReader(io.StringIO(download(page, "Parameters").decode("utf-8-sig"))))
        assert {row["group"] for row in rows} == {CLOSING, f"'{FORMULA}"}
        assert {row["model"] for row in rows} == {MARKUP, f"'{FORMULA}"}
        assert b"<script" not in download(page, "Report (HTML)")
        follow(page, "Reuse the model")
        expect(page.get_by_label("Name of model 1")).to_have_value(MARKUP)
        press(page, "Start afresh")
        shows_as_text(page, "Your other drafts (1)", MARKUP)
        follow(page, "Jobs")
        shows_as_text(page, CLOSING)

    offer(site, name=MARKUP)
    admin = browse(server.url, server.admin.token)
    shows_as_text(admin, MARKUP)
    for path in ("/catalog", "/admin/log", f"/jobs/{job}"):
        admin.goto(path)
        shows_as_text(admin, "<img src=x onerror=alert(1)>")
