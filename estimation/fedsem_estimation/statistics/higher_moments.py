"""The queries about moments above the second."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.factors import ANY, NOTHING, Factor, Term, is_own, share_of_one
from fedsem_estimation.statistics.higher_query import CHUNK_ROWS, USUAL_CONDITIONING, FeatureQuery, binary_size
from fedsem_estimation.statistics.ordinal.pair_queries import StageQuery
from fedsem_estimation.statistics.precision import Moments, StratumPrecision
from fedsem_estimation.statistics.queries import MomentDerivatives
from fedsem_estimation.statistics.summary import UnivariateMoments
from fedsem_estimation.statistics.units import Chunk, Units


class FourthMoments(FeatureQuery, frozen=True, kw_only=True, tag="FourthMoments"):
    """All moments of complete rows up to the fourth. The features are the products of two entries of (1, x)."""

    variables: int

    @property
    def width(self) -> int:
        return (self.variables + 1) * (self.variables + 2) // 2

    @property
    def conditioning(self) -> float:
        """Later models may whiten them in any way."""
        return 2**16

    def terms(self, units: Units) -> Iterator[list[Term]]:
        return ([entry_products(units, chunk, np.arange(self.variables))] for chunk in units.chunks("all", CHUNK_ROWS))


def entry_products(units: Units, chunk: Chunk, variables: Ints) -> Term:
    """State the upper triangle of the products of (1, x). The 1 is kept with the first variable."""
    sources = np.append(variables[0], variables)
    values = units.deviations(chunk, np.zeros(units.width))[:, variables]
    entries = np.hstack([share_of_one(units, chunk.constant, sources[:1]), values])[:, is_own(units, sources)]
    return tuple(Factor(entries, sources, side[:, None]) for side in np.triu_indices(len(sources)))


class _AboutPoint(FeatureQuery, frozen=True, kw_only=True):
    point: Moments
    prediction: Floats | None = None
    """Takes a row's deviations to what its fixed x predict of them. That part's products are left out."""

    @property
    def conditioning(self) -> float:
        return 1 / max(self.point.least_eigenvalue, 1e-16)

    def excess(self, spread: UnivariateMoments) -> float:
        """A model that fits badly may put a variance far too low, a mean far off, or a correlation too near 1."""
        ratio = spread.squares_about(self.point.mean) / spread.count.clip(1) / self.point.covariance.diagonal()
        return (float(ratio.max()) * max(1 / max(self.point.least_eigenvalue, 1e-16) / USUAL_CONDITIONING, 1)) ** 2

    def _deviations(self, units: Units, chunk: Chunk) -> Floats:
        """A variable's mean is taken off by its own first holder, so that no other has a share of it."""
        deviations = share_of_one(units, chunk.constant, np.arange(units.width)) * -self.point.mean
        deviations[:, units.held] += chunk.values
        return deviations

    def _predicted(self, weights: StratumPrecision, deviations: Floats, stratum: Ints) -> Floats | None:
        return None if self.prediction is None else weights.apply(deviations @ self.prediction, stratum)


