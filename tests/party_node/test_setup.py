import json
import re
import stat

import polars as pl
import pytest

from fedsem_node.setup.checkup import check
from fedsem_node.setup.config import ASSISTED_ASSUMPTION, load_config
from tests.party_node.sites import Site, people
from tests.sources.helpers import to_database


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path, "clinic")


def test_a_draft_offers_nothing_and_consents_to_nothing(site):
    people().write_csv(site.file)
    site.do("init", site.file)
    config = load_config(site.home.config)
    assert config.catalog() == ()
    assert not any(given for _, given in config.datasets["clinic"].consent)
    assert "No problems." in site.do("check")


def test_every_commented_setting_of_a_draft_works_once_uncommented(site):
    names = ["body mass", "body_mass", "q.1", "größe", "2nd", 'say "{no}"', "x\n[peers]"]
    pl.DataFrame({name: [1.5, 2.5] for name in names} | {"sex": ["f", "m"]}).write_csv(site.file)
    site.do("init", site.file)
    before = load_config(site.home.config).datasets["clinic"]
    site.write_config(re.sub(r"(?m)^# (?!key)(\S+ = )", r"\1", site.home.config.read_text()))
    after = load_config(site.home.config).datasets["clinic"]
    assert [column.local for column in after.columns] == [*names, "sex"]
    assert list(after.variables)[:5] == ["body_mass_", "body_mass", "q.1", "größe", "v2nd"]
    assert after.variables["sex"].type == "text"
    assert after.rules == before.rules
    assert "Rows: 2" in site.do("check")


def test_check_reports_every_problem_at_once_and_no_cell(site):
    frame = pl.DataFrame({"id": ["k1", "k2", "k1"], "age": ["31", "SECRET", "45"], "x": [1, 2, 3]})
    variables = {"age": {}, "height": {}, "x": {"type": "float"}, "y": {"column": "x", "shareable": True}}
    key = {"column": "id", "namespace": "n"}
    site.init(frame, variables=variables, key=key, rules={"waive": ["all"], "min_row": 3})
    with site.editing() as document:
        document["coordinator"] = {"url": "http://hub.example.org", "ca_file": "absent.pem"}
        document["peers"] = {"school": "abc"}
        document["datasets"]["gone"] = {"source": {"path": "gone.csv"}}
        document["datasets"]["sourceless"] = {}
    status, output = site.attempt("check")
    assert status == 1
    for problem in (
        "variables.x.type",
        "rules.waive",
        "rules.min_row: There is no such setting",
        "peers.school",
        "sourceless.source",
        "coordinator.url",
        "coordinator.ca_file",
        "gone.csv",
        "no column height",
        "Column age: the cell in line 3",
        "lines 2 and 4 have the same key",
    ):
        assert problem in output
    assert "SECRET" not in output
    assert "k1" not in output


def test_check_prints_the_assumption_only_where_assisted_linking_is_on(site):
    site.init(people(), key={"column": "id", "namespace": "n"})
    site.configure(consent={"linking": True})
    assert ASSISTED_ASSUMPTION not in site.do("check")
    site.configure(consent={"linking": True, "assisted": True})
    assert ASSISTED_ASSUMPTION in site.do("check")


def test_check_finds_that_direct_linking_lacks_its_library(site, monkeypatch):
    monkeypatch.setattr("fedsem_protocol.node.pseudonymizers.find_spec", lambda name: None)
    site.init(people(), key={"column": "id", "namespace": "n"})
    site.configure(consent={"linking": True, "assisted": True})
    assert not check(site.home).problems
    site.configure(consent={"linking": True})
    assert "seal-python" in check(site.home).problems[0]


def test_the_key_cannot_be_offered_as_a_variable(site):
    site.init(people(), key={"column": "id", "namespace": "n"}, variables={"who": {"column": "id", "type": "text"}})
    assert "who is the key" in site.attempt("check")[1]


def test_a_mistake_beside_a_password_does_not_print_it(site):
    site.init(people(), source={"url": "postgresql://me:HUNTER2@127.0.0.1/db"})
    status, output = site.attempt("check")
    assert status == 1
    assert "`table`" in output
    assert "HUNTER2" not in output


def test_secrets_are_private_and_refused_otherwise(site):
    site.do("init")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (site.home.config, site.home.credentials)} == {0o600}
    site.home.credentials.chmod(0o644)
    assert "exposed-secret" in site.attempt("fingerprint")[1]


def test_init_never_replaces_a_node(site):
    site.do("init")
    before = site.do("fingerprint")
    assert "node-exists" in site.attempt("init")[1]
    assert site.do("fingerprint") == before


def test_add_drafts_a_further_dataset_with_its_settings(site):
    site.do("init")
    people().write_csv(site.file, separator="#")
    site.do("add", site.file, "--set", "separator=#")
    assert load_config(site.home.config).datasets["clinic"].source.separator == "#"
    assert "# x4 = " in site.home.config.read_text()
    assert "dataset-exists" in site.attempt("add", site.file)[1]
    assert "bad-configuration" in site.attempt("add", site.file, "--name", "a/b")[1]
    assert "No problems." in site.do("check")


def test_a_relative_sqlite_url_does_not_depend_on_where_the_node_is_started(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    to_database(people(20), "sqlite:///data.db")
    site.do("init", "sqlite:///data.db", "--table", "people", "--name", "data")
    site.configure(variables={"x1": {}})
    monkeypatch.chdir(site.home.state)
    assert "Rows: 20" in site.do("check")
    site.configure(source={"url": "sqlite:///../data.db", "table": "people"})
    assert "Rows: 20" in site.do("check")


def test_a_setting_of_the_wrong_shape_is_explained_in_the_files_terms(site):
    site.init(people(), researchers="ada", key="id")
    output = site.attempt("check")[1]
    assert "researchers: Write a list" in output
    assert "key: Write settings" in output


def test_newer_formats_are_refused_by_name(site):
    site.do("init")
    site.write_config("format = 7")
    site.home.credentials.write_text(json.dumps({"format": 9}))
    output = site.attempt("check")[1]
    assert "has format 7" in output
    assert "has format 9" in output


@pytest.mark.parametrize(
    "url", ["http://hub.example.org", "http://127.0.0.1.example.org", "hub.example.org", "ftp://h"]
)
def test_plain_http_is_for_loopback_only(site, url):
    site.do("init")
    assert "insecure-url" in site.attempt("enrol", url, "--invitation", "x")[1]


@pytest.mark.parametrize("name", ["run", "peers", "rotate"])
def test_commands_say_what_must_come_first(site, name, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert "fedsem node init" in site.attempt(name)[1]
    site.do("init")
    assert "fedsem node enrol" in site.attempt(name)[1]
