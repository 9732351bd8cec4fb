import numpy as np
import pytest
from pytest import approx
from scipy import stats

from fedsem_estimation.statistics.precision import Moments, StratumPrecision
from fedsem_estimation.statistics.summary import Strata
from tests.estimation.support import column, draw, fit, fit_counting, load, row, take, warnings

FACTOR = "f =~ pre + q2 + q3 + q4 + post"


def test_blank_rows_change_nothing_and_are_counted():
    columns = draw(FACTOR, 200)
    blanked = {name: np.where(np.arange(200) < 40, np.nan, values) for name, values in columns.items()}
    result = fit(FACTOR, blanked, missing="fiml")
    assert (result["data"]["rows_used"], result["data"]["rows_dropped"]) == (160, 40)
    assert result["fit"] == approx(fit(FACTOR, take(columns, slice(40, None)), meanstructure=True)["fit"])


@pytest.mark.parametrize("model", ["f =~ q1 + q2 + q3", "f =~ q1 + q2 + q3; f ~ u + v"])
def test_the_baseline_takes_each_variable_alone_and_asks_nothing(model):
    columns = draw("f =~ q1 + q2 + q3; f ~ u + v")
    for place, name in enumerate(["q1", "q2", "q3"]):
        columns[name][place :: 5 + place] = np.nan
    result, rounds = fit_counting(model, columns, missing="fiml")
    seen = [columns[name][np.isfinite(columns[name])] for name in ("q1", "q2", "q3")]
    alone = sum(stats.norm.logpdf(values, values.mean(), values.std()).sum() for values in seen)
    assert result["fit"]["baseline_chisq"] == approx(2 * (result["fit"]["unrestricted_logl"] - alone), rel=1e-10)
    assert max(map(len, rounds)) == 2  # These are the model's query and the saturated model's.


@pytest.mark.parametrize("least", [1, 1e-8])
def test_each_pattern_gets_the_inverse_of_its_own_covariances(least):
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.normal(size=(7, 7)))[0]
    point = Moments(np.zeros(7), axes * np.geomspace(least, 3, 7) @ axes.T)
    observed = np.array([random.permutation(7) < count for count in (7, 6, 6, *[4] * 15, 1)])
    values = random.normal(size=observed.shape) @ np.linalg.cholesky(point.covariance).T * observed
    precision = StratumPrecision(point, Strata(observed, *np.ones((2, len(observed)), int)))
    distances = (precision.apply(values, np.arange(len(values))) ** 2).sum(axis=1)
    log_dets = np.linalg.slogdet(point.covariance)[1] + np.hstack([0, *(gaps.log_det for gaps in precision.gaps)])
    for has, own, distance, log_det in zip(observed, values, distances, log_dets, strict=True):
        covariance = point.covariance[np.ix_(has, has)]
        assert distance == approx(own[has] @ np.linalg.solve(covariance, own[has]), rel=1e-7)
        assert log_det == approx(np.linalg.slogdet(covariance)[1], abs=1e-7)

    few = StratumPrecision(point, Strata(observed[3:5], *np.ones((2, 2), int)))  # Holders have different strata.
    assert few.gaps[0].basis == approx(precision.gaps[1].basis[:2], abs=1e-9)


def never_together():
    columns, is_early = draw(FACTOR), np.arange(400) < 200
    columns["pre"][~is_early] = columns["post"][is_early] = np.nan
    return columns


def test_a_pair_never_observed_together():
    result = fit(FACTOR, never_together(), missing="fiml")
    assert result["converged"]
    assert (result["fit"]["df"], result["fit"]["baseline_df"]) == (4, 9)
    assert "pre with post" in warnings(result)["never-observed-together"]
    assert "1 fewer" in warnings(result)["never-observed-together"]
    assert result["blocks"][0]["sample"]["covariance"][0][4] is None
    assert result["data"]["groups"][0]["coverage"][0] == [0.5, 0.5, 0.5, 0.5, 0]
    assert result["data"]["groups"][0]["patterns"] == 2


def test_the_covariance_of_such_a_pair_is_not_presented_as_known():
    plain, result = (fit(FACTOR + more, never_together(), missing="fiml") for more in ("", "; pre ~~ post"))
    assert "pre ~~ post" in warnings(result)["singular-information"]
    assert row(result, "pre ~~ post")["se"] is None
    assert row(result, "f =~ q2")["se"] == approx(row(plain, "f =~ q2")["se"])
    assert result["fit"]["chisq"] == approx(plain["fit"]["chisq"])


def test_listwise_deletion_says_what_it_lost():
    result = fit("f =~ q1 + q2 + q3", load("holes.csv"))
    assert f"{result['data']['rows_dropped']} of 300" in warnings(result)["rows-dropped"]
    assert "fiml" in warnings(result)["rows-dropped"]


def test_with_fixed_x_only_rows_without_x_are_dropped():
    columns = load("holes.csv")
    assert fit("y ~ a", columns, missing="fiml")["data"]["rows_used"] == np.isfinite(columns["a"]).sum()


def test_models_on_different_variables_share_their_answers():
    models = {"one": "f =~ q1 + q2 + q3 + q4", "other": "g =~ q6 + q4 + q5 + y"}
    found = fit(models, load("holes.csv"), missing="fiml", estimator="MLR")
    assert found["comparison"] is None
    assert "different-variables" in warnings(found)
    for name, model in models.items():
        alone = fit(model, load("holes.csv"), missing="fiml", estimator="MLR")
        assert found["results"][name]["fit"] == approx(alone["fit"], abs=1e-6)
        assert column(found["results"][name], "se") == approx(column(alone, "se"))


@pytest.mark.parametrize("model", ["f =~ a + b + c + d; f ~ x + z; x ~~ z", "a ~ x + z; x ~~ z"])
def test_robust_indices_do_not_depend_on_the_order_of_rows(model):
    columns, random = draw("f =~ a + b + c + d; f ~ 0.4*x + 0.3*z; a ~~ 0.3*b", 600), np.random.default_rng(0)
    columns["x"] = np.where(random.random(600) < 0.1, np.nan, columns["x"])
    first, *others = (
        fit(model, take(columns, random.permutation(600)), missing="fiml", estimator="MLR", fixed_x=False)["fit"]
        for _ in range(4)
    )
    for name in ("rmsea_robust", "cfi_robust"):
        assert [other[name] for other in others] == approx([first[name]] * 3, rel=1e-8)
