"""The test that complete rows would have given, on which the robust fit indices rest under FIML.

lavaan calls it FIML-C (V3). The chi-square treats the saturated moments as a complete sample's, with
information V. With W the information of the incomplete rows, Δ the model's Jacobian and J the scores' products, a
true model's chi-square has mean tr(J P V P), where P = W⁻¹ − Δ(ΔᵀWΔ)⁻¹Δᵀ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedsem_estimation.arrays import Floats
from fedsem_estimation.fitting.context import Saturated
from fedsem_estimation.fitting.fit import Fit
from fedsem_estimation.inference.covariance import ParameterCovariance
from fedsem_estimation.inference.rebasing import moment_basis, rebased
from fedsem_estimation.inference.sandwich import CasewiseScores, root
from fedsem_estimation.objectives.objective import SufficientStatistics
from fedsem_estimation.objectives.single_level import SingleLevelLikelihood
from fedsem_estimation.statistics.tasks import Task, run, together


class Completed(NamedTuple):
    chisq: float
    trace: float
    """The trace is df times the scaling factor."""


@dataclass(frozen=True)
class Completion:
    scores: CasewiseScores
    saturated: Saturated
    informations: Sequence[Floats]
    """These are the groups' matrices W."""

    def test(self, fit: Fit) -> Task[Completed]:
        context, iterate = self.scores.context, rebased(fit.iterate)
        if not (fit.converged and self.saturated.converged) or any(unseen.any() for unseen in context.unseen):
            return Completed(np.nan, np.nan)
        chisq, jacobians, completes = 0.0, [], []
        for group, (sample, jacobian) in enumerate(zip(self.saturated.moments, iterate.jacobians, strict=True)):
            objective = SingleLevelLikelihood(
                SufficientStatistics(context.groups[group].subset.rows, sample.mean, sample.covariance)
            )
            best, own = run(objective.at(sample)), run(objective.at(iterate.evaluations[group].moments))
            assert best and own
            chisq += 2 * (best.value - own.value)
            moments = moment_basis(context, group, sample)
            completes.append(best.expected_information(moments.directions()))
            is_its = jacobian.parameter[:, None] == np.arange(len(iterate.position))
            jacobians.append(moments.coordinates(jacobian.directions).T @ is_its)

        def projected(matrices: Sequence[Floats]) -> Floats:
            return np.sum([its.T @ matrix @ its for its, matrix in zip(jacobians, matrices, strict=True)], axis=0)

        inverse = ParameterCovariance.of(iterate, projected(self.informations), context.rows).covariance
        vcov, traces = inverse @ projected(completes) @ inverse, []
        for group, (its, complete) in enumerate(zip(jacobians, completes, strict=True)):
            half = root(self.informations[group], -0.5)
            free = half @ half.T
            crossed = free @ complete @ its @ inverse @ its.T
            whole = free @ complete @ free + its @ vcov @ its.T
            combine = root(whole - crossed - crossed.T, 0.5, whole.diagonal())
            traces.append(self.scores.moment_trace(group, self.saturated.evaluations[group], combine))
        return Completed(chisq, sum((yield from together(traces))))
