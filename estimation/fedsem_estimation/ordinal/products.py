"""Products with the statistics' covariance. At 100 items it takes 230 MB, so nothing else of its size is made."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedsem_estimation.arrays import Bools, Floats
from fedsem_estimation.ordinal.sample import Layout
from fedsem_estimation.statistics.chunks import slices

_BAND_VALUES = 2**16


def bands(order: int) -> Iterator[slice]:
    """Cut a square matrix into bands of rows that fit in a processor's cache."""
    return slices(order, max(_BAND_VALUES // order, 1))


def times(slopes: Floats, matrix: Floats, located: int) -> Floats:
    """Multiply them. Most rows of the slopes are thresholds', which are 0 beyond the first `located` statistics."""
    found, is_wide = slopes[:, :located] @ matrix[:located], slopes[:, located:].any(axis=1)
    found[is_wide] += slopes[is_wide, located:] @ matrix[located:]
    return found


def square_trace(gamma: Floats, weights: Floats) -> float:
    """Give tr(WΓWΓ) for a diagonal W."""
    return sum(float(weights[band] @ np.square(gamma[band]) @ weights) for band in bands(len(gamma)))


@dataclass(frozen=True)
class NormalWeight:
    """One normal row's information on a layout's variances and covariances. It is 0 for the other statistics."""

    layout: Layout
    inverse: Floats
    """This is the inverse of the covariance matrix."""
    factor: Floats
    """This multiplies each pair's row and column."""

    @classmethod
    def of(cls, layout: Layout, covariance: Floats, is_counted: Bools) -> "NormalWeight":
        factor = np.where(np.equal(*layout.pairs), 0.5, 1) * is_counted[len(layout.located) :]
        return cls(layout, np.linalg.inv(covariance).astype(float), factor)

    def whole(self) -> Floats:
        return np.pad(self._rows(slice(None)) * np.outer(self.factor, self.factor), (len(self.layout.located), 0))

    def trace(self, gamma: Floats) -> float:
        """Give the trace of its product with this symmetric matrix, from their upper triangles."""
        located, factor, total = len(self.layout.located), self.factor, 0.0
        for band in bands(len(factor)):
            terms = self._rows(band) * gamma[located:, located:][band, band.start :]
            terms[:, : band.stop - band.start] /= 2
            total += 2 * float(factor[band] @ terms @ factor[band.start :])
        return total

    def pull(self, slopes: Floats) -> Floats:
        """Multiply these rows by it, as Σ⁻¹DΣ⁻¹ for the change D of the covariance matrix that each one is."""
        (one, other), located = self.layout.pairs, len(self.layout.located)
        found, moving = np.zeros(slopes.shape), np.flatnonzero(slopes[:, located:].any(axis=1))
        half = np.zeros((len(moving), *self.inverse.shape))
        half[:, one, other] = slopes[moving, located:] * self.factor
        found[moving, located:] = (self.inverse @ (half + half.mT) @ self.inverse)[:, one, other] * self.factor
        return found

    def _rows(self, band: slice) -> Floats:
        """Give these rows from the diagonal on, before `factor`."""
        one, other = (each[band.start :] for each in self.layout.pairs)
        left, right = (self.inverse[each[band]] for each in self.layout.pairs)
        return left.take(one, 1) * right.take(other, 1) + left.take(other, 1) * right.take(one, 1)
