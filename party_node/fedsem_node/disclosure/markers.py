"""The rule `differencing`, between a set and a sparse column that nearly marks it.

A dummy times a variable sums that variable over the dummy's people, just as a release over those people would.
"""

from collections.abc import Iterator

import numpy as np

from fedsem_estimation.arrays import Ints
from fedsem_node.disclosure.cohort import Stratum
from fedsem_node.disclosure.findings import Concern, Dilution, Finding, people
from fedsem_node.disclosure.ledger import Released
from fedsem_node.disclosure.proposal import Proposal
from fedsem_node.disclosure.sparse import Sparse, released_columns
from fedsem_node.disclosure.unit_sets import UnitSet

_Near = tuple[str, Released, Ints, Ints]
"""A column, the earlier release, the rows that can be left out to enlarge the difference, and the units in it."""


def nearly_marked(proposal: Proposal, sparse: Sparse) -> Iterator[Concern]:
    if not sparse or not proposal.earlier or proposal.is_repeat:
        return
    cohort, wanted = proposal.cohort, proposal.rules.fewest_in_difference(0)
    found = [
        near for each in proposal.sound for search in (_forward, _backward) for near in search(proposal, each, sparse)
    ]
    if found:
        name, release, pool, _ = found[0]
        count = len(np.unique(np.concatenate([units for *_, units in found])))
        detail = (
            f"The people with one value of {name} are nearly a set of rows, here or in {release.title}. Subtracting "
            f"the results could show the values of {people(count, cohort.population.unit)}."
        )
        finding = Finding("differencing", detail, bool(cohort.shared[pool].any()), f"marked by {name}", count)
        dilutions = [Dilution(pool, len(units), wanted) for _, _, pool, units in found]
        yield Concern(finding, dilutions=dilutions, is_about_values=True)


def _forward(proposal: Proposal, stratum: Stratum, sparse: Sparse) -> Iterator[_Near]:
    """A column of this release nearly marks an earlier set."""
    sets, limit = proposal.family.sets, proposal.rules.min_differing
    for column in filter(sparse.__contains__, released_columns(stratum)):
        for side in sparse[column].sides:
            count = np.count_nonzero(side[stratum.rows])
            is_near_constant = min(count, len(stratum.rows) - count) < limit
            for release in () if is_near_constant else proposal.earlier:
                for entry in release.entries:
                    if abs(sets[entry.set].size - count) < limit and (entry.inputs & stratum.inputs) - column.inputs:
                        rows = stratum.rows[side[stratum.rows]]
                        yield from _compared(proposal, column.name, release, rows, sets[entry.set].units)


def _backward(proposal: Proposal, stratum: Stratum, sparse: Sparse) -> Iterator[_Near]:
    """A column of an earlier release nearly marks this stratum."""
    limit, head = proposal.rules.min_differing, stratum.rows[:256]
    for column in filter(sparse.__contains__, proposal.earlier_columns):
        for side in sparse[column].sides:
            if np.count_nonzero(~side[head]) < limit and np.count_nonzero(~side[stratum.rows]) < limit:
                units = proposal.numbers[side]
                for release in proposal.earlier:
                    if column.inputs <= release.inputs and (release.inputs & stratum.inputs) - column.inputs:
                        for entry in release.entries:
                            earlier = proposal.family.sets[entry.set]
                            if earlier.size - len(marked := units[earlier.contains(units)]) >= limit:
                                yield from _compared(proposal, column.name, release, stratum.rows, marked)


def _compared(proposal: Proposal, name: str, release: Released, rows: Ints, others: Ints) -> Iterator[_Near]:
    limit, units = proposal.rules.min_differing, proposal.numbers[rows]
    if len(others) and abs(len(others) - len(rows)) < limit and 0 < len(apart := np.setxor1d(units, others)) < limit:
        yield name, release, rows[UnitSet.of(others).contains(units)], apart
