"""The result of a least-squares fit to vectors of statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Floats
from fedsem_estimation.inference.covariance import ParameterCovariance
from fedsem_estimation.inference.modification import Candidates, ScoreTerms, modification_indices
from fedsem_estimation.inference.moments import BlockMoments
from fedsem_estimation.inference.numbers import number
from fedsem_estimation.inference.result_builder import ResultBuilder
from fedsem_estimation.linear import equilibrate
from fedsem_estimation.model.table import ParameterTable, Row
from fedsem_estimation.ordinal.fitting import VectorIterate
from fedsem_estimation.ordinal.residual_tests import vector_residual_tests
from fedsem_estimation.ordinal.robust import robust_indices
from fedsem_estimation.ordinal.sample import SampleVector
from fedsem_estimation.ordinal.testing import QuadraticTest, Sampling
from fedsem_estimation.ordinal.withheld import WithheldSampling
from fedsem_estimation.result import FitWarning, Matrix, ModificationIndex, ResultRecord, Statistic
from fedsem_estimation.statistics.precision import Moments


def joint_moments(sample: SampleVector, values: Floats, table: ParameterTable, scale: Floats) -> Moments:
    """Give the means and covariances of responses and covariates together, over the table's variables in `scale`."""
    layout = sample.layout
    locations, slopes, covariance = layout.unpack(values)
    mean = np.zeros(len(layout.variables))
    mean[layout.located] = -locations
    with_x = np.vstack([slopes, np.eye(len(layout.covariates))])
    joint = np.pad(covariance, (0, len(layout.covariates))) + with_x @ sample.x_covariance @ with_x.T
    means = np.pad(mean * ~layout.is_ordinal, (0, len(layout.covariates))) + with_x @ sample.x_mean
    order = [(layout.variables + layout.covariates).index(name) for name in table.variables]
    return Moments(means[order] / scale, joint[np.ix_(order, order)] / np.outer(scale, scale))


@dataclass(frozen=True)
class VectorResultBuilder(ResultBuilder):
    sampling: Sampling
    is_zero: Bools
    """These statistics are 0 in the baseline model."""
    iterate: VectorIterate
    test: QuadraticTest

    def result(self, text: str, warnings: list[FitWarning]) -> ResultRecord:
        found = super().result(text, warnings)
        for row, reported in zip(self._table.rows, found["parameters"], strict=False):
            if row.derived:  # As in lavaan, such a value is shown as if it were fixed.
                reported.update({"se": 0.0, "z": None, "pvalue": None})
                reported["ci_lower"] = reported["ci_upper"] = reported["est"]
            if row.op == "~*~":
                reported.update({"std_all": 1.0, "std_all_se": 0.0})
        found["statistics"] = list(self._statistics())
        if self.context.estimator.scaled_test and not isinstance(self.sampling, WithheldSampling):
            first = self._table.first_rows
            jacobian = self._estimates.rows.jacobian[first]
            covariance = self.model.vcov.among(jacobian)
            found["parameter_covariance"] = np.nan_to_num(covariance[np.triu_indices(len(first))]).tolist()
        return found

    def _measures(self) -> dict[str, int | float | None]:
        sampling, baseline, own = self.sampling, self.sampling.baseline(self.is_zero), self.test
        own = own if self.model.fit.converged else QuadraticTest(np.nan, own.df)
        found = sampling.measures(own, baseline) | {"srmr": self._srmr()}
        if (
            sampling.estimator.scaled_test
            and self._table.thresholds
            and not self._table.blocks[0].fixed_x
            and self.model.fit.converged
        ):
            bread = ParameterCovariance.of(self.iterate, self.iterate.expected_information(), sampling.rows).covariance
            found |= robust_indices(sampling, self.iterate, bread, own.df, self.is_zero)
        counts = {"npar": self._table.size - self.model.vcov.equalities, "ntotal": sampling.rows}
        for suffix in ("", "_scaled") if sampling.estimator.scaled_test else ("",):
            counts |= {f"df{suffix}": own.df, f"baseline_df{suffix}": baseline.df}
        return {**counts, **{name: number(value) for name, value in found.items()}}

    def _srmr(self) -> float:
        """As in lavaan, with ordinal variables only the residuals of covariances count, given the covariates."""
        total = 0.0
        for sample, responses, block in zip(self.sampling.samples, self.iterate.responses, self._blocks, strict=True):
            observed, implied = (sample.layout.unpack(each)[2] for each in (sample.values, responses.implied))
            factor = equilibrate(observed)[1]
            residuals = np.triu((observed - implied) * np.outer(factor, factor), 1)[np.triu_indices(len(factor))]
            total += sample.rows * (np.sqrt(np.mean(residuals**2)) if self._table.thresholds else block.srmr())
        return total / self.sampling.rows

    @cached_property
    def _blocks(self) -> list[BlockMoments]:
        found, context = [], self.context
        for sample, responses, initial in zip(
            self.sampling.samples, self.iterate.responses, context.initial, strict=True
        ):
            part = responses.block.part
            implied = part.moments(joint_moments(sample, responses.implied, self._table, context.scale))
            origin, cuts = np.zeros(len(part.place)), dict[str, list[float]]()
            for (name, op, _), value in zip(sample.layout.names, responses.implied, strict=True):
                if op == "|":
                    cuts.setdefault(name, []).append(value)
            means = zip(part.block.observed, implied[0], strict=True)
            thresholds = tuple(np.array(cuts.get(name, [])) - mean for name, mean in means if cuts)
            has_means = self._table.meanstructure
            found.append(BlockMoments(part, origin, *part.moments(initial), *implied, has_means, thresholds))
        return found

    def _statistics(self) -> Iterator[Statistic]:
        sampling = self.sampling
        for sample, responses in zip(sampling.samples, self.iterate.responses, strict=True):
            signs = np.array([-1 if op == "~1" else 1 for _, op, _ in sample.layout.names])
            errors = np.sqrt(sample.gamma.diagonal() / sample.rows)
            values = np.column_stack([sample.values * signs, errors, responses.implied * signs]).tolist()
            placed = responses.block.part.block.placed
            for (lhs, op, rhs), (observed, se, implied) in zip(sample.layout.names, values, strict=True):
                yield {"lhs": lhs, "op": op, "rhs": rhs, **placed, "sample": observed, "se": se, "implied": implied}  # type: ignore[typeddict-item]

    def _modification_indices(self, candidates: Candidates) -> list[ModificationIndex]:
        return modification_indices(self.model, self._estimates, self.context, candidates, self._score_terms)

    def _score_terms(self, rows: list[Row]) -> ScoreTerms:
        block, iterate = rows[0].block, self.iterate
        stated = self._estimates.iterate
        assert isinstance(stated, VectorIterate)
        responses = stated.structure.blocks[block].at(
            stated.structure.values(stated.position)[stated.structure.parts[block].rows]
        )
        part, layout = responses.block.part, responses.block.layout
        places = np.array([layout.names.index((row.lhs, "|", row.rhs)) if row.op == "|" else -1 for row in rows])
        is_given = np.array([row.cell[0] in layout.covariates for row in rows])
        slopes = self.sampling.targets[block].weighted(responses.jacobian(part.block.cells(rows), places))
        slopes[is_given] = 0
        return ScoreTerms(
            slopes @ iterate.residuals[block], np.vecdot(slopes, slopes), slopes @ iterate.slopes[block].T
        )

    def _residual_tests(self) -> Iterator[Matrix]:
        if not isinstance(self.sampling, WithheldSampling):
            yield from vector_residual_tests(self.iterate, self.sampling)

    def _icc(self) -> None:
        return None
