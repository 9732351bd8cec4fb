"""One pass over a source, which sorts the wanted columns into numbers, labels, keys and problems."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from fedsem_base.errors import DataError
from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_sources import cells, keys
from fedsem_sources.conversion import Conversion
from fedsem_sources.declarations import ColumnDeclaration
from fedsem_sources.matrix import MatrixWriter
from fedsem_sources.reader import Batch, Reader, told_apart_by_spelling
from fedsem_sources.selection import people
from fedsem_sources.totals import refuse_summaries

Converted = TypeVar("Converted")
Problems = dict[str, DataError]
Found = dict[Conversion, int]
"""Columns with their positions in the source."""


class Intake:
    """Reads on after a fault, keeping the first one of each column in each role."""

    def __init__(
        self, reader: Reader, columns: Sequence[ColumnDeclaration], key: str | None, spool: Path | None
    ) -> None:
        self.not_numbers: Problems = {}
        self.not_labels: Problems = {}
        self.not_keys: Problems = {}
        self.keys: pl.Series | None = None
        self.written_keys: pl.Series | None = None
        """Set only if they differ from `keys`."""
        self._reader = reader
        self._is_frugal = spool is not None
        self._exact = told_apart_by_spelling([*(column.local for column in columns), *filter(None, [key])])
        self._numeric = self._find((column for column in columns if column.type != "text"), self.not_numbers)
        self._labelled = self._find((column for column in columns if column.type != "number"), self.not_labels)
        self._keyed = self._find([ColumnDeclaration(key, key, "text")] if key is not None else [], self.not_keys)
        self._positions = sorted({*self._numeric.values(), *self._labelled.values(), *self._keyed.values()})
        self._matrix = MatrixWriter(spool)
        self._codes: dict[str, list[Ints]] = defaultdict(list)
        self._keys = [(pl.Series(dtype=pl.String),) * 2]
        self._key_places: list[Ints] = []
        self._unordered: dict[str, set[str]] = defaultdict(set)

    def run(self) -> DataTable:
        for batch in people(self._reader, self._positions, bool(self._keyed), self._is_frugal):
            self._take(batch)
        names = tuple(each.column.name for each in self._numeric)
        self.not_labels |= {name: error for name, error in self.not_numbers.items() if error.code == "outside-range"}
        labelled = {each.column.name: each for each in self._labelled if each.column.name not in self.not_labels}
        values = self._matrix.finish(names)
        if self._reader.may_have_summaries:
            refuse_summaries(values)
        for each in self._keyed:
            self._finish_keys(each.column.name)
        return DataTable(names, values, {name: each.labels(self._codes[name]) for name, each in labelled.items()})

    def _find(self, columns: Iterable[ColumnDeclaration], problems: Problems) -> Found:
        found = {}
        for column in columns:
            try:
                position = self._reader.position(column.local, column.exact_name or column.local in self._exact)
            except DataError as error:
                problems[column.name] = DataError(error.code, error.message, column.name)
            else:
                found[Conversion(column, self._reader.notation, self._reader.missing)] = position
        return found

    def _take(self, batch: Batch) -> None:
        held = dict(zip(self._positions, batch.columns, strict=True))
        self._matrix.append(
            len(batch.places), self._convert(held, batch.places, self._numeric, self.not_numbers, self._numbers)
        )
        held |= {at: held[at].cast(pl.Float32) for at in self._reader.single_precision & held.keys()}
        for name, codes in self._convert(held, batch.places, self._labelled, self.not_labels, Conversion.codes).items():
            self._codes[name].append(codes)
        for forms in self._convert(held, batch.places, self._keyed, self.not_keys, self._key_forms).values():
            self._keys.append(forms)
            self._key_places.append(batch.places.astype(np.uint32))

    def _numbers(self, conversion: Conversion, held: pl.Series) -> Floats:
        if held.dtype == pl.Categorical and not conversion.column.recode:
            levels = self._unordered[conversion.column.name]
            levels.update(conversion.recoded_labels(held.unique()).drop_nulls())
            if len(levels) > 2:
                raise cells.CellError("not-a-number", held.is_not_null().arg_max() or 0, cells.NO_ORDER)
        return conversion.numbers(held)

    def _key_forms(self, _: Conversion, held: pl.Series) -> tuple[pl.Series, pl.Series]:
        written = keys.written(held, self._reader.notation)
        normal = keys.normal(written)  # which refuses rounded keys, exact or not
        return written, written if self._reader.source and self._reader.source.exact_keys else normal

    def _convert(
        self,
        held: dict[int, pl.Series],
        places: Ints,
        columns: Found,
        problems: Problems,
        convert: Callable[[Conversion, pl.Series], Converted],
    ) -> dict[str, Converted]:
        """Moves each column that fails from `columns` to `problems`."""
        converted = {}
        for each, position in list(columns.items()):
            try:
                converted[each.column.name] = convert(each, held[position])
            except cells.CellError as error:
                problems[each.column.name] = self._reader.fault(each.column, error, places)
                del columns[each]
        return converted

    def _finish_keys(self, name: str) -> None:
        written, normal = (pl.concat(parts).alias(name) for parts in zip(*self._keys, strict=True))
        if not (rows := keys.first_repeat(normal)):
            self.keys, self.written_keys = normal, None if written.equals(normal) else written
            return
        first, second = np.concatenate(self._key_places)[rows]
        fault = "the same key, but each row needs its own. If a person has several rows, keep one with `where`."
        if written[rows[0]] != written[rows[1]]:
            fault = (
                "keys that differ only in case, spaces or leading zeros. If they are different people, "
                "set `exact_keys` here and at every linked site."
            )
        message = f"Column {name}: {self._reader.unit}s {first} and {second} have {fault}"
        self.not_keys[name] = DataError("duplicate-key", message, name)
