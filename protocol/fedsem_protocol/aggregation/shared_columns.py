"""Columns that are each the sum of some holders' shares. The other holders keep and send nothing of them."""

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
        own = self.among_own(picks)
        return replace(self, own=self.own.take(own[own != NOTHING], axis=1), holders=holders_of(self.holders, picks))

    def beside(self, other: "SharedColumns") -> "SharedColumns":
        own = np.concatenate([self.own, other.own], axis=1)
        return replace(self, own=own, holders=np.hstack([self.holders, other.holders]))

    def plus(self, other: "SharedColumns") -> "SharedColumns":
        holders = self.holders | other.holders
        is_own = holders[self.place]
        if not other.is_own.any():
            return replace(self, holders=holders)
        own = residues.zeros(len(self.own), int(is_own.sum()), self.rows)
        own[:, where(self.is_own[is_own])] = self.own
        own[:, where(other.is_own[is_own])] += other.own
        return replace(self, own=residues.reduced(own, own), holders=holders)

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
