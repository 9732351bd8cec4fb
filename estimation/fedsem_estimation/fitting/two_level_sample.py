"""One group's two-level objective, and the rough moments from which its fits start."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from fedsem_base.errors import DataError
from fedsem_estimation.arrays import Bools, Floats
from fedsem_estimation.fitting.sample import GroupData, SampleStatistics, repaired, require_full_rank
from fedsem_estimation.model.table import ParameterTable
from fedsem_estimation.objectives.objective import SufficientStatistics
from fedsem_estimation.objectives.single_level import SingleLevelLikelihood
from fedsem_estimation.objectives.two_level import AskedMeans, BalancedMeans, TwoLevelLikelihood
from fedsem_estimation.objectives.two_level_fiml import IncompleteLikelihood, independent_people
from fedsem_estimation.statistics.cluster_queries import SubclusterContribution, blocks_of
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.queries import Answer, ClusterScatter, Contribution, Scatter
from fedsem_estimation.statistics.subset import VariableSubset
from fedsem_estimation.statistics.summary import GroupSample
from fedsem_estimation.statistics.tasks import Task


@dataclass(frozen=True)
class _Rough:
    """Estimates by the method of moments, which are exact for a complete variable that is at only one level."""

    pooled: Floats
    """The covariance within clusters."""
    total: Floats
    means: SufficientStatistics
    """These are the moments of the clusters' means."""
    is_whole: Bools
    is_scatter: bool
    """Whether the first and third are scatters, as of complete rows. If not, they may be indefinite."""


def ask_two_level_statistics(index: int, group: GroupSample, personal: Bools) -> Task[SampleStatistics]:
    mean, unit, largest = group.spread.mean, np.eye(len(personal)), int(group.strata.size.max())
    if group.strata.composition:
        point = Moments(mean, unit * ~personal, unit * personal, largest)
        of_people = Contribution(group=index, point=Moments(mean * personal, unit))
        deviations, of_clusters = yield [of_people, SubclusterContribution(group=index, point=point)]
        return SampleStatistics(None, deviations, of_clusters)
    of_means = Contribution(group=index, point=Moments(mean, unit, 0 * unit, largest))
    return SampleStatistics(*(yield [Scatter(group=index), of_means, ClusterScatter(group=index, largest=largest)]))


