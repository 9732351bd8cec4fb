"""The rule `leverage`, for sums that are not linear in a column, and so can be steered towards its extreme values."""

from collections.abc import Iterator

import numpy as np

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_node.disclosure.cohort import Cohort
from fedsem_node.disclosure.columns import ScreenedColumn, read
from fedsem_node.disclosure.findings import Concern, Finding, listed, people
from fedsem_node.disclosure.proposal import Proposal
from fedsem_node.disclosure.rare_levels import levels_of
from fedsem_node.disclosure.rulings import ORDINAL_TRIALS

_SAMPLE = 4096
_CUBIC = np.add.outer(np.arange(4), np.arange(4))


def dominant_powers(proposal: Proposal) -> Iterator[Concern]:
    """The fourth moments carry every other variable over a column's cube, which may be nearly all one person's."""
    cohort, found = proposal.cohort, dict[str, list[int]]()
    if not cohort.needs.higher_moments or len(cohort.variables) < 2:
        return
    columns, limit = list(cohort.columns.values()), 1 - (1 - proposal.rules.max_leverage) ** 3
    sound = set(proposal.sound)
    for group in cohort.groups if columns else ():
        if not sound.isdisjoint(group):
            rows = np.concatenate([each.rows for each in group])
            for column, row in _beyond(cohort, columns, rows, limit):
                # With four values or fewer, that person is at a rare level.
                if not levels_of(cohort, column, rows, 4):
                    found.setdefault(column.name, []).append(row)
    if found:
        rows = np.unique(np.concatenate(list(found.values())))
        detail = (
            f"The most extreme values of {listed(list(found), 5)} dominate their higher moments, which would show "
            f"the other values of {people(len(rows), cohort.population.unit)}. The researcher could take logarithms."
        )
        yield Concern(proposal.finding("leverage", "dominant powers", rows, detail), rows, is_about_values=True)


def ordinal_trials(proposal: Proposal) -> list[Finding]:
    """A steep probit of a variable cuts it in two, and no node can tell an honest trial's slope from a chosen one."""
    cohort, needs, names = proposal.cohort, proposal.cohort.needs, []
    for name in (name for name in cohort.variables if needs.ordered and name not in needs.ordered):
        if name not in cohort.columns:
            names += [name] * (name not in needs.levels)
            continue
        values = read(cohort.table, [cohort.columns[name]], cohort.all_rows)[:, 0]
        counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
        names += [name] * bool(len(counts) > 2 and counts.min() < proposal.rules.min_differing)
    detail = (
        f"The ordinal statistics with {listed(names, 5)} are found by trial. An operator who alters the coordinator "
        "could choose trials that pick out a person by such a value, and show their other values. Protecting does "
        "not prevent that, so agree only if you trust the operator. The researcher could use ordinal bands instead."
    )
    return [Finding(ORDINAL_TRIALS, detail, cause="/".join(names))] if names else []


def _beyond(
    cohort: Cohort, columns: list[ScreenedColumn], rows: Ints, limit: float
) -> Iterator[tuple[ScreenedColumn, int]]:
    """Yield each column's most extreme row, if its hat value on the column's first three powers is over the limit."""
    sample = np.sort(read(cohort.table, columns, rows[:: 1 + len(rows) // _SAMPLE]), axis=0)
    places = np.arange(len(columns))
    centre = np.nan_to_num(sample[(~np.isnan(sample)).sum(axis=0) // 2, places])
    sums, farthest, row = np.zeros((7, len(columns))), np.zeros(len(columns)), np.zeros(len(columns), int)
    with np.errstate(over="ignore", invalid="ignore"):
        for place in slices(len(rows), _SAMPLE):
            values = read(cohort.table, columns, rows[place]) - centre
            is_observed = ~np.isnan(values)
            values[~is_observed] = 0
            power: Floats = is_observed.astype(float)
            for total in sums:
                total += power.sum(axis=0)
                power *= values
            at = np.abs(values).argmax(axis=0)
            is_farther = np.abs(values[at, places]) > np.abs(farthest)
            farthest, row = (
                np.where(is_farther, values[at, places], farthest),
                np.where(is_farther, rows[place][at], row),
            )
        # In units of the extreme value, that row's powers are all 1.
        products = np.nan_to_num(sums / np.where(farthest, farthest, 1) ** np.arange(7)[:, None], posinf=0, neginf=0)
    hat = np.linalg.pinv(products.T[:, _CUBIC], 1e-13, hermitian=True).sum(axis=(1, 2))
    for at in np.flatnonzero((hat > limit) & (farthest != 0)).tolist():
        yield columns[at], int(row[at])
