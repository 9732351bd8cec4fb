"""Queries that work on any partition.

Each maps a unit's values linearly to rows Z and asks for ZᵀZ and the column sums. Since the map is linear, the
holders of a split unit can each compute an additive share of Z.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from msgspec import Struct

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.precision import Moments, StratumPrecision
from fedsem_estimation.statistics.summary import UnivariateMoments
from fedsem_estimation.statistics.units import Chunk, Rows, Units

MAX_SQUARES = 2.0**42
"""Holders of split units refuse a trial point whose `squares` is larger: their rounding would be coarse."""

_CHUNK_VALUES = 2**17


@dataclass(frozen=True)
class Answer:
    sums: Floats
    products: Floats
    noise: float = 0.0
    """The standard deviation of rounding error in a whitened product, over the root of its units' number."""


class MomentDerivatives(Struct, frozen=True, forbid_unknown_fields=True):
    """Derivatives of the moments, one in each row: Σₐ = left rightᵀ + right leftᵀ, and μₐ = mean."""

    left: Floats
    right: Floats
    mean: Floats
    within: Bools | None = None
    """Two-level studies only: whether Σₐ is a derivative of `Moments.within`, not of `Moments.covariance`."""

    @property
    def of_covariances(self) -> Ints:
        """The rows whose Σₐ is not 0."""
        return np.flatnonzero(self.left.any(axis=1) & self.right.any(axis=1))


