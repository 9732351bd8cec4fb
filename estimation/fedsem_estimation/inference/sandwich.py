"""Standard errors and tests that do not assume normal or independent rows.

A scaled test divides the chi-square by (tr₁ − tr₀) / df. Each trace is that of an inverse information times the
scores' products: tr₀ over the model's parameters, and tr₁ over all the moments.
"""

from dataclasses import dataclass

import numpy as np

from fedsem_estimation.arrays import Floats
from fedsem_estimation.fitting.context import FitContext, Saturated
from fedsem_estimation.fitting.problem import ModelIterate
from fedsem_estimation.inference.rebasing import moment_basis
from fedsem_estimation.inference.withheld import Withheld
from fedsem_estimation.linear import equilibrate
from fedsem_estimation.model.structure import Jacobian, gather
from fedsem_estimation.objectives.objective import ObjectiveValue
from fedsem_estimation.statistics.cluster_queries import ClusterScores
from fedsem_estimation.statistics.higher_moments import Kurtosis, ScoreProducts
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.queries import Answer, MomentDerivatives
from fedsem_estimation.statistics.tasks import Task, run, together


@dataclass(frozen=True)
class CasewiseScores:
    """This queries the products of rows' or clusters' scores, which are the meat of the sandwich."""

    context: FitContext

    @property
    def by_cluster(self) -> bool:
        return self.context.estimator.standard_errors == "cluster-robust"

    @property
    def is_centred(self) -> bool:
        """MLM takes the scores about the sample's means, less what the fixed x predict, and centres them."""
        return self.context.estimator.standard_errors == "robust"

    def products(self, iterate: ModelIterate) -> Task[Floats]:
        parameters = [np.unique(jacobian.parameter) for jacobian in iterate.jacobians]
        matrices = yield from together(
            self.group_products(group, evaluation, jacobian)
            for group, (evaluation, jacobian) in enumerate(zip(iterate.evaluations, iterate.jacobians, strict=True))
        )
        return gather(matrices, parameters, len(iterate.position))

    def withheld(self, iterate: ModelIterate) -> Withheld:
        """Stand in for `products`, without asking for them."""
        parts, maps = [], []
        for group, (evaluation, jacobian) in enumerate(zip(iterate.evaluations, iterate.jacobians, strict=True)):
            if len(distinct := np.unique(jacobian.parameter)):
                combine = (jacobian.parameter[:, None] == distinct).astype(float)
                parts.append(self._query(group, evaluation.moments, jacobian, combine, trace_only=False))
                maps.append(np.eye(len(iterate.position))[:, distinct] * self._small_sample(group) ** 0.5)
        return Withheld(parts, maps)

    def trace(self, iterate: ModelIterate, inverse: Floats) -> Task[float]:
        """Compute only tr₀, for a model such as the baseline that needs no standard errors."""
        traces = yield from together(
            self._trace(group, evaluation, jacobian, root(inverse[np.ix_(jacobian.parameter, jacobian.parameter)], 0.5))
            for group, (evaluation, jacobian) in enumerate(zip(iterate.evaluations, iterate.jacobians, strict=True))
        )
        return sum(traces)

    def trace_at(self, by_group: list[Moments]) -> Task[float]:
        """Compute tr₁ of complete, independent rows at these moments. It takes one number from each group."""
        trace = self._by_kurtosis if self.context.groups[0].subset.group.mean_weight is None else self._by_moments
        return sum((yield from together(trace(group, moments) for group, moments in enumerate(by_group))))

    def saturated_trace(self, saturated: Saturated, informations: list[Floats]) -> Task[float]:
        """Compute tr₁ of any rows, given each group's information on its moments."""
        pairs = enumerate(zip(saturated.evaluations, informations, strict=True))
        tasks = (
            self.moment_trace(group, evaluation, root(information, -0.5)) for group, (evaluation, information) in pairs
        )
        return sum((yield from together(tasks)))

    def moment_trace(self, group: int, evaluation: ObjectiveValue, combine: Floats) -> Task[float]:
        """The sum of squares of these combinations of the scores on a group's moments."""
        directions = self.moment_directions(group, evaluation)
        return self._trace(group, evaluation, Jacobian(directions, np.arange(len(combine))), combine)

    def moment_directions(self, group: int, evaluation: ObjectiveValue) -> MomentDerivatives:
        """A trace is the same in any basis of the moments, so it takes one that is well conditioned."""
        if self.context.table.two_level:
            return self.context.moment_directions(group)
        return moment_basis(self.context, group, evaluation.moments).directions()

    def group_products(self, group: int, evaluation: ObjectiveValue, jacobian: Jacobian) -> Task[Floats]:
        distinct = np.unique(jacobian.parameter)
        if not len(distinct):
            return np.zeros((0, 0))
        combine = (jacobian.parameter[:, None] == distinct).astype(float)
        answer = yield from self._ask(group, evaluation.moments, jacobian, combine, trace_only=False)
        return answer.products

    def _trace(self, group: int, evaluation: ObjectiveValue, jacobian: Jacobian, combine: Floats) -> Task[float]:
        answer = yield from self._ask(group, evaluation.moments, jacobian, combine, trace_only=True)
        return float(answer.sums[0])

    def _mean_score(self, group: int, moments: Moments, jacobian: Jacobian) -> Floats:
        inverse = np.linalg.inv(moments.covariance)
        by_covariance = (inverse @ self._unpredicted(group) @ inverse - inverse) / 2
        return jacobian.along(Moments(np.zeros(len(inverse)), by_covariance))

    def _ask(self, group: int, moments: Moments, jacobian: Jacobian, combine: Floats, trace_only: bool) -> Task[Answer]:
        (answer,) = yield [self._query(group, moments, jacobian, combine, trace_only)]
        small_sample = self._small_sample(group)
        return Answer(answer.sums * small_sample if trace_only else answer.sums, answer.products * small_sample)

    def _query(
        self, group: int, moments: Moments, jacobian: Jacobian, combine: Floats, trace_only: bool
    ) -> ScoreProducts | ClusterScores:
        subset = self.context.groups[group].subset
        if self.context.table.two_level:
            point, directions = subset.point(moments), subset.directions(jacobian.directions)
            return ClusterScores(
                group=group, point=point, directions=directions, combine=combine, trace_only=trace_only
            )
        mean = self.context.initial[group].mean if self.is_centred else moments.mean
        return ScoreProducts(
            group=group,
            point=subset.point(Moments(mean, moments.covariance)),
            prediction=self._prediction(group) if self.is_centred else None,
            directions=subset.directions(jacobian.directions),
            centre=self._mean_score(group, moments, jacobian) if self.is_centred else None,
            combine=combine,
            by_cluster=self.by_cluster,
            trace_only=trace_only,
        )

    def _small_sample(self, group: int) -> float:
        clusters = self.context.groups[group].subset.group.clusters
        return clusters / (clusters - 1) if self.by_cluster and not self.context.table.two_level else 1

    def _by_moments(self, group: int, moments: Moments) -> Task[float]:
        """With sampling weights the trace is no function of the kurtosis alone."""
        evaluation = run(self.context.groups[group].surrogate.at(moments))
        assert evaluation
        information = evaluation.expected_information(self.moment_directions(group, evaluation))
        return self.moment_trace(group, evaluation, root(information, -0.5))

    def _by_kurtosis(self, group: int, moments: Moments) -> Task[float]:
        subset = self.context.groups[group].subset
        wide = subset.point(Moments(self.context.initial[group].mean, moments.covariance))
        (answer,) = yield [
            Kurtosis(group=group, point=wide, prediction=self._prediction(group), variables=subset.chosen)
        ]
        ratio = np.linalg.solve(moments.covariance, self._unpredicted(group))
        of_covariances = (answer.sums[0] / subset.rows - np.vdot(ratio, ratio.T)) / 2
        return float(of_covariances + self.context.table.meanstructure * ratio.trace())

    def _prediction(self, group: int) -> Floats | None:
        prediction = self.context.prediction(group)
        return None if prediction is None else self.context.groups[group].subset.matrix(prediction)

    def _unpredicted(self, group: int) -> Floats:
        covariance, prediction = self.context.initial[group].covariance, self.context.prediction(group)
        return covariance if prediction is None else covariance - prediction.T @ covariance @ prediction


def root(matrix: Floats, power: float, floor: Floats | float = 0.0) -> Floats:
    """R such that RRᵀ is the matrix (power ½) or its inverse (power −½), where that is positive.

    If the matrix is a difference, `floor` is the diagonal before anything cancelled.
    """
    scaled, factor = equilibrate(matrix, floor)
    eigenvalues, eigenvectors = np.linalg.eigh(scaled)
    return (
        eigenvectors[:, eigenvalues > 1e-12]
        * eigenvalues[eigenvalues > 1e-12] ** power
        * factor[:, None] ** (-2 * power)
    )
