"""Modification indices: the score test, with expected information, of each parameter that is fixed or absent."""

from collections.abc import Iterator
from itertools import combinations, permutations, product

import numpy as np

from estimation.data.queries import Directions
from estimation.data.table import slices
from estimation.inference.estimates import Estimates
from estimation.inference.numbers import number
from estimation.inference.uncertainty import Uncertainty
from estimation.model.ram import PATH, Cells
from estimation.model.structure import Jacobian, join
from estimation.model.table import ParameterTable, Row
from estimation.result import ModificationIndex


def modification_indices(estimates: Estimates, units: float) -> list[ModificationIndex]:
    """Leaves out whatever would not be identified if it were freed."""
    height = estimates.height
    table, inverse = height.structure.table, Uncertainty.of(height, height.expected(), units).covariance
    found: list[ModificationIndex] = []
    for block, part in enumerate(height.structure.parts):
        slope, own = height.slopes[part.block.group], height.jacobians[part.block.group]
        rows, size = list(_candidates(table, block)), len(own.parameter)
        own_inverse = inverse[np.ix_(own.parameter, own.parameter)]
        for place in slices(len(rows), max(size, 100)):
            cells = Cells.of(rows[place], part.block)
            directions = _directions(estimates, block, cells)
            information = slope.expected(join([own.directions, directions]))
            shared, alone = information[size:, :size], information.diagonal()[size:]
            remaining = alone - np.einsum("aq,aq->a", shared @ own_inverse, shared)
            score = Jacobian(directions, cells.row).along(slope.gradient)
            change = score / remaining * cells.units(part.scale)
            standardized = change / estimates.std_units(block, cells)
            found += [
                {
                    **table.named(rows[place.start + index]),
                    "mi": float(score[index] ** 2 / remaining[index]),
                    "epc": float(change[index]),
                    "std_epc": number(standardized[index]),
                }
                for index in np.flatnonzero(remaining > 1e-9 * np.maximum(alone, 1e-3 * units))
            ]
    return sorted(found, key=lambda index: -index["mi"])


def _directions(estimates: Estimates, block: int, cells: Cells) -> Directions:
    """A new path would carry its source's raw mean, which matters where no intercept can absorb it."""
    height, shift = estimates.height, estimates.shift
    directions = height.structure.directions(block, height.rams[block], cells, np.ones(len(cells.kind)))
    if not shift.added.any():
        return directions
    carried = shift.moved(block)[cells.column] * ((cells.kind == PATH) & ~shift.is_absorbed(block)[cells.row])
    mean = directions.mean + directions.left * carried[:, None]
    return Directions(directions.left, directions.right, mean, directions.within)


def _candidates(table: ParameterTable, index: int) -> Iterator[Row]:
    block, rows = table.blocks[index], [row for row in table.rows if row.block == index]
    yield from (row for row in rows if row.value is not None)
    indicators = dict.fromkeys(row.rhs for row in rows if row.op == "=~" and row.rhs not in block.latent)
    structural = dict.fromkeys(name for row in rows if row.op == "~" for name in (row.lhs, row.rhs))
    modelled = [name for name in block.observed if name not in block.fixed_x]
    paths = {row.cell for row in rows if row.op in ("=~", "~")}
    covariances = {frozenset(row.cell) for row in rows if row.op == "~~"}
    for factor, indicator in product(block.latent, indicators):
        if (indicator, factor) not in paths:
            paths.add((indicator, factor))
            yield Row(factor, "=~", indicator, index)
    for one, other in (*combinations(modelled, 2), *combinations(block.latent, 2)):
        if frozenset((one, other)) not in covariances:
            yield Row(one, "~~", other, index)
    yield from (Row(pair[0], "~", pair[1], index) for pair in permutations(structural, 2) if pair not in paths)
