"""Which columns could be combined with a release's own, and over which rows.

Sums of two columns can be subtracted only over the same units. A large stratum is given every column all the same, but
in a small one so many would give ordinary rows a high hat value.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import compress

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_node.disclosure.cohort import Stratum
from fedsem_node.disclosure.columns import ScreenedColumn, distinct
from fedsem_node.disclosure.proposal import Proposal

_ROOMY = 3
"""With this many units for each column, ordinary rows have no high hat value."""
_LEAST = 1.5
"""With fewer than this many, they have the highest."""


class Companions:
    def __init__(self, proposal: Proposal) -> None:
        self._proposal = proposal
        self._known: dict[bytes, list[ScreenedColumn]] = {}

    def __iter__(self) -> Iterator[tuple[Stratum, list[ScreenedColumn]]]:
        """Yield each stratum with its own and further columns, and then the earlier sets that hold small ones."""
        proposal, cramped = self._proposal, dict[Stratum, set[ScreenedColumn]]()
        for stratum in (each for each in proposal.sound if each.columns):
            columns = distinct([*stratum.with_parts, *proposal.earlier_columns])
            if len(stratum.rows) < _ROOMY * len(columns) and stratum in proposal.entries:
                columns = distinct([*stratum.columns, *self._released_over(proposal.entries[stratum].set)])
                cramped[stratum] = set(columns)
            yield stratum, columns
        if cramped and proposal.earlier_columns:
            yield from self._wholes(cramped)

    def _wholes(self, given: dict[Stratum, set[ScreenedColumn]]) -> Iterator[tuple[Stratum, list[ScreenedColumn]]]:
        """A stratum and others, of this release or not, may add up to an earlier set. Those have rows that it lacks."""
        proposal, family, tried = self._proposal, self._proposal.family, set[frozenset[object]]()
        numbers, sizes = [proposal.entries[each].set for each in given], family.overlaps.diagonal()
        earlier = np.union1d(np.flatnonzero(self._in_release.any(axis=0)), [each.whole for each in proposal.earlier])
        earlier = earlier[sizes[earlier].argsort()]
        inside = _is_inside(family.overlaps[:, numbers][earlier], sizes[numbers])
        for place in np.flatnonzero(inside.any(axis=1)).tolist():
            further = self._released_over(earlier[place])
            parts = [each for each in compress(given, inside[place]) if not given[each].issuperset(further)]
            if parts and (key := frozenset([*parts, *further])) not in tried:
                tried.add(key)
                own = tuple(each for each in parts[0].columns if all(each in part.columns for part in parts))
                rows = np.flatnonzero(family.sets[earlier[place]].contains(proposal.numbers))
                if own and len(rows) >= _LEAST * len(columns := distinct([*own, *further])):
                    yield parts[0].over(rows, own), columns

    def _released_over(self, number: int) -> list[ScreenedColumn]:
        """Give the columns that have left over a set much like this one, or over smaller ones that half fill it."""
        proposal = self._proposal
        if not proposal.earlier_columns:
            return []
        overlaps, sizes = proposal.family.overlaps[number], proposal.family.overlaps.diagonal()
        size = sizes[number]
        covered = np.where(_is_alike(overlaps, size, sizes), size, overlaps * _is_inside(overlaps, sizes))
        names, has = self._inputs
        inputs = set(compress(names, 2 * (has @ covered) >= size))
        is_near = self._in_release @ (covered > 0)
        if (key := is_near.tobytes()) not in self._known:
            self._known[key] = proposal.columns_of(list(compress(proposal.earlier, is_near)))
        return [each for each in self._known[key] if each.inputs <= inputs]

    @cached_property
    def _in_release(self) -> Bools:
        """Earlier releases by sets."""
        found = np.zeros((len(self._proposal.earlier), len(self._proposal.family.sets)), bool)
        for flags, release in zip(found, self._proposal.earlier, strict=True):
            flags[[entry.set for entry in release.entries]] = True
        return found

    @cached_property
    def _inputs(self) -> tuple[list[str], Floats]:
        """The offered columns that have left, and a matrix of those by the sets that they left over."""
        earlier = self._proposal.earlier
        names = sorted(set[str]().union(*(each.inputs | each.labels for each in earlier)))
        places, has = {name: at for at, name in enumerate(names)}, np.zeros((len(names), self._in_release.shape[1]))
        for release in earlier:
            for entry in release.entries:
                has[[places[name] for name in entry.inputs | release.labels], entry.set] = 1
        return names, has


def _is_alike(overlaps: Ints, sizes: Ints, others: Ints) -> Bools:
    """Two sets are alike if they have at least half of their union in common."""
    return np.greater_equal(3 * overlaps, sizes + others)


def _is_inside(overlaps: Ints, sizes: Ints) -> Bools:
    return np.greater_equal(10 * overlaps, 9 * sizes)
