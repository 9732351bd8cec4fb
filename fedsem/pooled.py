"""What needs no federation: fitting one table, checking a model, comparing fits and simulating rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast, overload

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
    from estimation.data.local import LocalEvidence
    from estimation.study import Study
    from party_node.sources import read_table

    study = Study(model, read_options(options))
    table = read_table(data, study.needs.columns, study.needs.label_columns, missing_codes)
    return fitted(study.run(LocalEvidence(table, study.needs)))


def invariance(model: str, data: "File | Source | Frame", *, group: str, **options: Any) -> ResultSet:
    """Fit and compare the configural, metric, scalar and strict models."""
    return cast(ResultSet, fit(model, data, group=group, invariance=True, **options))
