"""Small models that lavaan reads in one particular way."""

import numpy as np
import pytest
from pytest import approx

from fedsem_base.errors import FedsemError
from fedsem_estimation.analysis import Analysis, check
from fedsem_estimation.estimators import ESTIMATORS
from fedsem_estimation.options import Options, read_options
from tests.estimation.parity.survey import survey
from tests.estimation.support import column, draw, fit, row, warnings

ONE_FACTOR = draw("f =~ 1*a + 0.8*b + 0.7*c + 0.9*d")
TWINS = """
A1 =~ NA*t1 + a*t1; A2 =~ NA*t2 + a*t2; A1 ~~ 1*A1; A2 ~~ 1*A2; A1 ~~ c(1, 0.5)*A2; t1 ~~ e*t1; t2 ~~ e*t2
heritability := a^2 / (a^2 + e)
"""


def test_std_lv_fixes_a_stated_variance_too():
    result = fit("f =~ 1*a+b+c+d; f ~~ f", ONE_FACTOR, std_lv=True)
    assert (result["fit"]["chisq"], result["fit"]["df"]) == (approx(2.140, abs=1e-3), 3)


def test_fixed_values_that_differ_by_group_need_the_order():
    twins = draw("t1 ~~ c(0.78, 0.39)*t2", 2000)
    twins["group"] = np.where(twins["group"] == "1", "MZ", "DZ")
    for model in (TWINS, "group: 1\nt1 ~~ t2\ngroup: 2\nt1 ~~ 0*t2"):
        with pytest.raises(FedsemError, match="'DZ', 'MZ'") as refusal:
            fit(model, twins, group="group")
        assert refusal.value.code == "group-order-needed"
    assert row(fit(TWINS, twins, group="group", group_order=["MZ", "DZ"]), "heritability")["est"] == approx(
        0.78, abs=0.02
    )
    assert "DZ, MZ" in warnings(fit("t1 ~ c(0, NA)*t2", twins, group="group"))["group-order"]


@pytest.mark.parametrize(("values", "free"), [("0, 0", [False, False]), ("0, NA", [False, True])])
def test_a_modifier_of_zero_decides_each_groups_mean(values, free):
    rows = check(f"f =~ a + b + c; f ~ c({values})*0", Options(group="g", group_equal=("intercepts",)))["parameters"]
    assert [each["free"] for each in rows if (each["lhs"], each["op"]) == ("f", "~1")] == free


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("a ~ ~b", "a ~~ b"),
        ("f =\u02dc a + b + c", "f =~ a + b + c"),
        ("y ~ x:w; y ~ k*w:x", "y ~ k*x:w"),
        ("+".join("y" * 4_000) + "~" + "+".join("x" * 4_000), "y ~ x"),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_spellings_of_one_model(text, plain):
    assert check(text, Options())["parameters"] == check(plain, Options())["parameters"]


def test_a_product_is_the_same_in_every_model_of_an_analysis():
    outcome = fit({"one": "q4 ~ x + x:w", "other": "q4 ~ 0*x + w : x"}, survey())
    assert outcome["comparison"]["models"][1]["df_diff"] == 1
    assert Analysis("q4 ~ w:x", Options(), products=["q4", "x:w"]).needs.variables == ("q4", "x:w")


def test_arguments_that_only_spell_out_a_default_are_accepted():
    assert read_options({"fixed.x": "default", "std.ov": False, "verbose": True, "group.equal": ""}) == Options()


@pytest.mark.parametrize(
    ("pasted", "plain"),
    [
        ({"control": {"iter.max": 999}, "optim.method": "BFGS", "check.gradient": False, "start": "simple"}, {}),
        ({"se": "robust", "test": "Satorra-Bentler"}, {"se": "robust", "estimator": "MLM"}),
        ({"estimator": "mlr", "test": "yuan.bentler.mplus", "iseed": 3}, {"estimator": "MLR", "seed": 3}),
        ({"ordered": True, "test": "scaled.shifted"}, {"ordered": True}),
        ({"preset": "lavaan", "model.type": "cfa", "auto.var": False}, {"preset": "cfa", "auto_var": False}),
        ({"preset": "growth", "model.type": "sem"}, {"preset": "growth"}),
        ({"se": "robust.mlr", "test": "yuan.bentler.mplus"}, {"se": "robust.huber.white", "estimator": "MLR"}),
        ({"estimator": "DWLS", "se": "robust", "test": "scaled.shifted"}, {"estimator": "WLSMV", "se": "robust"}),
    ],
)
def test_spellings_of_one_call(pasted, plain):
    assert read_options(pasted) == Options(**plain)


def test_mplus_ties_groups_unless_told_otherwise():
    options = read_options({"mimic": "Mplus", "group": "g", "group.equal": "", "ordered": "false"})
    assert (options.group_equal, options.missing) == (("loadings", "intercepts"), "fiml")


