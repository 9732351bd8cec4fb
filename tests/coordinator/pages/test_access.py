"""Every page for every kind of visitor, and the guards around sessions and forms."""

import pytest

import fedsem
from fedsem_coordinator.pages import routes, sessions
from fedsem_reporting.site import PAGE_HEADERS
from tests.coordinator.harness import MODEL
from tests.coordinator.pages.site_map import EVERYONE, OF_THE_JOB, PAGES, PEOPLE
from tests.coordinator.pages.support import Visitor, soup

FORMS = ["/sign-in", *(page.split()[1] for page in PAGES if page.startswith("POST"))]


def is_signed_out(response):
    return response.status_code == 303 and response.headers["location"].startswith("/sign-in")


def test_the_table_has_every_page():
    served = {f"{min(route.methods)} {route.path}" for router in routes.ROUTERS for route in router.routes}
    assert served == {page.partition("?")[0] for page in PAGES} | {"POST /sign-in", "GET /static/{name}"}


def test_each_page_admits_exactly_its_visitors(server):
    with server.site() as site:
        owner, other = server.researcher(site.path), server.researcher(site.path)
        job, second = (owner.submit(site, model=model) for model in (MODEL, "y ~ 0*x"))
        owner.result(job), owner.result(second)
        study = fedsem.Client(server.url, owner.token).study("Trial", MODEL).id
        tokens = {"nobody": None, "owner": owner.token, "other": other.token, "admin": server.admin.token}
        visitors = {who: Visitor(server, token) for who, token in tokens.items()}
        assert job in visitors["owner"].get("/jobs").text and job in visitors["admin"].get("/jobs").text
        assert job not in visitors["other"].get("/jobs").text
        assert {who for who in PEOPLE if study in visitors[who].get("/studies").text} == OF_THE_JOB
        form = {"model": MODEL, "dataset": site.path, "title": "Another"}
        for page, admitted in PAGES.items():
            method, path = page.format(id=study if "/studies" in page else job, second=second, study=study).split()
            for who, visitor in visitors.items():
                response = visitor.get(path) if method == "GET" else visitor.post(path, **form)
                assert all(response.headers[name] == value for name, value in PAGE_HEADERS.items())
                if who in admitted:
                    assert response.status_code < 400, (page, who)
                    assert admitted is EVERYONE or not is_signed_out(response), (page, who)
                elif who == "nobody":
                    assert is_signed_out(response), page
                else:
                    unknown = "unknown-study" if "/studies" in page else "unknown-job"
                    expected = (404, unknown) if who == "other" and "owner" in admitted else (403, "wrong-role")
                    assert (response.status_code, soup(response).select_one(".alert code").text) == expected, page


@pytest.mark.parametrize("path", FORMS)
def test_a_form_from_elsewhere_is_refused(server, path):
    token = server.admin.token if "admin" in path else server.researcher().token
    visitor, stranger = Visitor(server, token), Visitor(server, token)
    for forged in (
        visitor.http.post(path, data={"token": token}),
        visitor.post(path, token=token, form_token="é"),
        visitor.post(path, token=token, form_token=stranger.form_token),
        visitor.post(path, {"Sec-Fetch-Site": "same-site"}, token=token),
        server.client().post(path, data={"token": token, "form_token": visitor.form_token}),
    ):
        assert (forged.status_code, soup(forged).select_one(".alert code").text) == (403, "stale-form")
    assert visitor.get("/jobs").status_code == 200


def test_only_a_persons_token_signs_in(server):
    for token in ("", "fedsem_admin_guess", server.site().token):
        visitor = Visitor(server)
        assert visitor.post("/sign-in", token=token).status_code == 403
        assert is_signed_out(visitor.get("/jobs"))


def test_a_cookie_does_not_open_the_api(server):
    assert Visitor(server, server.admin.token).get("/v1/admin/tokens").status_code == 401


@pytest.mark.parametrize("action", ["revoke", "expire"])
def test_a_session_ends_with_its_token(server, action):
    researcher = server.researcher()
    visitor = Visitor(server, researcher.token)
    server.admin.ok("POST", f"/v1/admin/tokens/{researcher.id}/{action}")
    assert is_signed_out(visitor.get("/jobs"))


def test_a_cookie_is_worthless_before_signing_in_and_after_signing_out(server):
    researcher, visitor = server.researcher(), Visitor(server)
    before = visitor.http.cookies["fedsem-browser"]
    visitor.post("/sign-in", token=researcher.token)
    during = visitor.http.cookies["fedsem"]
    visitor.read_form("/jobs")
    visitor.post("/sign-out")
    for cookie in (before, during):
        assert is_signed_out(server.client().get("/jobs", headers={"Cookie": f"fedsem={cookie}"}))
    assert [entry["kind"] for entry in server.entries(researcher=researcher.name)][1:] == ["signed-in", "signed-out"]


def test_one_session_too_many_ends_the_oldest(server):
    token = server.researcher().token
    visitors = [Visitor(server, token) for _ in range(sessions.SESSIONS_PER_TOKEN + 1)]
    assert [visitor.get("/jobs").status_code for visitor in visitors[:2]] == [303, 200]


@pytest.mark.parametrize("headers", [{}, {"X-Forwarded-Proto": "https"}, {"Host": "fedsem.example.org"}])
def test_the_cookie_is_secure_except_over_plain_loopback(server, headers):
    cookie, *attributes = server.client().get("/sign-in", headers=headers).headers["set-cookie"].split("; ")
    assert set(attributes) == {"HttpOnly", "Path=/", "SameSite=lax"} | ({"Secure"} if headers else set())
    assert cookie.startswith("__Host-") == bool(headers)


def test_signing_in_leads_back_to_the_page_and_never_to_another_site(server):
    token, visitor = server.researcher().token, Visitor(server)
    form = soup(visitor.get(visitor.get("/jobs", state="done").headers["location"]))
    wanted = form.find("input", {"name": "next"})["value"]
    assert visitor.post("/sign-in", token=token, next=wanted).headers["location"] == "/jobs?state=done"
    for elsewhere in ("//example.org", "/\\example.org", "https://example.org", "/\t/example.org", "/jobs\r\nA: b"):
        assert Visitor(server).post("/sign-in", token=token, next=elsewhere).headers["location"] == "/"
        assert visitor.get("/sign-in", next=elsewhere).headers["location"] == "/"
