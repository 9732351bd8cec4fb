"""Columns that are each the sum of some holders' shares. The other holders keep and send nothing of them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.factors import NOTHING
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.residues import Residues


@dataclass(frozen=True, repr=False)
class SharedColumns:
    own: Residues
    """This holder's shares, as primes by its own columns by rows. A factor's are not reduced until they are sent."""
    holders: Bools
    """Sharers by columns: who has a share. This is public."""
    place: int
    """This holder's place among the sharers."""

    @classmethod
    def everyones(cls, own: Residues, sharers: int, place: int) -> "SharedColumns":
        return cls(own, np.ones((sharers, own.shape[1]), bool), place)

    @property
    def count(self) -> int:
        return self.holders.shape[1]

    @property
    def rows(self) -> int:
        return self.own.shape[2]

    @property
    def is_own(self) -> Bools:
        return self.holders[self.place, :]

    def among_own(self, picks: Ints) -> Ints:
        """Renumber picks from all the columns as picks from this holder's."""
        return among(self.is_own, picks)

    def take(self, picks: Ints) -> "SharedColumns":
        if np.array_equal(picks, np.arange(self.count)):
            return self
        places = self.among_own(picks)
        own = _rearranged(lambda each: each.take(places[places != NOTHING], axis=1), self.own)
        return replace(self, own=own, holders=holders_of(self.holders, picks))

    def beside(self, other: "SharedColumns") -> "SharedColumns":
        own = _rearranged(lambda *both: np.concatenate(both, axis=1), self.own, other.own)
        return replace(self, own=own, holders=np.hstack([self.holders, other.holders]))

    def mixed(self, matrix: Ints) -> "SharedColumns":
        """Multiply by a public matrix."""
        holders = self.holders @ (matrix != 0)
        own = residues.of_integers(matrix[self.is_own][:, holders[self.place]].T, len(self.own))
        return replace(self, own=residues.matmul(own, self.own), holders=holders)

    def dense(self) -> Residues:
        """Return this holder's shares of all the columns, as primes by rows by columns."""
        shares = residues.zeros(len(self.own), self.count, self.rows)
        shares[:, where(self.is_own)] = self.own
        return residues.reduced(shares, shares).mT


def added(parts: Iterable[SharedColumns]) -> SharedColumns:
    """Add up reduced shares, or whole numbers that stand for them. The sum is reduced."""
    parts = list(parts)
    first, holders = parts[0], np.logical_or.reduce([part.holders for part in parts])
    is_own, held = holders[first.place], [part for part in parts if part.is_own.any()]
    if len(held) == 1 and not residues.is_for_all_primes(held[0].own):
        return replace(held[0], holders=holders)
    own = residues.zeros(len(first.own), int(is_own.sum()), first.rows)
    for part in held:
        for band, columns in in_bands(part.is_own[is_own], len(own) * first.rows):
            own[:, columns] += part.own[:, band]
    return replace(first, own=residues.reduced(own, own), holders=holders)


def _rearranged(rearrange: Callable[..., Ints], *shares: Ints) -> Ints:
    """Whole numbers that stand for their residues are moved once, and not for each prime."""
    if all(map(residues.is_for_all_primes, shares)):
        return residues.for_all_primes(rearrange(*(each[:1] for each in shares))[0], len(shares[0]))
    return rearrange(*shares)


def holders_of(holders: Bools, picks: Ints) -> Bools:
    """Say who has a share of each pick. The sharers are the first axis."""
    return np.column_stack([holders, np.zeros(len(holders), bool)])[:, picks]


def product_holders(holders: Bools, left: Ints, right: Ints) -> Bools:
    """Say who has a share of each product of two picks. If nobody has one of them, the product is 0."""
    of_left, of_right = holders_of(holders, left), holders_of(holders, right)
    return np.logical_and(of_left | of_right, of_left.any(axis=0) & of_right.any(axis=0))


def result_holders(holders: Bools, left: Ints, right: Ints) -> Bools:
    """Say who has a share of each sum of products."""
    return np.asarray(product_holders(holders, left, right).any(axis=2))


def among(is_kept: Bools, picks: Ints) -> Ints:
    """Renumber picks for an array that has only some of the columns."""
    return np.append(np.where(is_kept, is_kept.cumsum() - 1, NOTHING), NOTHING)[picks]


def where(flags: Bools) -> Ints | slice:
    return residues.as_slice(np.flatnonzero(flags))


def in_bands(flags: Bools, values: int) -> Iterator[tuple[slice, Ints | slice]]:
    """Cut the flagged columns, of so many values each, into bands. Give each one's place among them, and among all."""
    places = np.flatnonzero(flags)
    return ((band, residues.as_slice(places[band])) for band in residues.bands(len(places), values))
