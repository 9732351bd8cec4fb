"""Results as flat tables, which text, CSV, HTML and data frames all start from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

from fedsem_base.errors import ModelError
from fedsem_estimation.options import Options
from fedsem_estimation.result import (
    CheckRecord,
    CheckSetRecord,
    ComparisonRecord,
    FitWarning,
    Matrix,
    ResultRecord,
    ResultSetRecord,
)
from fedsem_reporting.standardized import standardized_solution
from fedsem_reporting.wording import place_heading, written_in

Row = Mapping[str, Any]

PLACE = ("group", "level")
ESTIMATE = ("est", "se", "z", "pvalue", "ci_lower", "ci_upper", "std_lv", "std_all", "std_all_se")
MONTE_CARLO = ("mc_lower", "mc_upper")
MATRIX = ("name", *PLACE, "row", "column", "value")

LAYOUTS: dict[str, tuple[str, tuple[str, ...]]] = {
    "fit": ("Fit measures", ("measure", "value")),
    "parameters": ("Parameters", ("lhs", "op", "rhs", *PLACE, "label", "free", *ESTIMATE, *MONTE_CARLO)),
    "standardized": ("Standardized solution", ("lhs", "op", "rhs", *PLACE, "label", "est_std", *ESTIMATE[1:6])),
    "constraints": ("Constraints", ("lhs", "op", "rhs", "slack", "active")),
    "r2": ("R-square", ("variable", *PLACE, "r2")),
    "icc": ("Intraclass correlations", ("variable", "icc")),
    "effects": ("Effects", ("source", "target", "kind", *PLACE, *ESTIMATE, *MONTE_CARLO)),
    "paths": ("Indirect paths", ("path", *PLACE, *ESTIMATE, *MONTE_CARLO)),
    "modification_indices": ("Modification indices", ("lhs", "op", "rhs", *PLACE, "mi", "epc", "std_epc")),
    "statistics": ("Sample and implied statistics", ("lhs", "op", "rhs", *PLACE, "sample", "se", "implied")),
    "score_tests": ("Score tests of equalities", ("lhs", "op", "rhs", *PLACE, "x2", "df", "pvalue", "epc")),
    "wald": ("Wald test", ("stat", "df", "pvalue")),
    "reliability": ("Reliability", ("factor", *PLACE, "alpha", "omega", "ave")),
    "simple_slopes": ("Simple slopes", ("outcome", "predictor", "moderator", *PLACE, "probe", "at", *ESTIMATE[:6])),
    "coverage": ("Coverage", MATRIX),
    "residuals": ("Implied and residual moments", MATRIX),
    "matrices": ("Model matrices", MATRIX),
    "vcov": ("Covariances of the estimates", MATRIX),
}
"""The title and columns of each table of a result, by name."""

NEEDS = {"statistics": "ordered variables", "icc": "a two-level model", "coverage": 'missing="fiml"'}


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: Sequence[Row]
    warnings: Sequence[FitWarning] = ()
    headings: Mapping[str, str] = field(default_factory=dict)
    """These stand for some columns' names wherever the table is read, and not exported."""

    def compact(self, *unwanted: str) -> Self:
        """Drop these columns, and any that is empty."""
        kept = (name for name in self.columns if name not in unwanted and self._any(name, object))
        return replace(self, columns=tuple(kept))

    def numeric(self) -> list[bool]:
        """For each column, whether it holds no text."""
        return [not self._any(column, str) for column in self.columns]

    def cells(self) -> list[list[str]]:
        return [[written_in(row, column) for column in self.columns] for row in self.rows]

    def by_column(self) -> dict[str, list[Any]]:
        """The values, for export. So that warnings travel with the numbers, a last column's first cell has them."""
        rows = self.rows or ([{}] if self.warnings else [])
        columns = {name: [row.get(name) for row in rows] for name in self.columns}
        if self.warnings:
            text = " ".join(f"[{warning['code']}] {warning['message']}" for warning in self.warnings)
            columns["warnings"] = [text, *[None] * (len(rows) - 1)]
        return columns

    def _any(self, column: str, kind: type) -> bool:
        return any(row.get(column) is not None and isinstance(row[column], kind) for row in self.rows)


def require_table(name: str, options: Mapping[str, Any]) -> None:
    """Refuse, before fitting, a table that no fit with these options has."""
    if name not in LAYOUTS:
        raise ModelError("unknown-table", f"There is no table {name!r:.60}. The tables are {', '.join(LAYOUTS)}.")
    # An option of the same name asks for a table, but constraints may also be written in the model.
    if name in Options.model_fields.keys() - {"constraints"} and not options.get(name):
        raise _not_computed(name)


def result_table(result: ResultRecord, name: str = "parameters") -> Table:
    """The table of this name in `LAYOUTS`. Matrices have one row for each entry."""
    require_table(name, result["options"])
    if (rows := _rows(result, name)) is None:
        raise _not_computed(name)
    return Table(*LAYOUTS[name], rows, result["warnings"])


def table_names(result: ResultRecord) -> list[str]:
    """List the tables in which this result has any rows."""
    return [name for name in LAYOUTS if _source(result, name)]


