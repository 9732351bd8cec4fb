"""All the sets of one cohort that sums were released over, and whom their sums and differences single out.

Regress on the sets' indicators. If a combination of them covers k units, one of those has a hat value of at least 1/k.
So where no hat value exceeds 1/m, no combination covers fewer than m units, however many sets there are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.chunks import row_numbers, slices
from fedsem_node.disclosure.narrow_combinations import ROUNDING, UndecidedError, narrow_combinations, null_space
from fedsem_node.disclosure.unit_sets import UnitSet, membership, overlaps_with, refined, weighted_overlaps

_NULL_ROOT = 1e-14
_SAMPLE = 2**14
_MOST_SEARCHED = 2**20
_ZERO = 1e-4


@dataclass(frozen=True, repr=False)
class Family:
    sets: tuple[UnitSet, ...]
    overlaps: Ints
    """How many units each two sets have in common."""
    atoms: Ints
    """This numbers each unit's atom. The units of an atom are in the same sets, and so have the same hat value."""

    def number(self, units: UnitSet) -> int:
        return self._numbers[units]

    def extended(self, partitions: Sequence[Sequence[UnitSet]]) -> "Family":
        """Add the sets that are new. Those of one partition are disjoint."""
        family = self
        for partition in partitions:
            if new := [each for each in partition if each not in family._numbers]:
                sets, old = (*family.sets, *new), len(family.sets)
                overlaps = np.zeros((len(sets), len(sets)), np.int32)
                overlaps[:old, :old] = family.overlaps
                overlaps[old:, :old] = overlaps_with(new, family.sets, len(self.atoms))
                overlaps[old:, old:] = np.diag([each.size for each in new])
                overlaps[:, old:] = overlaps[old:].T
                family = Family(sets, overlaps, refined(family.atoms, new))
        return family

    @cached_property
    def atom_sizes(self) -> Ints:
        return np.bincount(self.atoms)

    @cached_property
    def examples(self) -> Ints:
        """One unit of each atom."""
        examples = np.zeros(len(self.atom_sizes), np.int32)
        examples[self.atoms] = row_numbers(len(self.atoms))
        return examples

    @cached_property
    def _numbers(self) -> dict[UnitSet, int]:
        return {each: number for number, each in enumerate(self.sets)}


@dataclass(frozen=True, repr=False)
class Combination:
    coefficients: Floats
    atoms: Ints
    """Those that it covers."""
    size: int


@dataclass(frozen=True, repr=False)
class Span:
    """All the combinations of some of a regression's sets."""

    sets: tuple[int, ...]
    whitening: Floats
    """Its rows are an orthonormal basis of them."""
    member: Bools
    """This is a matrix of the sets by the regression's suspects."""
    hats: Floats
    """Each suspect's hat value."""

    @property
    def rank(self) -> int:
        return len(self.whitening)

    def coefficients(self, suspects: Ints) -> Floats:
        """Return, sets by suspects, the combination that comes nearest to singling each one out."""
        return np.dot(self.whitening.T, self.whitening @ self.member[:, suspects])


