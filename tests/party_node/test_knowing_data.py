"""What `node init` finds, what `node check` shows, and what a node then holds the data to."""

import re
import threading
import time

import polars as pl
import pytest

from fedsem_base.errors import DataError
from fedsem_node.service.dataset_cache import DatasetCache
from fedsem_node.setup.checkup import check
from fedsem_node.setup.config import Config, load_config
from fedsem_protocol.crypto.pseudonyms import hash_keys
from fedsem_protocol.wire.offers import Candidate, choose_members
from tests.party_node.sites import Site, people
from tests.protocol.harness import needs_of
from tests.sources.test_filters import REDCAP

SURVEY = pl.DataFrame(
    {
        "id": [f"P{row:03}" for row in range(61)],
        "mood": [*[1, 2, 3, 4, 5] * 12, -99],
        "sex": [*["f", "m"] * 30, None],
        "ward": [*["north", "south"] * 30, "locked"],
        "height": [*(f"1,{row + 31}" for row in range(60)), "refused"],
    }
)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path, "clinic")


@pytest.fixture
def drafted(site):
    site.file.write_text("Survey of 2024\n" + SURVEY.write_csv(separator=";"))
    site.do("init", site.file, "--name", "data")
    site.write_config(re.sub(r"(?m)^# ((key|mood|sex|ward|height) = )", r"\1", site.home.config.read_text()))
    return site


def provide(site, *variables):
    cache = DatasetCache(site.home)
    return cache.holding("data").provide(cache.current()[0].datasets["data"], needs_of(variables))


def test_a_draft_states_what_was_found(drafted):
    dataset = load_config(drafted.home.config).datasets["data"]
    source, variables = dataset.source, dataset.variables
    assert (source.separator, source.header_row, source.decimal, source.encoding) == (";", 2, ",", "utf-8")
    assert (variables["mood"].missing, variables["mood"].levels) == ((-99,), (1, 2, 3, 4, 5))
    assert (variables["sex"].levels, variables["height"].missing) == (("f", "m"), ("refused",))
    assert "No problems." in drafted.do("check")


def test_n_a_among_numbers_is_a_blank_that_needs_no_declaration(site):
    site.init(pl.DataFrame({"id": [7, 8, 9], "x": ["1", "N/A", "2"]}), variables={"x": {}})
    (x,) = check(site.home).profiles["data"].source.variables
    assert (x.blanks, x.unreadable, x.suspects) == (1, 0, [])


def test_a_draft_copies_no_value_that_few_people_have(drafted):
    assert not re.search(r"locked|P0\d\d|1[.,]31|1[.,]9", drafted.home.config.read_text())


def test_a_guessed_code_page_is_not_stated(site):
    site.file.write_bytes("town,x\nŁódź,1\nKraków,2\n".encode("cp1250"))
    site.do("init", site.file, "--name", "data")
    assert load_config(site.home.config).datasets["data"].source.encoding is None


def test_check_profiles_each_offered_variable(drafted):
    output = drafted.do("check")
    for line in ("a999 (61)", "sex: f (30), m (30); 1 blank", "height: from 1.31 to 1.9; 1 blank", "locked (1)"):
        assert line in output
    mood = check(drafted.home).profiles["data"].source.variables[0]
    assert (mood.name, mood.range, mood.blanks, mood.levels["5"]) == ("mood", (1, 5), 1, 12)


def test_check_names_columns_that_are_new_or_gone(site):
    site.init(people(20), variables={"x1": {}})
    people(20).rename({"x4": "x5"}).write_csv(site.file)
    output = site.do("check")
    assert "New columns, not offered: x5" in output
    assert "Columns that are gone: x4" in output


def test_an_undeclared_code_stops_jobs_and_check_names_it(site):
    site.init(SURVEY.select("id", "mood"))
    status, output = site.attempt("check")
    assert (status, "-99 (1) looks like a missing code" in output) == (1, True)
    with pytest.raises(DataError) as refusal:
        provide(site, "mood")
    assert (refusal.value.code, refusal.value.subject) == ("bad-column", "mood")


@pytest.mark.parametrize("declared", [{"levels": [1, 2, 3, 4]}, {"range": [0, 4], "type": "category"}])
def test_a_value_outside_the_declared_ones_is_a_bad_column(site, declared):
    site.init(SURVEY.select("id", "mood"), variables={"mood": {"missing": [-99]} | declared})
    with pytest.raises(DataError) as refusal:
        provide(site, "mood")
    assert (refusal.value.code, refusal.value.subject) == ("bad-column", "mood")


def test_codes_for_all_columns_and_recoding_are_configured(site):
    site.init(SURVEY, variables={"mood": {}, "male": {"column": "sex", "recode": {"f": 0, "m": 1}}})
    site.configure(source={"path": str(site.file), "missing": [-99]})
    rows = pl.DataFrame(provide(site, "mood", "male").table.values).fill_nan(None).rows()
    assert (rows[:2], rows[-1]) == ([(1, 0), (2, 1)], (None, None))


