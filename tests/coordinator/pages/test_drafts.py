"""Nothing that a researcher has typed is lost."""

from tests.coordinator.harness import MODEL
from tests.coordinator.pages.support import expect, follow, press, sign_in, submitted

SECOND = "# größe & more\ny ~ 0*x"


def write_draft(page):
    follow(page, "New job")
    page.get_by_label("Model", exact=True).fill(MODEL)
    press(page, "Add a model")
    page.get_by_label("Model 2", exact=True).fill(SECOND)
    page.get_by_label("Name of model 2").fill("null")
    page.locator("#option-estimator").select_option("GLS")
    page.get_by_text("Groups and clusters").click()
    page.locator("#option-group").fill("g")
    page.locator("[name=group_equal][value=intercepts]").check()


def has_draft(page):
    expect(page.get_by_label("Model 2", exact=True)).to_have_value(SECOND)
    sent = page.locator("form.editor").evaluate("form => [...new FormData(form)].filter(([, value]) => value)")
    assert [value for name, value in sent if name not in ("form_token", "nonce", "author", "editor", "dataset")] == [
        *("m1", MODEL, "null", SECOND, "ring", "GLS", "g", "intercepts")
    ]


def reopen(page, text):
    page.wait_for_load_state()
    if page.locator(".earlier").get_attribute("open") is None:
        page.get_by_text("Your other drafts").click()
    page.locator(".earlier li", has_text=text).get_by_role("button", name="Open").click()


def others(page):
    return page.locator(".earlier li code")


def test_a_draft_survives_whatever_the_researcher_does(browse, server, site):
    researcher = server.researcher(site.path)
    page = browse(server.url, researcher.token)
    write_draft(page)
    page.reload()
    has_draft(page)

    follow(page, "Catalog")
    follow(page, "New job")
    has_draft(page)

    with page.expect_navigation():
        press(page, "Check")
    follow(page, "Jobs")
    expect(page.locator("h1")).to_have_text("Jobs")
    page.go_back()
    has_draft(page)

    press(page, "Start afresh")
    expect(page.get_by_label("Model", exact=True)).to_have_value("")
    page.reload()
    reopen(page, SECOND[:7])
    has_draft(page)

    server.admin.ok("POST", f"/v1/admin/tokens/{researcher.id}/expire")
    server.admin.ok("POST", f"/v1/admin/tokens/{researcher.id}/expire", params={"at": "2999-01-01T00:00:00Z"})
    press(page, "Submit")
    expect(page.locator("main")).to_contain_text("Your session has ended")
    sign_in(page, researcher.token)
    has_draft(page)

    assert list(researcher.result(submitted(page))["results"]) == ["m1", "null"]
    page.wait_for_load_state()
    follow(page, "New job")
    expect(page.get_by_label("Model", exact=True)).to_have_value("")


def test_a_reused_job_displaces_no_draft_for_good(browse, server, site):
    researcher = server.researcher(site.path)
    job, page = researcher.submit(site), browse(server.url, researcher.token)
    model = page.get_by_label("Model", exact=True)
    follow(page, "New job")
    model.fill("y ~ 1*x")
    for typed in ("y ~ 2*x", "y ~ 3*x"):
        page.goto(f"/editor?job={job}")
        expect(model).to_have_value(MODEL)
        model.fill(typed)
    with page.expect_navigation():
        press(page, "Check")
    submitted(page)
    expect(page.locator("h1 .badge")).to_have_text("done")
    page.goto("/editor")
    expect(model).to_have_value("")
    expect(others(page)).to_have_text(["y ~ 2*x", "y ~ 1*x"])
    reopen(page, "y ~ 1*x")
    expect(model).to_have_value("y ~ 1*x")
    press(page, "Discard")
    page.reload()
    expect(model).to_have_value("y ~ 1*x")
    expect(others(page)).to_have_count(0)


def test_no_tab_loses_the_draft_of_another(browse, server, site):
    first = browse(server.url, server.researcher(site.path).token)
    follow(first, "New job")
    first.get_by_label("Model", exact=True).fill("y ~ 1*x")
    first.reload()
    with first.expect_popup() as opened:
        first.evaluate("void open('/editor')")  # As when a tab is duplicated, the session storage is copied.
    second, third = opened.value, first.context.new_page()
    third.goto("/editor")
    for page, typed in ((second, "y ~ 2*x"), (third, "y ~ 3*x")):
        expect(page.get_by_label("Model", exact=True)).to_have_value("y ~ 1*x")
        page.get_by_label("Model", exact=True).fill(typed)
    first.close()
    submitted(third)
    expect(others(second)).to_have_text(["y ~ 1*x"])
    second.reload()
    expect(second.get_by_label("Model", exact=True)).to_have_value("y ~ 2*x")


