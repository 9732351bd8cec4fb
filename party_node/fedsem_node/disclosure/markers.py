"""The rule `differencing`, between a sparse column and a set that it nearly marks, or that another column does.

A dummy times a variable sums that variable over the dummy's people, just as a release over those people would.
"""

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_node.disclosure.cohort import Stratum
from fedsem_node.disclosure.columns import ScreenedColumn
from fedsem_node.disclosure.findings import Concern, Dilution, Finding, people
from fedsem_node.disclosure.ledger import Released
from fedsem_node.disclosure.proposal import Proposal
from fedsem_node.disclosure.sparse import Sparse, released_columns
from fedsem_node.disclosure.unit_sets import UnitSet

_HEAD_ROWS = 512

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
            f"The people with one value of {name} are nearly a set that is summed over, here or in {release.title}. "
            f"Subtracting the results could show the values of {people(count, cohort.population.unit)}."
        )
        finding = Finding("differencing", detail, bool(cohort.shared[pool].any()), f"marked by {name}", count)
        dilutions = [Dilution(pool, len(units), wanted) for _, _, pool, units in found]
        yield Concern(finding, dilutions=dilutions, is_about_values=True)


def _forward(proposal: Proposal, stratum: Stratum, sparse: Sparse) -> Iterator[_Near]:
    """A column of this release nearly marks an earlier set."""
    sets, limit = proposal.family.sets, proposal.rules.min_differing
    for column, side in _sides(released_columns(stratum), sparse):
        count = np.count_nonzero(side[stratum.rows])
        is_near_constant = min(count, len(stratum.rows) - count) < limit
        for release in () if is_near_constant else proposal.earlier:
            for entry in release.entries:
                if abs(sets[entry.set].size - count) < limit and (entry.inputs & stratum.inputs) - column.inputs:
                    rows = stratum.rows[side[stratum.rows]]
                    yield from _compared(proposal, column.name, release, rows, sets[entry.set].units)


def _backward(proposal: Proposal, stratum: Stratum, sparse: Sparse) -> Iterator[_Near]:
    """A column of an earlier release nearly marks this stratum, or the same people as another column does in it."""
    limit, head = proposal.rules.min_differing, stratum.rows[:_HEAD_ROWS]
    earlier = _sides(proposal.earlier_columns, sparse)
    is_outside = ~np.array([side[head] for _, side in earlier], bool).reshape(-1, len(head))
    for own, marks in [(None, None), *_sides(released_columns(stratum), sparse)] if earlier else ():
        outside = (is_outside if marks is None else is_outside[:, marks[head]]).sum(axis=1)
        if others := [each for each in compress(earlier, outside < limit) if each[0] != own]:
            rows = stratum.rows if marks is None else stratum.rows[marks[stratum.rows]]
            for column, side in others if len(rows) >= limit else ():
                if np.count_nonzero(~side[rows]) < limit:
                    yield from _marked_before(proposal, stratum, rows, column, proposal.numbers[side])


def _marked_before(
    proposal: Proposal, stratum: Stratum, rows: Ints, column: ScreenedColumn, units: Ints
) -> Iterator[_Near]:
    """Compare some of the stratum's rows with those of the `units` that each earlier set of the column has."""
    limit, marked = proposal.rules.min_differing, UnitSet.of(units)
    for release in proposal.earlier:
        if column.inputs <= release.inputs and (release.inputs & stratum.inputs) - column.inputs:
            for earlier in (proposal.family.sets[entry.set] for entry in release.entries):
                count = earlier.overlap(marked)
                if abs(count - len(rows)) < limit <= earlier.size - count:
                    yield from _compared(proposal, column.name, release, rows, units[earlier.contains(units)])


def _sides(columns: Iterable[ScreenedColumn], sparse: Sparse) -> list[tuple[ScreenedColumn, Bools]]:
    return [(column, side) for column in columns if column in sparse for side in sparse[column].sides]


def _compared(proposal: Proposal, name: str, release: Released, rows: Ints, others: Ints) -> Iterator[_Near]:
    limit, units = proposal.rules.min_differing, proposal.numbers[rows]
    if len(others) and abs(len(others) - len(rows)) < limit and 0 < len(apart := np.setxor1d(units, others)) < limit:
        yield name, release, rows[UnitSet.of(others).contains(units)], apart
