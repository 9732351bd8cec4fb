"""A node's part of the variables that multiply columns of different nodes, such as `a:b`.

About its factors' pooled means, ab = āb̄ + ā(b − b̄) + b̄(a − ā) + (a − ā)(b − b̄). Holders have shares of the first
three terms from the start. Only the last takes a product, and its size does not depend on how far the means are from 0.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fedsem_estimation.arrays import Floats
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.power_sums import PowerSums
from fedsem_estimation.statistics.rows.blocks import HeldRows
from fedsem_estimation.statistics.rows.people import OwnTerms, People
from fedsem_estimation.statistics.rows.products import CentredProducts
from fedsem_estimation.statistics.rows.totals import power_sums
from fedsem_estimation.statistics.units import Units
from fedsem_protocol.wire.messages import Scaling
from fedsem_protocol.wire.roster import Holders, Roster


class CrossTerm(NamedTuple):
    """Three readings of some units, in which one variable has these values and everything else is 0."""

    left: Units
    right: Units
    one: Units


@dataclass(frozen=True, repr=False)
class SplitProducts:
    node: str
    roster: Roster
    held: HeldRows
    holders: Sequence[Holders]
    """The holders of each part of the people."""

    def totals(self) -> list[PowerSums]:
        """Total each side of each product, over the rows that have the product."""
        totals = {name: [PowerSums()] * len(sides) for name, sides in self.roster.products.items()}
        for part, people in self._blocks():
            for name in totals.keys() & people.variables:
                sides = self._sides(part, people, name)
                chunks = (self._read(people, name, sides, place) for place in slices(len(people.rows)))
                sums = power_sums([name] * len(sides), CentredProducts(len(sides), chunks), dither=True)
                for index, (side, total) in enumerate(zip(sides, sums, strict=True)):
                    totals[name][index] += side.bound(total) if side else PowerSums()
        return [total for sides in totals.values() for total in sides]

    def completed(self, part: int, people: People, units: Units, scaling: Scaling) -> tuple[Units, list[CrossTerm]]:
        """Give the units this holder's share of each product's linear part, and return the cross terms too."""
        split, crossed = self.roster.split_sums(self.holders[part]), []
        linear: dict[int, Callable[[slice], Floats]] = {}
        for name in (name for name in self.roster.products if name in split):
            position, (mean, spread) = self.roster.needs.variables.index(name), scaling.sides[name]
            sides, scale = self._sides(part, people, name), scaling.scale[position]
            combined = partial(self._combined, people, name, sides, mean)
            slopes = np.append(1, mean[1:].reshape(-1, 2)[:, ::-1])
            offset = (mean[0] + mean[1::2] @ mean[2::2] - scaling.centre[position]) * (
                self.node == next(iter(split[name]))
            )
            if name in people.variables:
                linear[people.variables.index(name)] = partial(combined, slopes / scale, offset / scale)
            for left in range(1, len(sides), 2):
                of_left, of_right = np.eye(len(sides))[left : left + 2]
                reads = (
                    partial(combined, of_left * spread[left + 1] / scale, 0),
                    partial(combined, of_right / (spread[left + 1] or 1), 0),
                    lambda place: np.ones((place.stop - place.start, 1)),
                )
                crossed.append(CrossTerm(*(_alone(units, position, read) for read in reads)))

        def read(place: slice) -> Floats:
            values = units.read(place)
            for column, own in linear.items():
                values[:, [column]] = own(place)
            return values

        return replace(units, read=read), crossed

    def _blocks(self) -> Iterator[tuple[int, People]]:
        return ((block.part, block.members) for block in self.held.blocks if isinstance(block.members, People))

    def _sides(self, part: int, people: People, name: str) -> list[OwnTerms | None]:
        """This holder's terms of each side."""
        if name in people.variables and name not in people.terms:
            return [OwnTerms(side, 1, is_first=True) for side in self.roster.products[name]]
        return [
            OwnTerms(terms[self.node], len(terms), self.node == next(iter(terms))) if self.node in terms else None
            for terms in self.roster.split_sides(self.holders[part], name)
        ]

    def _read(self, people: People, name: str, sides: Sequence[OwnTerms | None], place: slice) -> Floats:
        """Rows by sides, with NaN where the product is missing or not this holder's to supply."""
        values = np.zeros((place.stop - place.start, len(sides)))
        if name in people.variables:
            table, own = self.held.table, [index for index, side in enumerate(sides) if side]
            values[:, own] = table.compute([side.expression for side in sides if side], people.rows[place])
            values += 0 * replace(people, variables=(name,)).read(table, self.held.needs, place)
        return values

    def _combined(
        self,
        people: People,
        name: str,
        sides: Sequence[OwnTerms | None],
        mean: Floats,
        slopes: Floats,
        offset: float,
        place: slice,
    ) -> Floats:
        """One column: this holder's share of a linear function of the sides' deviations from their means."""
        own_mean = mean * [bool(side and side.is_first) for side in sides]
        return np.nan_to_num((self._read(people, name, sides, place) - own_mean) @ slopes[:, None] + offset)


def _alone(units: Units, position: int, read: Callable[[slice], Floats]) -> Units:
    nothing = np.broadcast_to(0.0, len(units.constant))
    weight = None if units.weight is None else nothing
    return replace(units, held=np.array([position]), read=read, constant=nothing, weight=weight)
