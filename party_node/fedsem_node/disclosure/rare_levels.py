"""The rule `near-constant`, for the few people at one level of a variable, where sums are given level by level.

Ordinal statistics multiply each level's indicator by every other variable. So do products and higher moments, if the
variable has so few values that they reach its indicators.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.limits import MAX_LEVELS
from fedsem_node.disclosure.cohort import Cohort, Stratum
from fedsem_node.disclosure.columns import ScreenedColumn, distinct, read
from fedsem_node.disclosure.findings import Concern, listed, people
from fedsem_node.disclosure.proposal import Proposal
from fedsem_node.disclosure.rare_values import few_in_difference
from fedsem_node.disclosure.reach import Reach
from fedsem_node.disclosure.weightings import dominant, weightings

_HEAD_ROWS = 256


def rare_levels(proposal: Proposal) -> Iterator[Concern]:
    cohort, found, limit = proposal.cohort, dict[str, list[Ints]](), proposal.rules.min_differing
    weights = weightings(proposal)
    for column, rows, level in by_level(proposal):
        is_exposed = np.bincount(level)[level] < limit
        for each in weights:
            is_exposed |= dominant(each[rows], limit, level)
        if is_exposed.any():
            found.setdefault(column.name, []).append(rows[is_exposed])
    if found:
        rows = np.unique(np.concatenate([rows for parts in found.values() for rows in parts]))
        detail = (
            f"Rare values of {listed(list(found), 5)}{', or uneven weights within them,' * bool(weights)} set apart "
            f"{people(len(rows), cohort.population.unit)}. The sums for products, or for ordinal and robust "
            "estimators, would show their other values. The researcher could merge levels."
        )
        cause = f"rare levels of {', '.join(sorted(found))}"
        yield Concern(proposal.finding("near-constant", cause, rows, detail), rows, is_about_values=True)


def rare_levels_in_differences(proposal: Proposal) -> Iterator[Concern]:
    """Two such releases can be subtracted level by level."""
    cohort = proposal.cohort
    for column, most in _most_levels(cohort).items() if proposal.sound else ():
        alike = (
            each
            for each in proposal.earlier
            if (each.derived and each.derived.ordered) or (most < np.inf and (each.load or each.derived))
        )
        is_again = len(cohort.partitions) > 1 or any(column.inputs <= each.inputs for each in alike)
        if is_again and (levels := levels_of(cohort, column, cohort.all_rows, min(most, MAX_LEVELS))):
            values = read(cohort.table, [column], np.arange(len(cohort.table)))[:, 0]
            yield from few_in_difference(proposal, column, (values == level for level in levels))


def by_level(proposal: Proposal) -> Iterator[tuple[ScreenedColumn, Ints, Ints]]:
    """Yield each set of rows over which sums are given by the levels of a column, and number those rows' levels."""
    cohort, small, reach = proposal.cohort, set(proposal.small), Reach(proposal.cohort)
    for column, most in _most_levels(cohort).items():
        for group in (group for group in cohort.groups if not small.issuperset(group)):
            strata = [each for each in group if column.inputs <= each.inputs]
            rows = np.concatenate([cohort.rows[:0], *(each.rows for each in strata)])
            if levels := levels_of(cohort, column, rows, most):
                level = np.searchsorted(levels, read(cohort.table, [column], rows)[:, 0])
                for is_among in _summed_together(cohort, strata, len(levels) <= 1 + reach.degree(column, 2)):
                    yield column, rows[is_among], level[is_among]


def levels_of(cohort: Cohort, column: ScreenedColumn, rows: Ints, most: float) -> list[float]:
    """List the values, if there are 3 to `most`. A column with two is sparse."""
    levels: Floats = np.zeros(0)
    for some in (rows[:_HEAD_ROWS], rows) if len(rows) else ():
        levels = np.unique(read(cohort.table, [column], some))
        if len(levels := levels[~np.isnan(levels)]) > most:
            return []
    return levels.tolist() if len(levels) > 2 else []


def _most_levels(cohort: Cohort) -> dict[ScreenedColumn, float]:
    """Give the columns whose levels the sums may set apart, each with the most levels for which they do."""
    reach = Reach(cohort)
    if len(cohort.variables) < 2 or not (reach.order > 2 or reach.curved):
        return {}
    ordered = {cohort.columns[name] for name in cohort.needs.ordered if name in cohort.columns}
    columns = distinct([*cohort.columns.values(), *(each for its in cohort.columns.values() for each in its.factors)])
    most = {each: np.inf if each in ordered else 1 + reach.degree(each, reach.order) for each in columns}
    return {column: count for column, count in most.items() if count > 2}


def _summed_together(cohort: Cohort, strata: Sequence[Stratum], by_stratum: bool) -> Iterator[Bools]:
    """Second moments are given for each stratum, and higher ones over all rows that have the further column."""
    flags = {tuple(other in each.inputs for each in strata) for other in cohort.inputs(cohort.variables)}
    sizes = [len(each.rows) for each in strata]
    return (np.repeat(each, sizes) for each in (np.eye(len(strata), dtype=bool) if by_stratum else flags) if any(each))
