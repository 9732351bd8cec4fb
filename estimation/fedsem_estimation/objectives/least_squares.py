"""The objectives of generalized and weighted least squares are minus half the chi-square."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.linear import traces
from fedsem_estimation.objectives.objective import ObjectiveValue, SufficientStatistics
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.queries import MomentDerivatives
from fedsem_estimation.statistics.tasks import Task, done


@dataclass(frozen=True)
class MomentList:
    """Some means and distinct covariances, as the entries of one vector."""

    width: int
    means: Ints
    rows: Ints
    columns: Ints
    root: Floats | None = None
    """If this is given, `directions` and `coordinates` take its columns for the variables in a covariance."""

    @classmethod
    def of(cls, has_mean: Bools, has_covariance: Bools) -> "MomentList":
        rows, columns = np.triu(has_covariance).nonzero()
        return cls(len(has_mean), np.flatnonzero(has_mean), rows, columns)

    def __len__(self) -> int:
        return len(self.means) + len(self.rows)

    def read(self, mean: Floats, covariance: Floats) -> Floats:
        return np.concatenate([mean[self.means], covariance[self.rows, self.columns]])

    def derivatives(self, directions: MomentDerivatives) -> Floats:
        left, right = directions.left, directions.right
        of_covariances = left[:, self.rows] * right[:, self.columns] + right[:, self.rows] * left[:, self.columns]
        return np.hstack([directions.mean[:, self.means], of_covariances])

    def coordinates(self, directions: MomentDerivatives) -> Floats:
        """Express these derivatives as combinations of `directions()`, each of which changes a variance by 2."""
        if self.root is not None:
            left, right = (
                np.linalg.solve(self.root, each.T).T.astype(float) for each in (directions.left, directions.right)
            )
            directions = MomentDerivatives(left, right, directions.mean)
        return self.derivatives(directions) / self.read(np.ones(self.width), 1 + np.eye(self.width))

    def gradient(self, by_entry: Floats) -> Moments:
        mean, half = np.zeros(self.width), np.zeros((self.width, self.width))
        mean[self.means], half[self.rows, self.columns] = np.split(by_entry, [len(self.means)])
        return Moments(mean, (half + half.T) / 2)

    def directions(self) -> MomentDerivatives:
        """Return a direction for each entry. At Σ = I, a row's scores are then its deviations and their products."""
        unit = np.eye(self.width)
        spans = unit if self.root is None else self.root.T
        no_mean, no_covariance = np.zeros((len(self.rows), self.width)), np.zeros((len(self.means), self.width))
        return MomentDerivatives(
            np.vstack([no_covariance, spans[self.rows]]),
            np.vstack([no_covariance, spans[self.columns]]),
            np.vstack([unit[self.means], no_mean]),
        )


@dataclass(frozen=True)
class GlsObjective:
    sample: SufficientStatistics

    @cached_property
    def inverse(self) -> Floats:
        return np.linalg.inv(self.sample.covariance).astype(float)

    def at(self, moments: Moments) -> Task[ObjectiveValue | None]:
        sample = self.sample
        off_mean, off_covariance = sample.mean - moments.mean, sample.covariance - moments.covariance
        by_mean = sample.count * self.inverse @ off_mean
        by_covariance = sample.count * self.inverse @ off_covariance @ self.inverse / 2
        value = -float(by_mean @ off_mean + np.vdot(by_covariance, off_covariance)) / 2
        return done(_GlsValue(moments, value, Moments(by_mean, by_covariance), 0.0, self))


@dataclass(frozen=True)
class _GlsValue(ObjectiveValue):
    objective: GlsObjective

    def expected_information(self, directions: MomentDerivatives) -> Floats:
        inverse, count = self.objective.inverse, self.objective.sample.count
        return count * (traces(directions, inverse) + directions.mean @ inverse @ directions.mean.T)


@dataclass(frozen=True)
class WlsObjective:
    sample: SufficientStatistics
    moments: MomentList
    weight: Floats
    """The inverse of the sampling covariance of those moments."""

    def at(self, moments: Moments) -> Task[ObjectiveValue | None]:
        residual = self.moments.read(self.sample.mean - moments.mean, self.sample.covariance - moments.covariance)
        pull = self.weight @ residual
        return done(_WlsValue(moments, -float(residual @ pull) / 2, self.moments.gradient(pull), 0.0, self))


@dataclass(frozen=True)
class _WlsValue(ObjectiveValue):
    objective: WlsObjective

    def expected_information(self, directions: MomentDerivatives) -> Floats:
        derivatives = self.objective.moments.derivatives(directions)
        return derivatives @ self.objective.weight @ derivatives.T
