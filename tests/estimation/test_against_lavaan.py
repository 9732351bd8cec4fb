"""Fits of simulated data against lavaan 0.7.2's, which recorded/record.R wrote down."""

import json
from functools import cache

import pytest
from pytest import approx

from tests.estimation.support import CASES, RECORDED, fit, load

ANSWERS = json.loads((RECORDED / "answers.json").read_text())
LIKELIHOODS = ("chisq", "logl", "aic", "bic")


@cache
def fitted(name):
    case = CASES[name]
    return fit(case["model"], load(case["data"]), **case["options"])


def keyed(result, rows):
    """By lavaan's names, with a covariance under both of its."""
    blocks = [(block["group"], block["level"]) for block in result["blocks"]]
    found = {}
    for row in rows:
        lhs, op, rhs = row["lhs"], row["op"], "" if row["op"] == ":=" else row["rhs"]
        block = 1 if op == ":=" else blocks.index((row["group"], row["level"])) + 1
        found[f"{lhs} {op} {rhs} {block}"] = row
        if op == "~~":
            found[f"{rhs} {op} {lhs} {block}"] = row
    return found


@pytest.mark.parametrize("name", CASES)
def test_fit_measures(name):
    assert fitted(name)["converged"]
    expected = {
        measure: approx(value, abs=5e-3 if any(part in measure for part in LIKELIHOODS) else 3e-4)
        for measure, value in ANSWERS[name]["fit"].items()
    }
    assert {measure: fitted(name)["fit"].get(measure) for measure in expected} == expected


@pytest.mark.parametrize("name", CASES)
def test_parameters(name):
    """The tolerances are lavaan's own stopping error."""
    result, expected = fitted(name), ANSWERS[name]["parameters"]
    rows = keyed(result, result["parameters"])
    assert len(result["parameters"]) == len(expected)
    for key, (est, se, std_lv, std_all, std_se) in expected.items():
        row = rows[key]
        assert row["est"] == approx(est, abs=5e-3 * (se or 0) + 1e-5), key
        assert row["se"] == approx(se or 0, rel=1e-3, abs=1e-5), key
        assert (row["std_lv"], row["std_all"]) == approx((std_lv, std_all), rel=1e-3, abs=1e-3), key
        assert row["std_all_se"] == approx(std_se or 0, rel=2e-3, abs=1e-5), key


@pytest.mark.parametrize("name", [name for name in CASES if ANSWERS[name]["indices"]])
def test_modification_indices(name):
    rows = keyed(fitted(name), fitted(name)["modification_indices"])
    for key, expected in ANSWERS[name]["indices"].items():
        if (name, key) == ("two_level", "w1 ~ w2 2"):
            continue  # lavaan's index of a level-2 path into a fixed x changes when the predictor is shifted
        assert (rows[key]["mi"], rows[key]["epc"]) == approx(expected, rel=2e-3, abs=2e-3), key