class _Gram(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    group: int = 0

    has_sums: ClassVar[bool] = False
    """Whether the answer has column sums. Where no formula needs them they are not released."""

    @property
    def of_clusters(self) -> bool:
        """Whether the units are clusters, not rows."""
        raise NotImplementedError

    @property
    def skips_complete(self) -> bool:
        return False

    def width(self, variables: int) -> int:
        """How many columns Z has."""
        return variables

    def select(self, units: Units) -> Units:
        """The units that the query is about."""
        return units

    def shares(self, units: Units) -> Iterator[Floats]:
        """This holder's share of Z, in chunks that every holder of the units cuts alike."""
        raise NotImplementedError

    def shares_in(self, units: Units, columns: Ints) -> Iterator[Floats]:
        """`shares`, in these columns of its support."""
        support = self.support(units.held, self.width(units.width))
        kept = np.flatnonzero(np.isin(support, columns))
        return (share if len(kept) == len(support) else share[:, kept] for share in self.shares(units))

    def origins(self, units: Units) -> Ints:
        """The unit from which each row of Z comes, at one level."""
        return np.arange(units.complete if self.skips_complete else 0, len(units.constant))

    def bounds(self, spread: UnivariateMoments) -> Floats:
        """For each column of Z, a bound on its sum of squares that anyone can derive."""
        raise NotImplementedError

    def support(self, held: Ints, width: int) -> Ints:
        """The columns in which the share of a holder of these variables can be nonzero."""
        return np.arange(width)

    def later_support(self, held: Ints, width: int) -> Ints:
        """The same for a holder after the first, which has no share of the constant 1. It may be fewer columns."""
        return self.support(held, width)

    def finish(self, answer: Answer) -> Answer:
        """The answer in the query's own terms, from the pooled sums and products of Z."""
        return answer

    def evaluate(self, units: Units) -> Answer:
        """The sums and products of Z over units that one holder has whole."""
        units, width = self.select(units).condensed, self.width(units.width)
        support = self.support(units.held, width)
        sums, products = np.zeros(len(support)), np.zeros((len(support),) * 2)
        done = units.complete if self.skips_complete else 0
        for share in self.shares(units):
            products += share.T @ share
            if self.has_sums:
                sums += units.constant[done : done + len(share)] @ share
                done += len(share)
        answer = Answer(np.zeros(width * self.has_sums), np.zeros((width, width)))
        answer.products[support[:, None], support] = products
        if self.has_sums:
            answer.sums[support] = sums
        return answer


class Scatter(_Gram, frozen=True, tag="Scatter"):
    """Σx and Σxxᵀ over the complete rows: the contribution at μ = 0, Σ = I. Zero for cluster-level variables."""

    has_sums = True

    @property
    def of_clusters(self) -> bool:
        return False

    def shares(self, units: Units) -> Iterator[Floats]:
        return (chunk.values for chunk in units.chunks("complete", _step(units.width)))

    def bounds(self, spread: UnivariateMoments) -> Floats:
        return spread.squares_about(0)

    def support(self, held: Ints, width: int) -> Ints:
        return held


class StratumScatter(Scatter, frozen=True, kw_only=True, tag="StratumScatter"):
    """Σx and Σxxᵀ over one stratum's units, with 0 for a missing cell. A cluster's x is its people's mean."""

    observed: Bools
    size: int = 1
    two_level: bool = False

    @property
    def of_clusters(self) -> bool:
        return self.two_level

    def select(self, units: Units) -> Units:
        return units.only(self.observed, self.size)

    def shares(self, units: Units) -> Iterator[Floats]:
        return (chunk.values for chunk in units.chunks("all", _step(units.width)))


class ClusterScatter(_Gram, frozen=True, tag="ClusterScatter"):
    """Σn x̄x̄ᵀ over clusters of n people. The within scatter is `Scatter` minus this, for person-level variables."""

    largest: int

    @property
    def of_clusters(self) -> bool:
        return True

    def shares(self, units: Units) -> Iterator[Floats]:
        for chunk in units.chunks("all", _step(units.width)):
            yield chunk.values * np.sqrt(units.strata.size[chunk.stratum, None])

    def bounds(self, spread: UnivariateMoments) -> Floats:
        people = spread.count.max()
        return spread.squares_about(0) * np.where(spread.count < people, self.largest, 1)

    def support(self, held: Ints, width: int) -> Ints:
        return held


class TrialQuery(_Gram, frozen=True, kw_only=True):
    point: Moments
    ceiling: Floats | None = None
    """Optional: a bound on each variable's Σ(x − μ)² over the units. One below the totals' sharpens the rounding."""

    @property
    def of_clusters(self) -> bool:
        return self.point.within is not None

    def squares(self, spread: UnivariateMoments) -> float:
        """A bound on Σ(x − μ)ᵀW(x − μ)."""
        about_mean = spread.squares_about(self.point.mean)
        if self.ceiling is not None:
            about_mean = np.minimum(about_mean, self.ceiling)
        variances, least = self.point.reference.diagonal(), self.point.least_eigenvalue
        return float((about_mean / variances).sum() / least) if least > 0 else np.inf

    @property
    def _to_cholesky(self) -> Floats:
        """Turns whitened rows to the Cholesky factor's axes, on which machines agree. On eigenvectors they may not."""
        return self.point.whitening[0] @ np.linalg.cholesky(self.point.reference)

    def _weighted(self, units: Units, rows: Rows, step: int) -> Iterator[tuple[StratumPrecision, Chunk, Floats]]:
        weights = StratumPrecision(self.point, units.strata)
        for chunk in units.chunks(rows, step):
            yield weights, chunk, weights.apply(units.deviations(chunk, self.point.mean), chunk.stratum)


class Contribution(TrialQuery, frozen=True, kw_only=True, tag="Contribution"):
    """Σu and Σuuᵀ, with u = W(x − μ): all that the log-likelihood and its gradient take from the values."""

    rows: Literal["all", "incomplete"] = "all"
    column_bound: float = np.inf
    """A bound on each column's sum of squares. One below `squares` sharpens the rounding."""

    has_sums = True

    @property
    def skips_complete(self) -> bool:
        return self.rows == "incomplete"

    def shares(self, units: Units) -> Iterator[Floats]:
        turn = self._to_cholesky if self.of_clusters else None
        for _, _, whitened in self._weighted(units, self.rows, _step(units.width)):
            yield whitened if turn is None else whitened @ turn

    def bounds(self, spread: UnivariateMoments) -> Floats:
        return np.full(len(self.point.mean), min(self.squares(spread), self.column_bound))

    def bound_from(self, earlier: Moments, answer: Answer, spread: UnivariateMoments) -> float:
        """Work out a `column_bound` from this query's answer at an earlier point."""
        return sum(self.point.score_lengths(earlier, answer.products, spread.count.sum())) ** 2

    def later_support(self, held: Ints, width: int) -> Ints:
        is_diagonal = not self.of_clusters and np.count_nonzero(self.point.covariance) == width
        return np.sort(held) if is_diagonal else np.arange(width)

    def finish(self, answer: Answer) -> Answer:
        whiten = self._to_cholesky.T @ self.point.whitening[0]
        sums = answer.sums @ whiten if self.has_sums else answer.sums
        return Answer(sums, whiten.T @ answer.products @ whiten, answer.noise)


class WithinContribution(Contribution, frozen=True, kw_only=True, tag="WithinContribution"):
    """Σuuᵀ/n over clusters of n people, for the gradient in `Moments.within`."""

    has_sums = False

    def shares(self, units: Units) -> Iterator[Floats]:
        turn = self._to_cholesky
        for _, chunk, whitened in self._weighted(units, "all", _step(units.width)):
            yield whitened @ turn / np.sqrt(units.strata.size[chunk.stratum, None])


class _Curvature(TrialQuery, frozen=True, kw_only=True):
    """The observed information takes G = ΣvᵀWv from the values, where column a of v is Σₐu + μₐ."""

    directions: MomentDerivatives

    def width(self, variables: int) -> int:
        return len(self.directions.left)

    def _whitened_directions(self) -> tuple[Floats, Floats, Floats]:
        whiten = self.point.whitening[0]
        return whiten @ self.directions.left.T, whiten @ self.directions.right.T, whiten @ self.directions.mean.T

    def bounds(self, spread: UnivariateMoments) -> Floats:
        left, right, mean = (np.linalg.norm(part, axis=0) for part in self._whitened_directions())
        return (2 * left * right * np.sqrt(self.squares(spread)) + np.sqrt(spread.count.sum()) * mean) ** 2


class LostCurvature(_Curvature, frozen=True, kw_only=True, tag="LostCurvature"):
    """What missing cells take from G: Σvᵀ(Σ⁻¹ − W)v. The rest, ΣvᵀΣ⁻¹v, follows from the contribution.

    Asking for the difference takes one row of Z for each missing cell, where G would take one for each cell.
    """

    @property
    def lengths(self) -> Floats:
        """The rough size of each column's entries."""
        left, right, mean = (np.linalg.norm(part, axis=0) for part in self._whitened_directions())
        return np.asarray(left * right + mean)

    def later_support(self, held: Ints, width: int) -> Ints:
        return self.directions.of_covariances

    def origins(self, units: Units) -> Ints:
        missing = np.repeat((~units.strata.observed).sum(axis=1), units.strata.count)
        return np.repeat(np.arange(len(missing)), missing)

    def shares(self, units: Units) -> Iterator[Floats]:
        left, right, mean = self._whitened_directions()
        step = _step(left.shape[1] * int((~units.strata.observed).sum(axis=1).max(initial=1)))
        for weights, chunk, whitened in self._weighted(units, "incomplete", step):
            along_left, along_right = whitened @ left, whitened @ right
            for run, basis in weights.bases(chunk.stratum):
                flat, shape = basis.reshape(-1, units.width), (*basis.shape[:2], -1)
                share = (flat @ left).reshape(shape) * along_right[run, None]
                share += (flat @ right).reshape(shape) * along_left[run, None]
                share += (flat @ mean).reshape(shape) * chunk.constant[run, None, None]
                yield share.reshape(len(flat), -1)


class ClusterCurvature(_Curvature, frozen=True, kw_only=True, tag="ClusterCurvature"):
    """G over clusters, in which a within direction counts 1/n."""

    def shares(self, units: Units) -> Iterator[Floats]:
        left, right, mean = self._whitened_directions()
        within = False if self.directions.within is None else self.directions.within
        turn = self._to_cholesky
        for weights, chunk, whitened in self._weighted(units, "all", _step(left.size)):
            part = np.where(within, 1 / units.strata.size[chunk.stratum, None], 1)
            share = left * (part * (whitened @ right))[:, None] + right * (part * (whitened @ left))[:, None]
            share += mean * chunk.constant[:, None, None]
            share /= np.sqrt(weights.inflation[chunk.stratum, :, None])
            yield (turn.T @ share).reshape(-1, left.shape[1])


GramQuery = (
    Scatter | StratumScatter | ClusterScatter | Contribution | WithinContribution | LostCurvature | ClusterCurvature
)


def _step(values_per_unit: int) -> int:
    return max(64, _CHUNK_VALUES // max(values_per_unit, 1))
