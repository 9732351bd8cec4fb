"""What needs no federation: fitting one table, checking a model, comparing fits and simulating rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast, overload

from estimation import compare as comparing
from estimation import simulate as simulating
from estimation import study
from estimation.data.local import LocalEvidence
from estimation.errors import ModelError
from estimation.options import read_options
from fedsem.output import File
from fedsem.results import Check, Comparison, Result, ResultSet, fitted

if TYPE_CHECKING:
    import polars as pl

    from party_node.sources import Frame, Source
    from party_node.sources.pooled import MissingCodes


@overload
def fit(model: str, data: "File | Source | Frame", *, missing_codes: "MissingCodes" = (), **options: Any) -> Result: ...
@overload
def fit(
    model: Mapping[str, str], data: "File | Source | Frame", *, missing_codes: "MissingCodes" = (), **options: Any
) -> ResultSet: ...
def fit(
    model: str | Mapping[str, str], data: "File | Source | Frame", *, missing_codes: "MissingCodes" = (), **options: Any
) -> Result | ResultSet:
    """Fit a model in lavaan's syntax, or several by name, to a file, a `Source` or a pandas or polars frame.

    `missing_codes` are the values that mean missing: a list for all columns, or a list for each by name.
    """
    from party_node.sources import read_table

    planned = study.Study(model, read_options(options))
    table = read_table(data, planned.needs.columns, planned.needs.label_columns, missing_codes)
    return fitted(planned.run(LocalEvidence(table, planned.needs)))


def invariance(model: str, data: "File | Source | Frame", *, group: str, **options: Any) -> ResultSet:
    """Fit and compare the configural, metric, scalar and strict models."""
    return cast(ResultSet, fit(model, data, group=group, invariance=True, **options))


def check(model: str, **options: Any) -> Check:
    """The parameter table, degrees of freedom and identification of a model. Needs no data."""
    checked = study.check(model, read_options(options))
    if "checks" in checked:
        raise ModelError(
            "bad-option", "Check one model at a time. For a step of the invariance sequence, set group_equal."
        )
    return Check(checked)


def compare(*results: Result | Mapping[str, Result], **named: Result) -> Comparison:
    """Likelihood-ratio tests, AIC and BIC. Results are numbered, unless named by keyword or in a mapping."""
    entries: list[tuple[str, Result]] = []
    for given in (*results, named):
        entries += given.items() if isinstance(given, Mapping) else [(f"model {len(entries) + 1}", given)]
    if not all(isinstance(result, Result) for _, result in entries):
        raise ModelError("not-a-result", "Only the results of fits can be compared. Read a saved one with fedsem.load.")
    if len(dict(entries)) < len(entries):
        raise ModelError("not-comparable", "Two of the results have the same name. Name them by keyword.")
    return Comparison(comparing.compare({name: result.to_dict() for name, result in entries}))


def simulate(model: str, n: int, seed: int | None = None, *, cluster_size: int = 10) -> "pl.DataFrame":
    """`n` normal rows for each group, from the values that the model states.

    A model with groups adds the column `group`, and one with two levels the column `cluster`.
    """
    import polars as pl

    drawn = simulating.simulate(model, n, seed, cluster_size)
    return pl.DataFrame(dict(zip(drawn.names, drawn.values.T, strict=True)) | drawn.labels)
