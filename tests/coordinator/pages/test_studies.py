"""A study in a browser, from the choice of variables to a compared pair of models."""

import numpy as np
import polars as pl
import pytest

import fedsem
from fedsem_protocol.wire.transport import CatalogColumn
from tests.coordinator.harness import Holding, columns
from tests.coordinator.pages.support import Visitor, download, expect, fits_a_phone, follow, offer, press, soup
from tests.protocol.harness import dataset

TITLE = "Sleep <b>and</b> grades"
PHONE = {"width": 360, "height": 700}


@pytest.fixture(scope="module")
def pupils():
    rng = np.random.default_rng(5)
    sleep, age, noise = rng.normal(size=(3, 300))
    grade = 0.5 * sleep - 0.3 * age + noise
    grade[:30] = np.nan
    return {"sleep": sleep, "age": age, "grade": grade, "sex": np.arange(300) % 2.0}


@pytest.fixture(scope="module")
def school(server, pupils):
    site = server.site(dataset(pupils))
    offer(site, variables=tuple(CatalogColumn(name, "number", levels=("0", "1") * (name == "sex")) for name in pupils))
    with site:
        yield site


def tab_to(page, target):
    page.wait_for_load_state()
    element = target.element_handle()
    for _ in range(150):
        page.keyboard.press("Tab")
        if element.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"The Tab key does not reach {target}")


def enter(page, role, name):
    tab_to(page, page.get_by_role(role, name=name, exact=True).first)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def type_in(page, label, text):
    tab_to(page, page.get_by_label(label, exact=True))
    page.keyboard.press("Control+A")
    page.keyboard.insert_text(text)


def tick(page, target):
    tab_to(page, target)
    page.keyboard.press("Space")


def test_by_keyboard_on_a_phone_from_the_catalog_to_a_comparison(browse, server, school, pupils):
    school.custodian = Holding(school.custodian.data)
    page = browse(server.url, server.researcher(school.path).token, viewport=PHONE)
    enter(page, "link", "New study")
    type_in(page, "Title", TITLE)
    for name in pupils:
        tick(page, page.locator(f"[name=variable][value={name}]"))
    type_in(page, "Filter", "age > -1.5")
    expect(page.locator("#check-body")).to_contain_text(f"can be put to the custodian of {school.name}")
    assert fits_a_phone(page)
    enter(page, "button", "Ask the custodians")
    expect(page.locator("#live")).to_contain_text(f"Waiting for the custodian of {school.name}")
    school.custodian.approved.set()

    rows = pl.DataFrame(pupils).drop_nans().filter(pl.col("age") > -1.5)
    expect(page.locator("h1")).to_have_text(f"{TITLE} ready")
    expect(page.locator(".figures")).to_contain_text(f"Rows used{rows.height}")
    expect(page.locator(".descriptives")).to_contain_text(f"{rows['grade'].mean():.3f}")
    expect(page.locator(".levels")).to_contain_text(f"1: {rows['sex'].sum():.0f}")
    expect(page.get_by_title("grade, sleep")).to_have_text(f"{np.corrcoef(rows['grade'], rows['sleep'])[0, 1]:.2f}")
    assert fits_a_phone(page)

    models = {"both": "grade ~ sleep + age", "sleep alone": "grade ~ sleep + 0*age"}
    for name, model in models.items():
        enter(page, "link", "Fit a model")
        type_in(page, "Name of model 1", name)
        type_in(page, "Model", model)
        expect(page.locator("#check-body")).to_contain_text("This fit needs no node")
        enter(page, "button", "Submit")
        expect(page.locator("h1")).to_have_text(f"{name} done")
        enter(page, "link", "The study and its models")
    for name in reversed(models):
        tick(page, page.get_by_role("checkbox", name=name))
    enter(page, "button", "Compare the ticked jobs")
    chisq = fedsem.fit(models["sleep alone"], rows).fit["chisq"]
    expect(page.locator("tr", has_text="#2 sleep alone").first).to_contain_text(f"{chisq:.3f}")
    assert fits_a_phone(page)


def test_a_study_with_blanks_and_groups_is_checked_described_copied_and_closed(browse, server, school):
    researcher = server.researcher(school.path)
    page = browse(server.url, researcher.token)
    follow(page, "New study")
    page.get_by_label("Find a variable").fill("E")
    press(page, "Tick those shown")
    page.locator("[value=sex][name=variable]").uncheck()
    page.get_by_label("Definitions").fill("old = age > 0\nlong = sleep >> 1")
    follow(page, "Go to line 2, column 15")
    page.keyboard.press("Delete")
    page.get_by_label("Filter").fill("age < 9 & slep < 9")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean sleep?")
    expect(page.locator("mark")).to_have_text("slep")
    page.get_by_label("Filter").fill("")
    page.get_by_label("Group", exact=True).fill("sex")
    page.get_by_label("Missing data").select_option("fiml")
    page.reload()
    press(page, "Ask the custodians")
    expect(page.get_by_role("alert")).to_contain_text("Give the study a title")
    page.get_by_label("Title").fill(TITLE)
    press(page, "Ask the custodians")

    expect(page.locator(".descriptives tbody th")).to_have_text(["sleep", "age", "grade", "old", "long"])
    expect(page.locator(".patterns tbody th")).to_have_text(["270", "30"])
    follow(page, "sex = 1 (150)")
    expect(page.locator(".patterns tbody th")).to_have_text(["135", "15"])
    expect(page.locator(".patterns .lacks")).to_have_count(1)
    assert pl.read_csv(download(page, "Variables"))["n"].to_list()[:3] == [300, 300, 270]

    follow(page, "Fit a model")
    page.get_by_label("Model", exact=True).fill("grade ~ slep + height")
    expect(page.get_by_role("alert")).to_contain_text(["Did you mean sleep?", "copy the study to a new one"])
    follow(page, TITLE)

    admin = browse(server.url, server.admin.token)
    follow(admin, "Studies")
    admin.get_by_label("Researcher").select_option(researcher.name)
    press(admin, "Filter")
    expect(admin.locator("tbody th")).to_have_text([TITLE])
    follow(admin, "Messages")
    expect(admin.locator("h1")).to_contain_text("Messages of study")
    expect(admin.locator(".kinds")).not_to_contain_text("does not know")

    follow(page, "Close the study")
    press(page, "Yes, close the study")
    expect(page.locator("main")).to_contain_text("The study has ended")
    study = page.url
    page.goto("/studies/new")
    page.get_by_label("Title").fill("Half written")
    page.goto(study)
    follow(page, "Copy to a new study")
    page.wait_for_load_state()
    page.reload()
    expect(page.locator(".earlier li code")).to_have_text(["Half written"])
    expect(page.get_by_label("Definitions")).to_have_value("old = age > 0\nlong = sleep > 1")
    expect(page.locator("#check-body")).to_contain_text("5 variables")


def test_a_category_of_words_is_counted_but_not_correlated(server):
    site = server.site(dataset(columns(), {"region": ["north", "south"] * 50}))
    offer(site, variables=(*site.offer.variables, CatalogColumn("region", "category", levels=("north", "south"))))
    with site:
        token = server.researcher(site.path).token
        study = fedsem.Client(server.url, token).study(TITLE, variables=["x", "region", "y"])
    page = soup(Visitor(server, token).get(f"/studies/{study.id}"))
    assert [level.text for level in page.select(".levels li")] == ["north: 50", "south: 50"]
    assert [cell["title"].partition(":")[0] for cell in page.select(".heat td[title]")] == ["x, x", "y, x", "y, y"]
