"""Keeping only some of a source's rows."""

from dataclasses import replace

import polars as pl
import pytest

from fedsem_base.errors import DataError
from fedsem_sources import ColumnDeclaration, Source, first_event, load, read_table
from fedsem_sources.formats import read
from tests.sources.helpers import FILE_WRITERS, execute, numbers, read_numbers, text_source, to_database

VISITS = pl.DataFrame(
    {
        "id": ["a", "a", "b", "c", "d"],
        "visit": ["first", "second", " first ", "first", None],
        "age": [30, 31, 12, -99, 50],
        "x": ["1", "junk", "2", "3", "4"],
    }
)
FILTERS = {
    "visit == 'first'": [1, 2, 3],
    "visit == 'first' & age >= 18": [1],
    "visit %in% c('first', '100%') & age != 30": [2],
    "is.na(visit) | age < 18": [2, 4],
    "age %in% c(12, 50)": [2, 4],
    "!(age > 30) & visit != 'second'": [1, 2],
    "age > 99": [],
}


@pytest.mark.parametrize("kind", ["csv", "xlsx", "sav", "parquet", "sqlite", "postgres"])
def test_other_rows_are_not_read_at_all(kind, tmp_path, request):
    if kind in FILE_WRITERS:
        FILE_WRITERS[kind](VISITS, tmp_path / f"data.{kind}")
        source = Source(tmp_path / f"data.{kind}")
    else:
        url = f"sqlite:///{tmp_path}/a.db" if kind == "sqlite" else request.getfixturevalue("postgres_url")
        source = to_database(VISITS, url)
    for where, expected in FILTERS.items():
        snapshot = load(replace(source, where=where, missing=[-99]), [ColumnDeclaration("x", "x")], "id")
        assert (snapshot.problems, numbers(snapshot, "x")) == ({}, expected), where


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_database_sends_only_rows_that_may_pass(kind, tmp_path, request):
    url = f"sqlite:///{tmp_path}/a.db" if kind == "sqlite" else request.getfixturevalue("postgres_url")
    source = replace(to_database(VISITS, url), where="visit == 'first' & (age > 20 | age == 12)")
    assert read(source, lambda reader: next(reader.batches([0])).columns[0].to_list()) == ["a", "b"]
    assert read_numbers(replace(source, where='visit == "first\' OR 1=1 --"'), "age") == []


def test_a_number_that_sqlite_holds_as_text_is_compared_as_a_number(tmp_path):
    execute(f"sqlite:///{tmp_path}/a.db", "CREATE TABLE t (x)", "INSERT INTO t VALUES (1), ('1 000'), (500)")
    assert read_numbers(Source(tmp_path / "a.db", table="t", where="x > 100")) == [1000, 500]


@pytest.mark.parametrize(
    ("where", "code"), [("age = 1", "bad-source-setting"), ("agee > 1", "unknown-variable"), ("x > 1", "not-a-number")]
)
def test_a_filter_that_cannot_be_applied_refuses_the_source(tmp_path, where, code):
    with pytest.raises(DataError) as caught:
        read_numbers(text_source(tmp_path, VISITS.write_csv(), where=where), "age")
    assert caught.value.code == code


REDCAP = (
    "record_id,redcap_event_name,redcap_repeat_instrument,redcap_repeat_instance,age,mood,dose\n"
    "1,baseline_arm_1,,,30,4,\n1,baseline_arm_1,drugs,1,,,5\n1,month_6_arm_1,,,,3,\n2,baseline_arm_1,,,41,2,\n"
)


def test_a_redcap_record_is_one_person(tmp_path):
    source = text_source(tmp_path, REDCAP)
    with pytest.raises(DataError, match=r"where=.redcap_event_name == 'baseline_arm_1'"):
        read_table(source, ["mood"])
    with pytest.raises(DataError, match="several rows of a record"):
        read_numbers(source, "mood")
    with pytest.raises(DataError, match="several rows of a record"):
        read_table(replace(source, where="mood > 0"), ["mood"])
    assert len(read_table(source, ["age"])) == len(read_table(source, ["mood"], ["record_id"])) == 4
    assert read_table(replace(source, where=first_event(source)), ["mood"]).values.tolist() == [[4], [2]]
