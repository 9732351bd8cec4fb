"""REDCap exports, in which a record has a row for each event and for each repeat of an instrument."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from fedsem_base.errors import DataError
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_sources.declarations import ColumnDeclaration, Source
from fedsem_sources.formats import read
from fedsem_sources.reader import Reader

_EVENT, _REPEAT = "redcap_event_name", "redcap_repeat_instance"


def first_event(source: Source) -> str | None:
    """For a REDCap export, a filter that keeps one row of each record."""
    return read(source, _first_event) or None


def refuse_repeated_records(
    reader: Reader, columns: Sequence[ColumnDeclaration], take: Callable[[Sequence[ColumnDeclaration]], DataTable]
) -> None:
    """A record must not count as several people, unless the user has named its events, repeats or identifier."""
    if not (reader.has(_EVENT) or reader.has(_REPEAT)):
        return
    record, named = next(filter(None, reader.names)), {column.local for column in columns}
    if any(name.startswith("redcap_") for clause in reader.clauses for name in clause.names):
        return
    if record in named or any(name.startswith("redcap_") for name in named):
        return
    table = take([*columns, ColumnDeclaration(record, record, "text")])
    if record not in table.labels:
        return
    records = table.labels[record].codes[~np.isnan(table.values).all(axis=1)]
    if len(np.unique(records)) < len(records):
        raise DataError(
            "repeated-records",
            "This REDCap export has values in several rows of a record, which would count as several people. "
            f'Choose rows with where="{_first_event(reader)}", or use {record} as a cluster.',
        )


def _first_event(reader: Reader) -> str:
    clauses = [f"is.na({_REPEAT})"] if reader.has(_REPEAT) else []
    batch = next(reader.batches([reader.position(_EVENT)], 1), None) if reader.has(_EVENT) else None
    if batch and len(batch.places) and re.fullmatch(r"\w+", event := str(batch.columns[0][0])):
        clauses.insert(0, f"{_EVENT} == '{event}'")
    return " & ".join(clauses)
