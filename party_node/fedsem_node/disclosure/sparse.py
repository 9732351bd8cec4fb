"""Sparse columns: those with two values, or with one value in over 80% of the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.chunks import row_numbers, slices
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_node.disclosure.cohort import Stratum
from fedsem_node.disclosure.columns import ScreenedColumn, distinct, read

_SHARE = 0.8
_SAMPLE = 1024
_SHARE_IN_SAMPLE = 0.7


@dataclass(frozen=True, repr=False)
class SparseColumn:
    sides: tuple[Bools, ...]
    """For each row of the table, whether it differs from the commonest value and, if there are two, whether it has it.

    A sum of products can set apart each of these sides.
    """


Sparse = Mapping[ScreenedColumn, SparseColumn]


def released_columns(stratum: Stratum) -> list[ScreenedColumn]:
    return distinct([*stratum.columns, *(factor for column in stratum.columns for factor in column.factors)])


def sparse_columns(
    table: DataTable, columns: Sequence[ScreenedColumn], rows: Ints
) -> dict[ScreenedColumn, SparseColumn]:
    """Find the columns that are sparse in these rows. Only those that a sample leaves in doubt are read in full."""
    sample = table.sample([column.expression for column in columns], rows[:: 1 + len(rows) // _SAMPLE]).T
    modes = commonest(sample)
    others = np.where(sample == modes, np.nan, sample)
    is_doubtful = _is_constant(others) | ((sample == modes).sum(1) > _SHARE_IN_SAMPLE * (~np.isnan(sample)).sum(1))
    columns, modes = list(compress(columns, is_doubtful)), modes[is_doubtful]
    if not columns:
        return {}
    is_used = np.zeros(len(table), bool)
    is_used[rows] = True
    same, differs = np.zeros((2, len(columns), len(table)), bool)
    extremes, every_row = [], row_numbers(len(table))
    for place in slices(len(table)):
        block = read(table, columns, every_row[place]).T
        same[:, place] = block == modes
        differs[:, place] = ~same[:, place] & ~np.isnan(block)
        others = np.where(differs[:, place] & is_used[place], block, np.nan)
        extremes += [np.fmin.reduce(others, axis=1), np.fmax.reduce(others, axis=1)]
    is_two_valued = _is_constant(np.array(extremes).T)
    is_mostly_one = (same & is_used).sum(axis=1) > _SHARE * ((same | differs) & is_used).sum(axis=1)
    return {
        column: SparseColumn((differs[at], same[at]) if is_two_valued[at] else (differs[at],))
        for at, column in enumerate(columns)
        if differs[at].any() and (is_two_valued[at] or is_mostly_one[at])
    }


def commonest(values: Floats) -> Floats:
    """Give each line's commonest value, as a column."""
    ordered, position = np.sort(values), np.arange(values.shape[-1])
    run_start = np.zeros(values.shape, int)
    run_start[..., 1:] = (ordered[..., 1:] != ordered[..., :-1]) * position[1:]
    longest = (position - np.maximum.accumulate(run_start, axis=-1)).argmax(axis=-1, keepdims=True)
    return np.take_along_axis(ordered, longest, axis=-1)


def _is_constant(values: Floats) -> Bools:
    return np.logical_not(np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1))
