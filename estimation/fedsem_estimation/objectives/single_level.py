"""The normal log-likelihood of independent rows, complete or not."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct

from fedsem_estimation.arrays import Floats
from fedsem_estimation.linear import traces
from fedsem_estimation.objectives.objective import LOG_TWO_PI, LikelihoodValue, SufficientStatistics, whitening_of
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.precision import Moments, StratumPrecision
from fedsem_estimation.statistics.queries import MAX_SQUARES, Answer, Contribution, LostCurvature, MomentDerivatives
from fedsem_estimation.statistics.subset import VariableSubset
from fedsem_estimation.statistics.summary import Strata
from fedsem_estimation.statistics.tasks import Task

_CACHED_VALUES = 2**15
"""Arrays of this size stay in the processor's cache."""


@dataclass(frozen=True)
class SingleLevelLikelihood:
    known: SufficientStatistics | None
    """These summarize the complete rows, unless those are queried at every step."""
    subset: VariableSubset | None = None
    """Any other rows are queried through this subset."""

    @cached_property
    def strata(self) -> Strata:
        if self.subset is not None:
            return self.subset.strata
        assert self.known is not None
        return Strata(np.ones((1, len(self.known.mean)), bool), np.ones(1, int), np.array([self.known.count]))

    @cached_property
    def count(self) -> float:
        return float(self.strata.count.sum())

    @cached_property
    def cells(self) -> float:
        return float(self.strata.count @ self.strata.observed.sum(axis=1))

    @cached_property
    def is_complete(self) -> bool:
        return bool(self.strata.observed.all())

    def at(self, moments: Moments) -> Task["SingleLevelValue | None"]:
        if (whiten := whitening_of(moments)) is None:
            return None
        inverse, width = whiten.T @ whiten, len(whiten)
        if self.known is None:
            sums, products, distance = np.zeros(width), np.zeros((width, width)), 0.0
        else:
            squares = self.known.squares_about(moments.mean)
            sums = self.known.count * (inverse @ (self.known.mean - moments.mean))
            products, distance = inverse @ squares @ inverse, float(np.vdot(inverse, squares))
        noise = 0.0
        if self.subset is not None:
            rows: Literal["all", "incomplete"] = "all" if self.known is None else "incomplete"
            query = Contribution(group=self.subset.index, point=self.subset.point(moments), rows=rows)
            if query.squares(self.subset.group.spread) > MAX_SQUARES:
                return None
            asked = self.subset.narrow((yield [query])[0])
            sums, products, noise = sums + asked.sums, products + asked.products, asked.noise
            distance += float(np.vdot(moments.covariance, asked.products))
        weight, missing = self.precisions(moments, inverse)
        log_det = -2 * self.count * np.log(whiten.diagonal()).sum() + missing.log_det
        value = -(self.cells * LOG_TWO_PI + log_det + distance) / 2
        gradient = Moments(sums, self.informed((products - weight) / 2))
        return SingleLevelValue(moments, value, gradient, noise, self, Answer(sums, products), inverse, weight, missing)

    def precisions(self, moments: Moments, inverse: Floats) -> tuple[Floats, "_MissingTerms"]:
        """Return the sum of the rows' precision matrices, and what missing cells take from them."""
        missing, whiten = _MissingTerms.of(moments, self.strata, self.is_complete), moments.whitening[0]
        weight = self.count * inverse
        return weight if self.is_complete else weight - whiten.T @ missing.total @ whiten, missing

    def informed(self, by_covariance: Floats) -> Floats:
        """A pair that no row has together would otherwise get a gradient of pure rounding error."""
        return by_covariance if self.subset is None else by_covariance * (self.subset.pairs > 0)


