import re

import pytest

import fedsem
from fedsem_reporting.methods import methods_paragraph
from fedsem_reporting.summary import check_summary, summary, table_text
from fedsem_reporting.tables import Table
from fedsem_reporting.wording import printable, written, written_in
from tests.reporting.studies import MEDIATION


def line_of(text, start):
    return next(line for line in text.splitlines() if line.strip().startswith(start)).removeprefix(f"  {start}").split()


def test_sections_come_in_lavaans_order(plain):
    titles = re.findall(r"^(\S.*):$", summary(plain), re.MULTILINE)
    wanted = ["Model Test User Model", "Latent Variables", "Regressions", "Variances", "Defined Parameters", "R-square"]
    assert [title for title in titles if title in wanted] == wanted


def test_a_free_parameter_shows_its_inference_and_a_fixed_one_does_not(plain):
    row = next(row for row in plain["parameters"] if row["label"] == "b")
    columns = ("est", "se", "z", "pvalue", "ci_lower", "ci_upper", "std_all")
    assert line_of(summary(plain), "y ~ f (b)") == [
        "<0.001" if name == "pvalue" else f"{row[name]:.3f}" for name in columns
    ]
    assert line_of(summary(plain), "f =~ q1") == ["1.000", f"{plain['parameters'][0]['std_all']:.3f}"]


def test_residual_variances_have_a_dot(plain):
    variances = summary(plain).split("Variances:\n")[1].split("\n\n")[0]
    assert {line.split()[0] for line in variances.splitlines()[1:]} == {".q1", ".q2", ".q3", ".f", ".y", "x"}


def test_scaled_tests_stand_beside_the_standard_ones(rows):
    result = fedsem.fit(MEDIATION, rows, estimator="MLM").to_dict()
    assert line_of(summary(result), "Test statistic") == [written(result["fit"][n]) for n in ("chisq", "chisq_scaled")]
    assert f"scaled χ²(4) = {result['fit']['chisq_scaled']:.3f}" in methods_paragraph(result)


def test_each_group_has_its_heading(grouped):
    assert re.findall(r"^Group (.*)$", summary(grouped), re.MULTILINE) == ["rural", "urban"]
    assert "2 groups (rural, n = 200; urban, n = 200)" in methods_paragraph(grouped)


def test_the_grouping_and_its_equalities_are_stated(grouped):
    assert re.search(r"Grouping variable +area", summary(grouped))
    assert "grouped by area" in methods_paragraph(grouped)
    assert "held equal" not in methods_paragraph(grouped)
    tied = {"group_equal": ["loadings", "intercepts", "residuals"], "group_partial": ["q2~1"]}
    said = methods_paragraph(grouped | {"options": grouped["options"] | tied})
    assert "across groups the loadings, intercepts and residual variances, except q2~1." in said


def test_a_failed_fit_says_so_first(plain):
    failed = plain | {"converged": False, "method": plain["method"] | {"status": "stalled"}}
    assert summary(failed).startswith("The fit did NOT converge (stalled")
    assert "χ²" not in methods_paragraph(failed)


def test_an_unidentified_model_names_its_parameters():
    first = check_summary(fedsem.check("f =~ NA*q1 + q2 + q3 + q4").to_dict()).splitlines()[0]
    assert "NOT identified" in first
    assert "f=~q1" in first.replace(" ", "")


@pytest.mark.parametrize(
    ("row", "shown"),
    [
        ({"est": 0.5, "se": 0.1}, "0.500"),
        ({"est": -1e-17, "se": 0.1}, "0.000"),
        ({"est": 3.2e-6, "se": 1e-7}, "3.20e-06"),
        ({"est": 2e12, "se": 1e11}, "2.000e+12"),
        ({"est": None, "se": None}, ""),
    ],
)
def test_estimates_stay_legible_in_any_units(row, shown):
    assert written_in(row, "est") == shown


def test_hostile_text_cannot_steer_a_terminal(hostile):
    text, result = hostile
    assert f"Group {printable(text)}" in summary(result)
    assert summary(result).replace("\n", "").isprintable()


def test_wide_and_combining_letters_keep_the_columns():
    table = Table("T", ("name", "value"), [{"name": "成绩", "value": 1}, {"name": "cafe\u0301", "value": 2}])
    assert table_text(table).splitlines()[1:] == ["  name  value", "  成绩      1", "  cafe\u0301      2"]
