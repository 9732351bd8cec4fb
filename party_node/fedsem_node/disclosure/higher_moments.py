"""The rule `small-stratum`, as far as it concerns higher moments: how many may leave, over all jobs and studies.

A release's *load* is the numbers beyond the second moments that leave for each value, in its smallest group.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedsem_estimation.arrays import Ints
from fedsem_estimation.limits import MAX_LEVELS
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_node.disclosure.budgets import Budget, Sizes, least_values
from fedsem_node.disclosure.cohort import Stratum
from fedsem_node.disclosure.columns import ScreenedColumn, read
from fedsem_node.disclosure.findings import Concern, listed, people
from fedsem_node.disclosure.ledger import Released
from fedsem_node.disclosure.proposal import Proposal
from fedsem_node.disclosure.reach import Reach, is_linear

_USUAL_LEVELS = 7
_FEWER_ITEMS = " Even the items' two-way tables are too many, so a protected study could fit only some of the items."
_AIMED = (
    " Protecting sets a budget for a whole group. With models made for the purpose, a determined researcher could "
    "still spend it on the few people who skipped the same items. Listwise deletion avoids this."
)


def too_many_numbers(proposal: Proposal) -> Iterator[Concern]:
    cohort, rules = proposal.cohort, proposal.rules
    if not cohort.needs.higher_moments or proposal.is_rationed or not proposal.sound:
        return
    own, whole, needs = asked_load(proposal), _whole_load(proposal), cohort.needs
    earlier = [each for each in proposal.earlier if each.load]
    alike = [each for each in earlier if _has_same_sets(proposal, each)]
    if any(each.load >= whole and each.inputs >= proposal.inputs and _tells(each.derived, needs) for each in alike):
        return
    implied = [each for each in alike if each.inputs <= proposal.inputs and _tells(needs, each.derived)]
    others = [each for each in earlier if each not in implied]
    overlaps, number, inputs = proposal.family.overlaps, proposal.whole, proposal.inputs
    # The numbers of two jobs can be subtracted, and so aimed at any one stratum.
    aimed = _concentration(proposal) if earlier and not proposal.is_study else 1
    as_asked = _second_load(proposal) + aimed * (own + carried(earlier, overlaps, number, inputs))
    if min(as_asked, whole + carried(others, overlaps, number, inputs)) > rules.max_numbers_per_value:
        rows, unit = cohort.all_rows, cohort.population.unit
        titles = list(dict.fromkeys(each.title for each in reversed(earlier)))
        before = f", with those of {listed(titles, 3)}," if titles else ""
        detail = (
            f"The higher moments that robust and ordinal estimators need{before} come to {as_asked:.2f} numbers for "
            f"each value of your {people(len(rows), unit)}. Above {rules.max_numbers_per_value:g}, they might be "
            f"solved for the rows.{_about_budget(proposal) if proposal.is_study else ''}"
        )
        yield Concern(proposal.finding("small-stratum", "higher moments", rows, detail), rations=proposal.is_study)


def too_many_functions(proposal: Proposal) -> Iterator[Concern]:
    """The second moments of many products or definitions are the higher moments of the few columns under them."""
    curved, limit = len(Reach(proposal.cohort).curved), proposal.rules.max_numbers_per_value

    def is_over(stratum: Stratum) -> bool:
        width = min(stratum.width, len(stratum.inputs) + curved)
        return width > len(stratum.inputs) and width * (width + 1) / 2 > limit * _values([stratum])

    if strata := list(filter(is_over, proposal.sound if curved else ())):
        rows = np.flatnonzero(proposal.marked(strata))
        detail = (
            "So many products and definitions are made from so few columns that their sums might be solved for the "
            f"values of {people(len(rows), proposal.cohort.population.unit)}."
        )
        yield Concern(proposal.finding("small-stratum", "many functions", rows, detail), rows)


def few_clusters(proposal: Proposal) -> Iterator[Concern]:
    """Robust errors add up one term for each cluster, and a matrix of higher order than they are many shows each."""
    cohort, rules, exposure = proposal.cohort, proposal.rules, proposal.cohort.exposure
    if not cohort.needs.higher_moments or exposure.cluster is None or cohort.population.unit == "cluster":
        return
    width = len(cohort.variables)
    order = _order(proposal) if proposal.is_study else int(math.sqrt(2 * cohort.needs.higher_moments)) - 1
    wanted, cluster = rules.fewest(0 if proposal.is_rationed else order), cohort.by_row(exposure.cluster)
    exposed, counts = [], []
    for rows, sizes in _small_clusters(proposal, cluster):
        if (count := _terms(sizes)) < wanted:
            exposed.append(rows)
            counts.append(count)
    if exposed:
        rows = np.unique(np.concatenate(exposed))
        detail = (
            f"Errors that are robust to clustering would add up only {people(min(counts), 'cluster')}, where "
            f"{wanted} are needed. That could show the sums of the smallest clusters, with {people(len(rows))} in all."
        )
        can_ration = proposal.is_study and not proposal.is_rationed and min(counts) >= rules.fewest(2 * width)
        finding = proposal.finding("small-stratum", "few clusters", rows, detail)
        yield Concern(finding, rows[:0] if can_ration else rows, rations=can_ration)


def asked_load(proposal: Proposal) -> float:
    needs = proposal.cohort.needs
    if not needs.higher_moments or proposal.is_rationed:
        return 0
    if proposal.is_study:
        return _whole_load(proposal)
    variables = [needs.expressions[name].names for name in proposal.cohort.variables]
    return needs.higher_moments / min(least_values(groups, variables) for groups in _groups(proposal).values())


def carried(releases: Sequence[Released], overlaps: Ints, whole: int, inputs: frozenset[str]) -> float:
    """Add up the loads of these releases, each as far as it has the same units and columns."""
    return sum(
        each.load
        * float(overlaps[whole, each.whole] / min(overlaps[whole, whole], overlaps[each.whole, each.whole]))
        * (len(inputs & each.inputs) / min(len(inputs), len(each.inputs)))
        for each in releases
        if each.load
    )


def budget_of(proposal: Proposal) -> Budget | None:
    """A study that had all its moments needs no budget, unless it is ordinal: other covariates give other sums."""
    cohort, needs, cap = proposal.cohort, proposal.cohort.needs, proposal.rules.max_numbers_per_value
    if not (proposal.is_rationed or needs.ordered):
        return None
    budget = Budget(proposal.history.cohort, proposal.digest, cap - _second_load(proposal), _groups(proposal))
    if not proposal.is_rationed:
        # Over the cap, the custodian has accepted that the rows might be solved for.
        whole = _whole_load(proposal)
        return replace(budget, fixed_values=needs.higher_moments / whole) if 0 < whole <= cap else None
    if cohort.exposure.cluster is not None and cohort.population.unit == "row":
        counts = [_terms(sizes) for _, sizes in _small_clusters(proposal, cohort.by_row(cohort.exposure.cluster))]
        if counts:
            order, width = int(min(counts) * cap), len(cohort.variables)
            most_values = min(counts) * width * (width + 3) / 2
            budget = replace(budget, most_values=most_values, most_at_once=(order + 1) * (order + 4) // 2)
    return replace(budget, levels=_levels(proposal))


def _about_budget(proposal: Proposal) -> str:
    needs, said = proposal.cohort.needs, _AIMED * (proposal.cohort.needs.missing == "fiml")
    if needs.ordered and (budget := budget_of(replace(proposal, is_rationed=True))):
        said += _FEWER_ITEMS * (budget.with_tables(needs, needs)[1] > budget.limit)
    return said


def _levels(proposal: Proposal) -> dict[str, int]:
    """Count each ordinal variable's levels, in a sample. A peer's that are not declared are taken to be like ours."""
    cohort, needs = proposal.cohort, proposal.cohort.needs
    own = [name for name in needs.ordered if name in cohort.columns]
    sample = read(
        cohort.table, map(cohort.columns.__getitem__, own), cohort.all_rows[:: 1 + len(cohort.all_rows) // 4096]
    )
    counted = {name: len(np.unique(each[~np.isnan(each)])) for name, each in zip(own, sample.T, strict=True)}
    at_peers = max(counted.values(), default=_USUAL_LEVELS)
    found = {name: counted.get(name) or len(needs.levels.get(name, ())) or at_peers for name in needs.ordered}
    return {name: min(count, MAX_LEVELS) for name, count in found.items()}


def _order(proposal: Proposal) -> int:
    """Count the means, thresholds, variances and covariances, whose scores' products are the higher moments."""
    width, levels = len(proposal.cohort.variables), _levels(proposal) if proposal.cohort.needs.ordered else {}
    return width * (width + 3) // 2 + sum(count - 3 for count in levels.values())