class _MissingTerms(Struct, frozen=True):
    """Missing cells take a projection P = QᵀQ from each stratum's whitened precision matrix."""

    runs: list[tuple[Floats, Floats]]
    """For each number of missing cells: the strata's counts, and their Q."""
    total: Floats
    """The sum of P over the rows."""
    log_det: float

    @classmethod
    def of(cls, moments: Moments, strata: Strata, is_complete: bool) -> "_MissingTerms":
        runs, total, log_det = [], np.zeros(moments.covariance.shape), 0.0
        for gaps in [] if is_complete else StratumPrecision(moments, strata).gaps:
            count = strata.count[gaps.strata].astype(float)
            flat = (gaps.basis * np.sqrt(count)[:, None, None]).reshape(-1, len(total))
            runs.append((count, gaps.basis))
            total += flat.T @ flat
            log_det += count @ gaps.log_det
        return cls(runs, total, log_det)

    def traces(self, directions: MomentDerivatives, whiten: Floats) -> Floats:
        """The sum over the rows of ½ tr(Σₐ P Σᵦ P), with the directions whitened."""
        moving = directions.of_covariances
        left, right = whiten @ directions.left[moving].T, whiten @ directions.right[moving].T
        total = np.zeros((len(moving),) * 2)
        for count, basis in self.runs if len(moving) else ():
            for place in slices(len(count), max(16, _CACHED_VALUES // (basis.shape[1] * len(moving)))):
                rows = basis[place].swapaxes(0, 1) * count[place, None] ** 0.25
                lefts, rights = rows @ left, rows @ right
                for row in range(len(rows)):  # This takes a row of the upper triangle of each QΣₐQᵀ.
                    entries = lefts[row] * rights[row:] + rights[row] * lefts[row:]
                    entries[0] *= 0.5**0.5
                    flat = entries.reshape(-1, len(moving))
                    total += flat.T @ flat
        found = np.zeros((len(directions.left),) * 2)
        found[moving[:, None], moving] = total
        return found

    def project(self, change: Floats) -> Floats:
        """Sum P · change · P over the rows."""
        total = np.zeros_like(change)
        for count, basis in self.runs:
            flat = basis.reshape(-1, len(change))
            inner = (flat @ change).reshape(basis.shape) @ basis.mT * count[:, None, None]
            total += flat.T @ (inner @ basis).reshape(flat.shape)
        return total


@dataclass(frozen=True)
class SingleLevelValue(LikelihoodValue):
    objective: SingleLevelLikelihood
    contribution: Answer
    inverse: Floats
    weight: Floats
    """This is the sum of the rows' precision matrices."""
    missing: _MissingTerms

    def _expected_in_covariance(self, directions: MomentDerivatives) -> Floats:
        if not self.missing.runs:
            return self.objective.count * traces(directions, self.inverse)
        most = traces(directions, self.inverse, 2 * self.weight - self.objective.count * self.inverse)
        return most + self.missing.traces(directions, self.moments.whitening[0])

    def expected_information(self, directions: MomentDerivatives) -> Floats:
        information = self._expected_in_covariance(directions)
        if directions.mean.any():
            information += directions.mean @ self.weight @ directions.mean.T
        return information

    def observed_information(self, directions: MomentDerivatives) -> Task[Floats]:
        curvature = self._from_values(directions, self.inverse, self.contribution.products)
        curvature += self.objective.count * directions.mean @ self.inverse @ directions.mean.T
        if (subset := self.objective.subset) and self.missing.runs and len(curvature):
            moments, wide = subset.point(self.moments), subset.directions(directions)
            curvature -= (yield [LostCurvature(group=subset.index, point=moments, directions=wide)])[0].products
        return curvature - self._expected_in_covariance(directions)

    def misfit_information(self, directions: MomentDerivatives) -> Floats:
        """Guess what the observed information has over the expected, as if all rows had their mean precision matrix."""
        return self._from_values(directions, self.weight / self.objective.count, 2 * self.gradient.covariance)

    def _from_values(self, directions: MomentDerivatives, precision: Floats, products: Floats) -> Floats:
        """The second derivatives that depend on the values, for rows that all have this precision matrix."""
        left, right, sums = directions.left, directions.right, self.contribution.sums
        with_mean = (left * (right @ sums)[:, None] + right * (left @ sums)[:, None]) @ precision @ directions.mean.T
        return 2 * traces(directions, precision, products) + with_mean + with_mean.T

    def extrapolated(self, moments: Moments) -> "SingleLevelValue | None":
        """Foretell the value at feasible moments very close by, from the expected and the misfit information."""
        if (whiten := whitening_of(moments)) is None:
            return None
        objective, old, typical = self.objective, self.gradient, self.weight / self.objective.count
        change = Moments(moments.mean - self.moments.mean, moments.covariance - self.moments.covariance)
        expected, relative = self.information_times(change), typical @ change.covariance
        misfit = relative @ old.covariance + np.outer(typical @ change.mean, old.mean) / 2
        sums = old.mean - expected.mean - relative @ old.mean
        new = Moments(sums, objective.informed(old.covariance - expected.covariance - misfit - misfit.T))
        gain = (old.mean + sums) @ change.mean + np.vdot(old.covariance + new.covariance, change.covariance)
        inverse = whiten.T @ whiten
        weight, missing = objective.precisions(moments, inverse)
        value, contribution = self.value + float(gain) / 2, Answer(sums, weight + 2 * new.covariance)
        return SingleLevelValue(moments, value, new, self.noise, objective, contribution, inverse, weight, missing)

    def information_times(self, change: Moments) -> Moments:
        whiten = self.moments.whitening[0]
        whitened = whiten @ change.covariance @ whiten.T
        lost = self.missing.total @ whitened
        inner = self.objective.count * whitened - lost - lost.T + self.missing.project(whitened)
        return Moments(self.weight @ change.mean, whiten.T @ inner @ whiten / 2)

    def precondition(self, gradient: Moments) -> Moments:
        """The step that the EM algorithm would take."""
        covariance, count = self.moments.covariance, self.objective.count
        return Moments(covariance @ gradient.mean / count, 2 * covariance @ gradient.covariance @ covariance / count)
