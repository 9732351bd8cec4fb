"""A source's wanted columns as they were at one moment."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from fedsem_base.errors import DataError
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.rows.mapped import pass_over
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_sources.declarations import ColumnDeclaration, Frame, Source
from fedsem_sources.formats import read
from fedsem_sources.guessing import evident_codes, find_suspects, undeclared_code, with_guesses
from fedsem_sources.intake import Intake
from fedsem_sources.reader import Reader
from fedsem_sources.redcap import Records, find_records

_HASHED_ROWS = 1 << 15


@dataclass(frozen=True, repr=False)
class Snapshot:
    table: DataTable
    """The good columns, under their shared names."""
    version: str
    """A digest of `table` and `keys`: equal data has an equal version, whatever stored it."""
    problems: Mapping[str, DataError]
    """By name, each column that is not what it was declared to be, and the key if it is bad."""
    _not_numbers: Mapping[str, DataError]
    _keys: pl.Series | DataError | None
    written_keys: pl.Series | None = None
    """The keys as the source spells them, if any is not in its normal form."""
    records: Records | None = None
    """Those of a REDCap export without a key, which each use of its columns must be held to."""

    @property
    def keys(self) -> pl.Series | None:
        """Each row's key in normal form. Bad keys raise, so that they are never taken for a dataset without keys."""
        if isinstance(self._keys, DataError):
            raise _afresh(self._keys)
        return self._keys

    def without_keys(self) -> "Snapshot":
        """To keep, once the keys have been hashed."""
        return replace(self, _keys=None, written_keys=None)

    def require(self, numbers: Iterable[str] = (), labels: Iterable[str] = ()) -> None:
        """Raise the reason if one of these columns was declared but cannot serve as a number, or as a label."""
        reasons = [self._not_numbers.get(name) for name in numbers]
        reasons += [self.problems.get(name) for name in labels if name not in self.table.labels]
        for reason in filter(None, reasons):
            raise _afresh(reason)


def load(
    source: Source | Frame, columns: Sequence[ColumnDeclaration], key: str | None = None, spool: Path | None = None
) -> Snapshot:
    """Read these columns, and the key by its local name. Raises only if the source as a whole cannot be read.

    With a `spool` folder the numbers are kept on disk and mapped, so they need not fit in memory.
    """
    for name, count in Counter(column.name for column in columns).items():
        if count > 1:
            raise DataError("duplicate-column", f"{count} columns are declared as {name}. Keep one.", name)
    return read(source, lambda reader: _snapshot(reader, columns, key, spool))


def _snapshot(reader: Reader, columns: Sequence[ColumnDeclaration], key: str | None, spool: Path | None) -> Snapshot:
    def take(declared: Sequence[ColumnDeclaration]) -> tuple[DataTable, Intake]:
        intake = Intake(reader, declared, key, spool)
        return intake.run(), intake

    if records := find_records(reader, columns, lambda declared: take(declared)[0]) if key is None else None:
        records.require_single([column.name for column in columns])
    undeclared = {}
    if reader.source and reader.source.guess_missing:
        table, intake, _ = with_guesses(reader, columns, take)
    else:
        table, intake = take(columns)
        coded = evident_codes(find_suspects(table, reader, columns))
        undeclared = {each.name: undeclared_code(each) for each in columns if each.name in coded}
        table = replace(table, labels={name: table.labels[name] for name in table.labels if name not in coded})
    problems = {name: error for name, error in intake.not_numbers.items() if name not in table.labels}
    problems |= intake.not_labels | intake.not_keys | undeclared
    not_numbers = intake.not_numbers | undeclared
    for column in columns:
        if column.type == "text":
            message = f"Column {column.local} is text, so it can be a group or cluster but not a model's variable."
            not_numbers[column.name] = problems.get(column.name) or DataError("not-a-number", message, column.name)
    keys = next(iter(intake.not_keys.values()), intake.keys)
    version = _digest(table, intake.keys if intake.written_keys is None else intake.written_keys)
    return Snapshot(table, version, problems, not_numbers, keys, intake.written_keys, records)


def _digest(table: DataTable, keys: pl.Series | None) -> str:
    outline = [len(table), table.names, {name: labels.names for name, labels in table.labels.items()}]
    digest = hashlib.sha256(json.dumps(outline).encode())
    for rows in slices(len(table), _HASHED_ROWS):
        digest.update(table.values[rows].tobytes())
        pass_over(table.values, _HASHED_ROWS)
        for labels in table.labels.values():
            digest.update(labels.codes[rows].tobytes())
        if keys is not None:
            digest.update(keys[rows].str.join("\0").item().encode())
    return digest.hexdigest()


def _afresh(error: DataError) -> DataError:
    """A stored error would gather the traceback, and with it the arrays, of every job that it stops."""
    return DataError(error.code, error.message, error.subject)
