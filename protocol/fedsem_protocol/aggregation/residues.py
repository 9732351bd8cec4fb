"""Whole numbers too long for a word, as their residues modulo the first few of some 44-bit primes.

An array has one entry of its first axis for each prime. Unless it says otherwise, every function returns residues from
0 to the prime less 1, since any other form would show how a value came about.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import starmap
from typing import cast

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_protocol.crypto.keys import Stream

Residues = Ints

PRIME_BITS = 44
_STEPS = (1, 37, 81, 111, 130, 135, 159, 162, 166, 196, 205, 207, 231, 232)
PRIMES = tuple(2**PRIME_BITS - step * 2**14 + 1 for step in _STEPS)
"""Each is 1 modulo 2¹⁴, so that BFV can pack 8,192 of its residues into one ciphertext."""

_PRIMES = np.array(PRIMES)
_HALF_BITS = PRIME_BITS // 2
EXACT_SUM = 2 ** (53 - PRIME_BITS)
"""A sum of this many products of two halves of residues is exact in floating point."""
_LONGEST_SUM = 2**17
"""A word holds a few sums of this many residues, or of as many products of their halves."""
_CACHED_VALUES = 2**16
"""Masks are drawn in bands of this size, so it is part of the protocol."""


def zeros(primes: int, *shape: int) -> Residues:
    return np.zeros((primes, *shape), np.int64)


def bands(columns: int, values: int) -> Iterator[slice]:
    """Cut columns of so many values each into bands that fit in a processor's cache."""
    return slices(columns, max(_CACHED_VALUES // max(values, 1), 1))


def reduced(values: Ints, out: Ints | None = None) -> Residues:
    """`out` may be the values themselves."""
    out = np.empty(values.shape, np.int64) if out is None else out
    for index, prime in enumerate(PRIMES[: len(values)]):
        for band in bands(values.shape[1], math.prod(values.shape[2:])) if values.ndim > 1 else [...]:
            _remainders(values[index, band], prime, out[index, band])
    return out


def of_integers(values: Ints, primes: int) -> Residues:
    return reduced(for_all_primes(values, primes))


def for_all_primes(values: Ints, primes: int) -> Ints:
    """Let whole numbers stand for their residues, without a copy. They are not reduced."""
    return np.broadcast_to(values, (primes, *values.shape))


def is_for_all_primes(values: Ints) -> bool:
    return not values.strides[0]


def of_floats(values: Floats, primes: int) -> Residues:
    """Take the nearest whole numbers, however large."""
    shift = (np.frexp(values)[1] - 53).clip(0)
    with np.errstate(invalid="raise"):
        leading = np.rint(np.ldexp(values, -shift)).astype(np.int64)
    return multiply(of_integers(leading, primes), _powers_of_two()[:primes, shift])


def to_floats(values: Residues) -> Floats:
    """Return the numbers nearest 0 that have these residues, through their digits in the primes' mixed radix."""
    digits = []
    for place, prime in enumerate(PRIMES[: len(values)]):
        digits.append(digit := values[place] - prime * (values[place] > prime // 2))
        inverses = np.array([pow(prime, -1, other) if other != prime else 0 for other in PRIMES[: len(values)]])
        values = multiply(reduced(values - digit), inverses.reshape(_primes(values).shape))
    number = np.zeros(values.shape[1:])
    for digit, prime in reversed(list(zip(digits, PRIMES, strict=False))):
        number = number * prime + digit
    return number


def uniform(stream: Stream, primes: int, *shape: int) -> Residues:
    words = stream.words(primes, math.prod(shape))
    values = np.right_shift(words, 64 - PRIME_BITS, out=words).view(np.int64)
    for row, prime in zip(values, PRIMES, strict=False):
        while row.max(initial=0) >= prime:
            row[row.argmax()] = stream.words(1)[0] >> 64 - PRIME_BITS
    return values.reshape(primes, *shape)


def noise(stream: Stream, bits: Ints, primes: int) -> Residues:
    """Draw whole numbers that are uniform over a range of 2 ** `bits` about 0."""
    drawn = -_powers_of_two()[:primes, bits - 1] * (bits > 0)
    for low in range(0, int(bits.max(initial=0)), 48):
        digit = stream.words(*bits.shape).view(np.int64) & (1 << (bits - low).clip(0, 48).astype(np.int64)) - 1
        drawn += shifted(of_integers(digit, primes), low)
    return reduced(drawn)


def multiply(left: Residues, right: Residues) -> Residues:
    rough = np.multiply(left, right, dtype=float)
    low = _nearly_reduced(left * right, rough, _primes(rough))
    return reduced(low, low)


def add_products(sums: Ints, *terms: tuple[Residues, Ints, Residues, Ints]) -> Ints:
    """Add products of columns to `sums`, in place, without reducing them. All arrays are primes by columns by rows.

    A term has two arrays, each followed by its picks. Column c gains the product of the two columns that picks [c, d]
    name, for every d. A negative pick is 0.
    """
    for left, left_picks, right, right_picks in terms:
        is_used = (left_picks >= 0) & (right_picks >= 0)
        wanted = np.flatnonzero(is_used.any(axis=1))
        for place in bands(len(wanted), sums.shape[2]):
            some = wanted[place]
            depths = np.flatnonzero(is_used[some].any(axis=0))
            picks = [(left_picks[some, each], right_picks[some, each], ~is_used[some, each]) for each in depths]
            for index, prime in enumerate(PRIMES[: len(sums)]):
                sums[index, as_slice(some)] += _sum_of_products(left[index], right[index], picks, prime)
    return sums


def _sum_of_products(left: Ints, right: Ints, picks: Iterable[tuple[Ints, Ints, Bools]], prime: int) -> Ints:
    def products(of_left: Ints, of_right: Ints, is_idle: Bools) -> tuple[Ints, Floats]:
        one, other = left[of_left], right[of_right]
        one[is_idle] = 0
        rough = np.multiply(one, other, dtype=float)
        return np.multiply(one, other, out=one), rough

    each = starmap(products, picks)
    low, rough = next(each)
    for its_low, its_rough in each:
        low += its_low
        rough += its_rough
    return _nearly_reduced(low, rough, prime)


def as_slice(places: Ints) -> Ints | slice:
    """Ascending places that lie together can be indexed without a copy."""
    return slice(places[0], places[-1] + 1) if len(places) and places[-1] - places[0] < len(places) else places


def shifted(values: Ints, bits: int) -> Residues:
    """Multiply by 2 ** `bits`. The values need not be reduced."""
    if bits < 62 and max(values.max(initial=0), -values.min(initial=0)) < 2 ** (62 - bits):
        return reduced(whole := np.left_shift(values, bits, order="C"), whole)
    return multiply(values, _powers_of_two()[: len(values), bits].reshape(_primes(values).shape))


def halved(values: Ints) -> Residues:
    return reduced((values + (values & 1) * _primes(values)) >> 1)


def total(values: Residues, axis: int) -> Residues:
    parts = np.split(values, range(_LONGEST_SUM, values.shape[axis], _LONGEST_SUM), axis)
    return reduced(np.sum([reduced(part.sum(axis)) for part in parts], axis=0))


def matmul(left: Residues, right: Residues | Ints) -> Residues:
    """Multiply matrices exactly. `right` may be one matrix of whole numbers."""
    right = of_integers(right, len(left)) if right.ndim == 2 else right
    found = np.empty((len(left), left.shape[1], right.shape[2]), np.int64)
    for one, other, prime, out in zip(left, right, PRIMES, found, strict=False):
        total = _ProductSum(prime, out.shape)
        total.add(one, other)
        total.read(out)
    return found


def sum_of_matmuls(pairs: Iterable[tuple[Residues, Residues | None]]) -> Residues | None:
    """Add up products, if there are any. A right side of None is the left's transpose, which takes half the time."""
    totals: list[_ProductSum] = []
    for left, right in pairs:
        shape = left.shape[1], left.shape[1] if right is None else right.shape[2]
        totals = totals or [_ProductSum(prime, shape) for prime in PRIMES[: len(left)]]
        for index, total in enumerate(totals):
            total.add(left[index], None if right is None else right[index])
    if not totals:
        return None
    found = np.empty((len(totals), *shape), np.int64)
    for out in found:
        totals.pop(0).read(out)
    return found


def gram(rows: Residues) -> Residues:
    return cast(Residues, sum_of_matmuls([(rows.mT, None)]))


def upper_triangle(matrices: Residues) -> Residues:
    """List the entries row by row."""
    return matrices.reshape(len(matrices), -1).compress(np.tri(matrices.shape[1], dtype=bool).T.ravel(), axis=1)


class _ProductSum:
    """A sum of products of matrices, modulo one prime.

    Karatsuba's three products of the residues' halves go through floating-point BLAS, and are added up apart.
    """

    def __init__(self, prime: int, shape: tuple[int, ...]) -> None:
        self._prime, self._parts, self._length = prime, np.zeros((3, *shape), np.int64), 0

    def add(self, left: Ints, right: Ints | None) -> None:
        piece = np.empty(self._parts.shape[1:])
        for inner in slices(left.shape[1], EXACT_SUM):
            self._length += inner.stop - inner.start
            if self._length > _LONGEST_SUM:  # The sum so far becomes one product of low halves.
                self.read(self._parts[0])
                self._parts[1], self._parts[2], self._length = 0, self._parts[0], EXACT_SUM + 1
            rights = None if right is None else _halves(right[inner])
            for part, one in zip(self._parts, _halves(left[:, inner]), strict=True):
                np.matmul(one, one.T if rights is None else next(rights), out=piece)
                np.add(part, piece, out=part, dtype=np.int64, casting="unsafe")

    def read(self, out: Ints) -> None:
        for band in bands(*out.shape):
            low, high, differences = self._parts[:, band]
            middle = low + high - differences
            rough = (high * 2.0**_HALF_BITS + middle) * 2.0**_HALF_BITS + low
            whole = (((high << _HALF_BITS) + middle) << _HALF_BITS) + low
            _remainders(_nearly_reduced(whole, rough, self._prime), self._prime, out[band])


def _halves(values: Ints) -> Iterator[Floats]:
    """Yield the low halves, the high ones, and then their differences in place of the first."""
    yield (low := np.bitwise_and(values, 2**_HALF_BITS - 1, out=np.empty_like(values, float), casting="unsafe"))
    yield (high := np.right_shift(values, _HALF_BITS, out=np.empty_like(low), casting="unsafe"))
    yield np.subtract(high, low, out=low)


def _nearly_reduced(low: Ints, rough: Floats, primes: Ints | int) -> Ints:
    """Take a number's low 64 bits and its value in floating point, and overwrite both.

    That gives the quotient nearly, so the remainder is small and its low 64 bits are all of it.
    """
    rough *= 1 / primes
    multiple = rough.astype(np.int64)
    multiple *= primes
    return np.subtract(low, multiple, out=low)


def _remainders(values: Ints, prime: int, out: Ints) -> None:
    multiple = values // prime  # Numpy divides by a constant several times faster than it takes a remainder.
    multiple *= prime
    np.subtract(values, multiple, out=out)


def _primes(values: Ints | Floats) -> Residues:
    return _PRIMES[: len(values)].reshape(-1, *[1] * (values.ndim - 1))


@cache
def _powers_of_two() -> Residues:
    powers = np.tile([1, 2], (len(PRIMES), 1))
    while powers.shape[1] < 1024:
        powers = np.hstack([powers, multiply(powers, reduced(2 * powers[:, -1:]))])
    return powers
