"""The models of one context are fitted and tested together here, so that their queries share rounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedsem_estimation.arrays import Floats
from fedsem_estimation.fitting.context import FitContext, Saturated
from fedsem_estimation.fitting.fit import Fit, fit_table
from fedsem_estimation.fitting.problem import ModelIterate
from fedsem_estimation.inference.completion import Completed, Completion
from fedsem_estimation.inference.covariance import ParameterCovariance
from fedsem_estimation.inference.incomplete_x import likelihood_of_x, pairwise_moments
from fedsem_estimation.inference.rebasing import in_parameters, rebased, restored
from fedsem_estimation.inference.sandwich import CasewiseScores
from fedsem_estimation.inference.withheld import WithheldSandwich
from fedsem_estimation.model.build import baseline_table
from fedsem_estimation.model.table import ParameterTable
from fedsem_estimation.objectives.objective import ObjectiveValue
from fedsem_estimation.result import BootstrapRecord
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.tasks import Task, both, done, together


@dataclass(frozen=True)
class Reference:
    """Models are measured against the saturated and baseline models of their context."""

    saturated: Saturated
    baseline: float
    """This is the baseline's log-likelihood, or minus half its chi-square."""
    baseline_trace: float
    saturated_trace: float
    """This is 0 except in the Yuan-Bentler test."""
    baseline_completed: Completed | None = None
    of_x: float | None = None
    """If some rows lack a fixed x, this is the log-likelihood of the x alone, in their own units."""


@dataclass(frozen=True)
class Assessment:
    fit: Fit
    vcov: ParameterCovariance
    trace: float
    """Added to the reference's `saturated_trace`, this is df times the test's scaling factor."""
    completed: Completed | None = None
    """Only a scaled test under FIML has this."""
    bootstrap: BootstrapRecord | None = None
    residual_errors: Sequence[tuple[Floats, Floats]] = ()
    """For each block, these divide the residual means and covariances: first to normalize, then to standardize."""


@dataclass(frozen=True)
class Inference:
    context: FitContext
    is_rationed: bool = False
    """Whether the scores' products are left to be asked about once a result needs them."""

    def assess(self, tables: Sequence[ParameterTable]) -> Task[tuple[Reference, list[Assessment]]]:
        context, sample, saturating = self.context, self.context.initial, self.context.saturate()
        groups, of_x = range(len(context.groups)), None
        lacks_x = any(map(context.lacks_x, groups))
        if context.needs_saturated_x:
            saturated = yield from saturating
            sample, saturating = saturated.moments, done(saturated)
        of_baseline = [pairwise_moments(context, group) for group in groups] if lacks_x else sample
        if lacks_x:
            of_x = sum((yield from together(likelihood_of_x(context, group, sample[group]) for group in groups)))
        references = both(self._saturated(saturating), self._baseline(of_baseline))
        models = together(self._model(table, sample) for table in tables)
        (of_saturated, (baseline_value, baseline_trace, baseline)), assessments = yield from both(references, models)
        saturated, saturated_trace, informations = of_saturated
        reference = Reference(saturated, baseline_value, baseline_trace, saturated_trace, of_x=of_x)
        if context.table.two_level or not (context.estimator.is_fiml and context.estimator.scaled_test and baseline):
            return reference, assessments
        completion, fits = Completion(self._scores, saturated, informations), [each.fit for each in assessments]
        first, *others = yield from together(completion.test(fit) for fit in (baseline, *fits))
        assessments = [replace(each, completed=its) for each, its in zip(assessments, others, strict=True)]
        return replace(reference, baseline_completed=first), assessments

    @property
    def _scores(self) -> CasewiseScores:
        return CasewiseScores(self.context)

    def _saturated(self, saturating: Task[Saturated]) -> Task[tuple[Saturated, float, list[Floats]]]:
        """Fit the saturated model. Return the fit, the Yuan-Bentler trace, and any groups' information matrices."""
        saturated, scores = (yield from saturating), self._scores
        if self.context.estimator.scaled_test != "yuan-bentler":
            return saturated, 0.0, []
        if not (self.context.estimator.is_fiml or scores.by_cluster or self.context.table.two_level):
            return saturated, (yield from scores.trace_at(saturated.moments)), []
        informations = yield from together(self._on_moments(*each) for each in enumerate(saturated.evaluations))
        return saturated, (yield from scores.saturated_trace(saturated, informations)), informations

    def _on_moments(self, group: int, evaluation: ObjectiveValue) -> Task[Floats]:
        directions, is_observed = (
            self._scores.moment_directions(group, evaluation),
            self.context.estimator.information == "observed",
        )
        return (
            evaluation.observed_information(directions)
            if is_observed
            else done(evaluation.expected_information(directions))
        )

    def _baseline(self, sample: Sequence[Moments]) -> Task[tuple[float, float, Fit | None]]:
        """Return the baseline's objective value, its trace, and its fit if one was needed."""
        context, is_scaled = self.context, self.context.estimator.scaled_test is not None
        if context.has_closed_baseline and not is_scaled:
            return context.baseline_value(), 0.0, None
        fit = yield from fit_table(baseline_table(context.table), context, sample)
        if not is_scaled:
            return fit.iterate.value, 0.0, fit
        iterate = rebased(fit.iterate)
        inverse = self._for_test(iterate, (yield from self._vcov(iterate)))
        own, whole = yield from both(self._scores.trace(iterate, inverse), self._moments_trace(fit))
        return fit.iterate.value, whole - own, fit

    def _model(self, table: ParameterTable, sample: Sequence[Moments]) -> Task[Assessment]:
        fit = yield from fit_table(table, self.context, sample)
        iterate = rebased(fit.iterate)
        if self.context.estimator.scaled_test is None:
            return Assessment(fit, restored(iterate, (yield from self._vcov(iterate))), 0.0)
        if self.is_rationed and len(iterate.position):
            vcov = yield from self._vcov(iterate)
            inverse = self._for_test(iterate, vcov)
            own, whole = yield from both(self._scores.trace(iterate, inverse), self._moments_trace(fit))
            bread, meat = in_parameters(iterate, vcov.covariance), self._scores.withheld(iterate)
            return Assessment(fit, WithheldSandwich.around(restored(iterate, vcov), bread, meat), whole - own)
        scores = both(self._scores.products(iterate), self._moments_trace(fit))
        vcov, (products, whole) = yield from both(self._vcov(iterate), scores)
        own = float(np.vdot(self._for_test(iterate, vcov), products))
        return Assessment(fit, restored(iterate, vcov.sandwich(products)), whole - own)

    def _vcov(self, iterate: ModelIterate) -> Task[ParameterCovariance]:
        is_observed = self.context.estimator.information == "observed"
        information = yield from (
            iterate.observed_information() if is_observed else done(iterate.expected_information())
        )
        return ParameterCovariance.of(iterate, information, self.context.rows)

    def _for_test(self, iterate: ModelIterate, vcov: ParameterCovariance) -> Floats:
        """Return the bread of a scaled test. The Satorra-Bentler test always takes the expected information."""
        if self.context.estimator.scaled_test == "satorra-bentler":
            vcov = ParameterCovariance.of(iterate, iterate.expected_information(), self.context.rows)
        return vcov.covariance

    def _moments_trace(self, fit: Fit) -> Task[float]:
        if self.context.estimator.scaled_test != "satorra-bentler":
            return done(0.0)
        return self._scores.trace_at([evaluation.moments for evaluation in fit.iterate.evaluations])
