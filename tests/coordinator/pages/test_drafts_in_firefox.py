"""Firefox restores forms and history in its own way. Selenium drives it, since Playwright needs a patched build."""

import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.expected_conditions import staleness_of
from selenium.webdriver.support.wait import WebDriverWait

from tests.coordinator.harness import MODEL


@pytest.fixture
def firefox():
    driver = shutil.which("geckodriver") or pytest.skip("geckodriver is not installed")
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        yield browser


def test_a_draft_survives_in_firefox(firefox, server, site):
    def field(id):
        return firefox.find_element("id", id)

    def go(name):
        target = firefox.find_element("xpath", f"//*[self::a or self::button][. = '{name}']")
        target.click()
        wait = WebDriverWait(firefox, 30, 0.05)
        wait.until(staleness_of(target))
        wait.until(lambda _: firefox.execute_script("return document.readyState") == "complete")

    def draft():
        return [field(id).get_property("value") for id in ("model-1", "model-2", "option-estimator")]

    researcher, typed = server.researcher(site.path), [MODEL, f"{MODEL} # two", "GLS"]
    firefox.get(f"{server.url}/editor")
    field("token").send_keys(researcher.token)
    go("Sign in")
    field("model-1").send_keys(MODEL)
    go("Add a model")
    field("model-2").send_keys(webdriver.Keys.END, " # two")
    field("option-estimator").send_keys("GLS")
    firefox.refresh()
    assert draft() == typed
    go("Catalog")
    go("New job")
    assert draft() == typed
    go("Check")
    go("Jobs")
    firefox.back()
    assert draft() == typed
    firefox.delete_cookie("fedsem")
    go("Submit")
    field("token").send_keys(researcher.token)
    go("Sign in")
    assert draft() == typed
    go("Start afresh")
    firefox.refresh()
    assert field("model-1").get_property("value") == ""

    first = firefox.current_window_handle
    firefox.switch_to.new_window("tab")
    firefox.get(f"{server.url}/editor")
    field("model-1").send_keys("x ~ y")
    go("Submit")
    firefox.switch_to.window(first)
    firefox.refresh()
    for name in ("summary", "button"):
        firefox.find_element("css selector", f".earlier {name}").click()
    assert draft() == typed