def test_constraints_become_part_of_the_model():
    first = fit("q4 ~ a*x + b*w # slopes", survey(), constraints=["-a == b", "c := 2*a"])
    again = fit(first["model"], survey(), **first["options"])
    assert first["fit"]["df"] == 1
    assert again["parameters"] == first["parameters"]


def test_rep_gives_a_modifier_to_several_groups():
    options = Options(group="g")
    short, long = (check(f"y ~ {each}*x", options)["parameters"] for each in ("c(rep(a, 2), b)", "c(a, a, b)"))
    assert short == long


def test_labels_that_differ_by_a_space_differ():
    assert check('y ~ "k 1"*a + "k1"*b', Options())["df"] == 0


def test_names_with_combining_marks():
    renamed = dict(zip(["ទឹក", "ငွေ", "น้ำหนัก", "d"], ONE_FACTOR.values(), strict=True))
    result = fit("f =~ ទឹក + ငွေ + น้ำหนัก + d", renamed)
    assert result["fit"] == fit("f =~ a + b + c + d", ONE_FACTOR)["fit"]
    assert check("d ~ ទឹក:ငွေ", Options())["observed"] == ["d", "ទឹក:ငွေ"]


def test_parameters_that_group_equal_ties_share_a_label():
    options = {"group": "site", "group_equal": ["loadings"], "group_partial": ["f=~q3"]}
    for result in (fit("f =~ q1 + q2 + q3", survey(), **options), check("f =~ q1 + q2 + q3", Options(**options))):
        assert [each["label"] for each in result["parameters"] if each["op"] == "=~"] == [None, ".p2.", None] * 2


@pytest.mark.parametrize("options", [{}, {"missing": "fiml", "fixed_x": False}, {"estimator": "GLS"}])
@pytest.mark.parametrize("rest", ["q4 + q5 + q6 ~ c; c ~~ 0*c", "c =~ q4 + q5 + q6"])
def test_a_lone_composite_is_the_same_with_its_parts_as_predictors(rest, options):
    columns = survey() | {"q1": survey()["q1"] * 1e4 + 1e6}
    model, options = f"c <~ -2*q1 + p2 + q7; {rest}", options | {"modification_indices": True, "effects": True}
    columns["p2"] = columns["p2"] if "missing" in options else columns["q2"]
    one, other = (fit(model, columns, composites=composites, **options) for composites in (True, False))
    assert (one["fit"]["chisq"], one["fit"]["df"]) == approx((other["fit"]["chisq"], other["fit"]["df"]))
    for name in ("c <~ p2", "c <~ q7"):
        found, expected = ([row(each, name)[key] for key in ("est", "se", "std_all")] for each in (one, other))
        assert found == approx(expected, rel=1e-4)
    named = {each[side] for each in one["modification_indices"] for side in ("lhs", "rhs")}
    assert named.union(each["variable"] for each in one["r2"]).isdisjoint({"q1", "p2", "q7"})


def test_no_estimator_is_fitted_as_another():
    results = [fit("f =~ q1 + q2 + q3 + q4", survey(), estimator=name) for name in ESTIMATORS]
    found = {(*column(each, "se").round(8), each["fit"].get("chisq_scaled")) for each in results}
    assert len(found) == len(ESTIMATORS)


def test_exact_errors_after_rotation_are_the_delta_method():
    """With no degrees of freedom to spare, the estimates are a function of the covariances, whose variance is known."""
    model = 'efa("e")*f + efa("e")*g =~ a + b + c + d + e; a ~~ c'
    values = np.column_stack([*draw("f =~ a + b + 0.4*e; g =~ c + d + 0.6*e; f ~~ 0.6*g", 2000).values()])
    names, covariance = ["a", "b", "e", "c", "d"], np.cov(values.T, ddof=0)
    white = values @ np.linalg.inv(np.linalg.cholesky(covariance)).T

    def fitted(change):
        rows = white @ np.linalg.cholesky(np.eye(5) + change).T @ np.linalg.cholesky(covariance).T
        return fit(model, dict(zip(names, rows.T, strict=True)), rotation="oblimin", rotation_se="delta")

    result, variance = fitted(0), 0
    for one, other in zip(*np.triu_indices(5), strict=True):
        step = np.zeros((5, 5))
        step[one, other] = step[other, one] = 1e-5
        variance += ((column(fitted(step), "est") - column(result, "est")) / 1e-5) ** 2 * (1 + (one == other)) / 2000
    assert column(result, "se") == approx(np.sqrt(variance), rel=2e-3, abs=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        'efa("e")*f + efa("e")*g =~ 1*a + b + c + d + e',
        'efa("e")*f =~ a + b + c; efa("e")*g =~ c + d + e',
        'efa("e")*f + efa("e")*g =~ a + b + c + d + e; f ~~ 0.3*g',
    ],
)
def test_an_exploratory_block_cannot_be_restricted(text):
    with pytest.raises(FedsemError, match="one efa") as refusal:
        check(text, Options())
    assert refusal.value.code == "bad-efa"
