"""The interface by which the holders of split units multiply out their additive shares. It has two providers."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedsem_estimation.arrays import Ints
from fedsem_estimation.statistics.factors import NOTHING
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.residues import Residues
from fedsem_protocol.aggregation.shared_columns import SharedColumns, added, among, product_holders

T = TypeVar("T", bound=np.generic)
Supports = Mapping[str, Ints]
"""For each holder of a segment, the columns of Z in which its share can be nonzero."""


class Multiplier(Protocol):
    """One holder's side. All holders of a segment make the same calls in the same order."""

    def batch_rows(self, width: int) -> int:
        """Say how many rows of so many columns are best multiplied at once."""
        ...

    def products(self, columns: SharedColumns, left: Ints, right: Ints) -> Residues:
        """Return this holder's shares of new columns, of which column c is Σ `left`[c, d] × `right`[c, d] over d.

        Those are picks from `columns`, whose shares need not be reduced. A holder gets a share only where it is among
        the `result_holders`.
        """
        ...

    def gram(self, blocks: Iterable[Residues], primes: int, width: int, supports: Supports) -> Residues:
        """Take shares of the rows of Z, in this holder's columns, and return a share of ZᵀZ's upper triangle."""
        ...

    def finish(self) -> None:
        """End the calls for one query."""
        ...


def multiply_out(multiplier: Multiplier, columns: SharedColumns, left: Ints, right: Ints) -> SharedColumns:
    """Do as `Multiplier.products`, but ask it only for products across holders, and give it only their columns."""
    holders, parts = product_holders(columns.holders, left, right), []
    is_across = holders.sum(axis=0) > 1
    if (alone := holders & ~is_across).any() or not is_across.any():
        is_own = alone[columns.place].any(axis=1)
        own_left, own_right = (
            columns.among_own(np.where(is_across, NOTHING, picks))[is_own] for picks in (left, right)
        )
        own = residues.zeros(len(columns.own), len(own_left), columns.rows)
        residues.add_products(own, (columns.own, own_left, columns.own, own_right))
        parts.append(replace(columns, own=residues.reduced(own, own), holders=alone.any(axis=2)))
    if is_across.any():
        is_needed = np.isin(np.arange(columns.count), [left[is_across], right[is_across]])
        left, right = (
            among(is_needed, np.where(is_across, picks, NOTHING))[is_across.any(axis=1)] for picks in (left, right)
        )
        own = multiplier.products(columns.take(np.flatnonzero(is_needed)), left, right)
        parts.append(replace(columns, own=own, holders=(holders & is_across).any(axis=2)))
    return added(parts)


def in_rows_of(step: int, blocks: Iterable[NDArray[T]]) -> Iterator[NDArray[T]]:
    """Cut and join blocks, so that all but the last have `step` rows."""
    waiting: list[NDArray[T]] = []
    room = step
    for block in blocks:
        while block.shape[1] >= room:
            joined, waiting = _joined([*waiting, block[:, :room]]), []
            block, room = block[:, room:], step
            yield joined
        waiting += [block] * bool(block.shape[1])
        room -= block.shape[1]
    if room < step:
        yield _joined(waiting)


def _joined(blocks: list[NDArray[T]]) -> NDArray[T]:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)
