"""One holder's additive share of some units, sorted by stratum and read in chunks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.chunks import as_slice, slices
from fedsem_estimation.statistics.patterns import Bits
from fedsem_estimation.statistics.summary import Strata

Rows = Literal["all", "complete", "incomplete"]


@dataclass(frozen=True, repr=False)
class Chunk:
    place: slice
    values: Floats
    """Units by held variables, standardized. Zero where a cell is missing or another holder supplies it."""
    constant: Floats
    """This holder's share of the constant 1."""
    stratum: Ints


@dataclass(frozen=True, repr=False)
class Summed:
    """This reads units of one stratum, whose products of (1, x) are known already."""

    read: Callable[[slice], Floats]
    products: Floats

    def __call__(self, place: slice) -> Floats:
        return self.read(place)


@dataclass(frozen=True, repr=False)
class Units:
    strata: Strata
    held: Ints
    """The variables that this holder may supply."""
    read: Callable[[slice], Floats]
    constant: Floats
    cluster: Ints = field(default_factory=lambda: np.zeros(0, int))
    """Each row's cluster, numbered from 0, where scores are added up by cluster."""
    weight: Floats | None = None
    """This holder's share of each row's sampling weight, which is all of it or 0."""
    tokens: Bits | None = None
    """For the bootstrap: rows by bytes, from which their multiplicities follow. A cluster's rows have the same."""
    subclusters: Floats | None = None
    """With `Strata.composition`: this holder's share of each subcluster's means, over all the variables."""
    leads: Bools | None = None
    """For each variable, whether this holder is its first. If given, a `Factor` has only the holder's own columns."""

    @property
    def width(self) -> int:
        return self.strata.observed.shape[1]

    @property
    def clusters(self) -> int:
        return int(self.cluster.max(initial=-1)) + 1

    @property
    def complete(self) -> int:
        """How many units have every variable. They come first."""
        return int(self.strata.count[self.strata.observed.all(axis=1)].sum())

    @cached_property
    def _ends(self) -> Ints:
        return np.cumsum(self.strata.count)

    def chunks(self, rows: Rows, step: int) -> Iterator[Chunk]:
        stop = self.complete if rows == "complete" else len(self.constant)
        for place in slices(stop, step, self.complete if rows == "incomplete" else 0):
            stratum = np.searchsorted(self._ends, np.arange(place.start, place.stop), side="right")
            yield Chunk(place, self.read(place), self.constant[place], stratum)

    def deviations(self, chunk: Chunk, mean: Floats) -> Floats:
        """This holder's share of x − μ, over all variables."""
        deviations = chunk.constant[:, None] * -mean
        deviations[:, as_slice(self.held)] += chunk.values
        return deviations

    def only(self, observed: Bools, size: int) -> "Units":
        """The units of one stratum, which may be none."""
        strata = self.strata
        chosen = (strata.observed == observed).all(axis=1) & (strata.size == size)
        stop = int(self._ends[chosen].sum())
        start = stop - int(strata.count[chosen].sum())

        def read(place: slice) -> Floats:
            return self.read(slice(start + place.start, start + place.stop))

        one = Strata(strata.observed[chosen], strata.size[chosen], strata.count[chosen])
        weight = None if self.weight is None else self.weight[start:stop]
        tokens = None if self.tokens is None else self.tokens[start:stop]
        return Units(one, self.held, read, self.constant[start:stop], weight=weight, tokens=tokens, leads=self.leads)

    @cached_property
    def weighted(self) -> "Units":
        """Unsplit rows, each times the root of its weight. They answer every `GramQuery` with the weights."""
        assert self.weight is not None
        root = np.sqrt(self.weight)
        return Units(self.strata, self.held, lambda place: self.read(place) * root[place, None], root)

    @cached_property
    def condensed(self) -> "Units":
        """Unsplit units as a few made-up ones with the same products of (1, x) in each stratum.

        They answer every `GramQuery` alike, so the rows are read once however many steps a fit takes.
        """
        order = len(self.held) + 1
        count = np.minimum(self.strata.count, order)
        made_up = np.empty((count.sum(), order))
        is_few = self.strata.count <= order
        if is_few.any():
            kept, target = np.repeat(is_few, self.strata.count), np.flatnonzero(np.repeat(is_few, count))
            for place in slices(len(kept), start=int(kept.argmax())):
                if kept[place].any():
                    rows = np.column_stack([self.constant[place], self.read(place)])[kept[place]]
                    made_up[target[: len(rows)]], target = rows, target[len(rows) :]
        for end, many, made_end in zip(
            self._ends[~is_few], self.strata.count[~is_few], count.cumsum()[~is_few], strict=True
        ):
            products = self.read.products if isinstance(self.read, Summed) else self._products(end - many, end)
            made_up[made_end - order : made_end] = made_up_rows(products)
        return Units(replace(self.strata, count=count), self.held, lambda place: made_up[place, 1:], made_up[:, 0])

    def _products(self, start: int, stop: int) -> Floats:
        products = np.zeros((len(self.held) + 1,) * 2)
        for place in slices(stop, start=start):
            values = self.read(place)
            products[0, 0] += self.constant[place] @ self.constant[place]
            products[1:, 0] += self.constant[place] @ values
            products[1:, 1:] += values.T @ values
        return products


def made_up_rows(products: Floats) -> Floats:
    """Return as many rows as the matrix has columns, whose products it is. Only its lower triangle is read."""
    eigenvalues, eigenvectors = np.linalg.eigh(products)
    return (eigenvectors * np.sqrt(eigenvalues.clip(0))[..., None, :]).mT