def _small_clusters(proposal: Proposal, cluster: Ints) -> Iterator[tuple[Ints, Ints]]:
    """For each group that has small clusters, give their rows, and the sizes of all its clusters."""
    for group in proposal.cohort.groups:
        rows = np.concatenate([stratum.rows for stratum in group])
        sizes = np.bincount(cluster[rows])
        if len(small := rows[sizes[cluster[rows]] < proposal.rules.min_rows]):
            yield small, sizes[sizes > 0]


def _terms(sizes: Ints) -> int:
    """The sums by row can be had too. Subtracting them leaves only the clusters of several people."""
    return int(np.count_nonzero(sizes > 1)) or len(sizes)


def _values(strata: Sequence[Stratum]) -> int:
    return max(1, sum(len(stratum.rows) * min(stratum.width, len(stratum.inputs)) for stratum in strata))


def _groups(proposal: Proposal) -> dict[str, list[Sizes]]:
    cohort, found = proposal.cohort, dict[str, list[Sizes]]()
    for strata in cohort.groups:
        found.setdefault(strata[0].grouping, []).append([(each.inputs, len(each.rows)) for each in strata])
    return found | {"": [[(each.inputs, len(each.rows)) for each in cohort.partitions[0]]]}


def _concentration(proposal: Proposal) -> float:
    """Say how many times the values of its smallest stratum a group has, at most."""
    return max(_values(group) / min(_values([each]) for each in group) for group in proposal.cohort.groups)


