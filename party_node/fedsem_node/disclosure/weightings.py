"""The weights that a release's sums carry. A weighted sum hides a person only among its effective size, (Σw)² / Σw²."""

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_node.disclosure.columns import ScreenedColumn, read
from fedsem_node.disclosure.proposal import Proposal


def weights_of(proposal: Proposal, needs: DataNeeds, rows: Ints | None = None) -> Floats | None:
    """Read the weights of the release's rows or of these, if this node has them. A bad one is 0, and fails later."""
    table, rows = proposal.cohort.table, proposal.cohort.all_rows if rows is None else rows
    weights = np.ones(len(table))
    for name, expression in needs.weight_expressions.items():
        if not (column := ScreenedColumn.of(name, expression)).is_in(table):
            return None
        weights[rows] = np.nan_to_num(read(table, [column], rows)[:, 0]).clip(0)
    return weights


def weightings(proposal: Proposal) -> list[Floats]:
    """List the release's own weights, and what is left of them once an earlier release's are subtracted."""
    needs, rows = proposal.cohort.needs, proposal.cohort.all_rows
    earlier = {repr(each.derived.weight_expressions): each.derived for each in proposal.earlier if each.derived}
    weighted = [each for each in earlier.values() if each.weights]
    if not (needs.weights or weighted) or (own := weights_of(proposal, needs)) is None:
        return []
    others = [weights_of(proposal, each) for each in weighted]
    if not all(each.derived and each.derived.weights for each in proposal.earlier):
        others.append(np.ones(len(own)))
    found = [own] if needs.weights else []
    for other in (each for each in others if each is not None):
        found.append(np.zeros(len(own)))
        found[-1][rows] = gap(own[rows], other[rows])
    return [each for each in found if each[rows].any()]


def gap(own: Floats, other: Floats) -> Floats:
    """Give what is left of each weight once the multiple of the other weighting that suits most rows is taken off."""
    left = np.abs(own - np.median(own[other > 0] / other[other > 0]) * other) if other.any() else 0 * own
    return np.asarray(left * (left > 1e-12 * own))


def is_few(total: Floats, squares: Floats, fewest: int) -> Bools:
    """Given sums of weights and of their squares, say where the effective size is above 0 and under `fewest`."""
    return np.less(total**2 * (1 + 1e-9), fewest * squares)


def dominant(weights: Floats, fewest: int, cell: Ints | None = None) -> Bools:
    """In each cell whose effective size is under `fewest`, mark those who carry more than that share. One does."""
    cell = np.zeros(len(weights), np.intp) if cell is None else cell
    total, squares = (np.bincount(cell, each).astype(float) for each in (weights, weights**2))
    return is_few(total, squares, fewest)[cell] & (weights * fewest > total[cell])


def enough_people(weights: Floats, fewest: int) -> int:
    """Say how many rows have an effective size of `fewest`, even if some are the heaviest and the rest lightest."""
    ascending, enough = np.sort(weights), fewest
    totals, squares = (np.append(0, each.cumsum()) for each in (ascending, ascending**2))
    for heavy in range(1, min(2 * fewest, len(weights))):
        top, light = ascending[-heavy:], slice(len(weights) - heavy + 1)
        failing = np.flatnonzero(is_few(top.sum() + totals[light], top @ top + squares[light], fewest))
        enough = max(enough, heavy + int(failing.max(initial=-heavy)) + 1)
    return enough
