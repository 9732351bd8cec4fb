"""The fixed point in which a query's features are multiplied, and its answer as a term of a secure sum.

Nothing is ever truncated. A product has the fraction bits of both its factors, and enough primes hold them all.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsem_base.errors import UnsupportedError
from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.higher_query import USUAL_CONDITIONING, FeatureQuery, binary_size
from fedsem_estimation.statistics.queries import Answer
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.fixed_point import bad_sum
from fedsem_protocol.aggregation.residues import PRIME_BITS, PRIMES, Residues
from fedsem_protocol.crypto.keys import Stream, fresh_secret

_PRECISION = 28
"""Rounding leaves an error of about 2 to minus this in a mean over rows. Collinear features get more."""
_FEWEST_BITS, _MOST_BITS = 20, 38
"""A value is rounded to this many fraction bits. With fewer, the rounding would add too much to its square."""
_MIXING_BITS = 8
"""The mixing keeps this many bits beyond the precision, since its columns may nearly cancel."""
_GUARD_BITS, _CHECK_BITS = 14, 4
"""The guard leaves room for factors above order one. Its top bits let a sum that has gone wrong be told apart."""
_DITHER_BITS = 46
_LEAST_DITHERED = 2.0**-14
"""A term is dithered as if each row had added at least this much to it."""


@dataclass(frozen=True, repr=False)
class FeatureScale:
    """Every role derives this alike, from public values and by exact operations alone."""

    query: FeatureQuery
    rows: int
    """All groups have this many together."""
    has_products: bool = False
    """Whether a variable is itself a product across nodes, which doubles every factor's fraction bits."""
    slack_bits: int = 0
    """The features' squares may average 2 to this power."""
    fewest_rows: int = 1
    """At least this many of the group's rows have each variable, and their rounding errors average out."""

    @cached_property
    def primes(self) -> int:
        count = -(-(self._headroom + 2 * self._roundings * self._fewest_bits) // PRIME_BITS)
        if count > len(PRIMES):
            raise UnsupportedError("round-too-large", "A query multiplies too many factors to be answered exactly.")
        return count

    @cached_property
    def bits(self) -> int:
        """The fraction bits of each value that is rounded."""
        return min((self.primes * PRIME_BITS - self._headroom) // (2 * self._roundings), _MOST_BITS)

    @property
    def factor_bits(self) -> int:
        return self.bits * (1 + self.has_products)

    @property
    def term_bits(self) -> int:
        return self.bits * self._roundings

    @property
    def mixing(self) -> Ints | None:
        return self._mixing[0]

    @property
    def size(self) -> tuple[int, int]:
        return self.primes, self.query.numbers

    @property
    def feature_steps(self) -> Floats:
        """What 1 stands for in each feature of the products."""
        return np.ldexp(self._unit(self.query.shape[1]), -self.term_bits)

    def whole(self, answer: Answer) -> Residues:
        """Make a holder's term from the answer over its unsplit units.

        Dither fills every bit below the 46th. Otherwise the low bits of a sum would show its terms' rounding errors,
        and those of a small term would show whole below a large one's.
        """
        flat = np.concatenate([answer.sums, answer.products[self._upper]]) / self._steps
        least = _LEAST_DITHERED * self.rows
        root = np.sqrt(np.abs(answer.products.diagonal()) + least * self._unit(len(answer.products)) ** 2)
        of_sums = root * math.sqrt(self.rows) if len(root) == len(answer.sums) else np.abs(answer.sums)
        sizes = np.concatenate([of_sums, np.outer(root, root)[self._upper]]) / self._steps
        least *= 2.0 ** (self.term_bits * (1 + (self.query.signs is not None)))
        bits = (np.frexp(np.maximum(sizes, least))[1] - _DITHER_BITS).clip(0)
        dither = residues.noise(Stream(fresh_secret()), bits, self.primes)
        return residues.reduced(residues.of_floats(flat, self.primes) + dither)

    def read(self, total: Residues) -> Answer:
        values, (length, order) = residues.to_floats(total), self.query.shape
        if np.abs(values).max(initial=0) > 2.0 ** (self.primes * PRIME_BITS - _CHECK_BITS):
            raise bad_sum()
        values *= self._steps
        products = np.zeros((order, order))
        products[self._upper] = products.T[self._upper] = values[length:]
        return Answer(values[:length], products)

    @property
    def _roundings(self) -> int:
        return self.query.degree * (1 + self.has_products)

    @cached_property
    def _precision(self) -> int:
        return _PRECISION + bits_above(self.query.conditioning / USUAL_CONDITIONING)

    @property
    def _fewest_bits(self) -> int:
        averaged = min(max(self.fewest_rows, 1).bit_length() // 2, _PRECISION - _FEWEST_BITS)
        return min(self._precision - averaged, _MOST_BITS)

    @cached_property
    def _headroom(self) -> int:
        """A sum of d-fold products of squares is at most the rows to the power d, if each square averages 1."""
        mixed = 0 if self.mixing is None else int(np.abs(self.mixing).sum(axis=0).max(initial=0)).bit_length()
        added = 0 if self.query.signs is None else self.query.width.bit_length()
        power = max(self.query.degree, 2 if self.has_products else 1)
        return power * self.rows.bit_length() + 2 * mixed + added + self.slack_bits + _GUARD_BITS

    @cached_property
    def _upper(self) -> tuple[Ints, ...]:
        return np.triu_indices(self.query.shape[1])

    @cached_property
    def _mixing(self) -> tuple[Ints | None, Floats]:
        """The query's sizes and mixing in as few bits as keep them, and the unit that this leaves each feature."""
        query = self.query
        sizes = np.ones(query.columns) if query.sizes is None else query.sizes
        if query.mixing is None and (query.signs is None or (sizes == sizes[:1]).all()):
            return None, sizes
        matrix = np.diag(sizes) if query.mixing is None else sizes[:, None] * query.mixing
        largest = np.abs(matrix).max(axis=0 if query.signs is None else None, initial=0)
        unit = np.ldexp(np.ones(query.width), np.frexp(largest)[1] - min(self._precision, _MOST_BITS) - _MIXING_BITS)
        whole = np.rint(matrix / unit).astype(np.int64)
        common = int(np.bitwise_or.reduce(whole, axis=None)) or 1
        return whole // (common & -common), unit * (common & -common)

    def _unit(self, count: int) -> Floats:
        return np.resize(self._mixing[1] if self.query.width else 1.0, count)

    @cached_property
    def _steps(self) -> Floats:
        """What 1 stands for in each entry of a term."""
        length, order = self.query.shape
        of_sums, of_features = (np.ldexp(self._unit(count), -self.term_bits) for count in (length, order))
        if self.query.signs is not None:
            return of_sums**2
        return np.concatenate([of_sums, np.outer(of_features, of_features)[self._upper]])


def bits_above(ratio: float) -> int:
    """Return about how many bits a ratio lies above 1."""
    return max(int(np.log2(binary_size(np.array(ratio)))), 0)
