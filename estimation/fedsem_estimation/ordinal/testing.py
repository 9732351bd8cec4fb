"""Robust standard errors and tests of a least-squares fit, from the covariance of the statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Floats
from fedsem_estimation.estimators import Estimator
from fedsem_estimation.inference.covariance import ParameterCovariance
from fedsem_estimation.inference.measures import ChiSquare, Measures, chi_square_measures, scaled_measures
from fedsem_estimation.ordinal.fitting import Target, VectorIterate
from fedsem_estimation.ordinal.products import NormalWeight, square_trace, times
from fedsem_estimation.ordinal.sample import SampleVector
from fedsem_estimation.result import ScaledTest


@dataclass(frozen=True)
class QuadraticTest:
    """The statistic is distributed as a weighted sum of chi-squares. The traces sum its weights and their squares."""

    value: float
    df: int
    trace: float = np.nan
    square_trace: float = np.nan

    def scaling(self, kind: ScaledTest | None) -> float:
        if self.df == 0 or kind is None:
            return 1.0
        ratio = (self.square_trace if kind == "scaled-shifted" else self.trace) / self.df
        return np.nan if not ratio > 0 else ratio**0.5 if kind == "scaled-shifted" else ratio

    def shift(self, kind: ScaledTest | None) -> float:
        """Asparouhov and Muthén's (2010) shift gives the statistic a chi-square's mean as well as its variance."""
        return self.df - self.trace / self.scaling(kind) if self.df and kind == "scaled-shifted" else 0.0

    def corrected(self, kind: ScaledTest | None) -> ChiSquare:
        return ChiSquare(np.float64(self.value / self.scaling(kind) + self.shift(kind)), self.df, 1.0)


@dataclass(frozen=True)
class Sampling:
    """The models that are fitted to the same statistics share this."""

    samples: Sequence[SampleVector]
    estimator: Estimator
    as_mplus: bool = False
    """Mplus takes the statistics' covariance smaller by (N − 1) / N for tests, and as much larger for errors."""

    @cached_property
    def targets(self) -> list[Target]:
        return [Target.of(sample, self.estimator.discrepancy) for sample in self.samples]

    @cached_property
    def rows(self) -> int:
        return sum(sample.rows for sample in self.samples)

    @cached_property
    def _roots(self) -> list[Floats]:
        """With diagonal weights, these scale each group's `gamma` to the covariance of its weighted statistics."""
        pairs = zip(self.targets, self.samples, strict=True)
        return [each.root / np.sqrt(sample.rows - (not self.as_mplus)) for each, sample in pairs]

    def _traces(self, is_counted: Bools | bool = True) -> tuple[float, float]:
        """Give the trace of those covariances, and that of their squares."""
        pairs = [(each.gamma, root**2 * is_counted) for each, root in zip(self.samples, self._roots, strict=True)]
        return sum(float(gamma.diagonal() @ own) for gamma, own in pairs), sum(square_trace(*each) for each in pairs)

    def unscaled(self, iterate: VectorIterate) -> tuple[ParameterCovariance, QuadraticTest]:
        vcov = ParameterCovariance.of(iterate, iterate.expected_information(), self.rows)
        df = sum(len(each.values) for each in self.samples) - iterate.structure.table.size + vcov.equalities
        value = 0.0 if df == 0 and iterate.value > -1e-4 and not vcov.active.any() else -2 * iterate.value
        return vcov, QuadraticTest(value, df)

    def trace(self, weights: Sequence[NormalWeight], products: Sequence[tuple[Floats, Floats]]) -> float:
        """Add up tr[(W + LᵀR)Γ] over the groups, each of which has a weight W and a pair of L and R."""
        return sum(
            weight.trace(each.gamma) + float(np.vdot(left, times(right, each.gamma, len(each.layout.located))))
            for weight, (left, right), each in zip(weights, products, self.samples, strict=True)
        )

    def assess(self, iterate: VectorIterate) -> tuple[ParameterCovariance, QuadraticTest]:
        vcov, test = self.unscaled(iterate)
        value, df, structure = test.value, test.df, iterate.structure
        if self.estimator.standard_errors == "standard":
            return vcov, QuadraticTest(value, df)
        groups = zip(iterate.slopes, self._roots, self.samples, strict=True)
        moved = [times(slopes * root, each.gamma, len(each.layout.located)) * root for slopes, root, each in groups]
        meats = [each @ slopes.T for each, slopes in zip(moved, iterate.slopes, strict=True)]
        meat = structure.gather(meats)
        if self.estimator.assumes_normal:
            return vcov.sandwich(meat), QuadraticTest(self._browne(iterate) if df else value, df)
        own, crossed = vcov.covariance @ meat, structure.gather([each @ each.T for each in moved])
        trace, squares = np.subtract(self._traces(), [own.trace(), 2 * np.vdot(vcov.covariance, crossed)])
        if self.as_mplus:
            pairs = zip(meats, self.samples, strict=True)
            meat = structure.gather([each * (sample.rows / (sample.rows - 1)) ** 2 for each, sample in pairs])
        return vcov.sandwich(meat), QuadraticTest(value, df, float(trace), float(squares + np.vdot(own, own.T)))

    def baseline(self, is_zero: Bools) -> QuadraticTest:
        """Test the model that fixes these statistics to 0 and leaves the rest free. It needs no fitting."""
        df, block = int(is_zero.sum()) * len(self.samples), np.ix_(is_zero, is_zero)
        if self.estimator.standard_errors == "standard" or self.estimator.assumes_normal:
            tested = ((each.rows - 1, each.values[is_zero], each.gamma[block]) for each in self.samples)
            return QuadraticTest(sum(n * float(v @ np.linalg.solve(gamma, v)) for n, v, gamma in tested), df)
        value = sum(float((each.weighted(each.values)[is_zero] ** 2).sum()) for each in self.targets)
        return QuadraticTest(value, df, *self._traces(is_zero))

    def measures(self, own: QuadraticTest, baseline: QuadraticTest) -> Measures:
        kind, per_group = self.estimator.scaled_test, self.rows / len(self.samples) - 1
        found = chi_square_measures(own.corrected(None), baseline.corrected(None), per_group)
        if self.estimator.standard_errors != "standard" and not self.estimator.assumes_normal:
            found |= {"pvalue": np.nan, "baseline_pvalue": np.nan}  # Before scaling these are not chi-squares.
        if kind is None:
            return found
        scaled, null = (ChiSquare(np.float64(each.value), each.df, each.scaling(kind)) for each in (own, baseline))
        found |= scaled_measures(scaled, null, per_group)
        if kind == "scaled-shifted":
            shifted = chi_square_measures(own.corrected(kind), baseline.corrected(kind), per_group)
            found |= {f"{name}_scaled": value for name, value in shifted.items()} | {"chisq_shift": own.shift(kind)}
        return found

    def _browne(self, iterate: VectorIterate) -> float:
        """Browne's (1984) statistic is what the best weights would leave of the residuals, in one linear step."""
        spreads = (each.gamma * np.outer(root, root) for each, root in zip(self.samples, self._roots, strict=True))
        whiteners = [np.linalg.inv(np.linalg.cholesky(each)).T for each in spreads]
        slopes = [each @ whiten for each, whiten in zip(iterate.slopes, whiteners, strict=True)]
        residuals = [each @ whiten for each, whiten in zip(iterate.residuals, whiteners, strict=True)]
        structure, pull = iterate.structure, np.zeros(len(iterate.position))
        for parameter, slope, residual in zip(structure.group_parameters, slopes, residuals, strict=True):
            np.add.at(pull, parameter, slope @ residual)
        inverse = ParameterCovariance.of(iterate, structure.gather([each @ each.T for each in slopes]), self.rows)
        return float(sum(each @ each for each in residuals) - pull @ inverse.covariance @ pull)
