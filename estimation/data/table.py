"""One holder's rows, and a view of some of them that is read in chunks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from estimation.arrays import Bools, Floats, Ints
from estimation.data.needs import factors

CHUNK_ROWS = 4096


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
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all():
            return self.values[rows[0] : rows[-1] + 1]
        # take() is the faster gather, but would first copy a whole column-major table.
        return self.values.take(rows, axis=0) if self.values.flags.c_contiguous else self.values[rows]


def slices(stop: int, step: int = CHUNK_ROWS, start: int = 0) -> Iterator[slice]:
    for first in range(start, stop, step):
        yield slice(first, min(first + step, stop))