class ScoreProducts(_AboutPoint, frozen=True, kw_only=True, dict=True, tag="ScoreProducts"):
    """Σs and Σssᵀ, where s is the derivative of a row's log-likelihood along `directions`, times `combine`."""

    directions: MomentDerivatives
    combine: Floats | None = None
    by_cluster: bool = False
    """Add up each cluster's scores first."""
    trace_only: bool = False
    """Release Σsᵀs alone, as the answer's one sum."""
    centre: Floats | None = None
    """This is taken from every row's derivatives."""

    @property
    def width(self) -> int:
        return len(self.directions.left) if self.combine is None else self.combine.shape[1]

    @property
    def conditioning(self) -> float:
        """Products that are not combined are those of all the moments, which WLS inverts."""
        return max(super().conditioning, 2**13 if self.combine is None else 1)

    @cached_property
    def sizes(self) -> Floats:
        left, right, mean = self._sizes
        return np.maximum(
            left * right * self._has_product, mean * (self.directions.mean.any(axis=1) | ~self._has_product)
        )

    @cached_property
    def mixing(self) -> Floats | None:
        return None if self.combine is None or np.array_equal(self.combine, np.eye(self.width)) else self.combine

    @property
    def of_clusters(self) -> bool:
        return self.by_cluster

    @property
    def signs(self) -> Floats | None:
        return np.ones(self.width) if self.trace_only else None

    def terms(self, units: Units) -> Iterator[list[Term]]:
        weights, whiten, (vectors, picks) = (
            StratumPrecision(self.point, units.strata),
            self.point.whitening[0],
            self._sides,
        )
        sources, mean = self._sources(vectors), self.directions.mean / self.sizes[:, None]
        # A constant is kept with its column's product, or else with the first variable.
        linear = np.where(mean.any(axis=1), self._sources(mean), np.append(sources, 0)[picks[0, :, 0]].clip(0))
        own, own_linear = is_own(units, sources), is_own(units, linear)
        vectors, mean = whiten @ vectors[own].T, whiten @ mean[own_linear].T
        expected = self._expected(weights).T[own_linear]
        for chunk in units.chunks("all", CHUNK_ROWS):
            deviations = self._deviations(units, chunk)
            u = weights.apply(deviations, chunk.stratum)
            along = (vectors.T @ u.T).T
            terms: list[Term] = [tuple(Factor(along, sources, side) for side in picks)]
            if (given := self._predicted(weights, deviations, chunk.stratum)) is not None:
                along, u = given @ vectors, u - given
                terms.append((Factor(-along, sources, picks[0]), Factor(along, sources, picks[1])))
            constant = expected.take(chunk.stratum, axis=1) * share_of_one(units, chunk.constant, linear[own_linear]).T
            yield [*terms, (Factor.in_order((mean.T @ u.T - constant).T, linear),)]

    def _expected(self, weights: StratumPrecision) -> Floats:
        """Return what is taken from the products in each stratum, in units of `sizes`."""
        left, right = (self.point.whitening[0] @ side.T for side in (self.directions.left, self.directions.right))
        expected = np.tile((left * right).sum(axis=0), (len(weights.strata.size), 1))
        for gaps in weights.gaps:
            expected[gaps.strata] -= ((gaps.basis @ left) * (gaps.basis @ right)).sum(axis=1)
        return (expected if self.centre is None else expected + self.centre) / self.sizes

    @cached_property
    def _has_product(self) -> Bools:
        return np.logical_and(self.directions.left.any(axis=1), self.directions.right.any(axis=1))

    @cached_property
    def _sizes(self) -> list[Floats]:
        parts = (self.directions.left, self.directions.right, self.directions.mean)
        return [binary_size(np.linalg.norm(self.point.whitening[0] @ part.T, axis=0)) for part in parts]

    @cached_property
    def _sides(self) -> tuple[Floats, Ints]:
        """Many directions have a side in common. Return the distinct sides, and each direction's left and right."""
        size, has_product = self._sizes[0][:, None], self._has_product
        sides = np.stack([self.directions.left / size, self.directions.right * size / self.sizes[:, None]])
        vectors, places = np.unique(sides[:, has_product].reshape(-1, sides.shape[2]), axis=0, return_inverse=True)
        picks = np.full((2, len(size), 1), NOTHING)
        picks[:, has_product, 0] = places.reshape(2, -1)
        return vectors, picks

    def _sources(self, vectors: Floats) -> Ints:
        """A vector along one variable reads no other, if the point has that one uncorrelated, as a baseline does."""
        is_apart = (np.count_nonzero(self.point.covariance, axis=0) == 1) & (self.prediction is None)
        first = (vectors != 0).argmax(axis=1)
        return np.where((np.count_nonzero(vectors, axis=1) == 1) & is_apart[first], first, ANY)


class Kurtosis(_AboutPoint, frozen=True, kw_only=True, tag="Kurtosis"):
    """Σd² as the answer's one sum, where d = (x − μ)ᵀW(x − μ) over `variables`: the squared norm of uuᵀ, whitened."""

    variables: Ints

    @property
    def width(self) -> int:
        return 1 if self.prediction is None else 3

    @property
    def signs(self) -> Floats:
        return np.array([1.0, 1.0, -2.0])[: self.width]

    def terms(self, units: Units) -> Iterator[list[Term]]:
        """Complete rows are whitened by a triangle, so a holder has no share of the columns before its variables."""
        weights, every = StratumPrecision(self.point, units.strata), np.arange(units.width)
        is_triangular = self.prediction is None and self.point.within is None and bool(units.strata.observed.all())
        sources = every if is_triangular else np.full(units.width * min(self.width, 2), ANY)
        first = np.append(is_own(units, sources), True).argmax()
        picks = np.arange(len(sources)).reshape(-1, units.width)
        sides = [picks[side[: self.width]] for side in ([0, 1, 0], [0, 1, 1])]
        for chunk in units.chunks("all", CHUNK_ROWS):
            deviations = self._deviations(units, chunk) * np.isin(every, self.variables)
            u = weights.apply(deviations, chunk.stratum)
            given = self._predicted(weights, deviations, chunk.stratum)
            own = u[:, first:] if given is None else np.hstack([u, given])
            yield [tuple(Factor(own, sources, side, is_triangular) for side in sides)]


HigherQuery = FourthMoments | ScoreProducts | Kurtosis | StageQuery
