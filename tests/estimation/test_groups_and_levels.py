import numpy as np
import pytest
from pytest import approx

from fedsem_base.errors import FedsemError
from fedsem_estimation.analysis import Analysis
from fedsem_estimation.options import Options
from tests.estimation.support import CASES, column, draw, fit, fit_counting, load, row, take, warnings
from validation.cases import make_case
from validation.direct import departures
from validation.trial import Trial

FACTOR = "f =~ q1 + q2 + q3 + q4"
TWO_LEVEL = "level: 1\nw =~ y1 + y2 + y3 + y4\nlevel: 2\nb =~ y1 + y2 + y3 + y4"


def test_groups_are_sorted_or_declared_whatever_the_row_order():
    columns = load("people.csv")
    plain, reversed_rows = (fit(FACTOR, take(columns, slice(None, None, way)), group="site") for way in (1, -1))
    assert [block["group"] for block in plain["blocks"]] == ["north", "south", "west"]
    assert column(reversed_rows, "est") == approx(column(plain, "est"))
    declared = fit(FACTOR, columns, group="site", group_order=["west", "north"])
    assert [block["group"] for block in declared["blocks"]] == ["west", "north"]
    assert row(declared, "f =~ q2", "west")["est"] == approx(row(plain, "f =~ q2", "west")["est"])


def test_one_label_ties_the_groups_and_says_so():
    result = fit("f =~ q1 + k*q2 + q3", load("people.csv"), group="sex")
    assert row(result, "k", "f")["est"] == row(result, "k", "m")["est"]
    assert ": k." in warnings(result)["label-ties-groups"]


def test_a_variable_constant_in_one_group_is_named():
    columns = load("people.csv")
    with pytest.raises(FedsemError, match=r"q2 .* group 'm'"):
        fit(FACTOR, columns | {"q2": np.where(columns["sex"] == "m", 1, columns["q2"])}, group="sex")


def test_the_invariance_sequence_takes_one_round():
    found, rounds = fit_counting(FACTOR, load("people.csv"), group="sex", invariance=True)
    assert len(rounds) == 1
    assert [(each["name"], each["against"], each["df_diff"]) for each in found["comparison"]["models"]] == [
        ("configural", None, None),
        ("metric", "configural", 3),
        ("scalar", "metric", 3),
        ("strict", "scalar", 4),
    ]
    alone = fit(FACTOR, load("people.csv"), group="sex", group_equal=["loadings", "intercepts"])
    assert found["results"]["scalar"]["fit"] == approx(alone["fit"])


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"sampling_weights": "w"}, "weights-unsupported"),
        ({"se": "bootstrap"}, "bootstrap-unsupported"),
        ({"estimator": "MLM"}, "two-level-estimator"),
    ],
)
def test_what_two_levels_cannot_go_with_is_refused_by_name(options, code):
    with pytest.raises(FedsemError) as refusal:
        Analysis(TWO_LEVEL, Options(cluster="school", **options))
    assert refusal.value.code == code


def test_fiml_with_weights_and_clusters_has_the_same_errors_under_ml_as_under_mlr():
    case = CASES["weighted_fiml_clusters"]
    ml, mlr = (fit(case["model"], load(case["data"]), **case["options"] | {"estimator": at}) for at in ("ML", "MLR"))
    assert column(ml, "se") == approx(column(mlr, "se"))


@pytest.mark.parametrize("name", ["two_level", "clustered_fiml"])
def test_clusters_need_not_be_sorted(name):
    case = CASES[name]
    columns = load(case["data"])
    shuffled = take(columns, np.random.default_rng(1).permutation(len(columns[case["options"]["cluster"]])))
    one, other = (fit(case["model"], each, **case["options"]) for each in (columns, shuffled))
    assert column(one, "se") == approx(column(other, "se"))
    assert one["fit"] == approx(other["fit"])


def test_the_intraclass_correlation_is_that_of_a_balanced_anova():
    model = "level: 1\ny ~~ y\nlevel: 2\ny ~~ y"
    columns = draw(model, 300, cluster_size=5)
    by_cluster = columns["y"].reshape(-1, 5)
    within = by_cluster.var(axis=1, ddof=1).mean()
    between = by_cluster.mean(axis=1).var() - within / 5
    assert fit(model, columns, cluster="cluster")["data"]["icc"] == approx({"y": between / (between + within)})


@pytest.mark.parametrize("size", [2, 3, 8])
def test_small_clusters_converge_and_keep_negative_variances(size):
    population = TWO_LEVEL + "; y1 ~~ 0*y1; y2 ~~ 0*y2; y3 ~~ 0*y3; y4 ~~ 0*y4"
    columns = draw(population, 100 * size, cluster_size=size)
    result = fit(TWO_LEVEL, take(columns, np.arange(100 * size) % 7 > 0), cluster="cluster")
    assert result["converged"]
    assert result["fit"]["chisq"] < 15
    assert "(between)" in warnings(result)["negative-variance"]
    assert "between-not-positive-definite" in warnings(result)


def test_a_variable_that_belongs_to_the_cluster_cannot_be_at_both_levels():
    with pytest.raises(FedsemError, match="w1 does not vary within"):
        fit("level: 1\ny1 ~ w1\nlevel: 2\ny1 ~ w1", load("pupils.csv"), cluster="school")