def two_level(subset: VariableSubset, sample: SampleStatistics, table: ParameterTable) -> GroupData:
    names, strata, people, clusters = table.variables, subset.strata, subset.rows, int(subset.strata.count.sum())
    where = "" if subset.group.label is None else f" in group {subset.group.label}"
    if people == clusters:
        raise DataError("single-row-clusters", f"Every cluster{where} has one row, so the levels cannot be told apart.")
    is_personal, is_between = (np.isin(names, block.observed) for block in table.blocks[:2])
    size = clusters / float(strata.count @ (1 / strata.size))
    rough = _incomplete(subset, sample, names, size) if strata.composition else _complete(subset, sample)
    noise = max(each.noise for each in (sample.scatter, sample.deviations, sample.cluster_scatter) if each)

    at_both, only_within, only_between = is_personal & is_between, ~is_between, ~is_personal
    for name in compress(names, at_both & (rough.pooled.diagonal() < 1e-12 + 10 * noise)):
        message = f"{name} does not vary within clusters{where}. Name it only at level 2."
        raise DataError("constant-variable", message, name)
    for wanted, matrix, count, units, level in (
        (at_both & rough.is_scatter, rough.pooled, people - clusters + 1, "rows", " within clusters"),
        (is_personal, rough.total, people, "rows", ""),
        (
            is_between if rough.is_scatter else only_between,
            rough.means.covariance,
            clusters,
            "clusters",
            " between clusters",
        ),
    ):
        chosen = wanted & rough.is_whole
        require_full_rank(
            [*compress(names, chosen)], matrix[np.ix_(chosen, chosen)], noise, count, units, level + where
        )

    personal, between = np.ix_(is_personal, is_personal), np.ix_(is_between, is_between)
    within_guess = np.where(np.outer(only_within, only_within), rough.total, rough.pooled)
    initial_within, initial_between = np.zeros((2, len(names), len(names)))
    initial_within[personal] = repaired(within_guess[personal], (only_within & rough.is_whole)[is_personal])
    between_guess = rough.means.covariance - initial_within / size
    np.fill_diagonal(between_guess, np.maximum(between_guess.diagonal(), 0.1 * rough.means.covariance.diagonal()))
    initial_between[between] = repaired(between_guess[between], (only_between & rough.is_whole)[is_between])
    mean = np.where(at_both, rough.means.mean, subset.group.spread.mean[subset.chosen])  # the totals are not rounded
    initial, place = Moments(mean, initial_between, initial_within), np.flatnonzero(is_personal)

    pooled, means = (rough.pooled, rough.means)
    if strata.composition:
        pooled, means = initial_within, SufficientStatistics(clusters, mean, initial_between + initial_within / size)
    within = SingleLevelLikelihood(SufficientStatistics(people - clusters, np.zeros(len(place)), pooled[personal]))
    surrogate = TwoLevelLikelihood(place, len(names), within, BalancedMeans(means, size))
    if strata.composition:
        alone = SingleLevelLikelihood(None, independent_people(subset, place))
        return GroupData(subset, IncompleteLikelihood(place, len(names), subset, alone), initial, surrogate, False)
    assert sample.scatter and sample.cluster_scatter
    asked = AskedMeans(
        subset, SufficientStatistics.of(people, Answer(sample.scatter.sums, sample.cluster_scatter.products))
    )
    return GroupData(subset, TwoLevelLikelihood(place, len(names), within, asked), initial, surrogate, is_exact=False)


def _complete(subset: VariableSubset, sample: SampleStatistics) -> _Rough:
    assert sample.scatter and sample.deviations and sample.cluster_scatter
    people, clusters, scatter = subset.rows, int(subset.strata.count.sum()), subset.narrow(sample.scatter)
    return _Rough(
        (scatter.products - subset.narrow(sample.cluster_scatter).products) / (people - clusters),
        SufficientStatistics.of(people, scatter).covariance,
        SufficientStatistics.of(clusters, subset.narrow(sample.deviations), subset.group.spread.mean[subset.chosen]),
        np.ones(len(subset.chosen), bool),
        is_scatter=True,
    )


def _incomplete(subset: VariableSubset, sample: SampleStatistics, names: tuple[str, ...], size: float) -> _Rough:
    """Products of two different people's values in one cluster estimate the covariance between clusters."""
    strata, made, is_personal = subset.strata, subset.strata.composition, subset.personal[subset.chosen]
    assert made and sample.deviations and sample.cluster_scatter
    for one, other in zip(*(subset.pairs == 0).nonzero(), strict=True):
        message = f"No row has both {names[one]} and {names[other]}, which FIML needs at two levels. Leave one out."
        raise DataError("never-observed-together", message, names[one])
    counts = made.by_stratum(made.patterns.astype(float)) + strata.observed * ~is_personal
    same = subset.pairs * np.outer(is_personal, is_personal)
    own = subset.narrow(sample.deviations).products
    others = counts.T * strata.count @ counts - same
    between = (blocks_of(sample.cluster_scatter, subset.chosen)[0] - own) / others.clip(1)
    total = own / same.clip(1)
    pooled = (total - between) * (same > 0)
    pooled[np.diag_indices(len(names))] = np.maximum(pooled.diagonal(), 0.02 * total.diagonal())
    of_means = between + pooled / size
    of_means[np.diag_indices(len(names))] = np.maximum(of_means.diagonal(), pooled.diagonal() / size)
    is_whole = subset.pairs.diagonal() == subset.rows
    means = SufficientStatistics(strata.count.sum(), subset.group.spread.mean[subset.chosen], of_means)
    return _Rough(pooled, total, means, is_whole, is_scatter=False)
