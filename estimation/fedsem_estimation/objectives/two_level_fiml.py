"""The two-level log-likelihood of incomplete rows: that of independent people, and what their clusters change."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.model.structure import Jacobian
from fedsem_estimation.objectives.objective import LOG_TWO_PI
from fedsem_estimation.objectives.single_level import SingleLevelLikelihood
from fedsem_estimation.objectives.two_level import ClusteredValue, TwoLevelForm
from fedsem_estimation.statistics.cluster_precision import ClusterPrecision
from fedsem_estimation.statistics.cluster_queries import SubclusterContribution, SubclusterCurvature, blocks_of
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.queries import MAX_SQUARES, Answer, MomentDerivatives
from fedsem_estimation.statistics.source import Query
from fedsem_estimation.statistics.subset import VariableSubset
from fedsem_estimation.statistics.tasks import Task, both


@dataclass(frozen=True)
class IncompleteLikelihood(TwoLevelForm):
    subset: VariableSubset
    people: SingleLevelLikelihood
    """This is the likelihood of the person-level variables, with no variance between clusters."""

    def at(self, moments: Moments) -> Task["IncompleteValue | None"]:
        subset, strata = self.subset, self.subset.strata
        if (feasible := self.feasible(moments, subset.largest)) is None:
            return None
        query = SubclusterContribution(group=subset.index, point=subset.point(feasible))
        if query.distance(subset.group.spread) > MAX_SQUARES:
            return None
        alone = Moments(moments.mean[self.personal], self.narrow(moments.within).covariance)
        people, (answer,) = yield from both(self.people.at(alone), _asked([query]))
        if people is None:
            return None
        scores, given, independent = blocks_of(answer, subset.chosen)
        precision = ClusterPrecision(feasible, strata)
        distance = np.vdot(moments.covariance, scores) + np.vdot(self.widen(alone.covariance), given - independent)
        constant = precision.log_det + LOG_TWO_PI * precision.direct.sum(axis=1)
        value = people.value - (strata.count @ constant + distance) / 2
        weight = np.tensordot(strata.count, precision.weight, 1)
        posterior = precision.composition.by_pattern(precision.posterior * strata.count[:, None, None])
        shared = (precision.within @ posterior @ precision.within).sum(axis=0)
        by_within = self.widen(people.gradient.covariance) + (given - independent + shared) / 2
        gradient = Moments(answer.sums[subset.chosen], (scores - weight) / 2, by_within)
        noise = max(answer.noise, people.noise)
        return IncompleteValue(
            feasible, value, gradient, noise, self, people, weight, strata.count.sum(), precision, posterior
        )


@dataclass(frozen=True)
class IncompleteValue(ClusteredValue):
    objective: IncompleteLikelihood
    precision: ClusterPrecision
    posterior: Floats
    """For each pattern, the sum of C over its people."""

    def information_times(self, change: Moments) -> Moments:
        assert change.within is not None
        each, count = self.precision, self.precision.strata.count.astype(float)
        made, within = each.composition, each.within
        moved = within @ change.within @ within
        pulled = made.by_stratum(moved)
        between = each.weight @ change.covariance @ each.weight + each.unexplained.mT @ pulled @ each.unexplained
        left = each.unexplained @ change.covariance @ each.unexplained.mT + each.posterior @ pulled @ each.posterior
        lost = (moved @ self.posterior @ within).sum(axis=0)
        by_within = (within @ made.by_pattern(left * count[:, None, None]) @ within).sum(axis=0) - lost - lost.T
        by_within += np.tensordot(count, pulled, 1)
        return Moments(self.weight @ change.mean, np.tensordot(count, between, 1) / 2, by_within / 2)

    def expected_information(self, directions: MomentDerivatives) -> Floats:
        return self._expected_in_covariance(directions) + directions.mean @ self.weight @ directions.mean.T

    def observed_information(self, directions: MomentDerivatives) -> Task[Floats]:
        if not len(directions.left):
            return np.zeros((0, 0))
        subset, own = self.objective.subset, self.objective.within_directions(directions)
        point, wide = subset.point(self.moments), subset.directions(directions)
        query = SubclusterCurvature(group=subset.index, point=point, directions=wide)
        asked = _asked([query, structs.replace(query, as_independent=True)])
        of_people, (given, independent) = yield from both(self.within.observed_information(own), asked)
        curvature = of_people + self.within.expected_information(own) + given.products - independent.products
        return curvature - self._expected_in_covariance(directions)

    def _expected_in_covariance(self, directions: MomentDerivatives) -> Floats:
        assert directions.within is not None
        jacobian, found = Jacobian(directions, np.arange(0)), np.zeros((len(directions.left),) * 2)
        for index, (left, right) in enumerate(zip(directions.left, directions.right, strict=True)):
            if (change := np.outer(left, right) + np.outer(right, left)).any():
                levels = (0 * change, change) if directions.within[index] else (change, 0 * change)
                found[index] = jacobian.along(self.information_times(Moments(0 * left, *levels)))
        return (found + found.T) / 2


def independent_people(subset: VariableSubset, personal: Ints) -> VariableSubset:
    """View a group's people as rows of one level. There a cluster-level variable is 0, and never missing."""
    group, made = subset.group, subset.group.strata.composition
    assert made is not None
    count = made.by_pattern(group.strata.count.astype(float)).astype(int)
    strata = replace(group.strata, observed=made.patterns | ~subset.personal, size=np.ones_like(count), count=count)
    spread = structs.replace(group.spread, mean=group.spread.mean * subset.personal)
    people = replace(group, strata=replace(strata, composition=None), spread=spread)
    return replace(subset, group=people, chosen=subset.chosen[personal])


def _asked(queries: list[Query]) -> Task[list[Answer]]:
    return (yield queries)