def test_a_tab_that_only_shows_a_draft_keeps_it_when_its_writer_goes_on(browse, server, site):
    writer = browse(server.url, server.researcher(site.path).token)
    writer.goto("/editor")
    writer.get_by_label("Model", exact=True).fill("y ~ 1*x")
    reader = writer.context.new_page()
    reader.goto("/editor")
    expect(reader.get_by_label("Model", exact=True)).to_have_value("y ~ 1*x")
    reader.goto("/catalog")
    for typed in ("y ~ 2*x", "y ~ 3*x"):
        writer.get_by_label("Model", exact=True).fill(typed)
        writer.reload()
    reader.goto("/editor")
    expect(reader.get_by_label("Model", exact=True)).to_have_value("y ~ 1*x")
    expect(others(reader)).to_have_text(["y ~ 3*x"])


FILL_STORAGE = """() => {
  for (let size = 2 ** 23; size >= 1; size /= 2) try { localStorage.setItem(size, "x".repeat(size)); } catch {}
}"""


def test_a_browser_with_no_room_says_so_and_loses_nothing_unasked(browse, server, site):
    page = browse(server.url, server.researcher(site.path).token).context.new_page()
    page.goto("/editor")
    model, warning = page.get_by_label("Model", exact=True), page.get_by_text("cannot keep this draft")
    model.fill("y ~ 1*x" + " " * 100)
    expect(warning).to_be_hidden()
    page.evaluate(FILL_STORAGE)
    model.fill("y ~ 2*x")
    with page.expect_navigation():
        press(page, "Check")
    page.reload()
    expect(model).to_have_value("y ~ 2*x")

    nonce = page.locator("[name=nonce]").input_value()
    model.press_sequentially("#")
    expect(warning).to_be_visible()
    assert page.locator("[name=nonce]").input_value() == nonce  # So a double click still submits one job.
    with page.expect_event("dialog") as asked:
        page.evaluate("void setTimeout(() => location.assign('/jobs'))")
    asked.value.dismiss()

    press(page, "Discard")
    expect(warning).to_be_hidden()
    typed = model.input_value()
    page.reload()
    expect(model).to_have_value(typed)


def test_without_the_script_a_checked_draft_is_kept(browse, server, site):
    page = browse(server.url, server.researcher(site.path).token, java_script_enabled=False)
    write_draft(page)
    with page.expect_navigation():
        press(page, "Check")
    follow(page, "Jobs")
    page.go_back()
    has_draft(page)
    follow(page, "New job")
    has_draft(page)


def test_signing_out_asks_first_and_then_leaves_no_draft(browse, server, site):
    page = browse(server.url, server.researcher(site.path).token)
    write_draft(page)
    stored = "JSON.stringify([localStorage, sessionStorage])"
    assert "GLS" in page.evaluate(stored)
    press(page, "Sign out")
    expect(page.get_by_role("dialog")).to_contain_text("y ~ 0*x")
    press(page, "No, keep working")
    assert "GLS" in page.evaluate(stored)
    other = page.context.new_page()
    other.goto("/editor")
    has_draft(other)
    press(page, "Sign out")
    press(page, "Yes, delete and leave")
    expect(page.locator("h1")).to_have_text("Sign in")
    expect(other.locator("textarea")).to_have_count(0)
    follow(other, "Sign in")
    expect(other.locator("h1")).to_have_text("Sign in")
    assert page.evaluate(stored) == other.evaluate(stored) == "[{},{}]"


def test_a_draft_that_waits_at_the_sign_in_goes_only_to_its_author(browse, server, site):
    author, other = server.researcher(site.path), server.researcher(site.path)
    page = browse(server.url, author.token)
    write_draft(page)
    server.admin.ok("POST", f"/v1/admin/tokens/{author.id}/expire")
    press(page, "Submit")
    expect(page.locator("main")).to_contain_text("Your session has ended")
    sign_in(page, other.token)
    expect(page.get_by_label("Model", exact=True)).to_have_value("")


def test_a_tab_left_open_does_not_submit_as_the_next_person(browse, server, site):
    author, other = server.researcher(site.path), server.researcher(site.path)
    page = browse(server.url, author.token)
    write_draft(page)
    page.context.clear_cookies(name="fedsem")
    later = page.context.new_page()
    later.goto("/editor")
    sign_in(later, other.token)
    press(page, "Submit")
    expect(page.locator("main")).to_contain_text("nothing was submitted")
    assert other.ok("GET", "/v1/jobs")["jobs"] == []
    later.reload()
    expect(later.get_by_label("Model", exact=True)).to_have_value("")
    sign_in(page, author.token)
    has_draft(page)
