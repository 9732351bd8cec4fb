"""A first look at a source, for drafting its configuration."""

import numpy as np
import polars as pl

from fedsem_base.forks import fork_safe
from fedsem_sources import cells
from fedsem_sources.declarations import ColumnPreview, ColumnType, Frame, Source
from fedsem_sources.formats import read
from fedsem_sources.notation import Notation
from fedsem_sources.reader import Reader

_SAMPLE_ROWS = 1000


@fork_safe
def preview(source: Source | Frame) -> tuple[ColumnPreview, ...]:
    """Every named column, a repeated name once, judged by its first rows."""
    return read(source, _preview)


def _preview(reader: Reader) -> tuple[ColumnPreview, ...]:
    positions = {name: position for position, name in enumerate(reader.names) if name}
    sample = next(reader.batches(list(positions.values()), _SAMPLE_ROWS), None) if positions else None
    columns = sample.columns if sample else [pl.Series()] * len(positions)
    return tuple(
        ColumnPreview(
            name, _suggest(column, reader.notation), reader.labels.get(position, ""), position in reader.ordinal
        )
        for (name, position), column in zip(positions.items(), columns, strict=True)
    )


def _suggest(column: pl.Series, notation: Notation) -> ColumnType:
    if column.dtype == pl.Categorical and column.drop_nulls().n_unique() > 2:
        return "text"
    try:
        values = cells.numbers(column, (), notation)
    except cells.CellError:
        return _suggest_despite_faults(column)
    # As a category's label, `n/a` would be a level of its own.
    has_words = (np.isnan(values) & ~cells.blank(column, notation)).any() if column.dtype == pl.String else False
    return "number" if has_words or (values > np.floor(values)).any() else "category"


def _suggest_despite_faults(column: pl.Series) -> ColumnType:
    """A few stray words do not make text of a column of numbers: loading it should point them out."""
    if column.dtype != pl.String:
        return "number" if column.dtype.is_numeric() else "text"
    share = column.drop_nulls().str.contains(r"^\s*[+-]?[\d,]*\.?[\d,]*\d\s*$").cast(pl.Float64).to_numpy().mean()
    return "number" if share > 0.5 else "text"
