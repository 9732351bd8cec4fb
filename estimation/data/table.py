"""One holder's rows, and a view of some of them that is read in chunks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from estimation.arrays import Bools, Floats, Ints
from estimation.data.mapped import pass_over
from estimation.data.needs import factors

CHUNK_ROWS = 4096
INDEX_ROWS = 2**18
"""A chunk for work on a few words of each row."""
_SPARSEST_PASS = 16
"""Rows further apart than this would each cost a page fault if the pages were given back behind them."""


@dataclass(frozen=True, repr=False)
class Labels:
    """A text column: each row's index into `names`, or -1 where it is missing."""

    codes: Ints
    names: tuple[str, ...]

    def take(self, index: Ints | Bools) -> "Labels":
        return Labels(self.codes[index], self.names)

    def compact(self) -> "Labels":
        """With only the names that occur, sorted: the same for any holder of the same labels. None may be missing."""
        used = sorted(np.flatnonzero(np.bincount(self.codes)).tolist(), key=self.names.__getitem__)
        renumber = np.zeros(len(self.names), np.min_scalar_type(len(used)))
        renumber[used] = np.arange(len(used))
        return Labels(renumber[self.codes], tuple(self.names[code] for code in used))


@dataclass(frozen=True, repr=False)
class Table:
    names: tuple[str, ...]
    values: Floats
    """Rows by `names`: finite, or NaN where missing. May be mapped from disk, so it is only read in chunks."""
    labels: Mapping[str, Labels] = field(default_factory=dict)
    """The columns that can serve as group or cluster. A numeric one is in `names` too."""

    def __len__(self) -> int:
        return len(self.values)

    def holds(self, variable: str) -> bool:
        return all(column in self._places for column in factors(variable))

    def read(self, variables: Sequence[str], rows: Ints) -> Floats:
        """These variables, products included, in these rows. It may share the table's memory, so it is read-only."""
        block = self._rows(rows)
        if tuple(variables) == self.names:
            chosen = block.view()
        else:
            parts = [[self._places[column] for column in factors(name)] for name in variables]
            chosen = block[:, [part[0] for part in parts]]
            for position, (_, *others) in enumerate(parts):
                for other in others:
                    chosen[:, position] *= block[:, other]
        chosen.flags.writeable = False
        return chosen

    def chunks(self, variables: Sequence[str], rows: Ints) -> Iterator[tuple[slice, Floats]]:
        """`read` in pieces, each with its place in `rows`."""
        for place in slices(len(rows)):
            yield place, self.read(variables, rows[place])

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    def _rows(self, rows: Ints) -> Floats:
        span = int(rows[-1]) - int(rows[0]) + 1 if len(rows) else 0
        if 0 < span <= _SPARSEST_PASS * len(rows) and is_ascending(rows):
            pass_over(self.values, span)
            if span == len(rows):
                return self.values[rows[0] : rows[-1] + 1]
        # take() is the faster gather, but would first copy a whole column-major table.
        return self.values.take(rows, axis=0) if self.values.flags.c_contiguous else self.values[rows]


def row_numbers(count: int) -> Ints:
    """0 to `count` − 1. Such arrays are most of a job's memory, so they take half of numpy's usual width."""
    return np.arange(count, dtype=_row_type(count))


def rows_where(flags: Bools | Ints) -> Ints:
    """The places that are not zero, as narrow as `row_numbers`."""
    rows, filled = np.empty(np.count_nonzero(flags), _row_type(len(flags))), 0
    for place in slices(len(flags), INDEX_ROWS):
        found = np.flatnonzero(flags[place])
        rows[filled : filled + len(found)] = found + place.start
        filled += len(found)
    return rows


def is_ascending(numbers: Ints) -> bool:
    return bool((numbers[1:] > numbers[:-1]).all())


def _row_type(count: int) -> type[np.int32 | np.int64]:
    return np.int32 if count < 2**31 else np.int64


def slices(stop: int, step: int = CHUNK_ROWS, start: int = 0) -> Iterator[slice]:
    for first in range(start, stop, step):
        yield slice(first, min(first + step, stop))
