"""Whom the combinations of some sets single out, beyond what a custodian has accepted."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_node.disclosure.family import Regression
from fedsem_node.disclosure.narrow_combinations import ROUNDING, UndecidedError
from fedsem_node.disclosure.settings import Rules

_RISE = 1.1
_DOUBTFUL = 2
"""A hat value of up to this many times the limit passes if no combination really covers too few units."""
_MOST_EXAMINED = 256
_MOST_PARTS = 128


@dataclass(frozen=True)
class Comparison:
    """Sets whose combinations must cover at least `fewest` units."""

    sets: tuple[int, ...]
    accepted: tuple[int, ...]
    """Whomever these already single out is not counted again, unless their hat value rises by over a tenth."""
    fewest: int
    columns: tuple[frozenset[str], ...] = ()
    """Each set's columns, if `fewest` comes of their number."""
    widened: frozenset[int] = frozenset()
    """The accepted sets that gain columns. That moves no hat value, but their combinations carry more."""

    def parts(self, rules: Rules, above: float) -> list["Comparison"]:
        """A combination carries only the columns that all its sets have, so compare the sets that share each list.

        Lists that need no more than `above` units are passed over.
        """
        if not self.columns:
            return [self]
        shared = {each for at, each in zip(self.sets, self.columns, strict=True) if at not in self.accepted}
        for columns in set(self.columns):
            shared |= {both for each in shared if rules.fewest_in_difference(len(both := each & columns)) > above}
            if len(shared) > _MOST_PARTS:
                return [self]
        parts = []
        for columns in sorted(shared, key=sorted):
            sets = tuple(at for at, each in zip(self.sets, self.columns, strict=True) if columns <= each)
            fewest = min(self.fewest, rules.fewest_in_difference(len(columns)))
            parts.append(Comparison(sets, tuple(at for at in sets if at in self.accepted), fewest))
        return parts


@dataclass(frozen=True, repr=False)
class SingledOut:
    comparison: Comparison
    atoms: Ints
    coefficients: Floats
    """The worst combinations of the sets, with a column for each."""
    shortfalls: list[float]
    """About how many more units each of those must cover."""


def singled_out(
    regression: Regression, comparison: Comparison, rules: Rules, is_counted: Bools
) -> Iterator[SingledOut]:
    """`is_counted` marks the atoms that are not a finding of another rule already."""
    sets, fewest = comparison.sets, comparison.fewest
    highest = regression.hats(sets)[is_counted[regression.suspects]].max(initial=0)
    if highest * fewest <= ROUNDING:
        return
    if is_counted.all():
        with suppress(UndecidedError):
            known = [at for at in comparison.accepted if at not in comparison.widened]
            if narrow := regression.narrow(sets, known, fewest):
                yield SingledOut(comparison, narrow.atoms, narrow.coefficients[:, None], [fewest - narrow.size])
            if highest * fewest > _DOUBTFUL * ROUNDING:
                for part in [comparison] if narrow else comparison.parts(rules, _DOUBTFUL / highest):
                    yield from _too_high(regression, part, _DOUBTFUL / part.fewest, is_counted)
            return
    yield from _too_high(regression, _without_proof(regression, comparison), 1 / fewest, is_counted)


def _without_proof(regression: Regression, comparison: Comparison) -> Comparison:
    """Nobody has accepted the high hat values of sets that passed because no combination of them is too narrow."""
    accepted = tuple(at for at in comparison.accepted if at not in comparison.widened)
    with suppress(UndecidedError):
        if accepted and regression.hats(accepted).max() * comparison.fewest <= _DOUBTFUL:
            accepted = accepted if regression.narrow(accepted, (), comparison.fewest) else ()
    return Comparison(comparison.sets, accepted, comparison.fewest)


def _too_high(regression: Regression, comparison: Comparison, limit: float, is_counted: Bools) -> Iterator[SingledOut]:
    hats = regression.hats(comparison.sets) * is_counted[regression.suspects]
    if hats.max() <= limit * ROUNDING:
        return
    before = regression.hats(comparison.accepted)
    allowed = np.maximum(limit, _RISE * before * (before * comparison.fewest > ROUNDING))
    if len(found := np.flatnonzero(hats > allowed * ROUNDING)):
        worst = found[np.argsort(-hats[found])[:_MOST_EXAMINED]]
        coefficients, rise = regression.coefficients(comparison.sets, worst), (hats - before)[worst]
        # A new set raises hat values in inverse proportion to its squared distance from the span of the others.
        # Well-chosen rows add more than one each to that, so half the estimate is asked for.
        distance = (
            rise / np.abs(coefficients[~np.isin(comparison.sets, comparison.accepted)]).max(axis=0).clip(1e-9) ** 2
        )
        shortfalls = np.minimum(distance * (rise / (allowed - before)[worst].clip(1e-9) - 1) / 2, 1 / limit / 2)
        yield SingledOut(comparison, regression.suspects[found], coefficients, shortfalls.tolist())
