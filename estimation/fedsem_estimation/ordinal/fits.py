"""The least-squares fits of the models that have the same variables, and so the same statistics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools
from fedsem_estimation.fitting.context import FitContext, Saturated
from fedsem_estimation.fitting.optimizer import Solution
from fedsem_estimation.fitting.sample import GroupData, SampleStatistics
from fedsem_estimation.inference.assessment import Assessment, Reference
from fedsem_estimation.linear import equilibrate, is_positive_definite, null_space
from fedsem_estimation.model.check import Diagnosis, listed
from fedsem_estimation.model.specification import Specification
from fedsem_estimation.model.table import ParameterTable
from fedsem_estimation.objectives.objective import SufficientStatistics
from fedsem_estimation.objectives.single_level import SingleLevelLikelihood
from fedsem_estimation.ordinal.fitting import VectorIterate, fit_vectors
from fedsem_estimation.ordinal.responses import layout_of
from fedsem_estimation.ordinal.results import VectorResultBuilder, joint_moments
from fedsem_estimation.ordinal.sample import Layout, SampleVector, WithheldVector
from fedsem_estimation.ordinal.sources import continuous_vector
from fedsem_estimation.ordinal.testing import Sampling
from fedsem_estimation.ordinal.withheld import WithheldSampling
from fedsem_estimation.result import FitWarning, ResultRecord
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.subset import VariableSubset
from fedsem_estimation.statistics.summary import SampleSummary
from fedsem_estimation.statistics.tasks import Task, done, together

_NEARLY_PERFECT = 0.99


def fit_alike(
    models: Mapping[str, Diagnosis],
    specified: Mapping[str, Specification],
    needs: DataNeeds,
    summary: SampleSummary,
    moments: Sequence[SampleStatistics],
    ordinal: Callable[[Layout], Task[list[SampleVector]]],
) -> Task[dict[str, ResultRecord]]:
    """Without ordinal variables the statistics come from each group's `moments`."""
    first = next(iter(models))
    table, estimator = models[first].table, specified[first].options.resolve_estimator(two_level=False)
    layout, chosen = layout_of(table), np.array(needs.positions(table.variables))
    is_personal = np.ones(len(needs.variables), bool)
    subsets = [VariableSubset(index, group, chosen, is_personal) for index, group in enumerate(summary.groups)]
    if table.thresholds:
        vectors = yield from ordinal(layout)
    else:
        pairs = zip(subsets, moments, strict=True)
        vectors = yield from together(
            continuous_vector(*each, layout, summary, estimator.assumes_normal) for each in pairs
        )
    # Under pairwise deletion, rows that have none of these variables do not count.
    samples = [each.over(subset.rows) for each, subset in zip(vectors, subsets, strict=True)]
    fits = VectorFits(table, Sampling(samples, estimator, specified[first].options.mimic == "mplus"), subsets, summary)
    results = yield from together(fits.result(specified[name], diagnosis) for name, diagnosis in models.items())
    return dict(zip(models, results, strict=True))


@dataclass(frozen=True)
class VectorFits:
    """The models on one set of variables are fitted here."""

    table: ParameterTable
    sampling: Sampling
    subsets: Sequence[VariableSubset]
    summary: SampleSummary

    def result(self, specification: Specification, diagnosis: Diagnosis) -> Task[ResultRecord]:
        context, sampling = self.context, self.sampling
        fit = fit_vectors(diagnosis.table, context.scale, context.initial, sampling.targets, sampling.rows)
        if not (samples := [each for each in sampling.samples if isinstance(each, WithheldVector)]):
            return done(self._built(specification, diagnosis, fit, sampling))
        withheld = WithheldSampling(samples, sampling.estimator, sampling.as_mplus)
        return withheld.spread.settle(lambda: self._built(specification, diagnosis, fit, withheld))

    def _built(
        self, specification: Specification, diagnosis: Diagnosis, fit: Solution[VectorIterate], sampling: Sampling
    ) -> ResultRecord:
        context, options = self.context, specification.options
        vcov, test = sampling.assess(fit.iterate)
        model, reference = Assessment(fit, vcov, 0.0), Reference(Saturated([], True), 0.0, 0.0, 0.0)  # type: ignore[arg-type]
        builder = VectorResultBuilder(
            model, reference, context, self.summary, options, sampling, self.is_zero, fit.iterate, test
        )
        pairs = zip(sampling.samples, self.table.blocks, strict=True)
        warnings = [each for sample, block in pairs for each in _about(sample, block.where)]
        return builder.result(specification.text, [*diagnosis.warnings, *warnings])

    @cached_property
    def context(self) -> FitContext:
        """The statistics keep the data's origin, on which their weights depend, so nothing is centred."""
        table, is_ordinal = self.table, np.isin(self.table.variables, list(self.table.thresholds))
        scale = np.where(is_ordinal, 1, self.summary.scale[self.subsets[0].chosen])
        initial, groups = [joint_moments(each, each.values, table, scale) for each in self.sampling.samples], []
        for subset, moments in zip(self.subsets, initial, strict=True):
            normal = SingleLevelLikelihood(SufficientStatistics(subset.rows, moments.mean, moments.covariance))
            groups.append(GroupData(subset, normal, moments, normal, is_exact=True))
        return FitContext(table, 0 * scale, scale, groups, [], initial, self.sampling.estimator)

    @cached_property
    def is_zero(self) -> Bools:
        """As in lavaan, the baseline keeps the slopes on covariates, and the covariances of exogenous variables."""
        exogenous, names = set(self.table.blocks[0].exogenous), self.sampling.samples[0].layout.names
        return np.array([op == "~~" and lhs != rhs and not {lhs, rhs} <= exogenous for lhs, op, rhs in names])


def _about(sample: SampleVector, where: str) -> Iterator[FitWarning]:
    names, correlations = sample.layout.variables, equilibrate(sample.layout.unpack(sample.values)[2])[0]
    if pairs := [f"{one} with {other}" for one, other in sample.corrected]:
        message = (
            f"The table of {listed(pairs)}{where} has so many empty cells that the correlation would be 1 or −1. "
            "Half a row was moved into the nearest of them. Merge rare levels, or drop an item."
        )
        yield {"code": "empty-cells", "message": message}
    is_extreme = np.triu(np.abs(correlations) > _NEARLY_PERFECT, 1) & (
        sample.layout.is_ordinal | sample.layout.is_ordinal[:, None]
    )
    if pairs := [f"{names[one]} with {names[other]}" for one, other in np.argwhere(is_extreme)]:
        message = f"The correlation of {listed(pairs)}{where} is nearly 1 or −1. Keep one of each pair."
        yield {"code": "nearly-perfect-correlation", "message": message}
    if not is_positive_definite(correlations):
        shares = (null_space(correlations, 1e-12) ** 2).sum(axis=1)
        chief = [name for name, share in zip(names, shares, strict=True) if share > shares.max() / 5]
        message = (
            f"The sample correlations{where} are not positive definite, chiefly those of {listed(chief)}. "
            "Each was estimated from its own pair. The fit uses them as they are, and may be improper."
        )
        yield {"code": "sample-not-positive-definite", "message": message}