class Regression:
    """Hat values on any of some sets, among all units or only some. It works on atoms, and only on the small ones."""

    def __init__(self, family: Family, numbers: Sequence[int], fewest: int, among: Ints | None = None) -> None:
        """Find the `suspects`: the atoms whose hat value on any of these sets may exceed 1 / `fewest`."""
        self._family, self._fewest, self._among = family, fewest, among
        self._places = {number: place for place, number in enumerate(numbers)}
        self._sets = [family.sets[number] for number in numbers]
        self._all_overlaps = family.overlaps[np.ix_(numbers, numbers)].astype(float)
        self._counts = family.atom_sizes if among is None else np.bincount(family.atoms[among], minlength=1)
        self._lessened: dict[tuple[int, ...], Floats] = {}
        self._small = np.flatnonzero((self._counts > 0) & (self._counts < fewest))
        self.suspects = self._suspects(list(range(len(numbers))), fewest)
        self._member = membership(self._sets, family.examples[self.suspects])

    def span(self, numbers: Sequence[int]) -> Span:
        places = [self._places[number] for number in numbers]
        whitening = _whitening(self._overlaps(places))
        member = self._member[places]
        return Span(tuple(numbers), whitening, member, self._hats(places, whitening, member))

    def narrow(self, span: Span, known: Sequence[int], fewest: int) -> Iterator[Combination]:
        """Find combinations of the span's sets, but not of the `known` ones alone, that cover under `fewest` units.

        Raise `UndecidedError` if there are too many small atoms, or too many ways to combine them.
        """
        places, whitening = [self._places[number] for number in span.sets], span.whitening
        if len(self._small) * len(self._sets) > _MOST_SEARCHED:
            raise UndecidedError
        overlaps, is_known = self._overlaps(places), np.isin(span.sets, known)
        old = _whitening(overlaps[is_known][:, is_known]) @ overlaps[is_known] @ whitening.T
        is_open = ~np.isin(self._small, self._dissolved_atoms(places))
        small, atoms = self._small[is_open], whitening @ self._small_member[places][:, is_open]
        sizes, whole = self._counts[small], np.eye(len(whitening))
        basis = null_space(whole - (atoms * sizes) @ atoms.T)
        for found in narrow_combinations(basis, atoms, sizes, whole - old.T @ old, fewest):
            covered = small[np.abs(found @ atoms) > _ZERO]
            yield Combination(found @ whitening, covered, int(self._counts[covered].sum()))

    def _suspects(self, places: list[int], fewest: int) -> Ints:
        small, has_dissolved = self._small, any(each.is_dissolved for each in self._sets)
        if not has_dissolved and (not len(small) or self._is_plainly_clear(fewest)):
            return small[:0]
        whitening, found = _whitening(self._overlaps(places)), [self._dissolved_atoms(places)]
        for place in slices(len(small)):
            member = membership(self._sets, self._family.examples[small[place]])
            found.append(small[place][self._hats(places, whitening, member) * fewest > ROUNDING])
        return np.unique(np.concatenate(found))

    def _is_plainly_clear(self, fewest: int) -> bool:
        """No hat value exceeds the number of sets over the least root. Fewer units only lower the roots."""
        whitening = whole = _whitening(self._all_overlaps)
        if self._among is not None:
            if len(self._counts) <= _SAMPLE:
                return False
            sample = self._among[:: 1 + len(self._among) // _SAMPLE]
            whitening = _whitening(weighted_overlaps(self._sets, sample, np.ones_like(sample)))
        return len(whitening) == len(whole) and len(self._sets) * fewest * (whitening**2).sum(axis=1).max() <= 1

    def _hats(self, places: Sequence[int], whitening: Floats, member: Bools) -> Floats:
        is_alone = member[[self._sets[place].is_dissolved for place in places]].any(axis=0)
        return np.where(is_alone, 1.0, ((whitening @ member) ** 2).sum(axis=0))

    def _overlaps(self, places: Sequence[int]) -> Floats:
        """A unit that was released alone can be taken out of any sum, so it hides nobody."""
        dissolved = tuple(place for place in places if self._sets[place].is_dissolved)
        if dissolved not in self._lessened:
            self._lessened[dissolved] = self._among_overlaps - self._over(self._dissolved_atoms(dissolved))
        return self._lessened[dissolved].take(places, axis=0).take(places, axis=1)

    @cached_property
    def _among_overlaps(self) -> Floats:
        return self._all_overlaps if self._among is None else self._over(np.flatnonzero(self._counts))

    @cached_property
    def _small_member(self) -> Bools:
        return membership(self._sets, self._family.examples[self._small])

    def _over(self, atoms: Ints) -> Floats:
        return weighted_overlaps(self._sets, self._family.examples[atoms], self._counts[atoms])

    def _dissolved_atoms(self, places: Sequence[int]) -> Ints:
        units = [self._sets[place].units for place in places if self._sets[place].is_dissolved]
        atoms = np.unique(self._family.atoms[np.concatenate([np.zeros(0, int), *units])])
        return np.intersect1d(atoms, np.flatnonzero(self._counts)) if len(atoms) else atoms


def _whitening(overlaps: Floats) -> Floats:
    roots, axes = np.linalg.eigh(overlaps)
    is_kept = roots > _NULL_ROOT * len(roots) * roots.max(initial=1)
    return np.transpose(axes[:, is_kept] / np.sqrt(roots[is_kept]))