@pytest.mark.parametrize("variables", [{}, {"x1": {}}])
def test_a_file_without_rows_is_a_problem(site, variables):
    site.init(people(0), variables=variables)
    status, output = site.attempt("check")
    assert (status, "has no rows" in output) == (1, True)


def test_a_node_waits_for_a_file_that_is_being_copied(site):
    site.init(people(30), source={"path": str(site.file), "settle_seconds": 0.7})
    cache = DatasetCache(site.home)
    config = cache.current()[0].datasets["data"]
    people(10).write_csv(site.file)

    def finish():
        time.sleep(0.2)
        people(30).write_csv(site.file)

    (copying := threading.Thread(target=finish)).start()
    assert len(cache.holding("data").provide(config, needs_of(("x1",))).table) == 30
    copying.join()


def test_a_redcap_export_is_drafted_with_one_row_for_each_record(site):
    site.file.write_text(REDCAP)
    site.do("init", site.file, "--name", "data")
    site.configure(variables={"mood": {}}, key={"column": "record_id", "namespace": "n"})
    assert "Only the rows where: redcap_event_name == 'baseline_arm_1'" in site.do("check")
    assert provide(site, "mood").table.values.tolist() == [[4], [2]]


def test_offering_a_redcap_event_excuses_only_the_jobs_that_use_it(site):
    site.file.write_text(REDCAP)
    site.do("init", site.file, "--name", "data")
    variables = {"mood": {}, "age": {}, "record_id": {}, "redcap_event_name": {"type": "text"}}
    site.configure(source={"path": str(site.file), "settle_seconds": 0}, variables=variables)
    assert len(provide(site, "age").table) == len(provide(site, "mood", "record_id").table) == 4
    with pytest.raises(DataError, match="several rows of a record"):
        provide(site, "mood")


@pytest.mark.parametrize("stem", ["Sleep_DATA_2027-01-04_1015", "Sleep_January 4, 2027_10.15"])
def test_an_exports_own_codes_are_drafted_and_slips_in_labels_are_shown(site, tmp_path, stem):
    rows = {"score": [*"12" * 10, "UNK", "ASKU"], "calm": [*["Yes", "No"] * 10, "-99", "-99"]}
    pl.DataFrame(rows | {"ward": [*"a" * 21, "A."]}).write_csv(tmp_path / f"{stem}.csv")
    site.do("init", tmp_path / f"{stem}.csv")
    site.write_config(re.sub(r"(?m)^# ((score|calm|ward) = )", r"\1", site.home.config.read_text()))
    variables = load_config(site.home.config).datasets["Sleep"].variables
    assert (set(variables["score"].missing), variables["score"].levels) == ({"UNK", "ASKU"}, (1, 2))
    assert (variables["calm"].missing, variables["calm"].levels) == ((-99,), ("No", "Yes"))
    assert "'A.' and 'a' count as different" in site.do("check")


def test_a_header_may_change_its_case_but_no_other_column_is_offered_in_its_place(site):
    site.init(pl.DataFrame({"id": [7, 8], "x": [1, 2], "y": [3, 4], "Y": [5, 6]}), variables={"x": {}, "y": {}})
    pl.DataFrame({"id": [7, 8], "X": [1, 2], "Y": [5, 6]}).write_csv(site.file)
    site.configure(source={"path": str(site.file), "settle_seconds": 0})
    assert provide(site, "x").table.values.tolist() == [[1], [2]]
    assert "Columns that are gone: y\n" in site.attempt("check")[1]
    with pytest.raises(DataError, match="It has Y, spelled otherwise"):
        provide(site, "y")
    site.configure(key={"column": "ID", "namespace": "n"}, variables={"id": {}})
    with pytest.raises(DataError, match="no column ID"):
        provide(site, "id")


def test_keys_keep_the_digests_by_which_an_older_ledger_knows_them(site):
    site.init(pl.DataFrame({"id": ["p1", "P2", "007"], "x": [1, 2, 3]}), key={"column": "id", "namespace": "n"})
    keys = provide(site, "x").keys
    assert keys.digests.tolist() == hash_keys("n", ["p1", "p2", "7"]).tolist()
    assert keys.written.tolist() == hash_keys("n", ["p1", "P2", "007"]).tolist()


def test_exact_keys_are_not_linked_with_normal_ones():
    def candidate(name, is_exact):
        dataset = {
            "source": {"path": "data.csv", "exact_keys": is_exact},
            "key": {"column": "id", "namespace": "n"},
            "variables": {name: {}},
            "researchers": ["ada"],
            "consent": {"linking": True},
        }
        return Candidate(name, b"", Config(format=1, datasets={"data": dataset}).catalog()[0])

    assert len(choose_members(needs_of(("x", "y")), "ring", [candidate("x", True), candidate("y", True)])) == 2
    with pytest.raises(DataError, match="x/data links by exact keys, but y/data does not"):
        choose_members(needs_of(("x", "y")), "ring", [candidate("x", True), candidate("y", False)])
