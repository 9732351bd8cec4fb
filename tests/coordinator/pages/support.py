from pathlib import Path

from bs4 import BeautifulSoup
from msgspec.structs import replace
from playwright.sync_api import expect

expect.set_options(timeout=30_000)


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


def fits_a_phone(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 700})
    width = page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size(size)
    return width <= 360
