"""A researcher's own table: one model's columns for a pooled fit, or a frame as a file for a rehearsal."""

import difflib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from fedsem_base.errors import DataError
from fedsem_base.forks import fork_safe
from fedsem_estimation.arrays import Floats
from fedsem_estimation.statistics.labels import number_label
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_sources.codes import Suspect
from fedsem_sources.declarations import Code, ColumnDeclaration, ColumnType, Frame, Source, listed
from fedsem_sources.formats import read
from fedsem_sources.frames import FrameReader
from fedsem_sources.guessing import evident_codes, undeclared_code, with_guesses
from fedsem_sources.intake import Intake
from fedsem_sources.lookalikes import lookalikes
from fedsem_sources.reader import Reader, folded_name, plain_name, told_apart_by_spelling
from fedsem_sources.redcap import find_records

MissingCodes = Sequence[Code] | Mapping[str, Sequence[Code]]


@dataclass(frozen=True, repr=False)
class PooledTable:
    table: DataTable
    """Its columns are in no set order, and may share the memory of a frame."""
    ordinal: Mapping[str, tuple[str, ...]]
    """The levels of each ordered Categorical or Enum among the numbers. They are read as 1, 2, 3 and so on."""
    warnings: Sequence[tuple[str, str]]
    """The code and the message of each guess or doubt."""
    columns: Sequence[str]
    """This names every column of the source, read or not."""


@fork_safe
def read_pooled(
    data: str | os.PathLike[str] | Source | Frame,
    numbers: Sequence[str],
    labels: Sequence[str] = (),
    missing: MissingCodes = (),
) -> PooledTable:
    """Raises the first problem. `missing` holds the codes of all columns, or all the codes of some by name."""
    columns = [*_declare(numbers, "number", missing), *_declare(labels, "text", missing)]
    return read(_readable(data), lambda reader: _pooled(reader, columns, missing))


def read_table(
    data: str | os.PathLike[str] | Source | Frame,
    numbers: Sequence[str],
    labels: Sequence[str] = (),
    missing: MissingCodes = (),
) -> DataTable:
    return read_pooled(data, numbers, labels, missing).table


def read_numbers(data: str | os.PathLike[str] | Source | Frame) -> tuple[list[str], Floats]:
    """Read a small table whole, such as a covariance matrix. A first column of row names is left out."""

    def numbers(reader: Reader) -> tuple[list[str], Floats]:
        names = [name for name in reader.names if name]
        intake = Intake(reader, _declare(names, "number", ()), key=None, spool=None)
        table = intake.run()
        for name, problem in intake.not_numbers.items():
            if name != reader.names[0]:
                raise problem
        names = [name for name in names if name not in intake.not_numbers]
        return names, np.array(table.values[:, [table.names.index(name) for name in names]])

    if isinstance(data, str | os.PathLike):  # A triangle's first rows would pass for titles, and its last for totals.
        data = Source(Path(data), header_row=1, skip_rows=0, footer_rows=0)
    return read(_readable(data), numbers)


def write_frame(frame: Frame, path: Path) -> None:
    """As Parquet, by way of the reader that a pooled fit uses, so that both see the same cells."""

    def write(reader: Reader) -> None:
        positions = {name: place for place, name in enumerate(reader.names) if name and reader.names.count(name) == 1}
        batches = reader.batches(list(positions.values()))
        parts = [pl.DataFrame(dict(zip(positions, batch.columns, strict=True))) for batch in batches]
        pl.concat(parts or [pl.DataFrame(schema=dict.fromkeys(positions, pl.Float64))]).write_parquet(path)

    _require_frame(frame)
    read(frame, write)


def _readable(data: str | os.PathLike[str] | Source | Frame) -> Source | Frame:
    if isinstance(data, str | os.PathLike):
        return Source(Path(data))
    if not isinstance(data, Source):
        _require_frame(data)
    return data


def _require_frame(data: object) -> None:
    if not all(hasattr(type(data), part) for part in ("columns", "to_numpy")):
        raise DataError(
            "unknown-format", f"Data is a path, or a pandas or polars DataFrame; not {type(data).__name__}."
        )


def _declare(names: Sequence[str], kind: ColumnType, missing: MissingCodes) -> list[ColumnDeclaration]:
    if not isinstance(missing, Mapping):
        return [ColumnDeclaration(name, name, kind, listed(missing)) for name in dict.fromkeys(names)]
    return [
        ColumnDeclaration(name, name, kind, listed(missing.get(name)), has_all_codes=name in missing)
        for name in dict.fromkeys(names)
    ]


