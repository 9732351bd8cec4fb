"""The saturated model of one group, where missing cells or clusters leave it without a closed form."""

from dataclasses import dataclass

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.fitting.optimizer import LEEWAY, Direction, Iterate, OptimizationProblem
from fedsem_estimation.linear import clipped
from fedsem_estimation.objectives.objective import LikelihoodValue
from fedsem_estimation.objectives.single_level import SingleLevelLikelihood, SingleLevelValue
from fedsem_estimation.objectives.two_level import ClusteredValue, TwoLevelLikelihood
from fedsem_estimation.objectives.two_level_fiml import IncompleteLikelihood
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.tasks import Task


class SaturatedIterate(Iterate, frozen=True):
    evaluation: LikelihoodValue


@dataclass
class SaturatedProblem(OptimizationProblem[SaturatedIterate]):
    """The parameters are all the moments, packed into one vector."""

    objective: SingleLevelLikelihood | TwoLevelLikelihood | IncompleteLikelihood
    units: float
    width: int
    informed: Bools
    """This marks the moments on which the data have information."""
    free: Bools
    """This also marks covariances of pairs never observed together, which move to keep the matrix definite."""
    leeway: float = LEEWAY

    def evaluate(self, position: Floats) -> Task[SaturatedIterate | None]:
        evaluation = yield from self.objective.at(self._unpack(position))
        return self._iterate(position, evaluation) if evaluation and np.isfinite(evaluation.value) else None

    def conclude(self, iterate: SaturatedIterate, step: Floats, error: float) -> SaturatedIterate | None:
        evaluation, position = iterate.evaluation, iterate.position + step
        if error > self.leeway or not isinstance(evaluation, SingleLevelValue):
            return None
        last = evaluation.extrapolated(self._unpack(position))
        return self._iterate(position, last) if last else None

    def _iterate(self, position: Floats, evaluation: LikelihoodValue) -> SaturatedIterate:
        noise = 3 * evaluation.noise * np.sqrt(self.informed.sum())
        return SaturatedIterate(
            position, evaluation.value, pack(evaluation.gradient) * self.informed, noise, evaluation
        )

    def direction(self, iterate: SaturatedIterate, is_slow: bool) -> Direction:
        """The scoring step by conjugate gradients, since the information would have p⁴ entries."""
        evaluation, residual = iterate.evaluation, iterate.gradient
        step, search, product = np.zeros(len(residual)), np.zeros(len(residual)), np.inf
        goal = None
        for _ in range(200):
            guess = pack(evaluation.precondition(self._unpack(residual))) * self.free
            product, previous = float(residual @ guess), product
            goal = 1e-7 * product if goal is None else goal
            if product <= goal:
                break
            search = guess + product / previous * search
            response = pack(evaluation.information_times(self._unpack(search))) * self.informed
            length = product / (search @ response)
            step, residual = step + length * search, residual - length * response
        return Direction(step, iterate.gradient)

    def _unpack(self, position: Floats) -> Moments:
        matrices = position[self.width :].reshape(-1, self.width, self.width)
        return Moments(position[: self.width], *(matrices + matrices.mT) / 2)


class DefiniteProblem(SaturatedProblem):
    """Projected steps keep the covariance between clusters positive semidefinite."""

    def evaluate(self, position: Floats) -> Task[SaturatedIterate | None]:
        moments = self._unpack(position)
        moments.covariance[self._between] = clipped(moments.covariance[self._between])
        return super().evaluate(pack(moments))

    def direction(self, iterate: SaturatedIterate, is_slow: bool) -> Direction:
        evaluation, between = iterate.evaluation, self._between
        assert isinstance(evaluation, ClusteredValue)
        force = self._unpack(iterate.gradient)
        step, clusters = evaluation.precondition(force), evaluation.clusters
        root = np.linalg.cholesky(np.linalg.inv(evaluation.weight)[between])
        whiten, covariance = np.linalg.inv(root), evaluation.moments.covariance[between]
        change = clipped(whiten @ (covariance + step.covariance[between]) @ whiten.T) - whiten @ covariance @ whiten.T
        step.covariance[between] = root @ change @ root.T
        force.covariance[between] = whiten.T @ change @ whiten / (2 * clusters)
        return Direction(pack(step) * self.free, pack(force))

    @property
    def _between(self) -> tuple[Ints, Ints]:
        place = np.flatnonzero(self._unpack(self.free.astype(float)).covariance.diagonal())
        return place[:, None], place


def pack(moments: Moments) -> Floats:
    matrices = [moments.covariance] if moments.within is None else [moments.covariance, moments.within]
    return np.concatenate([moments.mean, *(matrix.ravel() for matrix in matrices)])
