"""One group of the data, as a model on some of the study's variables sees it.

The other variables are made independent of the model's in every query, so they drop out of its part of each answer.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.queries import Answer, MomentDerivatives
from fedsem_estimation.statistics.summary import GroupSample, Strata


@dataclass(frozen=True)
class VariableSubset:
    index: int
    group: GroupSample
    chosen: Ints
    """Where the model's variables are among the study's."""
    personal: Bools
    """Which of the study's variables are not cluster-level."""

    @cached_property
    def strata(self) -> Strata:
        whole = self.group.strata.weighted
        observed = whole.observed[:, self.chosen]
        if whole.composition:
            return replace(whole, observed=observed, composition=whole.composition.narrowed(self.chosen))
        order = np.argsort(-observed.sum(axis=1), kind="stable")
        return Strata(observed[order], whole.size[order], whole.count[order])

    @cached_property
    def rows(self) -> int:
        """Those that have any of the model's variables. At two levels, it must be one of their own."""
        whole = self.group.strata
        if whole.composition:
            return int(self.people.count.sum())
        return int((whole.count * whole.size) @ whole.observed[:, self.chosen].any(axis=1))

    @cached_property
    def pairs(self) -> Floats:
        """How many people have each pair of variables."""
        observed = self.people.observed.astype(float)
        return observed.T @ (observed * self.people.count[:, None])

    @cached_property
    def people(self) -> Strata:
        strata, is_personal = self.strata, self.personal[self.chosen]
        if not (strata.composition or self.largest > 1):
            return strata
        people = strata.of_people(is_personal)
        kept = people.observed[:, is_personal].any(axis=1)
        return Strata(people.observed[kept], people.size[kept], people.count[kept])

    @property
    def largest(self) -> int:
        return int(self.strata.size.max())

    def matrix(self, block: Floats, others: Floats | Bools | float = 0.0) -> Floats:
        wide = np.eye(len(self.personal)) * others
        wide[self.chosen[:, None], self.chosen] = block
        return wide

    def point(self, point: Moments) -> Moments:
        mean = self.group.spread.mean.copy()
        mean[self.chosen] = point.mean
        within = None if point.within is None else self.matrix(point.within, self.personal)
        return Moments(mean, self.matrix(point.covariance, 1.0), within, self.largest)

    def directions(self, directions: MomentDerivatives) -> MomentDerivatives:
        wide = np.zeros((3, len(directions.left), len(self.personal)))
        wide[:, :, self.chosen] = directions.left, directions.right, directions.mean
        return MomentDerivatives(wide[0], wide[1], wide[2], directions.within)

    def narrow(self, answer: Answer) -> Answer:
        sums = answer.sums[self.chosen] if len(answer.sums) else answer.sums
        return Answer(sums, answer.products[self.chosen[:, None], self.chosen], answer.noise)