def _pooled(reader: Reader, columns: Sequence[ColumnDeclaration], missing: MissingCodes) -> PooledTable:
    used = [column.name for column in columns]
    inexact = [name for name in used if plain_name(name) not in reader.names]
    for name in missing if isinstance(missing, Mapping) else ():
        # A misspelt column's codes would count as values.
        if name not in used and (name not in reader.names or folded_name(name) in map(folded_name, inexact)):
            message = f"missing_codes names {name!r:.80}, which is no column of the data as the model spells them."
            raise DataError("unknown-variable", message)
    _check_names(reader, used)
    table, _, suspects = with_guesses(reader, columns, lambda declared: (_table(reader, declared), None))
    if records := find_records(reader, columns, partial(_take, reader)):
        records.require_single(used)
    if reader.source and reader.source.guess_missing is False:
        for column in columns:
            if column.name in evident_codes(suspects):
                raise undeclared_code(column)
    ordinal = {name: levels for name in table.names if (levels := reader.ordinal.get(reader.position(name)))}
    warnings = [_warning(name, each) for name, found in suspects.items() for each in found]
    return PooledTable(table, ordinal, [*_about_names(reader, columns), *_about_labels(table), *warnings], reader.names)


def _about_names(reader: Reader, columns: Sequence[ColumnDeclaration]) -> list[tuple[str, str]]:
    """The name may be a slip for a factor's, so the guess is shown."""
    found = {column.name: reader.names[reader.position(column.local)] for column in columns}
    guesses = [f"{name} from {header}" for name, header in found.items() if plain_name(name) != header]
    return [("column-spelling", f"Read from a column spelled otherwise: {', '.join(guesses)}.")] if guesses else []


def _about_labels(table: DataTable) -> Iterator[tuple[str, str]]:
    for name, labels in table.labels.items():
        if found := lookalikes(labels.names):
            spellings = " and ".join(map(repr, found[0]))
            yield "similar-labels", f"{name} has the labels {spellings}, which count as different. Correct any slip."


def _warning(name: str, suspect: Suspect) -> tuple[str, str]:
    code = number_label(float(suspect.code))
    seen = f"{name} has the value {code} in {suspect.cells} row{'s' * (suspect.cells > 1)}"
    is_real = f'If it is real, say missing_codes={{"{name}": []}}.'
    if suspect.is_evident:
        return "missing-code", f"{seen}, which was taken as a code for a missing answer. {is_real}"
    return "suspect-code", f"{seen}. If that means missing, add it to missing_codes. {is_real}"


def _table(reader: Reader, columns: Sequence[ColumnDeclaration]) -> DataTable:
    numbers, labels = ([column for column in columns if column.type == kind] for kind in ("number", "text"))
    if isinstance(reader, FrameReader) and (direct := _as_stored(reader, numbers)):
        return DataTable(direct.names, direct.values, _take(reader, labels).labels if labels else {})
    return _take(reader, columns)


def _take(reader: Reader, columns: Sequence[ColumnDeclaration]) -> DataTable:
    intake = Intake(reader, columns, key=None, spool=None)
    table = intake.run()
    for problem in (intake.not_numbers | intake.not_labels).values():
        raise problem
    return table


def _check_names(reader: Reader, wanted: Sequence[str]) -> None:
    """Only here are other names suggested: at a node, a file without a header would put cells into the message."""
    exact = told_apart_by_spelling(wanted)
    absent = [name for name in wanted if not reader.matches(name, name in exact)]
    if not absent:
        return
    unused = {name.casefold(): name for name in reader.names if name and name not in wanted}
    described = []
    for name in absent:
        near = " or ".join(unused[match] for match in difflib.get_close_matches(name.casefold(), unused, n=2))
        described.append(f"{name} (did you mean {near}?)" if near else name)
    raise DataError("unknown-variable", f"The data has no column {', '.join(described)}.{reader.advice}", absent[0])


def _as_stored(reader: FrameReader, columns: Sequence[ColumnDeclaration]) -> DataTable | None:
    """The frame's own numbers, if they need neither cleaning nor a complaint."""
    if not columns or any(column.missing or reader.names.count(column.local) != 1 for column in columns):
        return None
    names = sorted((column.name for column in columns), key=reader.names.index)
    values = reader.matrix([reader.names.index(name) for name in names])
    return DataTable(tuple(names), values) if values is not None and _is_clean(values) else None


def _is_clean(values: Floats) -> bool:
    """No infinity and no blank row."""
    with np.errstate(all="ignore"):
        if np.isfinite(values.sum()):
            return True
    return not np.isinf(values).any() and not np.isnan(values[np.isnan(values[:, 0])]).all(axis=1).any()