def test_a_likelihood_without_a_maximum_is_reported_and_bounds_cure_it():
    names = [f"y{each}" for each in range(6)]
    model = f"level: 1\nw =~ {'+'.join(names)}\nlevel: 2\nb =~ {'+'.join(names)}"
    columns = draw(model + "; b ~~ 0.3*b" + "".join(f"; {y} ~~ 0*{y}" for y in names), 2400, 0, cluster_size=40)
    sizes = np.minimum(2 + np.random.default_rng(0).geometric(0.2, 60), 40)
    columns = take(columns, np.tile(np.arange(40), 60) < sizes.repeat(40))
    result, rounds = fit_counting(model, columns, cluster="cluster")
    assert "lower(0)" in warnings(result)["not-converged"]
    assert len(rounds) < 60
    bounded = fit(model + "".join(f"; {y} ~~ lower(0)*{y}" for y in names), columns, cluster="cluster")
    assert bounded["converged"]
    assert 0 < bounded["fit"]["chisq"] < 40
    assert np.linalg.eigvalsh(bounded["blocks"][1]["sample"]["covariance"])[0] == approx(0, abs=1e-9)


def test_few_clusters_are_warned_of():
    result = fit(TWO_LEVEL, draw(TWO_LEVEL, 240, cluster_size=20), cluster="cluster")
    assert "12 clusters for the 12 parameters" in warnings(result)["few-clusters"]


@pytest.mark.parametrize(
    ("seed", "converges_alone", "gain"),
    [(6, True, 3.07), (34, True, 0.607), (24, False, 0.023), (31, False, 0.119)],
    ids=["a lower maximum", "a weak factor", "a factor's path runs off", "a variable's path runs off"],
)
def test_a_fit_with_hardly_any_variance_between_clusters_reaches_the_highest_maximum(
    monkeypatch, seed, converges_alone, gain
):
    case = make_case("thin-two-level", seed)
    higher = fit(case.model, case.columns, **case.options)
    monkeypatch.setattr("fedsem_estimation.fitting.fit.rival_starts", lambda *_: ())
    lower = fit(case.model, case.columns, **case.options)
    assert (higher["converged"], lower["converged"]) == (True, converges_alone)
    assert higher["fit"]["logl"] - lower["fit"]["logl"] == approx(gain, abs=0.01)


def test_two_level_mlr_errors_depend_neither_on_another_group_nor_on_a_predictors_origin():
    model = "level: 1\ny ~ x + m\nlevel: 2\ny ~ m"
    small, large = (draw(model, 60 * size, size, cluster_size=size) for size in (3, 8))
    both = {name: np.append(small[name], large[name]) for name in small} | {"g": np.repeat(["a", "b"], [180, 480])}
    both["cluster"] = np.char.add(both["g"], both["cluster"].astype(str))
    together = fit(model, both | {"x": both["x"] + 5}, cluster="cluster", group="g", estimator="MLR")
    alone = fit(model, small, cluster="cluster", estimator="MLR")
    assert row(together, "y ~ x", "a")["se"] == approx(row(alone, "y ~ x")["se"], rel=1e-5)


@pytest.mark.parametrize("others", ["", " + w"])
def test_a_level_two_x_that_level_one_predicts_does_not_depend_on_a_groups_mean_of_that_predictor(others):
    model = f"level: 1\nm ~ x\ny ~ m\nlevel: 2\ny ~ m{others}"
    columns = draw(model, 600, cluster_size=5) | {"g": np.repeat(["a", "b"], 300)}
    plain, shifted, random = (
        fit(
            model,
            columns | {"x": columns["x"] + shift * (columns["g"] == "b")},
            cluster="cluster",
            group="g",
            **options,
        )
        for shift, options in ((0, {}), (3, {}), (0, {"fixed_x": False}))
    )
    for other in (shifted, random):
        assert (other["fit"]["df"], other["fit"]["chisq"]) == approx((plain["fit"]["df"], plain["fit"]["chisq"]))
        assert row(other, "m ~ x", "a")["est"] == approx(row(plain, "m ~ x", "a")["est"], rel=1e-5)


@pytest.mark.parametrize("seed", [13, 20])
def test_two_level_mlr_with_fiml_and_groups_is_what_numerical_derivatives_give(tmp_path, seed):
    case = make_case("further-two-level", seed)
    assert not list(departures(Trial(tmp_path, case.model, case.options, case.frame)))


def test_a_row_with_only_its_clusters_values_is_not_counted():
    model = "level: 1\ny ~~ m\nlevel: 2\ny + m ~ w"
    columns = draw(model, 300, cluster_size=5)
    blanked = columns | {name: np.where(np.arange(300) % 100, columns[name], np.nan) for name in "ym"}
    result, without = (
        fit(model, rows, cluster="cluster", missing="fiml")
        for rows in (blanked, take(columns, np.arange(300) % 100 > 0))
    )
    assert result["fit"] == approx(without["fit"], abs=1e-5)
    assert "3 of 300 rows" in warnings(result)["rows-dropped"]
