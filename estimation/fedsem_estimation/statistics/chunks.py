"""Row numbers, and the chunks in which long arrays are worked through."""

from collections.abc import Iterator

import numpy as np

from fedsem_estimation.arrays import Bools, Ints

CHUNK_ROWS = 4096
INDEX_ROWS = 2**18
"""A chunk for work on a few words of each row."""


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


def as_slice(places: Ints) -> slice | Ints:
    """Give them as a slice if they can be one, since that indexes far faster."""
    is_run = len(places) and places[-1] - places[0] == len(places) - 1 and is_ascending(places)
    return slice(places[0], places[-1] + 1) if is_run else places


def _row_type(count: int) -> type[np.int32 | np.int64]:
    return np.int32 if count < 2**31 else np.int64


def slices(stop: int, step: int = CHUNK_ROWS, start: int = 0) -> Iterator[slice]:
    for first in range(start, stop, step):
        yield slice(first, min(first + step, stop))