def _second_load(proposal: Proposal) -> float:
    groups = proposal.cohort.groups
    sound = set(proposal.sound)
    return max(sum(s.width * (s.width + 3) / 2 for s in group if s in sound) / _values(group) for group in groups)


def _whole_load(proposal: Proposal) -> float:
    """Count all the moments up to the fourth, of each stratum of each grouping.

    No polynomial request can tell more. Ordinal statistics count as that many, or as their own number if that is
    more, for each set of covariates.
    """
    loads: dict[str, float] = {}
    for stratum in proposal.sound:
        load = math.comb(stratum.width + 4, 4) / _values([stratum])
        loads[stratum.grouping] = max(load, loads.get(stratum.grouping, 0))
    if not (needs := proposal.cohort.needs).ordered:
        return sum(loads.values())
    beyond = math.comb(_order(proposal) + 1, 2) / math.comb(len(proposal.cohort.variables) + 4, 4)
    return sum(loads.values()) * max(beyond, 1) * max(len(needs.conditioning), 1)


def _has_same_sets(proposal: Proposal, release: Released) -> bool:
    return {entry.set for entry in release.entries} == {entry.set for entry in proposal.entries.values()}


def _tells(wider: DataNeeds | None, narrower: DataNeeds | None) -> bool:
    """Say whether all the higher moments of one release would give those of another, as far as they share columns."""
    (weights, functions), (other_weights, others) = map(_forms, (wider, narrower))
    return weights == other_weights and functions >= others


def _forms(needs: DataNeeds | None) -> tuple[set[object], set[object]]:
    """Give the weights, and whatever is not a polynomial of low degree in the offered columns."""
    if needs is None:
        return set(), set()
    curved = (ScreenedColumn.of("", each) for each in needs.expressions.values() if not is_linear(each))
    weights: set[object] = {ScreenedColumn.of("", each) for each in needs.weight_expressions.values()}
    return weights, {*curved, *needs.ordered, *map(frozenset, needs.conditioning)}
