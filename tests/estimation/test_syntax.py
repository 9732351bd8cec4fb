"""Model text is read exactly, or refused with its place."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from fedsem_base.errors import FedsemError
from fedsem_estimation.analysis import Analysis, check
from fedsem_estimation.options import Options, read_options
from fedsem_estimation.syntax.expressions import Dual, evaluate
from fedsem_estimation.syntax.grammar import read_lines, spell
from fedsem_estimation.syntax.statements import parse
from tests.estimation.support import draw, fit, load, row, warnings


def stated(text, **options):
    rows = check(text, Options(**options))["parameters"]
    return [(each["lhs"], each["op"], each["rhs"], each["value"], each["label"]) for each in rows if each["user"]]


def test_unicode_dotted_and_keyword_names():
    model = "lambda =~ größe + q.1 + class + 年齢"
    assert row(fit(model, draw(model)), "lambda =~ q.1")["est"] == approx(0.8, abs=0.3)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ a +\n b",
        "y ~ a\n + b",
        "y ~ # why\n\n a + ! so\n b\n",
        "y~a;;y~b;",
        "\ufeffy ~ a +\r\n\tb\r\n",
        "y\n~ a + b",
        "y ~ a # why\ry ~ b",
        "y ~ a # why\u2028y ~ b",
    ],
)
def test_layout_does_not_matter(text):
    assert stated(text) == stated("y ~ a + b")


def test_a_minus_carries_a_statement_on_unless_its_line_has_an_operator():
    lines = read_lines("d := (a\n - b)\n - 1 # ~\n-a < 0")
    assert [spell(line.left) + line.operator + spell(line.right) for line in lines] == ["d:=(a-b)-1", "-a<0"]


def test_modifiers():
    assert stated("f =~ NA*a + -1e-1*b + k*0.5*c + (1/4)*d + label('m')*e + 0.3?g; a + b ~ 0") == [
        ("f", "=~", "a", None, None),
        ("f", "=~", "b", -0.1, None),
        ("f", "=~", "c", 0.5, "k"),
        ("f", "=~", "d", 0.25, None),
        ("f", "=~", "e", None, "m"),
        ("f", "=~", "g", None, None),
        ("a", "~1", "", 0, None),
        ("b", "~1", "", 0, None),
    ]


def test_level_and_group_are_ordinary_names_in_a_formula():
    assert [each[2] for each in stated("y ~ level + group + group:level")] == ["level", "group", "group:level"]


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("y ~ body mass", "syntax", "Line 1, column 10"),
        ("y ~ x\ny <> z", "syntax", "Line 2"),
        ("y ~ x\nz", "syntax", "Line 2"),
        ("y ~ x +", "syntax", "incomplete"),
        ("y ~ x - z", "syntax", "column 9"),
        ("y ~ x*2", "syntax", "expected a variable"),
        ("y ~ I(x^2)", "syntax", "define"),
        ("y ~ rep(rep(rep(0, 99), 99), 99)*x", "model-too-large", "groups"),
        ("y ~ x$z", "syntax", "'$'"),
        ('y ~ x; d := open("f")', "unknown-function", "open"),
        ("y ~ x; d := __import__(1)", "unknown-function", "__import__"),
        ("y ~ x; d := 2*k", "unknown-label", "k is neither"),
        ("y ~ k*x; a := b + k; b := a", "circular-definition", "a -> b"),
        ("y ~ k*x; k := 2", "duplicate-definition", "k"),
        ("y ~ 1*x + 2*x", "conflicting-modifiers", "y ~ x"),
        ("y ~ k*1*x + k*2*z", "conflicting-values", "y ~ x"),
        ("y ~ c(1, 2)*x", "group-count", "set group"),
        ("y ~ y", "self-reference", "y"),
        ("f =~ a + b + c; a ~ f", "duplicate-path", "f =~ a"),
        ("f <~ a + b; y ~ f + a", "unsupported-operator", "set composites to false"),
        ("f <~ NA*a + b; y + z ~ f", "not-identified", "fixed weight"),
        ("y |~ z", "unsupported-operator", "Instruments"),
        ("y ~ rv('s')*x", "unsupported-operator", "Random slopes"),
        ("class: 1\ny ~ x", "unsupported-operator", "class:"),
        ("y ~ 1back", "syntax", "cannot begin with a digit"),
        ("y | first", "syntax", "t1, t2"),
        ("f =~ a + b + c; y ~ f:x", "latent-product", "f:x"),
        ("y ~ k*x; k == 1; k == 2", "infeasible-constraints", "contradict"),
        ("y ~ k*x; k > 2; k < 1", "infeasible-constraints", "contradict"),
        ("models/full.lav", "bad-model", "file's name"),
        ("level: 1\ny ~ x\nlevel: 2\ny ~ w", "bad-option", "cluster"),
        ("# nothing", "empty-model", "no formula"),
        ("y ~ k*x; d := " + "-" * 10_000 + "k", "model-too-large", "nesting"),
        ("y ~ x" + " " * 100_000, "model-too-large", "characters"),
        ("f =~ " + "+".join(f"q{each}" for each in range(600)), "model-too-large", "variables"),
        ("+".join(f"y{each}" for each in range(400)) + " ~ x", "model-too-large", "parameters"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(text, code, words):
    with pytest.raises(FedsemError) as refusal:
        Analysis(text, Options())
    assert refusal.value.code == code
    assert words in refusal.value.message


def test_definitions_may_come_in_any_order():
    result = fit("half := ind/2\nind := p*r\nm ~ p*a; y ~ r*m", load("people.csv"))
    assert [each["lhs"] for each in result["parameters"][-2:]] == ["half", "ind"]
    for field in ("est", "se"):
        assert row(result, "half")[field] == approx(row(result, "ind")[field] / 2)


def test_redundant_constraints_count_once():
    result = fit("y ~ p*a + r*b + s*m; p == r; r == s; p == s", load("people.csv"))
    assert result["fit"]["df"] == 2
    assert "2 of the 3" in warnings(result)["redundant-constraints"]
    assert result["fit"]["chisq"] == approx(fit("y ~ p*a + p*b + p*m", load("people.csv"))["fit"]["chisq"])


@pytest.mark.parametrize(
    ("given", "code", "words"),
    [
        ({"estimater": "ML"}, "bad-option", "Did you mean estimator"),
        ({"group.w.free": True}, "unsupported-option", "group_w_free"),
        ({"test": "Satorra-Bentler"}, "unsupported-option", "MLM"),
        ({"optim.bounds": {"lower": "ov.var"}}, "unsupported-option", "lower"),
        ({"optim.method": "none"}, "unsupported-option", "optim_method"),
        ({"sampling.weights.normalization": "none"}, "unsupported-option", "normalization"),
        ({"constraints": "y ~ z"}, "syntax", "Option constraints: Line 1"),
        ({"estimator": "PML"}, "unsupported-option", "PML"),
        ({"missing": "listwize"}, "bad-option", "'listwise'"),
        ({"group_equal": ["loadings"]}, "bad-option", "set group"),
        ({"ordered": True, "estimator": "MLR"}, "ordinal-estimator", "WLSMV"),
        ({"ordered": ["y"], "cluster": "school"}, "cluster-ordinal", "use MLR"),
        ({"ordered": ["y"], "missing": "fiml"}, "fiml-ordinal", "pairwise"),
        ({"estimator": "GLS", "missing": "ml"}, "fiml-estimator", "ML or MLR"),
        ({"group": "g", "group_partial": "z~1"}, "bad-option", "not in the model"),
    ],
)
def test_bad_options(given, code, words):
    with pytest.raises(FedsemError, match=words) as refusal:
        Analysis("y ~ x", read_options(given))
    assert refusal.value.code == code


NAMES = st.sampled_from(["a", "b", "f", "g", "a:b"])
MODIFIERS = st.sampled_from(
    ["", "", "k*", "m*", "NA*", "0*", "1*", "1e90*", "1e-300*", "c(k,1)*", "start(0)*", "lower(1)*"]
)
FORMULAS = st.tuples(NAMES, st.sampled_from(["=~", "~", "~~"]), MODIFIERS, NAMES | st.just("1")).map("".join)
OTHERS = st.sampled_from(
    ["level: 1", "level: 2", "group: 1", "d := k/0", "k == m^2", "log(k) > 1/m", "1 == 1", "f =~ 0"]
)
PIECES = st.sampled_from([*"ab01.+-*/^()~=:<>,;?#'\n ", "NA", "c(", "exp(", "start(", "level:", "=~", ":=", "1e999"])
TEXTS = st.lists(FORMULAS | FORMULAS | OTHERS, max_size=7).map("\n".join) | st.lists(PIECES).map("".join) | st.text()


# The garbage collector may come upon an earlier test's socket here, which is no fault of the parser.
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@settings(max_examples=600, derandomize=True, deadline=None)
@given(TEXTS, st.sampled_from([{}, {"group": "site"}, {"cluster": "ward"}, {"preset": "growth", "effects": True}]))
def test_any_text_is_accepted_or_refused_cleanly(text, options):
    with suppress(FedsemError):
        assert Analysis(text, Options(**options)).check()["df"] >= 0


EXPRESSIONS = st.recursive(
    st.sampled_from(["k", "m", "2", "0.5"]),
    lambda inner: (
        st.builds("({}{}{})".format, inner, st.sampled_from("+-*/^"), inner)
        | st.builds("{}({})".format, st.sampled_from(["-", "sqrt", "log", "tanh", "pnorm", "plogis", "atan"]), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(EXPRESSIONS)
def test_expressions_are_spelled_and_differentiated_faithfully(text):
    def at(expression, step):
        tree = parse(f"y ~ x; d := {expression}").definitions["d"]
        return tree, evaluate(tree, {"k": Dual(np.float64(0.7 + step), 1.0), "m": Dual(np.float64(1.3))})

    tree, (value, gradient) = at(text, 0)
    if np.isfinite(value) and np.isfinite(gradient) and abs(gradient) < 1e3:
        assert at(spell(tree), 0)[1].value == approx(value)
        assert (at(text, 1e-6)[1].value - at(text, -1e-6)[1].value) / 2e-6 == approx(gradient, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "value"), [("-2^2", -4), ("2^3^2", 512), ("2^-1^2", 0.5), ("2^-1*4", 2), ("8/2/2", 2), ("1-2-3*2", -7)]
)
def test_operators_bind_as_in_r(text, value):
    assert evaluate(parse(f"y ~ x; d := {text}").definitions["d"], {}).value == value
