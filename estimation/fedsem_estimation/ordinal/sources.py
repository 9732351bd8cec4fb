"""Where a fit gets its vectors of statistics: from queries, or from what a study released."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedsem_estimation.fitting.sample import SampleStatistics, single_level
from fedsem_estimation.objectives.least_squares import MomentList
from fedsem_estimation.objectives.objective import SufficientStatistics
from fedsem_estimation.ordinal.levels import Levels, find_levels
from fedsem_estimation.ordinal.sample import Layout, SampleVector
from fedsem_estimation.ordinal.stages import Stages
from fedsem_estimation.statistics.higher_moments import ScoreProducts
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.subset import VariableSubset
from fedsem_estimation.statistics.summary import SampleSummary
from fedsem_estimation.statistics.tasks import Task, together


class OrdinalSource(Protocol):
    def levels(self) -> Task[Levels]: ...

    def vectors(self, layout: Layout, levels: Levels) -> Task[list[SampleVector]]:
        """Return one for each group."""
        ...


@dataclass(frozen=True)
class AskedVectors:
    summary: SampleSummary
    needs: DataNeeds
    withholds: bool = False
    """Whether the statistics' covariance is left to be asked about once a result needs it."""

    def levels(self) -> Task[Levels]:
        return find_levels(self.summary, self.needs)

    def vectors(self, layout: Layout, levels: Levels) -> Task[list[SampleVector]]:
        groups = range(len(self.summary.groups))
        stages = (Stages(self.summary, index, self.needs.variables, layout, levels) for index in groups)
        return together(each.run(self.withholds) for each in stages)


def continuous_vector(
    subset: VariableSubset, sample: SampleStatistics, layout: Layout, summary: SampleSummary, is_normal: bool
) -> Task[SampleVector]:
    """Without ordinal variables the statistics are the means and unbiased covariances."""
    data, (one, other), means = single_level(subset, sample, layout.variables), layout.pairs, layout.located
    centre, scale = summary.centre[subset.chosen], summary.scale[subset.chosen]
    covariance = data.initial.covariance * subset.rows / (subset.rows - 1)
    if is_normal:
        gamma = np.zeros((layout.size, layout.size))
        gamma[: len(means), : len(means)] = covariance[np.ix_(means, means)]
        gamma[len(means) :, len(means) :] = sum(
            covariance[np.ix_(one, left)] * covariance[np.ix_(other, right)]
            for left, right in ((one, other), (other, one))
        )
    else:
        point = subset.point(Moments(data.initial.mean, np.eye(len(scale))))
        directions = subset.directions(MomentList(len(scale), means, one, other).directions())
        (answer,) = yield [ScoreProducts(group=subset.index, point=point, directions=directions)]
        gamma = SufficientStatistics.of(subset.rows, answer).covariance
    units = np.append(-scale[means], scale[one] * scale[other])
    values = np.append((data.initial.mean + centre / scale)[means], covariance[one, other]) * units
    return SampleVector(layout, subset.rows, values, gamma * np.outer(units, units), np.zeros(0), np.zeros((0, 0)))
