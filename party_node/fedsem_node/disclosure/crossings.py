"""Small cells of several columns, over which a product or a higher moment carries a further variable."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics import patterns
from fedsem_node.disclosure.cohort import Stratum
from fedsem_node.disclosure.columns import ScreenedColumn, read
from fedsem_node.disclosure.proposal import Proposal
from fedsem_node.disclosure.rare_levels import levels_of
from fedsem_node.disclosure.rare_values import near_constant
from fedsem_node.disclosure.reach import Reach
from fedsem_node.disclosure.sparse import Sparse, released_columns
from fedsem_node.disclosure.weightings import dominant, is_few


@dataclass(frozen=True, repr=False)
class Slice:
    """A polynomial of some degree in one column is 0 outside these rows of a stratum."""

    column: ScreenedColumn
    has_row: Bools
    degree: int
    places: int


def slices_of(reach: Reach, stratum: Stratum, sparse: Sparse) -> list[Slice]:
    """List the slices that leave room in a sum for another, and for a further variable."""
    cohort, found = reach.cohort, list[Slice]()
    for column in released_columns(stratum) if reach.most_degree > 1 and len(stratum.inputs) > 2 else ():
        places = reach.places(column)
        found += (
            [Slice(column, side[stratum.rows], 1, places) for side in sparse[column].sides] if column in sparse else []
        )
        most = min(reach.most_degree, 1 + (reach.most_places - 1) // places)
        if most > 2 and (levels := levels_of(cohort, column, stratum.rows, most)):
            values, degree = read(cohort.table, [column], stratum.rows)[:, 0], len(levels) - 1
            found += [Slice(column, values == level, degree, degree * places) for level in levels]
    return found


def small_cells(
    proposal: Proposal, stratum: Stratum, slices: Sequence[Slice], weightings: Sequence[Floats]
) -> Iterator[tuple[list[ScreenedColumn], Ints]]:
    """Yield the columns of each small cell, and the rows that it exposes."""
    reach, limit = Reach(proposal.cohort), proposal.rules.min_differing
    if len(slices) < 2 or 2 * min(each.degree for each in slices) > reach.most_degree:
        return
    sides, kind = patterns.distinct(patterns.pack(np.array([each.has_row for each in slices]).T), len(slices))
    columns = [each.column for each in slices]
    owner = np.array([columns.index(each) for each in columns])
    costs = np.array([[each.degree, each.places, 1] for each in slices])
    room = np.array([reach.most_degree, reach.most_places, len(stratum.inputs) - 1])
    for weights in (np.ones(len(kind)), *(each[stratum.rows] for each in weightings)):
        masses = np.array([np.bincount(kind, weights), np.bincount(kind, weights**2)], float)
        for cell in _search(sides, masses, owner, costs, room, limit):
            inside = np.flatnonzero(sides[:, cell][kind].all(axis=1))
            yield [columns[place] for place in cell], stratum.rows[inside[dominant(weights[inside], limit)]]


def nearly_constant_within(
    proposal: Proposal, stratum: Stratum, slices: Sequence[Slice]
) -> Iterator[tuple[list[ScreenedColumn], Ints]]:
    """A slice is like a group: any other column sets apart the few in it who differ from the rest."""
    cohort, reach = proposal.cohort, Reach(proposal.cohort)
    for each in (each for each in slices if each.degree < reach.most_degree):
        rows, room = stratum.rows[each.has_row], reach.most_places - each.places
        others = [other for other in released_columns(stratum) if other != each.column and reach.places(other) <= room]
        if others and len(rows):
            for column, few in near_constant(cohort.table, others, rows, proposal.rules.min_differing):
                if 2 * len(few) < len(rows):
                    yield [each.column, column], few


def _search(sides: Bools, masses: Floats, owner: Ints, costs: Ints, room: Ints, limit: int) -> Iterator[list[int]]:
    """Find small cells of two slices, and then search within each slice among the later ones.

    `sides` is kinds of row by slices, and `masses` has each kind's sum of weights and of their squares.
    """
    left = room - costs[:, None] - costs
    fits = (left >= 0).all(axis=2) & (owner[:, None] < owner)
    if not fits.any():
        return
    total, squares = ((sides.T * each) @ sides.astype(float) for each in masses)
    yield from np.argwhere(fits & is_few(total, squares, limit)).tolist()
    for first in np.flatnonzero((fits & (left >= costs.min(axis=0)).all(axis=2)).any(axis=1)).tolist():
        within, later = sides[:, first], np.flatnonzero(owner > owner[first])
        narrowed = sides[np.ix_(within, later)], masses[:, within], owner[later], costs[later]
        yield from ([first, *later[cell].tolist()] for cell in _search(*narrowed, room - costs[first], limit))
