"""Keeps nearly parallel loadings, such as the time scores 2001 to 2004, out of the arithmetic.

Factors whose loadings are all fixed, and whose other parameters are all free alike, can be replaced by any
independent combinations of themselves without changing the model. So the fit uses combinations with orthogonal
loadings, and its estimates are turned back afterwards.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from estimation.arrays import Floats, Ints
from estimation.linear import unit_rows
from estimation.model.ram import COVARIANCE, PATH, Cells
from estimation.model.table import ParameterTable, Row


@dataclass(frozen=True)
class Turn:
    block: int
    factors: Ints
    """Their places among the block's variables."""
    rows: Ints
    """Indicators by factors: the table's row of each loading."""
    loadings: Floats
    """The orthogonal ones."""
    mixture: Floats
    """The fitted factors are this times the stated ones, in raw units."""

    def back(self, cells: Cells, scale: Floats) -> Floats:
        """Takes the standardized values of these free cells from the fitted factors' to the stated ones'."""
        forth, own = np.eye(len(scale)), scale[self.factors]
        forth[np.ix_(self.factors, self.factors)] = self.mixture * own / own[:, None]
        back, (kind, row, column) = np.linalg.inv(forth), cells
        by_row = back[row[:, None], row]
        mirrored = back[row[:, None], column] * back[column[:, None], row] * (row != column)
        of_covariances = by_row * back[column[:, None], column] + mirrored
        of_paths = by_row * forth[column, column[:, None]]
        return np.select([kind == PATH, kind == COVARIANCE], [of_paths, of_covariances], by_row) * (
            kind == kind[:, None]
        )


def find_turns(table: ParameterTable) -> Iterator[Turn]:
    for (block, indicators), factors in _fixed_factors(table).items():
        if not 1 < len(factors) <= len(indicators):
            continue
        rows = np.array([[its[indicator] for its in factors.values()] for indicator in indicators])
        stated = np.array([[table.rows[index].value for index in line] for line in rows])
        least = np.linalg.svd(unit_rows(stated.T), compute_uv=False)[-1]
        if 1e-11 < least < 0.05 and _are_free_alike(table, block, list(factors)):
            axes, mixture = np.linalg.qr(stated)
            places = np.array([table.blocks[block].variables.index(name) for name in factors])
            yield Turn(block, places, rows, axes, mixture)


def turned(rows: Sequence[Row], turns: Sequence[Turn]) -> Sequence[Row]:
    """The rows with the loadings that are fitted."""
    found = list(rows)
    for turn in turns:
        for index, loading in zip(turn.rows.ravel().tolist(), turn.loadings.flat, strict=True):
            found[index] = rows[index]._replace(value=float(loading))
    return found


def _fixed_factors(table: ParameterTable) -> dict[tuple[int, tuple[str, ...]], dict[str, dict[str, int]]]:
    """By block and indicators: the factors that have no free loading, each with its loadings' rows."""
    loadings: dict[tuple[int, str], dict[str, int]] = defaultdict(dict)
    for index, row in enumerate(table.rows):
        if row.op == "=~":
            loadings[row.block, row.lhs][row.rhs] = index
    found: dict[tuple[int, tuple[str, ...]], dict[str, dict[str, int]]] = defaultdict(dict)
    for (block, factor), its in loadings.items():
        if all(table.rows[index].free < 0 for index in its.values()):
            found[block, tuple(sorted(its))][factor] = its
    return found


def _are_free_alike(table: ParameterTable, block: int, factors: list[str]) -> bool:
    """Whether whatever other parameter one of the factors has, they all have, untied and unconstrained."""
    uses = Counter(row.free for row in table.rows)
    links: Counter[tuple[str, ...]] = Counter()
    for row in table.rows:
        is_own_loading = row.op == "=~" and row.lhs in factors
        if row.block != block or is_own_loading or row.value == 0 or {row.lhs, row.rhs}.isdisjoint(factors):
            continue
        if row.free < 0 or uses[row.free] > 1 or row.free in table.constrained:
            return False
        sides = ["*" if name in factors else name for name in (row.lhs, row.rhs)]
        links[row.op, *(sorted(sides) if row.op == "~~" else sides)] += 1
    count = len(factors)
    is_saturated = links.pop(("~~", "*", "*"), 0) == count * (count + 1) // 2
    return is_saturated and ("~", "*", "*") not in links and set(links.values()) <= {count}
