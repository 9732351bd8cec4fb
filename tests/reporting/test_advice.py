"""What a result advises and reports is true of its data."""

import polars as pl
import pytest
from pytest import approx

import fedsem
from fedsem_reporting.methods import methods_paragraph

D = fedsem.simulate("f =~ 1*a + 0.8*b + 0.7*c + 0.9*d", 400, seed=1).with_row_index("row")
D = D.with_columns(g=pl.when(pl.col("row") % 2 == 0).then(pl.lit("x")).otherwise(pl.lit("y")))
FIRST = pl.col("row") < 80


def blanked(name, where=FIRST, rows=D):
    return rows.with_columns(pl.when(~where).then(name))


def warned(result, code):
    return next(each["message"] for each in result.to_dict()["warnings"] if each["code"] == code)


@pytest.mark.parametrize(("name", "missing"), [("a", "fiml"), ("b", "fiml.x")])
def test_the_advice_keeps_the_rows(name, missing):
    model = "a ~ b + c" if name == "b" else "a ~~ b + c"
    assert f'missing="{missing}" would use' in warned(fedsem.fit(model, blanked(name)), "rows-dropped")
    assert fedsem.fit(model, blanked(name), missing=missing).fit["ntotal"] == 400


def test_fiml_says_what_keeps_rows_without_an_x():
    assert '"fiml.x"' in warned(fedsem.fit("a ~ b + c", blanked("b"), missing="fiml"), "rows-dropped")


@pytest.mark.parametrize(("rows", "options"), [(blanked("g"), {}), (D, {"group_order": ["x"]})])
def test_rows_without_a_wanted_group_get_no_advice_to_use_fiml(rows, options):
    message = warned(fedsem.fit("a ~ b + c", rows, group="g", **options), "rows-dropped")
    assert "group" in message
    assert "fiml" not in message.lower()


def test_a_pair_never_observed_together_has_no_value():
    result = fedsem.fit("a ~~ b + c; b ~~ c", blanked("a", rows=blanked("b", ~FIRST)), missing="fiml")
    assert (result.parameter("a ~~ b")["est"], result.parameter("a ~~ b")["std_all"]) == (None, None)
    assert result.parameter("a ~~ c")["est"] > 0
    assert (result.fit["df"], result.fit["npar"]) == (0, 8)


def test_codes_sort_by_value_and_ties_show_in_the_summary():
    rows = D.with_columns(g=pl.Series([10, 2, 4, 10] * 100))
    result = fedsem.fit("f =~ a + b + c + d", rows, group="g", group_equal="loadings")
    assert [group["label"] for group in result.to_dict()["data"]["groups"]] == ["2", "4", "10"]
    assert result.summary().count("f =~ b (.p2.)") == result.to_csv().count(".p2.") == 3


def test_a_factor_that_hides_a_column():
    assert "d" in warned(fedsem.fit("d =~ a + b + c", D), "hidden-column").split()


def test_a_guess_of_the_reader_is_passed_on():
    rows = D.with_columns(a=pl.when(FIRST).then(-99).otherwise(pl.col("row") % 5 + 1))
    assert "-99" in warned(fedsem.fit("a ~ b", rows), "missing-code")


def test_an_enum_is_ordinal_where_the_model_explains_it():
    levels = ["low", "mid", "high"]
    codes = D.with_columns((pl.col(name) > -0.5).cast(int) + (pl.col(name) > 0.5) for name in "ab")
    named = codes.with_columns(pl.col("a", "b").replace_strict(dict(enumerate(levels)), return_dtype=pl.Enum(levels)))
    assert fedsem.fit("f =~ a + b + c + d", named).fit == approx(
        fedsem.fit("f =~ a + b + c + d", codes, ordered=["a", "b"]).fit
    )
    assert "dummies" in warned(fedsem.fit("c ~ a", named), "ordered-covariate")


def test_a_scaled_comparison_labels_its_columns():
    models = {"free": "f =~ a + b + c + d", "equal": "f =~ a + k*b + k*c + k*d; a ~~ 2*a"}
    results = fedsem.fit(models, D, estimator="MLR")
    _, heading, _, line = results.comparison.summary().splitlines()
    cells = dict(zip(heading.split(), line.split(), strict=True))
    free, equal = results["free"].fit, results["equal"].fit
    expected = {name: equal[name] for name in ("chisq_scaled", "cfi_robust", "rmsea_robust")}
    expected |= {f"{name}_diff_robust": equal[f"{name}_robust"] - free[f"{name}_robust"] for name in ("cfi", "rmsea")}
    expected["chisq_unscaled"] = equal["chisq"]
    assert {name: float(cells[name]) for name in expected} == approx(expected, abs=5e-4)
    assert cells["pvalue"] == "<0.001"


def test_a_report_states_its_rows_and_reference_group():
    result = fedsem.fit("a ~ s", D, where="row >= 80", define={"s": "b + c"}, group="g")
    for words in ("s as b + c", "row >= 80", "left out 80", "reference group was x"):
        assert words in methods_paragraph(result.to_dict())
    lines = [" ".join(line.split()) for line in result.summary().splitlines()]
    assert {"Filter row >= 80", "Definition of s b + c", "Reference group x", "P-value <0.001"} <= set(lines)


@pytest.mark.parametrize(
    ("used", "mode", "partition", "words"),
    [
        ([True, False], "ring", "horizontal", "at one site, which released only aggregates."),
        ([True, True], "trusted", "horizontal", "sent to a trusted coordinator"),
        ([True, True], "trusted", "vertical", "masked secure sum"),
        ([True, True], "ring", "vertical", "linked across sites. Linking was direct"),
    ],
)
def test_the_methods_paragraph_claims_only_what_was_done(used, mode, partition, words):
    result = fedsem.fit("a ~ b", D).to_dict()
    nodes = [{"node": str(number), "used": each} for number, each in enumerate(used)]
    linked = 400 * (partition == "vertical")
    result["federation"] = {
        "mode": mode,
        "partition": partition,
        "nodes": nodes,
        "rows_linked": linked,
        "linking": "direct",
    }
    result["data"] |= {"rows_protected": 3, "cells_blanked": 1}
    assert words in methods_paragraph(result)
    assert "3 further observations left out and 1 value treated as missing" in methods_paragraph(result)