def set_table(results: ResultSetRecord, name: str = "parameters") -> Table:
    """One table of every model, stacked; or `comparison`."""
    if name == "comparison":
        table = comparison_table(set_comparison(results))
        return replace(table, warnings=[*table.warnings, *set_warnings(results)])
    tables = {model: result_table(result, name) for model, result in results["results"].items()}
    return _stacked(tables, set_warnings(results))


def set_table_names(results: ResultSetRecord) -> list[str]:
    present = {name for result in results["results"].values() for name in table_names(result)}
    return [name for name in LAYOUTS if name in present] + ["comparison"] * bool(results["comparison"])


def set_comparison(results: ResultSetRecord) -> ComparisonRecord:
    if results["comparison"] is None:
        raise ModelError("not-comparable", " ".join(warning["message"] for warning in results["warnings"]))
    return results["comparison"]


def set_warnings(results: ResultSetRecord) -> list[FitWarning]:
    return results["warnings"] + named_warnings(results["results"])


def named_warnings(models: Mapping[str, ResultRecord | CheckRecord]) -> list[FitWarning]:
    return [
        FitWarning(code=warning["code"], message=f"{name}: {warning['message']}")
        for name, model in models.items()
        for warning in model["warnings"]
    ]


def comparison_table(comparison: ComparisonRecord) -> Table:
    title = "Scaled chi-square difference tests" if comparison["scaled"] else "Chi-square difference tests"
    measures: tuple[str, ...] = ("name", "npar", "df", "chisq", "aic", "bic", "cfi", "rmsea", "srmr")
    tests = ("against", "relation", "chisq_diff", "df_diff", "pvalue", "cfi_diff", "rmsea_diff")
    headings = {}
    if comparison["scaled"]:
        measures = (*measures[:4], "chisq_scaled", *measures[4:])
        kind = comparison.get("indices", "robust")
        headings = {name: f"{name}_{kind}" for name in ("cfi", "rmsea", "cfi_diff", "rmsea_diff")}
        headings |= {"chisq": "chisq_unscaled", "chisq_diff": "chisq_diff_scaled"}
    return Table(title, (*measures, *tests), comparison["models"], comparison["warnings"], headings)


def check_table(check: CheckRecord) -> Table:
    columns = ("lhs", "op", "rhs", *PLACE, "label", "free", "value", "user")
    return Table("Parameters", columns, check["parameters"], check["warnings"])


def check_set_table(checks: CheckSetRecord) -> Table:
    tables = {model: check_table(check) for model, check in checks["checks"].items()}
    return _stacked(tables, named_warnings(checks["checks"]))


def matrices(result: ResultRecord, name: str) -> list[Matrix] | None:
    """Return the matrices behind the table `coverage`, `residuals`, `matrices` or `vcov`."""
    if name != "coverage":
        return cast(list[Matrix] | None, result.get(name))
    names = result["variables"]
    return [
        Matrix(name=name, group=group["label"], level=None, rows=names, columns=names, values=[[*r] for r in shares])
        for group in result["data"]["groups"]
        if (shares := group["coverage"])
    ] or None


def grid(matrix: Matrix) -> Table:
    title = ", ".join(filter(None, (matrix["name"].replace("_", " ").capitalize(), place_heading(matrix))))
    rows = [
        {"": name, **dict(zip(matrix["columns"], values, strict=True))}
        for name, values in zip(matrix["rows"], matrix["values"], strict=True)
    ]
    return Table(title, ("", *matrix["columns"]), rows)


def _stacked(tables: Mapping[str, Table], warnings: Sequence[FitWarning]) -> Table:
    rows = [{"model": model, **row} for model, table in tables.items() for row in table.rows]
    first = next(iter(tables.values()))
    return Table(first.title, ("model", *first.columns), rows, warnings)


def _not_computed(name: str) -> ModelError:
    return ModelError(
        "table-not-computed", f"The table {name} needs a fit with {NEEDS.get(name, f'the option {name}')}."
    )


def _source(result: ResultRecord, name: str) -> Any:
    if LAYOUTS[name][1] is MATRIX:
        return matrices(result, name)
    if name == "standardized":
        return result["parameters"]
    return result["data"]["icc"] if name == "icc" else result.get(name)


def _rows(result: ResultRecord, name: str) -> Sequence[Row] | None:
    source, columns = _source(result, name), LAYOUTS[name][1]
    if source is None:
        return None
    if columns is MATRIX:
        return [entry for matrix in source for entry in _entries(matrix)]
    if name == "standardized":
        return list(standardized_solution(result))
    if name == "wald":
        return [source]
    if isinstance(source, dict):
        return [dict(zip(columns, item, strict=True)) for item in source.items()]
    if name == "paths":
        return [row | {"path": " → ".join(row["path"])} for row in source]
    return source


def _entries(matrix: Matrix) -> Iterable[Row]:
    shared = {"name": matrix["name"], "group": matrix["group"], "level": matrix["level"]}
    for row, values in zip(matrix["rows"], matrix["values"], strict=True):
        for column, value in zip(matrix["columns"], values, strict=True):
            yield shared | {"row": row, "column": column, "value": value}
