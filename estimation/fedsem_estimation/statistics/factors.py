"""The factors whose products make up a query's features. Every holder computes an additive share of each alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.units import Units

ANY = -1
"""This is the source of a column that may depend on any variable."""
NOTHING = -1
"""This pick stands for 0."""


@dataclass(frozen=True, repr=False)
class Factor:
    """A factor that repeats columns, or has some that depend on one variable alone. Both save work on split rows."""

    values: Floats | Ints
    """Units by the columns that are this holder's own. Integers are not rounded. Factors may share one array."""
    sources: Ints
    """For each column, the variable whose holders alone have a share of it, or `ANY`."""
    picks: Ints
    """For each column of the term, the columns whose products are added up in it."""
    is_triangular: bool = False
    """Whether a column depends also on the variables before its source."""

    @classmethod
    def of(cls, factor: "Floats | Factor") -> "Factor":
        if isinstance(factor, Factor):
            return factor
        picks = np.arange(np.prod(factor.shape[1:])).reshape(np.atleast_3d(factor).shape[1:])
        return cls(factor.reshape(len(factor), picks.size), np.full(picks.size, ANY), picks)

    @classmethod
    def in_order(cls, values: Floats, sources: Ints) -> "Factor":
        return cls(values, sources, np.arange(len(sources))[:, None])

    def holders(self, of_variables: Bools) -> Bools:
        """Say who has a share of each column, given who has each variable. Its last column is for `ANY`."""
        return (np.logical_or.accumulate(of_variables, axis=1) if self.is_triangular else of_variables)[:, self.sources]


Term = tuple[Floats | Factor, ...]
"""A holder's shares of some factors, which are multiplied entry by entry.

An array is units by columns, or has one column for all. If the factors have a third axis, their product is summed
over it. Split rows are rounded, so a factor should be of order one, with any unit put in the query's `sizes`.
"""


def is_own(units: Units, sources: Ints) -> Bools:
    """Say of which columns this holder has a share."""
    if units.leads is None:
        return np.ones(len(sources), bool)
    return (sources == ANY) | units.leads[sources] | np.isin(sources, units.held)


def share_of_one(units: Units, constant: Floats, sources: Ints) -> Floats:
    """Return this holder's share of 1 in columns with these sources. `constant` is its share of 1 in any other."""
    if units.leads is None:
        return constant[:, None]
    return np.where(sources == ANY, constant[:, None], units.leads[sources])


def multiplied(terms: Iterable[Term]) -> Floats:
    """Multiply out and add up terms whose factors are whole."""
    products = (reduce(np.multiply, map(_whole, factors)) for factors in terms)
    return reduce(np.add, (each[..., 0] if each.shape[2] == 1 else each.sum(axis=2) for each in products))


def _whole(factor: Floats | Factor) -> Floats:
    if not isinstance(factor, Factor):
        return np.atleast_3d(factor)
    values, picks = factor.values.astype(float, copy=False), factor.picks
    if np.array_equal(picks.ravel(), np.arange(values.shape[1])):
        return values.reshape(len(values), *picks.shape)
    columns = values.T if picks.min(initial=0) > NOTHING else np.vstack([values.T, np.zeros(len(values))])
    return np.moveaxis(columns[picks], 2, 0)
