"""Filters and definitions give what R gives, and a mistake in one is named with its place."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedsem
from fedsem_estimation.statistics.preparation import Preparation, additive_terms
from tests.protocol.harness import table

NA = np.nan
ROWS = table({"a": [1, 3, NA, 0], "b": [2, NA, 5, 49]}, {"t": ["x", "y z", None, "x"]})
MODEL = "f =~ 1*a + 0.8*b + 0.7*c + 0.9*d"
DATA = fedsem.simulate(MODEL, 400, seed=1).with_columns(t=pl.Series(["x", "y", None, "z"] * 100))


def values(text):
    return ROWS.compute([Preparation("", {"new": text}).expressions["new"]], np.arange(4))[:, 0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("6 - a", [5, 3, NA, 6]),
        ("-a^2 + 2 * 3 / 4", [0.5, -7.5, NA, 1.5]),
        ("b / 49 >= 1", [0, NA, 0, 1]),
        ("a > 1 & b > 3", [0, NA, NA, 0]),
        ("a > 1 | b > 3", [0, 1, 1, 1]),
        ("!a == 1", [0, 1, NA, 1]),
        ("t == 'x'", [1, 0, NA, 1]),
        ('t %in% c("y z", "q")', [0, 1, NA, 0]),
        ("a %in% c(0, 3)", [0, 1, NA, 1]),
        ("is.na(t) + is.na(a + b)", [0, 1, 2, 0]),
        ("ifelse(is.na(a), b, a)", [1, 3, 5, 0]),
        ("ifelse(a == 3, NA, a)", [1, NA, NA, 0]),
        ("ifelse(a > 0, 'p', 'q') != 'p'", [0, 0, NA, 1]),
        ("log(a)", [0, np.log(3), NA, NA]),
        ("mean(a, b) + pmax(a, 2)", [3.5, NA, NA, 26.5]),
        ("`a` + TRUE", [2, 4, NA, 1]),
    ],
)
def test_values(text, expected):
    np.testing.assert_array_equal(values(text), expected)


def _combined(parts):
    binary = st.tuples(parts, st.sampled_from("+-*/"), parts).map(lambda each: "({} {} {})".format(*each))
    return binary | parts.map("-{}".format) | st.tuples(parts, parts).map(lambda each: "mean({}, {})".format(*each))


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.recursive(st.sampled_from(["a", "b", "2", "0.5", "exp(a)"]), _combined, max_leaves=8))
def test_the_terms_of_a_sum_add_up_to_it(text):
    whole = Preparation("", {"new": text}).expressions["new"]
    found, *terms = ROWS.compute([whole, *additive_terms(whole)], np.array([0]))[0]
    np.testing.assert_allclose(sum(terms), found, atol=1e-12)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(["a", "'x'", "1", "(", ")", ",", "c(", "ifelse(", "is.na(", *"+-!&|<^", "==", "%in%"])))
def test_any_text_is_evaluated_or_refused(tokens):
    try:
        needs = fedsem.check("b ~ new", define={"new": " ".join(tokens)})
    except fedsem.ModelError as error:
        assert "new" in error.message
    else:
        assert needs.to_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "a = 1"}, "filter: line 1, column 3.*Compare with =="),
        ({"where": "a > 1 AND a < 3"}, "column 7.*Write & for it"),
        ({"where": "a >"}, "filter.*incomplete"),
        ({"where": "t > 'x'"}, "column 5: text can only be compared"),
        ({"where": "aa > 1"}, "aa is named in the filter, at column 1"),
        ({"where": "a > 99"}, "passes the filter"),
        ({"define": {"d": "sqr(a)"}}, "definition of d.*unknown function sqr"),
        ({"define": {"d": "ifelse(a > 1, 2)"}}, "takes 3 arguments"),
        ({"define": {"d": "ifelse(a > 1, 'hi', 'lo')"}}, "d cannot be a model's variable"),
        ({"define": {"c": "d + 1", "d": "c + 1"}}, "use each other"),
        ({"define": {f"v{n}": f"v{n + 1} * v{n + 1}" for n in range(30)}}, "limit is 5,000 terms"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(fedsem.FedsemError, match=message):
        fedsem.fit(MODEL, DATA, **options)


def test_a_fit_equals_that_of_the_table_prepared_beforehand():
    define = ["d = 6 - d", "band = ifelse(d > 6, 'high', 'low')"]
    result = fedsem.fit("f =~ a + b + c + d", DATA, define=define, where="t != 'y' & a < 2", group="band")
    prepared = DATA.filter(pl.col("t") != "y", pl.col("a") < 2).with_columns(d=6 - pl.col("d"))
    prepared = prepared.with_columns(band=pl.when(pl.col("d") > 6).then(pl.lit("high")).otherwise(pl.lit("low")))
    assert result.fit == pytest.approx(fedsem.fit("f =~ a + b + c + d", prepared, group="band").fit)
    assert "rows-dropped" not in [warning["code"] for warning in result.warnings]


def test_rows_in_which_a_definition_has_no_value_are_put_down_to_it():
    (warning,) = fedsem.fit("e ~ b + h", DATA, define={"e": "log(a)", "h": "(c + d) / 2"}).warnings
    assert f"{(DATA['a'] <= 0).sum()} of 400 rows" in warning["message"]
    assert "Check the definition of e: " in warning["message"]


def test_a_product_has_two_factors():
    with pytest.raises(fedsem.ModelError, match="two factors"):
        fedsem.check("a ~ b:c:d")


@pytest.mark.parametrize("options", [{"group_equal": ["none"] * 1001}, {f"option{n}": 1 for n in range(1001)}])
def test_a_long_list_of_options_is_refused_by_its_length(options):
    with pytest.raises(fedsem.ModelError, match="at most 1,000 entries"):
        fedsem.check("a ~ b", **options)
