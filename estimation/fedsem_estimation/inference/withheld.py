"""Inference from a matrix of score products that the rules keep back. Only what a result reports is asked for.

The result is built twice. The first time notes its questions and gets placeholders, and the second gets the answers.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import TypeVar

import numpy as np

from fedsem_estimation.arrays import Floats
from fedsem_estimation.inference.covariance import ParameterCovariance
from fedsem_estimation.statistics.summaries import Summaries, Summarized
from fedsem_estimation.statistics.tasks import Task, done

T = TypeVar("T")
_ROUNDING = 1e-11
_MOST_AMONG = 40
"""The covariances among more quantities than this are taken from the whole matrix."""


@dataclass
class Withheld:
    """This stands for the sum of L T Lᵀ over some parts, where T is a part's products and L its map."""

    parts: Sequence[Summarized]
    maps: Sequence[Floats]
    diagonal: Floats | None = None
    """If this is known, it is not asked for again."""
    raised: Floats | None = None
    """This is added to the sum's diagonal."""

    _combinations: list[Floats] = field(default_factory=list)
    _traced: list[Floats] = field(default_factory=list)
    _squared: list[Floats] = field(default_factory=list)
    _needs_whole: bool = False
    _answers: list[Iterator[float]] | None = None
    _whole: Floats | None = None

    def settle(self, build: Callable[[], T]) -> Task[T]:
        """Return what `build` makes of this object's answers. It must ask the same questions each time."""
        build()
        stacked, order = np.hstack(self.maps), len(self.maps[0])
        combinations, place, factor = _distinct(stacked.T @ np.hstack([np.zeros((order, 0)), *self._combinations]))
        traced, squared = (np.reshape(each, (-1, order, order)) for each in (self._traced, self._squared))
        query = Summaries(
            parts=tuple(self.parts),
            combinations=combinations,
            traced=tuple(each.T @ traced @ each for each in self.maps),
            squared=stacked.T @ squared @ stacked,
        )
        if self._needs_whole or max(query.numbers_by_part) >= max(part.numbers for part in self.parts):
            products = [answer.products for answer in (yield list(self.parts))]
            self._whole = np.sum([its @ each @ its.T for its, each in zip(self.maps, products, strict=True)], axis=0)
            self._whole += 0 if self.raised is None else np.diag(self.raised)
            sums = query.given(products)
        else:
            sums = (yield [query])[0].sums if query.width else np.zeros(0)
        variances, *others = np.split(sums, np.cumsum([combinations.shape[1], len(traced)]))
        self._answers = [iter(each.tolist()) for each in (np.append(variances, 0)[place] * factor**2, *others)]
        built = build()
        assert all(next(each, None) is None for each in self._answers)
        return built

    def variances(self, columns: Floats) -> Floats:
        """Give cᵀMc for each column c."""
        found, is_open = np.ones(columns.shape[1]), np.ones(columns.shape[1], bool)
        if self.diagonal is not None:
            terms = self.diagonal[:, None] * columns**2
            found, is_open = terms.sum(axis=0), (terms > _ROUNDING**2 * terms.max(axis=0)).sum(axis=0) > 1
        if self._answers:
            found[is_open] = np.fromiter(self._answers[0], float, int(is_open.sum()))
            found[is_open] += 0 if self.raised is None else self.raised @ columns[:, is_open] ** 2
        else:
            self._combinations.append(columns[:, is_open])
        return found * columns.any(axis=0)

    def among(self, columns: Floats) -> Floats:
        """Give CᵀMC, from the variances of the columns' sums in pairs."""
        if (count := columns.shape[1]) > _MOST_AMONG:
            self._needs_whole = True
            return columns.T @ (columns if self._whole is None else self._whole @ columns)
        length, (one, other) = np.linalg.norm(columns, axis=0), np.triu_indices(count)
        unit, sums = columns / np.where(length > 0, length, 1), np.zeros((count, count))
        sums[one, other] = sums[other, one] = self.variances(unit[:, one] + unit[:, other])
        own = sums.diagonal() / 4
        return (sums - own - own[:, None]) / 2 * np.outer(length, length) if self._answers else columns.T @ columns

    def trace(self, matrix: Floats) -> float:
        """Give tr(FM)."""
        self._traced += [] if self._answers else [matrix]
        raised = 0 if self.raised is None else float(self.raised @ matrix.diagonal())
        return next(self._answers[1]) + raised if self._answers else np.nan

    def square_trace(self, matrix: Floats) -> float:
        """Give tr(WMWM)."""
        self._squared += [] if self._answers else [matrix]
        found = next(self._answers[2]) if self._answers else np.nan
        if self.raised is None:
            return found
        return found + 2 * self.trace(matrix * self.raised @ matrix) - float(self.raised @ matrix**2 @ self.raised)


@dataclass(frozen=True, kw_only=True)
class WithheldSandwich(ParameterCovariance):
    """The covariance is `bread` M `bread`ᵀ. It is not known as a matrix, so `covariance` is NaN."""

    bread: Floats
    meat: Withheld
    plain: ParameterCovariance

    @classmethod
    def around(cls, plain: ParameterCovariance, bread: Floats, meat: Withheld) -> "WithheldSandwich":
        known = {each.name: getattr(plain, each.name) for each in fields(plain)}
        known["covariance"] = plain.covariance * np.nan
        return cls(**known, bread=bread, meat=meat, plain=plain)

    def variances(self, jacobian: Floats) -> Floats:
        return np.where(np.isfinite(jacobian).all(axis=1), self.meat.variances(self._influence(jacobian)), np.nan)

    def among(self, jacobian: Floats) -> Floats:
        return self.meat.among(self._influence(jacobian))

    def _influence(self, jacobian: Floats) -> Floats:
        """What is fixed, undefined or not identified is not asked about."""
        return np.where((self.plain.errors(jacobian) > 0)[:, None], jacobian @ self.bread, 0).T


def settled(vcov: ParameterCovariance, build: Callable[[], T]) -> Task[T]:
    """Build a result that reports on this covariance."""
    return vcov.meat.settle(build) if isinstance(vcov, WithheldSandwich) else done(build())


def _distinct(columns: Floats) -> tuple[Floats, list[int], Floats]:
    """Keep one of each set of parallel columns. Also give each column's place among those, or -1, and its factor."""
    largest = np.abs(columns).max(axis=0)
    leading = (np.abs(columns) >= 0.61 * largest).argmax(axis=0)
    factor = np.where(largest > 0, columns[leading, np.arange(len(largest))], 1)
    scaled = columns / factor
    scaled[np.abs(scaled) < _ROUNDING] = 0
    places: dict[bytes, int] = {}
    keys = [each.tobytes() for each in np.rint(scaled.T / (100 * _ROUNDING)).astype(np.int64)]
    place = [places.setdefault(key, len(places)) if size else -1 for key, size in zip(keys, largest, strict=True)]
    return scaled[:, [place.index(each) for each in range(len(places))]], place, factor
