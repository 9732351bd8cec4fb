"""What every query about higher moments has in common: it asks for sums and products of each unit's features.

A query states its features as sums of products of factors. Every holder can compute an additive share of each
factor alone, so the same statement serves a whole table and rows that are split between nodes.
"""

from collections.abc import Iterable, Iterator
from typing import ClassVar

import numpy as np
from msgspec import Struct

from fedsem_estimation.arrays import Floats
from fedsem_estimation.statistics.factors import Term, multiplied
from fedsem_estimation.statistics.queries import Answer
from fedsem_estimation.statistics.summary import UnivariateMoments
from fedsem_estimation.statistics.units import Units

CHUNK_ROWS = 1024
USUAL_CONDITIONING = 256
"""Up to this, collinear variables need no further bits on split rows."""


class FeatureQuery(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The features are (the sum of the terms × `sizes`) @ `mixing`."""

    group: int = 0

    weight_power: ClassVar[float] = 1
    """Sampling weights multiply the features by this power of themselves. With ½ the answer has no sums."""

    @property
    def width(self) -> int:
        """How many features a unit has."""
        raise NotImplementedError

    @property
    def columns(self) -> int:
        """How many columns the terms have."""
        return self.width if self.mixing is None else len(self.mixing)

    @property
    def degree(self) -> int:
        """The most factors that a term has, not counting integers."""
        return 2

    @property
    def conditioning(self) -> float:
        """How nearly collinear the features may be, as a condition number. Split rows are rounded finer for it."""
        return 1

    def excess(self, spread: UnivariateMoments) -> float:
        """How many times larger than usual the squares of the terms may be, given the group's means and variances."""
        return 1

    @property
    def sizes(self) -> Floats | None:
        """A unit for each column of the terms, from `binary_size`."""
        return None

    @property
    def mixing(self) -> Floats | None:
        """Columns of the terms by features. All holders need the same bits, so it must not come from their BLAS."""
        return None

    @property
    def of_clusters(self) -> bool:
        """Whether the features are added up in each cluster first."""
        return False

    @property
    def signs(self) -> Floats | None:
        """If these whole numbers are given, the answer's one sum is that of the features' squares times them."""
        return None

    @property
    def shape(self) -> tuple[int, int]:
        """The length of the answer's sums, and the order of its symmetric products. (width, 0) asks for sums alone."""
        return (self.width, self.width) if self.signs is None else (1, 0)

    @property
    def numbers(self) -> int:
        """What this query counts against `DataNeeds.higher_moments`."""
        sums, order = self.shape
        return sums + order * (order + 1) // 2

    def terms(self, units: Units) -> Iterator[list[Term]]:
        """Yield the rows' terms, in chunks and shapes that are alike at all holders. A share of 1 is `constant`."""
        raise NotImplementedError

    def cluster_terms(self, clusters: Units) -> Iterator[list[Term]]:
        """At two levels, yield what each cluster adds to its people's terms."""
        return iter(())

    def features(self, units: Units) -> Iterator[Floats]:
        """Yield the features of rows that one holder has whole."""
        return (self.mixed(multiplied(terms)) for terms in self.terms(units))

    def mixed(self, columns: Floats) -> Floats:
        sized = columns if self.sizes is None else columns * self.sizes
        return sized if self.mixing is None else sized @ self.mixing

    def evaluate(self, units: Units, clusters: Units | None = None) -> Answer:
        """The answer over rows that one holder has whole. At two levels it needs their `clusters` too."""
        if not self.of_clusters:
            return self.total(self.features(units))
        by_cluster = np.zeros((units.clusters, self.width))
        add_by_cluster(by_cluster, units, self.features(units))
        if clusters is not None:
            add_by_cluster(by_cluster, clusters, map(self.mixed, map(multiplied, self.cluster_terms(clusters))))
        return self.total([by_cluster])

    def total(self, chunks: Iterable[Floats]) -> Answer:
        sums, products, signs = np.zeros(self.shape[0]), np.zeros((self.shape[1],) * 2), self.signs
        for features in _gathered(chunks, len(products) // 4):
            if signs is not None:
                sums += np.einsum("ij,ij->j", features, features) @ signs
                continue
            if len(sums):
                sums += features.sum(axis=0)
            if len(products):
                products += features.T @ features
        return Answer(sums, products)


def _gathered(chunks: Iterable[Floats], fewest: int) -> Iterator[Floats]:
    """Join chunks until they have so many rows, since adding to a large Gram costs as much as a few hundred rows."""
    waiting: list[Floats] = []
    for chunk in chunks:
        waiting.append(chunk)
        if sum(map(len, waiting)) >= fewest:
            yield np.vstack(waiting) if len(waiting) > 1 else chunk
            waiting = []
    if waiting:
        yield np.vstack(waiting)


def add_by_cluster(totals: Floats, units: Units, chunks: Iterable[Floats]) -> None:
    done = 0
    for chunk in chunks:
        np.add.at(totals, units.cluster[done : done + len(chunk)], chunk)
        done += len(chunk)


def binary_size(sizes: Floats) -> Floats:
    """Return a power of two near each size. The steps avoid round numbers, so that all machines choose alike."""
    return np.ldexp(1.0, np.frexp(np.where(sizes > 0, sizes, 1) * 0.6180339887)[1])
