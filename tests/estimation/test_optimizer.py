"""Optimizations that scoring alone does not finish, and those that have no end."""

import numpy as np
import pytest
from pytest import approx

from fedsem_estimation.fitting import optimizer
from fedsem_estimation.fitting.optimizer import Direction, Iterate, OptimizationProblem, maximize
from fedsem_estimation.statistics.tasks import done, run
from tests.estimation.support import column, draw, fit, fit_counting, row, warnings
from validation.cases import make_case


class Ramp(OptimizationProblem):
    """Rises for ever, but is feasible only up to a wall."""

    units = 1.0

    def __init__(self, wall):
        self.wall, self.trials = wall, 0

    def evaluate(self, position):
        if position[0] > self.wall:
            return done(None)
        self.trials += 1
        return done(Iterate(position, position[0], np.ones(1), 0.0))

    def direction(self, iterate, is_slow):
        return Direction(iterate.gradient, iterate.gradient)


@pytest.mark.parametrize(("wall", "status", "trials"), [(np.inf, "max-iterations", 30), (3, "stalled", 3)])
def test_a_hopeless_optimization_ends_and_says_why(wall, status, trials):
    ramp = Ramp(wall)
    solution = run(maximize(ramp, Iterate(np.zeros(1), 0.0, np.ones(1), 0.0), 30))
    assert (solution.status, ramp.trials) == (status, trials)


def test_newton_steps_take_over_where_scoring_is_slow(monkeypatch):
    case = make_case("awkward", 159)
    result = fit(case.model, case.columns, **case.options)
    monkeypatch.setattr(optimizer, "_SLOW", 1000)
    by_scoring = fit(case.model, case.columns, **case.options)
    assert result["converged"]
    assert result["fit"] == approx(by_scoring["fit"], abs=1e-6)
    assert result["method"]["iterations"] < by_scoring["method"]["iterations"] / 2


@pytest.mark.parametrize("mean", [5, 500])
def test_far_means_with_fixed_intercepts(mean):
    columns = draw(f"f =~ 1*q1 + 0.7*q2 + 1.3*q3; f ~ {mean}*1")
    result = fit("f =~ q1 + q2 + q3; f ~ 1; q1 + q2 + q3 ~ 0", columns)
    assert result["converged"]
    assert row(result, "f =~ q3")["est"] == approx(columns["q3"].mean() / columns["q1"].mean(), rel=0.02 / mean)


def test_a_feedback_loop_on_few_incomplete_rows_gets_a_start_without_regressions():
    case = make_case("small-designed", 102)
    result, rounds = fit_counting(case.model, case.columns, **case.options)
    assert result["fit"]["logl"] == approx(-425.5309, abs=1e-3)  # lavaan's
    assert result["converged"]
    assert len(rounds) < 3 * optimizer.MAX_ASKED_TRIALS


TWO_FACTORS = "f =~ q1 + q2 + q3 + q4; g =~ q5 + q6 + q7 + q8"


def with_blanks(rows, share):
    columns, random = draw(f"{TWO_FACTORS}; f ~~ 0.5*g", rows), np.random.default_rng(2)
    columns = {name: np.where(random.random(rows) < share, np.nan, values) for name, values in columns.items()}
    return columns | {"site": random.choice(["a", "b"], rows)}


def test_a_model_that_fits_incomplete_rows_badly_takes_few_rounds():
    result, rounds = fit_counting(
        "f =~ q1 + q2 + q3 + q5; g =~ q6 + q4 + q7 + q8", with_blanks(5000, 0.05), missing="fiml"
    )
    assert result["fit"]["rmsea"] > 0.1
    assert len(rounds) <= 7  # Scoring alone takes 13.


@pytest.mark.parametrize(
    ("rows", "share", "more", "options"),
    [
        (5000, 0.05, "", {"estimator": "MLR"}),
        (5000, 0.05, "; f ~~ v*f; g ~~ w*g; v > 2*w", {}),
        (1000, 0.1, "", {"group": "site", "group_equal": ["loadings", "intercepts"]}),
    ],
)
def test_an_unchecked_last_step_ends_where_checked_ones_do(rows, share, more, options, monkeypatch):
    given = TWO_FACTORS + more, with_blanks(rows, share)
    result, rounds = fit_counting(*given, missing="fiml", **options)
    monkeypatch.setattr(optimizer, "_FAST", 0)
    checked, more_rounds = fit_counting(*given, missing="fiml", **options)
    assert len(rounds) < len(more_rounds)
    for field in ("est", "se"):
        assert (abs(column(result, field) - column(checked, field)) <= 3e-6 * column(checked, "se") + 1e-12).all()
    assert result["fit"] == approx(checked["fit"], rel=1e-7, abs=1e-7)


@pytest.mark.parametrize("sizes", [[1e-3, 1e-9], [1e-6, 5e-7, 1e-9], [1, 1e-6, 5e-7]])
def test_no_error_is_foretold_without_two_fast_steps(sizes):
    assert optimizer._foretold(sizes) == np.inf


def test_without_a_saturated_fit_nothing_rests_on_it():
    case = make_case("small-designed", 39)
    result = fit(case.model, case.columns, estimator="MLR", **case.options)
    assert result["converged"]
    assert "saturated-not-converged" in warnings(result)
    assert {result["fit"][name] for name in ("chisq", "cfi", "srmr", "rmsea_robust")} == {None}
