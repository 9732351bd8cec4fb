"""lavaan's switches, rotations and further tables, against the answers that record.R wrote down."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from fedsem_reporting.tables import result_table
from tests.estimation.parity.survey import survey
from tests.estimation.support import draw, fit, row
from tests.estimation.test_against_lavaan import LIKELIHOODS, keyed

CASES, ANSWERS = (json.loads(Path(__file__).with_name(name).read_text()) for name in ("cases.json", "answers.json"))


@cache
def fitted(name):
    return fit(CASES[name]["model"], survey(), **CASES[name]["options"])


@pytest.mark.parametrize("name", CASES)
def test_fit_measures(name):
    assert fitted(name)["converged"]
    expected = {
        measure: approx(value, abs=5e-3 if any(part in measure for part in LIKELIHOODS) else 3e-4)
        for measure, value in ANSWERS[name]["fit"].items()
    }
    assert {measure: fitted(name)["fit"].get(measure) for measure in expected} == expected


def test_groups_with_equal_loadings_rotate_together():
    """lavaan scales the indicators by all the groups' variances, and fedsem by the first's."""
    rows = keyed(fitted("efa_groups"), fitted("efa_groups")["parameters"])
    for key, (est, se, *_) in ANSWERS["efa_groups"]["parameters"].items():
        assert rows[key]["est"] == approx(est, abs=0.05 * se + 1e-9), key


@pytest.mark.parametrize("name", [name for name in CASES if name != "efa_groups"])
def test_parameters(name):
    rows = keyed(fitted(name), fitted(name)["parameters"])
    parts = {each["rhs"] for each in rows.values() if each["op"] == "<~" and fitted(name)["options"]["composites"]}
    for key, (est, se, std, std_se) in ANSWERS[name]["parameters"].items():
        lhs, op, rhs, block = key.split(" ")
        if lhs in parts or key == "c =~ c 1":
            continue  # lavaan also lists the parts' own moments, or a loading of the composite on itself.
        row = rows.get(f"{lhs} <~ {rhs} {block}" if op == "~" else key) or rows[key]
        if parts and lhs in ("c", "e") and se == 0 and row["free"]:
            se = row["se"]  # lavaan gives no error for a composite's mean and variance, though they are estimated.
        if name == "unrotated" and key.startswith("g =~"):
            est, std = -est, -std  # An unrotated factor's sign is arbitrary.
        assert row["est"] == approx(est, abs=5e-3 * se + 1e-5), key
        assert row["se"] == approx(se, rel=2e-3, abs=1e-5), key
        assert row["std_all"] == approx(std, abs=1e-3), key
        assert row["std_all_se"] == approx(std_se, rel=2e-3, abs=1e-5), key


def recorded(table):
    return pytest.mark.parametrize("name", [name for name in CASES if table in ANSWERS[name]])


@recorded("standardized")
def test_standardized_solution(name):
    rows = keyed(fitted(name), result_table(fitted(name), "standardized").rows)
    for key, expected in ANSWERS[name]["standardized"].items():
        found = [rows[key].get(column) for column in ("z", "pvalue", "ci_lower", "ci_upper")]
        assert np.array(found, float) == approx(np.array(expected, float), nan_ok=True, rel=1e-3, abs=1e-3), key


@recorded("vcov")
def test_covariances_of_the_estimates(name):
    (matrix,) = fitted(name)["vcov"]
    order = np.argsort(np.diag(matrix["values"]))
    expected = np.array(ANSWERS[name]["vcov"])
    expected = expected[np.ix_(*[np.argsort(expected.diagonal())] * 2)]
    assert np.array(matrix["values"])[np.ix_(order, order)] == approx(expected, rel=1e-3, abs=1e-6)


@recorded("wald")
def test_wald(name):
    assert {key: fitted(name)["wald"][key] for key in ("stat", "df")} == approx(ANSWERS[name]["wald"], rel=1e-4)


@recorded("score_tests")
def test_score_tests(name):
    found = [test["x2"] for test in fitted(name)["score_tests"]]
    assert found == approx(np.ravel(ANSWERS[name]["score_tests"]), rel=1e-3, abs=1e-3)


def test_the_largest_score_test_names_the_loading_that_differs():
    result = fit("f =~ q1 + q2 + q3 + q5", survey(), group="site", group_equal="loadings", score_tests=True)
    assert [result["score_tests"][0][key] for key in ("lhs", "op", "rhs", "group", "df")] == ["f", "=~", "q3", "2", 1]


@recorded("residuals")
def test_residuals(name):
    for kind, groups in ANSWERS[name]["residuals"].items():
        if (name, kind) == ("level_residuals", "standardized"):
            continue  # The next test has these.
        has_means = fitted(name)["method"]["meanstructure"] and not fitted(name)["options"]["ordered"]
        for part in groups[0].keys() - (set() if has_means else {"mean"}):
            found = [each["values"] for each in fitted(name)["residuals"] if each["name"] == f"{kind}_{part}"]
            expected = [group[part] for group in groups]
            assert np.ravel(found) == approx(np.ravel(expected), rel=1e-3, abs=2e-3), (kind, part)


def test_the_errors_of_residuals_at_two_levels():
    """A small error magnifies where lavaan's saturated fit stopped. In this ratio the residual cancels."""
    matrices, answers = fitted("level_residuals")["residuals"], ANSWERS["level_residuals"]["residuals"]
    found = [[each["values"] for each in matrices if each["name"] == f"{kind}_covariance"] for kind in answers]
    expected = [[each["covariance"] for each in levels] for levels in answers.values()]
    assert np.divide(*found) == approx(np.divide(*expected), rel=2e-3)


def test_residuals_of_a_wide_model_are_standard_normal():
    items = [f"q{item}" for item in range(70)]
    model = "f =~ " + " + ".join(items)
    matrices = {each["name"]: each for each in fit(model, draw(model, 1000), residuals=True)["residuals"]}
    values = np.array(matrices["standardized_covariance"]["values"])[np.triu_indices(70, 1)]
    assert (values.mean(), values.std()) == approx((0, 1), abs=0.05)


@recorded("reliability")
def test_reliability(name):
    found = [each[key] for each in fitted(name)["reliability"] for key in ("alpha", "omega", "ave")]
    expected = [value for its in ANSWERS[name]["reliability"] for row in its for value in row]
    if name == "ordinal_tables":  # semTools takes alpha from the scores themselves, and fedsem from their statistics.
        assert found[::3] == approx(expected[::3], abs=0.005)
        del found[::3], expected[::3]
    assert found == approx(expected, abs=1e-4)


def test_simple_slopes_are_the_slopes_after_centring_the_moderator():
    columns = survey() | {"d": (survey()["w"] > 1).astype(float)}
    for moderator, values in (("w", columns["w"].mean() + np.array([-1, 0, 1]) * columns["w"].std()), ("d", [0, 1])):
        model = f"q4 ~ x + {moderator} + x:{moderator}"
        slopes = [each for each in fit(model, columns, simple_slopes=True)["simple_slopes"] if each["predictor"] == "x"]
        for slope, value in zip(slopes, values, strict=True):
            centred = row(fit(model, columns | {moderator: columns[moderator] - value}), "q4 ~ x")
            assert (slope["at"], slope["est"], slope["se"]) == approx((value, centred["est"], centred["se"]))
