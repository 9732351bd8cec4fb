from pathlib import Path

from bs4 import BeautifulSoup
from msgspec.structs import replace
from playwright.sync_api import expect

expect.set_options(timeout=30_000)

_STACKED = ".scroll:has(.list, .labelled)"

POPULATION = "f =~ 1*a + 0.8*b + 0.7*c + 0.9*d"
FREE, TIED = "f =~ a + b + c + d", "f =~ a + k*b + k*c + d"


def soup(response):
    return BeautifulSoup(response.text, "html.parser")


class Visitor:
    """A browser without a screen: it keeps its cookie, and sends the form token that a page gave it."""

    def __init__(self, server, token=None):
        self.http = server.client()
        self.read_form("/sign-in")
        if token:
            assert self.post("/sign-in", token=token).status_code == 303
            self.read_form("/jobs")

    def read_form(self, path):
        self.form_token = soup(self.get(path)).find("input", {"name": "form_token"})["value"]

    def get(self, path, **query):
        return self.http.get(path, params=query or None)

    def post(self, path, headers=None, **fields):
        return self.http.post(path, data={"form_token": self.form_token} | fields, headers=headers)


def offer(site, **changes):
    site.offer = replace(site.offer, **changes)
    site.connect()


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def submitted(page):
    """Submits the editor's form, and gives the job's id."""
    press(page, "Submit")
    page.wait_for_url("**/jobs/*")
    return page.url.rpartition("/")[2]


def download(page, name):
    with page.expect_download() as started:
        follow(page, name)
    return Path(started.value.path()).read_bytes()


def cut_off(page, selector=".scroll"):
    """The labels of the tables that are wider than their boxes."""
    script = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.ariaLabel)"
    return page.eval_on_selector_all(selector, script)


def fits_a_phone(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 700})
    fits = page.evaluate("document.documentElement.scrollWidth") <= 360 and not cut_off(page, _STACKED)
    page.set_viewport_size(size)
    return fits
