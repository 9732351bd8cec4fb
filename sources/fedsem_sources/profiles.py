"""What a source's columns hold. A profile has cells in it, so it is for the source's own custodian alone."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from fedsem_base.errors import DataError
from fedsem_estimation.statistics.labels import label_order
from fedsem_sources import cells, keys
from fedsem_sources.codes import FEW_VALUES, MISSING_WORDS, Suspect, Tally
from fedsem_sources.conversion import Conversion
from fedsem_sources.declarations import ColumnDeclaration, Frame, Source
from fedsem_sources.formats import read
from fedsem_sources.notation import NO_NUMBER, NOT_AVAILABLE, Notation
from fedsem_sources.reader import Reader
from fedsem_sources.selection import people

_MOST_LEVELS = 2 * FEW_VALUES
_MOST_SHAPES = 5
_WORD_CODES = f"^((?i:{MISSING_WORDS.pattern})|UNK|NI|NASK|ASKU|NAVU?|MSK|INV|NP)$|{NO_NUMBER}"
"""Those in capitals are REDCap's reasons why a value is missing."""
_CODE_AMONG_WORDS = re.compile(r"-9{2,}")


@dataclass(frozen=True, repr=False)
class VariableProfile:
    """A column after its missing codes and recoding."""

    name: str
    blanks: int
    """Its empty cells and declared missing codes."""
    unreadable: int
    """The cells that are not of its type."""
    range: tuple[float, float] | None
    levels: Mapping[str, int] | None
    """The count of each value, in order, if there are few."""
    suspects: Sequence[Suspect]


@dataclass(frozen=True, repr=False)
class SourceProfile:
    rows: int
    columns: tuple[str, ...]
    """The names of all its columns, offered or not."""
    variables: Sequence[VariableProfile]
    key_shapes: Mapping[str, int]
    """The commonest forms of the keys as they are linked, with `a` for a letter and `9` for a digit."""
    settings: Mapping[str, str | int]
    """The settings that would read it without a guess."""


def profile(source: Source | Frame, columns: Sequence[ColumnDeclaration], key: str | None = None) -> SourceProfile:
    """One pass in constant memory. It passes over absent columns and bad cells, which `load` reports."""
    return read(source, lambda reader: _profile(reader, columns, key))


def _profile(reader: Reader, columns: Sequence[ColumnDeclaration], key: str | None) -> SourceProfile:
    found = {name: reader.position(name) for name in {key, *(c.local for c in columns)} if name and reader.has(name)}
    counters = [(found[each.local], _Counter(each, reader)) for each in columns if each.local in found]
    positions, rows, shapes = sorted(set(found.values())), 0, Counter[str]()
    try:
        for batch in people(reader, positions or [0], key in found, is_frugal=True):
            held = dict(zip(positions, batch.columns, strict=False))
            rows += len(batch.places)
            for position, counter in counters:
                counter.add(held[position])
            if key in found:
                shapes.update(_shapes(held[found[key]], reader))
    except DataError as error:
        if error.code != "totals-row":
            raise
    names = tuple(dict.fromkeys(filter(None, reader.names)))
    variables = [counter.finish(rows) for _, counter in counters]
    return SourceProfile(rows, names, variables, dict(shapes.most_common(_MOST_SHAPES)), reader.found)


def _shapes(column: pl.Series, reader: Reader) -> dict[str, int]:
    with suppress(cells.CellError):
        text = cells.labels(column, (), reader.notation).drop_nulls()
        text = text if reader.source and reader.source.exact_keys else keys.normal(text)
        return _counts(text.str.replace_all(r"\p{L}", "a").str.replace_all(r"\d", "9"))
    return {}


class _Counter:
    def __init__(self, column: ColumnDeclaration, reader: Reader) -> None:
        self._column = column
        blanks = [NOT_AVAILABLE] if reader.notation.untyped or column.type == "number" else []
        lenient = replace(reader.notation, untyped=False, unnamed_code_page=False)
        self._conversion = Conversion(column, lenient, [*reader.missing, *blanks])
        self._is_ordinal = (position := reader.position(column.local)) in reader.ordinal
        self._tally = Tally(reader.value_labels.get(position, {}))
        self._levels: Counter[str] | None = Counter()
        self._words = Counter[str]()
        self._filled = self._unreadable = 0

    def add(self, held: pl.Series) -> None:
        try:
            self._add(held)
        except cells.CellError:
            self._unreadable += held.count()
            self._levels = None

    def _add(self, held: pl.Series) -> None:
        if self._column.type == "text":
            self._filled += self._count_levels(self._conversion.recoded_labels(held)).count()
            return
        values = self._conversion.recoded_numbers(held, is_strict=False)
        self._tally.add(values)
        is_number = ~np.isnan(values)
        words = self._conversion.recoded_labels(cells.plain(held).filter(~is_number)).drop_nulls()
        if self._column.type == "number":
            words = words.filter(~words.str.contains(NO_NUMBER))
        self._filled += int(is_number.sum())
        self._words.update(_counts(words.filter(words.str.contains(_WORD_CODES))))
        if self._column.type == "number":
            self._unreadable += len(words)
        else:
            self._filled += len(self._count_levels(words))
        if self._levels is not None:
            self._count_levels(pl.Series(values[is_number]))

    def _count_levels(self, values: pl.Series) -> pl.Series:
        if self._levels is not None and values.n_unique() <= _MOST_LEVELS:
            self._levels.update(_counts(cells.labels(values, (), Notation()).drop_nulls()))
        if self._levels is None or max(len(self._levels), values.n_unique()) > _MOST_LEVELS:
            self._levels = None
        return values

    def finish(self, rows: int) -> VariableProfile:
        suspects = [] if self._column.is_settled or self._is_ordinal else self._tally.suspects()
        suspects += [Suspect(word, count, True) for word, count in self._words.items() if self._tally.filled]
        if self._column.type == "text" and not self._column.is_settled:
            counts = (self._levels or {}).items()
            suspects += [
                Suspect(float(text), count, True) for text, count in counts if _CODE_AMONG_WORDS.fullmatch(text)
            ]
        levels = self._levels and {label: self._levels[label] for label in sorted(self._levels, key=label_order)}
        blanks = rows - self._filled - self._unreadable
        return VariableProfile(self._column.name, blanks, self._unreadable, self._tally.range, levels, suspects)


def _counts(text: pl.Series) -> dict[str, int]:
    return dict(text.alias("value").value_counts().iter_rows())
