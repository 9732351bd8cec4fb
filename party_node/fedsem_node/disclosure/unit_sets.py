"""Sets of people or clusters, by their numbers in the register."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.chunks import rows_where, slices

_FEW_SETS = 16


@dataclass(frozen=True, repr=False)
class UnitSet:
    """It is packed as a bitmap, or as a list where that is no longer."""

    size: int
    packed: bytes
    is_dissolved: bool = False
    """Whether it stands for many sets so small that each of its units counts as released alone."""

    @classmethod
    def of(cls, units: Ints, is_dissolved: bool = False) -> "UnitSet":
        length = int(units.max()) + 1
        if (length + 7) // 8 >= 4 * len(units):
            return cls(len(units), np.sort(units).astype("<u4").tobytes(), is_dissolved)
        bitmap = np.zeros(length, bool)
        bitmap[units] = True
        return cls(len(units), np.packbits(bitmap).tobytes(), is_dissolved)

    @property
    def units(self) -> Ints:
        if self._is_list:
            return np.frombuffer(self.packed, "<u4")
        return rows_where(np.unpackbits(np.frombuffer(self.packed, np.uint8)).view(bool))

    def contains(self, units: Ints) -> Bools:
        if self._is_list:
            own = self.units
            return np.equal(own.take(np.searchsorted(own, units), mode="clip"), units)
        return np.not_equal(self._words.view(np.uint8).take(units >> 3, mode="clip") & (128 >> (units & 7)), 0)

    def overlap(self, other: "UnitSet") -> int:
        if self._is_list or other._is_list:
            short, long = (self, other) if self._is_list else (other, self)
            return int(np.count_nonzero(long.contains(short.units)))
        length = min(len(self._words), len(other._words))
        return int(np.bitwise_count(self._words[:length] & other._words[:length]).sum(dtype=np.uint32))

    @property
    def _is_list(self) -> bool:
        return len(self.packed) == 4 * self.size

    @cached_property
    def _words(self) -> "np.ndarray[tuple[int], np.dtype[np.uint64]]":
        """The bitmap ends in zeros, which stand for all later units."""
        return np.frombuffer(self.packed + bytes(8 - len(self.packed) % 8), np.uint64)


def membership(sets: Sequence[UnitSet], units: Ints) -> Bools:
    """Return a matrix of sets by units."""
    return np.array([each.contains(units) for each in sets], bool).reshape(len(sets), len(units))


def weighted_overlaps(sets: Sequence[UnitSet], units: Ints, weights: Ints) -> Floats:
    """Count the overlap of every two sets among these units, each of which stands for `weights` alike."""
    overlaps = np.zeros((len(sets), len(sets)))
    for place in slices(len(units)):
        member = membership(sets, units[place]) * np.sqrt(weights[place])
        overlaps += member @ member.T
    return overlaps.round()


def overlaps_with(disjoint: Sequence[UnitSet], others: Sequence[UnitSet], known: int) -> Ints:
    """Return a matrix of the disjoint sets by the others. There are `known` units in all."""
    if len(disjoint) <= _FEW_SETS or not others:
        return np.array([[each.overlap(other) for other in others] for each in disjoint], np.int64)
    label = np.zeros(known, np.int32)
    for number, each in enumerate(disjoint, 1):
        label[each.units] = number
    return np.array([np.bincount(label[other.units], minlength=len(disjoint) + 1)[1:] for other in others]).T


def refined(atoms: Ints, disjoint: Sequence[UnitSet]) -> Ints:
    """Cut a partition of the units, so that each of these sets is a union of its parts."""
    code_count = (int(atoms.max(initial=0)) + 1) * (len(disjoint) + 1)
    code = narrowed(atoms, code_count) * (len(disjoint) + 1)
    for number, each in enumerate(disjoint, 1):
        code[each.units] += number
    if code_count > 8 * len(code):
        distinct, numbers = np.unique(code, return_inverse=True)
        return narrowed(numbers, len(distinct))
    occurs = np.zeros(code_count, bool)
    occurs[code] = True
    return narrowed(occurs.cumsum(dtype=np.int32) - 1, int(occurs.sum()))[code]


def narrowed(numbers: Ints, most: int) -> Ints:
    """Convert to the smallest signed type that holds `most`, since such arrays have an entry for every unit."""
    return numbers.astype(np.min_scalar_type(-most - 1), copy=False)
