"""Studies in rehearsals, through real nodes, and descriptions of one table."""

import json
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import fedsem
from fedsem.api.levels import united_levels
from tests.coordinator.conftest import command  # noqa: F401
from tests.coordinator.harness import code_of
from tests.fedsem.study import FULL, PARTIAL
from tests.party_node.sites import assert_same_fit


def test_a_study_costs_one_decision_at_each_node_and_its_fits_none(two_sites, people):
    before = len(two_sites.decisions)
    study = two_sites.study("Mediation", PARTIAL, variables=["area"], group="area")
    assert sorted(each["node"] for each in two_sites.decisions[before:]) == ["clinic", "school"]
    for model, group in ((PARTIAL, "area"), (FULL, None)):
        assert_same_fit(study.fit(model, group=group), fedsem.fit(model, people, group=group))
    assert len(two_sites.decisions) == before + 2
    (area,) = (each for each in study.describe().to_dict()["variables"] if each["name"] == "area")
    assert area["levels"] == [{"label": "rural, remote", "n": 200}, {"label": "urban", "n": 200}]


@pytest.mark.parametrize("custodians", ["protect", "reject"])
def test_custodians_answer_a_finding_as_they_are_told(people, custodians):
    rows = people.with_columns(y=pl.when(pl.col("id") >= 3).then("y"))
    with fedsem.rehearsal([rows], custodians=custodians) as client:
        assert client.study("Complete", "q1 ~ x").fit().warnings == []
        if custodians == "reject":
            assert code_of(client.study, "Three blanks", "y ~ q2", missing="fiml") == "rejected"
        else:
            result = client.study("Three blanks", "y ~ q2", missing="fiml").fit()
            assert "protected" in [warning["code"] for warning in result.warnings]
    assert [each["rules"] for each in client.decisions] == [["new-roster"], ["small-stratum"]]


def test_the_commands_open_use_and_close_a_study(two_sites, command, monkeypatch):  # noqa: F811
    monkeypatch.setenv("FEDSEM_URL", two_sites.url)
    monkeypatch.setenv("FEDSEM_TOKEN", two_sites.token)
    study = command("study", "open", "By hand", "y ~ x", "--variables", "q1", "--define", "high = q1 > 0")
    assert json.loads(command("submit", "y ~ high", "--study", study, "--json"))["federation"]["rounds"] == 0
    assert '"high","1",191,' in command("study", "describe", study, "--csv", "--table", "levels")
    assert "ended" in command("study", "close", study)
    assert "By hand" in command("study", "list")
    assert "study-ended" in command("submit", "y ~ x", "--study", study, fails=True)


def test_a_table_is_described_in_its_usable_columns(tmp_path):
    rng = np.random.default_rng(1)
    table = pl.DataFrame(
        {
            "name": [f"person {number}" for number in range(300)],
            "x": rng.normal(size=300),
            "likert": rng.integers(1, 6, 300),
            "town": ["<b>Łódź</b>", "Oslo", None] * 100,
            "blank": pl.Series([None] * 300, dtype=pl.Float64),
        }
    )
    table.write_csv(tmp_path / "table.csv")
    description = fedsem.describe(tmp_path / "table.csv", where="x > -1")
    found, used = description.to_dict(), table.drop("blank").drop_nulls().filter(pl.col("x") > -1)
    x, likert, town = found["variables"]
    assert (found["rows"], x["mean"], x["sd"]) == pytest.approx((len(used), used["x"].mean(), used["x"].std()))
    assert (x["levels"], town["mean"]) == (None, None)
    assert likert["levels"] == [{"label": str(n), "n": (used["likert"] == n).sum()} for n in range(1, 6)]
    assert found["correlations"][0][1] == pytest.approx(np.corrcoef(used["x"], used["likert"])[0, 1])
    assert "<b>Łódź</b>" in str(description)
    assert "&lt;b&gt;Łódź" in description.to_html()
    assert all(len(description.to_polars(name)) for name in description.tables)
    assert fedsem.describe(table, ["x", "town"], missing="fiml").to_dict()["variables"][1]["missing"] == 100
    assert code_of(fedsem.describe, table, "name") == "not-numeric"
    define = {"reversed": "6 - likert", "band": "ifelse(likert > 3, 7, 2)", "logged": "log(likert)"}
    turned, band, logged = fedsem.describe(table, list(define), define=define).to_dict()["variables"]
    assert turned["levels"] == [{"label": str(n), "n": (table["likert"] == 6 - n).sum()} for n in range(1, 6)]
    assert (band["levels"][1], logged["levels"]) == ({"label": "7", "n": (table["likert"] > 3).sum()}, None)


def test_levels_are_those_of_the_files_together():
    many = [str(number) for number in range(13)]
    files = [{"a": ["2", "10"], "b": many[:7], "c": ["1"]}, {"a": ["1"], "b": many[7:], "c": None, "d": ["x"]}]
    assert united_levels(files) == {"a": ("1", "2", "10"), "d": ("x",)}


def test_any_letter_survives_a_narrow_standard_output(people, tmp_path):
    people.with_columns(town=pl.Series(["Łódź", "Oslo"] * 200)).write_csv(tmp_path / "towns.csv")
    fit = [sys.executable, "-m", "fedsem", "fit", "y ~ x", "towns.csv", "--group", "town", "-o", "fit.txt"]
    for flags, printed in (((), r"\u0141ód\u017a".encode("cp1252")), (("--csv",), "Łódź".encode())):
        environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
        assert printed in subprocess.run([*fit, *flags], cwd=tmp_path, env=environment, capture_output=True).stdout
    assert "Łódź" in (tmp_path / "fit.txt").read_text("utf-8")


FORKING = """
import multiprocessing, sys, fedsem, polars

def chisq(data):
    try:
        return fedsem.fit("y ~ 0*x", data, group="area").fit["chisq"]
    except fedsem.FedsemError as error:
        return error.code

inputs = [sys.argv[1], polars.read_csv(sys.argv[1]), "absent.csv"]
expected = list(map(chisq, inputs))
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(chisq, inputs).get(120) == expected
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_forked_workers_fit_as_their_parent_does(files):
    subprocess.run([sys.executable, "-c", FORKING, files / "people.csv"], check=True)
