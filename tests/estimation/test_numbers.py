"""Derivatives, units, awkward solutions, and what is asked of the data."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from pytest import approx

from fedsem_base.errors import FedsemError
from fedsem_estimation.analysis import Analysis, check
from fedsem_estimation.fitting import fit as fitting
from fedsem_estimation.options import Options, read_options
from fedsem_estimation.result import ResultRecord
from fedsem_estimation.statistics.higher_moments import HigherQuery
from fedsem_estimation.statistics.tasks import run
from tests.estimation.support import CASES, Counted, column, draw, fit, fit_counting, load, row, take, warnings

FACTOR = "f =~ q1 + q2 + q3 + q4"


def case(name):
    return CASES[name]["model"], load(CASES[name]["data"]), CASES[name]["options"]


@pytest.mark.parametrize("name", ["feedback", "growth", "strict", "fiml", "gls", "wls", "two_level"])
def test_derivatives_match_numerical_ones(name, monkeypatch):
    model, columns, options = case(name)
    problems, maximize = [], fitting.maximize
    monkeypatch.setattr(fitting, "maximize", lambda *given: problems.append(given) or maximize(*given))
    study = Analysis(model, read_options(options))
    statistics = Counted(columns, study.needs)
    study.run(statistics)
    problem, start, _ = max(reversed(problems), key=lambda each: len(each[1].position))
    random = np.random.default_rng(1)
    position, way = start.position + 0.02 * random.random(len(start.position)), random.normal(size=len(start.position))
    below, here, above = (run(problem.evaluate(position + step * way), statistics) for step in (-1e-6, 0, 1e-6))
    assert here.gradient @ way == approx((above.value - below.value) / 2e-6, rel=1e-6)
    assert run(here.observed_information(), statistics) @ way == approx(
        (below.gradient - above.gradient) / 2e-6, rel=1e-5, abs=1e-4
    )


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sampled_from(["sem", "observed", "strict", "fiml", "mlm", "wls", "two_level_x_at_both"]), st.integers(0, 999))
def test_units_and_shifts_do_not_matter(name, seed):
    model, columns, options = case(name)
    random, moved = np.random.default_rng(seed), dict(columns)
    plain = fit(model, columns, **options)
    for variable in plain["variables"]:
        moved[variable] = (columns[variable] + random.choice([0, -1e4, 1e8])) * 10 ** random.uniform(-6, 9)
    result = fit(model, moved, **options)
    assert result["converged"]
    assert result["fit"]["chisq"] == approx(plain["fit"]["chisq"], abs=1e-4)
    kept = [each["op"] != "~1" for each in plain["parameters"]]
    for field in ("std_all", "std_all_se", "z"):
        assert column(result, field)[kept] == approx(column(plain, field)[kept], abs=1e-5, nan_ok=True)


def test_a_common_shift_goes_into_the_growth_intercept():
    model, columns, options = case("latent_basis")
    plain = fit(model, columns, **options)
    result = fit(model, {name: columns[name] * 10 + 1e9 for name in plain["variables"]}, **options)
    assert result["fit"]["chisq"] == approx(plain["fit"]["chisq"], abs=1e-4)
    assert row(result, "i ~1")["est"] - 1e9 == approx(10 * row(plain, "i ~1")["est"], abs=1e-4)
    assert row(result, "s ~1")["z"] == approx(row(plain, "s ~1")["z"], rel=1e-5)


def test_fixed_values_and_equalities_are_in_raw_units():
    columns = load("people.csv")
    columns["a"] = columns["a"] * 1000
    result = fit("y ~ k*a + k*b + 0.25*m", columns)
    design = np.column_stack([np.ones(300), columns["a"] + columns["b"]])
    assert row(result, "y ~ b")["est"] == approx(np.linalg.lstsq(design, columns["y"] - 0.25 * columns["m"])[0][1])


def test_a_negative_variance_is_kept_and_named():
    result = fit("f =~ q1 + q2 + q3", draw("q2 ~~ 0.7*q1 + 0.7*q3; q1 ~~ 0.3*q3"))
    assert result["converged"]
    assert row(result, "q2 ~~ q2")["est"] < -0.2
    assert "q2 ~~ q2" in warnings(result)["negative-variance"]


@pytest.mark.parametrize("loading", [0.05, -0.05, -1])
@pytest.mark.parametrize("seed", range(4))
def test_a_weak_or_reversed_marker_stays_the_marker(loading, seed):
    columns = draw(f"f =~ {loading}*q1 + 1*q2 + 1*q3 + 1*q4", seed=seed)
    result = fit(FACTOR, columns)
    assert result["converged"]
    assert (row(result, "f =~ q1")["est"], row(result, "f =~ q1")["free"]) == (1, False)
    assert result["fit"]["chisq"] == approx(fit(FACTOR, columns, std_lv=True)["fit"]["chisq"], abs=1e-6)


def test_a_negative_marker_mirrors_the_signs():
    plain, mirrored = (fit(f"f =~ {sign}*q1 + q2 + q3 + q4", load("people.csv")) for sign in (1, -1))
    assert column(mirrored, "est") == approx(column(plain, "est") * np.repeat([-1, 1], [4, 5]))


def test_an_unidentified_model_names_its_parameters():
    model = "f =~ NA*q1 + q2 + q3 + q4"
    assert check(model, Options())["unidentified"] == ["f =~ q1", "f =~ q2", "f =~ q3", "f =~ q4", "f ~~ f"]
    with pytest.raises(FedsemError, match=r"f =~ q4, f ~~ f") as refusal:
        Analysis(model, Options())
    assert refusal.value.code == "not-identified"


def test_a_model_that_implies_a_singular_matrix_is_refused():
    with pytest.raises(FedsemError, match="variance fixed to 0"):
        fit("y ~ m; y ~~ 0*y", load("people.csv"))


def test_check_counts_without_data():
    report = check(CASES["feedback"]["model"], Options())
    assert [report[key] for key in ("identified", "recursive", "moments", "npar", "df")] == [True, False, 12, 9, 3]


def test_information_that_is_singular_on_these_data_is_named():
    result = fit("f =~ q1 + q2; g =~ q4 + q5; y ~~ y; f ~~ k*g; k < 0", load("people.csv"))
    assert "f =~ q2" in warnings(result)["singular-information"]
    assert row(result, "f =~ q2")["se"] is None
    assert row(result, "y ~~ y")["se"] > 0


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (lambda data: data | {"q4": np.full(300, 5.0)}, "constant-variable", "q4"),
        (lambda data: data | {"q4": data["q1"] - data["q2"]}, "collinear-variables", "q1, q2, q4"),
        (lambda data: take(data, slice(4)), "too-few-rows", "4 for 4"),
    ],
)
def test_data_that_cannot_be_fitted(change, code, words):
    with pytest.raises(FedsemError, match=words) as refusal:
        fit(FACTOR, change(load("people.csv")))
    assert refusal.value.code == code


@pytest.mark.parametrize("name", CASES)
def test_every_step_with_rounding_gives_the_same_fit(name):
    model, columns, options = case(name)
    plain, rounds = fit_counting(model, columns, **options)
    stepped, _ = fit_counting(model, columns, noise=1e-8, evaluation="every_step", **options)
    assert stepped["converged"]
    assert np.all(np.abs(column(stepped, "est") - column(plain, "est")) <= 1e-5 * column(plain, "se") + 1e-7)
    assert column(stepped, "se") == approx(column(plain, "se"), rel=1e-5)
    assert stepped["fit"]["chisq"] == approx(plain["fit"]["chisq"], abs=1e-4)

    needs = Analysis(model, read_options(options)).needs
    is_iterative = needs.two_level or needs.missing == "fiml" or needs.ordered
    assert len(rounds) <= (22 if is_iterative else 1 + bool(needs.higher_moments))
    higher = [query for queries in rounds for query in queries if isinstance(query, HigherQuery)]
    assert sum(query.numbers for query in higher if query.group == 0) <= needs.higher_moments


@pytest.mark.parametrize("name", ["sem", "bounds", "fiml_mlr_groups", "two_level"])
def test_a_result_is_plain_json_of_the_declared_shape(name):
    model, columns, options = case(name)
    extras = dict.fromkeys(("modification_indices", "effects", "paths", "residuals", "matrices"), True)
    result = fit(model, columns, monte_carlo=100, **(options | extras))
    assert TypeAdapter(ResultRecord).validate_json(json.dumps(result, allow_nan=False), strict=True) == result


@pytest.mark.parametrize(
    "options", [{"estimator": "MLR", "missing": "fiml"}, {"estimator": "MLM"}, {"missing": "fiml"}]
)
def test_a_product_of_variables_far_from_zero_changes_no_test_and_no_error_of_its_slope(options):
    """Such a product is nearly a linear function of its factors, and their covariances are parameters here."""
    a, b, c, noise, holes = np.random.default_rng(1).normal(size=(5, 300))
    columns = {"a": a, "b": np.where(holes > 1.3, np.nan, b), "c": c, "y": a + c + a * b / 2 + noise}
    near, far = (
        fit("y ~ a + b + c + a:b + 0*a:c", {name: x + shift for name, x in columns.items()}, fixed_x=False, **options)
        for shift in (0, 200)
    )
    assert "singular-information" not in warnings(far)
    for name in (name for name in near["fit"] if name.endswith(("_factor", "chisq", "cfi_robust"))):
        assert far["fit"][name] == approx(near["fit"][name], rel=1e-4)
    for name in ("y ~ a:b", "a ~~ b", "c ~~ c"):
        assert row(far, name)["se"] == approx(row(near, name)["se"], rel=1e-5)


def test_a_fixed_mean_takes_no_rounding_error_from_a_huge_one():
    columns = draw("f =~ a + b + c; f ~ x; y ~ f + x; a + b + y ~ 100000000*1")
    result = fit("f =~ a + b + c; f ~ x; y ~ f + x", columns, meanstructure=True)
    assert row(result, "x ~1")["est"] == approx(columns["x"].mean(), abs=1e-13)


@pytest.mark.parametrize("fixed_x", [True, False])
def test_the_baseline_in_closed_form_is_the_fitted_one(fixed_x):
    model, columns, options = case("observed")
    closed, fitted = (
        fit(model, columns, **options | {"estimator": name, "fixed_x": fixed_x})["fit"] for name in ("ML", "MLM")
    )
    assert closed["baseline_chisq"] == approx(fitted["baseline_chisq"], rel=1e-10)
