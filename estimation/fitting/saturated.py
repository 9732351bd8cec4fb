"""The saturated model of one group, where missing cells or clusters leave it without a closed form."""

from dataclasses import dataclass

import numpy as np

from estimation.arrays import Bools, Floats
from estimation.data.weights import Point
from estimation.fitting.clusters import ClusterSurface
from estimation.fitting.optimizer import Direction, Height
from estimation.fitting.rows import RowSurface
from estimation.fitting.surface import LikelihoodSlope
from estimation.fitting.tasks import Task


@dataclass(frozen=True)
class SaturatedHeight(Height):
    slope: LikelihoodSlope


@dataclass
class SaturatedProblem:
    """Its position is all the moments in one vector."""

    surface: RowSurface | ClusterSurface
    units: float
    width: int
    informed: Bools
    """The moments that the data bear on."""
    free: Bools
    """Those, and the covariances of pairs never observed together, which drift to keep the matrix definite."""

    def evaluate(self, position: Floats) -> Task[SaturatedHeight | None]:
        slope = yield from self.surface.at(self._unpack(position))
        if slope is None or not np.isfinite(slope.value):
            return None
        noise = 3 * slope.noise * np.sqrt(self.informed.sum())
        return SaturatedHeight(position, slope.value, pack(slope.gradient) * self.informed, noise, slope)

    def direction(self, height: SaturatedHeight) -> Direction:
        """The scoring step by conjugate gradients, since the information would have p⁴ entries."""
        slope, residual = height.slope, height.gradient
        step, search, product = np.zeros(len(residual)), np.zeros(len(residual)), np.inf
        goal = None
        for _ in range(200):
            guess = pack(slope.guess(self._unpack(residual))) * self.free
            product, previous = float(residual @ guess), product
            goal = 1e-10 * product if goal is None else goal
            if product <= goal:
                break
            search = guess + product / previous * search
            response = pack(slope.respond(self._unpack(search))) * self.informed
            length = product / (search @ response)
            step, residual = step + length * search, residual - length * response
        return Direction(step, height.gradient)

    def _unpack(self, position: Floats) -> Point:
        matrices = position[self.width :].reshape(-1, self.width, self.width)
        return Point(position[: self.width], *(matrices + matrices.mT) / 2)


def pack(point: Point) -> Floats:
    matrices = [point.covariance] if point.within is None else [point.covariance, point.within]
    return np.concatenate([point.mean, *(matrix.ravel() for matrix in matrices)])
