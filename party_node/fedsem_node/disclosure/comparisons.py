"""Whom the combinations of some sets single out, beyond what a custodian has accepted."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_node.disclosure.family import Regression, Span
from fedsem_node.disclosure.narrow_combinations import ROUNDING, UndecidedError
from fedsem_node.disclosure.settings import Rules

_RISE = 1.1
_DOUBTFUL = 2
"""A hat value of up to this many times the limit passes if no combination really covers too few units."""
_MOST_EXAMINED = 256
_MOST_PARTS = 1024
_SPANS_IN_USE = 3
"""A comparison goes back and forth between all its sets, the known ones and the others."""

_Spans = Callable[[tuple[int, ...]], Span]


@dataclass(frozen=True)
class Comparison:
    """Sets whose combinations must cover at least `fewest` units."""

    sets: tuple[int, ...]
    accepted: tuple[int, ...]
    """Whomever these put beyond doubt is not counted again, unless their hat value rises by over a tenth."""
    fewest: int
    columns: tuple[int, ...] = ()
    """Each set's columns, a bit for each, if `fewest` comes of their number."""
    widened: frozenset[int] = frozenset()
    """The accepted sets that gain columns. That moves no hat value, but their combinations carry more."""

    @cached_property
    def known(self) -> tuple[int, ...]:
        """The sets whose combinations have been judged with all the columns that they now have."""
        return tuple(at for at in self.accepted if at not in self.widened)

    def parts(self, rules: Rules, above: float) -> list["Comparison"] | None:
        """A combination carries only the columns that all its sets have, so compare the sets that share each list.

        Lists that need no more than `above` units are passed over. Return None if there are too many.
        """
        if not self.columns:
            return [self]
        known = set(self.known)
        widest = max(each.bit_count() for each in self.columns)
        least = sum(rules.fewest_in_difference(order) <= above for order in range(1 + widest))
        shared = {each for at, each in zip(self.sets, self.columns, strict=True) if at not in known}
        for columns in set(self.columns):
            shared |= {both for each in shared if (both := each & columns).bit_count() >= least}
            if len(shared) > _MOST_PARTS:
                return None
        parts = []
        for columns in sorted(shared, reverse=True):
            sets = tuple(at for at, each in zip(self.sets, self.columns, strict=True) if columns & each == columns)
            fewest = min(self.fewest, rules.fewest_in_difference(columns.bit_count()))
            parts.append(Comparison(sets, tuple(at for at in sets if at in known), fewest))
        return parts


@dataclass(frozen=True, repr=False)
class SingledOut:
    comparison: Comparison
    atoms: Ints
    coefficients: Floats
    """The worst combinations of the sets, with a column for each."""
    shortfalls: list[float]
    """About how many more units each of those must cover."""
    is_lasting: bool = False
    """Whether earlier sets alone give some of the atoms too high a hat value."""


def singled_out(
    regression: Regression, comparison: Comparison, rules: Rules, is_counted: Bools, approved: Collection[int]
) -> Iterator[SingledOut]:
    """`is_counted` marks the atoms that are not a finding of another rule already. A custodian has seen `approved`."""
    fewest, span_of = comparison.fewest, lru_cache(_SPANS_IN_USE)(regression.span)
    counted = is_counted[regression.suspects]
    highest = span_of(comparison.sets).hats[counted].max(initial=0)
    if highest * fewest <= ROUNDING:
        return
    if is_counted.all():
        with suppress(UndecidedError):
            is_narrow = False
            for found in _narrow(regression, span_of, comparison, rules, 1 / highest):
                is_narrow = True
                yield found
            if highest * fewest > _DOUBTFUL * ROUNDING:
                parts = None if is_narrow else comparison.parts(rules, _DOUBTFUL / highest)
                for part in parts or [comparison]:
                    yield from _too_high(regression, span_of, part, _DOUBTFUL / part.fewest, is_counted)
            return
    # Earlier sets may have passed on a search alone, which says nothing of their combinations with the new ones.
    seen = tuple(at for at in comparison.known if at in approved)
    yield from _too_high(regression, span_of, replace(comparison, accepted=seen), 1 / fewest, is_counted)


def _narrow(
    regression: Regression, span_of: _Spans, comparison: Comparison, rules: Rules, above: float
) -> Iterator[SingledOut]:
    """A combination that known sets could make already is a new one if it now carries more columns.

    It can do so only if the other sets and the known ones have some combination in common.
    """

    def search(each: Comparison) -> Iterator[SingledOut]:
        for found in regression.narrow(span_of(each.sets), each.known, each.fewest):
            yield SingledOut(each, found.atoms, found.coefficients[:, None], [each.fewest - found.size])

    yield from search(comparison)
    if not comparison.columns:
        return
    known, others = span_of(comparison.known), span_of(tuple(sorted({*comparison.sets} - {*comparison.known})))
    if known.rank + others.rank != span_of(comparison.sets).rank and any(
        regression.narrow(known, (), comparison.fewest)
    ):
        if (parts := comparison.parts(rules, above)) is None:
            raise UndecidedError
        for part in parts:
            yield from search(part)


def _too_high(
    regression: Regression, span_of: _Spans, comparison: Comparison, limit: float, is_counted: Bools
) -> Iterator[SingledOut]:
    span = span_of(comparison.sets)
    hats = span.hats * is_counted[regression.suspects]
    if hats.max() <= limit * ROUNDING:
        return
    before = span_of(comparison.accepted).hats
    allowed = np.maximum(limit, _RISE * before * (before * comparison.fewest > _DOUBTFUL * ROUNDING))
    if len(found := np.flatnonzero(hats > allowed * ROUNDING)):
        worst = found[np.argsort(-hats[found])[:_MOST_EXAMINED]]
        coefficients, rise = span.coefficients(worst), (hats - before)[worst]
        # A new set raises hat values in inverse proportion to its squared distance from the span of the others.
        # Well-chosen rows add more than one each to that, so half the estimate is asked for.
        distance = (
            rise / np.abs(coefficients[~np.isin(comparison.sets, comparison.accepted)]).max(axis=0).clip(1e-9) ** 2
        )
        shortfalls = np.minimum(distance * (rise / (allowed - before)[worst].clip(1e-9) - 1) / 2, 1 / limit / 2)
        is_lasting = bool(is_counted.all() and (before > allowed * ROUNDING).any())
        yield SingledOut(comparison, regression.suspects[found], coefficients, shortfalls.tolist(), is_lasting)
