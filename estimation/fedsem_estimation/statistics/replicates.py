"""The bootstrap's query: the products of (1, x) over the rows as each draw resamples them.

A draw takes each row, or each cluster, a Poisson number of times with mean 1. Those numbers are independent, so
holders need not tell each other how many rows they have.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator

import numpy as np

from fedsem_estimation.arrays import Bools, Floats
from fedsem_estimation.statistics.factors import Term
from fedsem_estimation.statistics.higher_moments import entry_products
from fedsem_estimation.statistics.higher_query import CHUNK_ROWS, FeatureQuery
from fedsem_estimation.statistics.needs import Resampling
from fedsem_estimation.statistics.patterns import Bits
from fedsem_estimation.statistics.queries import Answer
from fedsem_estimation.statistics.units import Units

BLOCK = 100
"""One hash of a unit's token gives its multiplicities in this many draws."""

_CUMULATIVE = np.cumsum([math.exp(-1) / math.factorial(times) for times in range(12)])
_POISSON = np.searchsorted(_CUMULATIVE, (np.arange(2**16) + 0.5) / 2**16).astype(np.uint8)
"""The multiplicity for each value of 16 random bits."""


class Replicates(FeatureQuery, frozen=True, kw_only=True, tag="Replicates"):
    """For one stratum and each of some draws, the upper triangle of the products over the observed variables."""

    observed: Bools
    seed: int
    first: int
    draws: int
    mean_weight: float | None = None
    """With sampling weights, the products are weighted too."""

    @property
    def width(self) -> int:
        return math.comb(int(self.observed.sum()) + 2, 2)

    @property
    def degree(self) -> int:
        return 2 if self.mean_weight is None else 3

    @property
    def shape(self) -> tuple[int, int]:
        return self.draws * self.width, 0

    def is_among(self, declared: Resampling | None) -> bool:
        return declared is not None and self.seed == declared.seed and 0 <= self.first <= declared.draws - self.draws

    def terms(self, units: Units) -> Iterator[list[Term]]:
        units = units.only(self.observed, 1)
        for chunk in units.chunks("all", CHUNK_ROWS):
            factors = entry_products(units, chunk, np.flatnonzero(self.observed))
            if self.mean_weight is not None:
                assert units.weight is not None
                factors = (units.weight[chunk.place, None] / self.mean_weight, *factors)
            yield [factors]

    def multiplicities(self, units: Units, place: slice) -> Bits:
        """Draws by some of the stratum's rows: how often the draw has the row. All holders get the same."""
        tokens, skipped = units.only(self.observed, 1).tokens, self.first % BLOCK
        assert tokens is not None
        blocks = range(self.first // BLOCK, -(-(self.first + self.draws) // BLOCK))
        labels = [f"{self.seed} {block}".encode() for block in blocks]
        names = [token.tobytes() for token in tokens[place]]
        bits = b"".join([hashlib.shake_128(name + label).digest(2 * BLOCK) for name in names for label in labels])
        return _POISSON[np.frombuffer(bits, "<u2").reshape(len(names), -1)[:, skipped : skipped + self.draws]].T

    def evaluate(self, units: Units, clusters: Units | None = None) -> Answer:
        sums, done = np.zeros((self.draws, self.width)), 0
        for features in self.features(units):
            sums += self.multiplicities(units, slice(done, done + len(features))).astype(float) @ features
            done += len(features)
        return Answer(sums.ravel(), np.zeros((0, 0)))

    def products(self, answer: Answer) -> Floats:
        """Arrange the answer as one symmetric matrix for each draw."""
        order = int(self.observed.sum()) + 1
        matrices, (left, right) = np.empty((self.draws, order, order)), np.triu_indices(order)
        matrices[:, left, right] = matrices[:, right, left] = answer.sums.reshape(self.draws, -1)
        return matrices


def purpose_of(queries: Iterable[object]) -> str | None:
    """Say which draws these queries are for, if any, to show as progress."""
    draws = (each for each in queries if isinstance(each, Replicates))
    return next((f"bootstrap draws {each.first + 1:,} to {each.first + each.draws:,}" for each in draws), None)
