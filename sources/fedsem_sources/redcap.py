"""REDCap exports, in which a record has a row for each event and for each repeat of an instrument."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedsem_base.errors import DataError
from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_sources.declarations import ColumnDeclaration, Source
from fedsem_sources.formats import read
from fedsem_sources.reader import Reader

_EVENT, _REPEAT = "redcap_event_name", "redcap_repeat_instance"
_PREFIX, _RECORD = "redcap_", "@record"


def first_event(source: Source) -> str | None:
    """For a REDCap export, a filter that keeps one row of each record."""
    return read(source, _first_event) or None


@dataclass(frozen=True, repr=False)
class Records:
    """Which record each row of an export belongs to, and which numbers the row has."""

    codes: Ints
    is_filled: Mapping[str, Bools]
    excuses: frozenset[str]
    """Whoever uses one of these columns knows of the events, the repeats or the identifier."""
    advice: str

    def require_single(self, used: Collection[str]) -> None:
        """A record must not count as several people."""
        counted = [rows for name, rows in self.is_filled.items() if name in used]
        if counted and self.excuses.isdisjoint(used):
            codes = self.codes[np.any(counted, axis=0)]
            if len(np.unique(codes)) < len(codes):
                fault = (
                    "This REDCap export has values in several rows of a record, which would count as several people."
                )
                raise DataError("repeated-records", f"{fault} {self.advice}")


def find_records(
    reader: Reader, columns: Sequence[ColumnDeclaration], take: Callable[[Sequence[ColumnDeclaration]], DataTable]
) -> Records | None:
    """There are none unless it is a REDCap export whose filter leaves its events and repeats alone."""
    is_chosen = any(name.startswith(_PREFIX) for clause in reader.clauses for name in clause.names)
    if is_chosen or not (reader.has(_EVENT) or reader.has(_REPEAT)):
        return None
    record = next(filter(None, reader.names))
    table = take([*columns, ColumnDeclaration(record, _RECORD, "text")])
    if _RECORD not in table.labels:
        return None
    return Records(
        table.labels[_RECORD].codes,
        dict(zip(table.names, ~np.isnan(table.values).T, strict=True)),
        frozenset(each.name for each in columns if each.local == record or each.local.startswith(_PREFIX)),
        f'Choose rows with where="{_first_event(reader)}", or use {record} as a cluster.',
    )


def _first_event(reader: Reader) -> str:
    clauses = [f"is.na({_REPEAT})"] if reader.has(_REPEAT) else []
    batch = next(reader.batches([reader.position(_EVENT)], 1), None) if reader.has(_EVENT) else None
    if batch and len(batch.places) and re.fullmatch(r"\w+", event := str(batch.columns[0][0])):
        clauses.insert(0, f"{_EVENT} == '{event}'")
    return " & ".join(clauses)
