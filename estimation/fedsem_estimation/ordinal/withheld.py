"""Least squares on statistics whose covariance the rules keep back, but for its diagonal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # It loads `linalg` at first use, so other fits start without it.

from fedsem_estimation.arrays import Bools, Floats
from fedsem_estimation.inference.covariance import ParameterCovariance
from fedsem_estimation.inference.withheld import Withheld, WithheldSandwich
from fedsem_estimation.ordinal.fitting import VectorIterate
from fedsem_estimation.ordinal.products import NormalWeight
from fedsem_estimation.ordinal.sample import WithheldVector
from fedsem_estimation.ordinal.testing import QuadraticTest, Sampling


@dataclass(frozen=True)
class WithheldSampling(Sampling):
    """Its `spread` keeps the questions about one model, so each model needs its own. The weights are diagonal."""

    samples: Sequence[WithheldVector]

    @cached_property
    def spread(self) -> Withheld:
        """This is the covariance of all groups' weighted statistics."""
        maps = scipy.linalg.block_diag(*(each.by_scores * np.sqrt(each.rows) for each in self.samples))
        maps *= self._factors[:, None]
        diagonal = np.concatenate([each.gamma.diagonal() for each in self.samples]) * self._factors**2
        raised = np.concatenate([each.rows * each.raised for each in self.samples]) * self._factors**2
        parts = [each.scores for each in self.samples]
        return Withheld(parts, np.hsplit(maps, len(parts)), diagonal, raised if raised.any() else None)

    def assess(self, iterate: VectorIterate) -> tuple[ParameterCovariance, QuadraticTest]:
        vcov, test = self.unscaled(iterate)
        by_group = np.zeros((len(self.samples), len(iterate.position), len(self.samples[0].values)))
        for own, parameter, slopes in zip(by_group, iterate.structure.group_parameters, iterate.slopes, strict=True):
            np.add.at(own, parameter, slopes)
        bread = vcov.covariance @ np.hstack(list(by_group))
        left = np.eye(len(self._factors)) - np.hstack(list(by_group)).T @ bread
        larger = np.repeat([each.rows / (each.rows - self.as_mplus) for each in self.samples], by_group.shape[2])
        traces = (self.spread.trace(left), self._square_trace(left)) if test.df else (0, 0)
        return WithheldSandwich.around(vcov, bread * larger, self.spread), QuadraticTest(test.value, test.df, *traces)

    def baseline(self, is_zero: Bools) -> QuadraticTest:
        assert self.spread.diagonal is not None
        is_tested = np.tile(is_zero, len(self.samples))
        tested = np.concatenate([each.weighted(each.values) for each in self.targets])[is_tested]
        traces = float(self.spread.diagonal @ is_tested), self._square_trace(np.diag(1.0 * is_tested))
        return QuadraticTest(float(tested @ tested), len(tested), *traces)

    def trace(self, weights: Sequence[NormalWeight], products: Sequence[tuple[Floats, Floats]]) -> float:
        matrices = (each.whole() + left.T @ right for each, (left, right) in zip(weights, products, strict=True))
        return self.spread.trace(scipy.linalg.block_diag(*matrices) / np.outer(self._factors, self._factors))

    @cached_property
    def _factors(self) -> Floats:
        return np.concatenate(self._roots)

    def _square_trace(self, matrix: Floats) -> float:
        return self.spread.square_trace(matrix) if self.estimator.scaled_test == "scaled-shifted" else np.nan
