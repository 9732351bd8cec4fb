"""One block's RAM matrices, the moments that they imply, and the derivatives of those moments.

With B = (I − A)⁻¹, all variables have covariance C = BSBᵀ and mean BM. The derivative of C in any one cell has rank
two at most, so it is kept as two vectors and never as a matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimation.arrays import Bools, Floats, Ints
from estimation.model.table import Block, Row

PATH, COVARIANCE, INTERCEPT = range(3)
_KINDS = {"=~": PATH, "~": PATH, "~~": COVARIANCE, "~1": INTERCEPT}


class Cells(NamedTuple):
    """Places in A, S or M."""

    kind: Ints
    row: Ints
    column: Ints

    @classmethod
    def of(cls, rows: Sequence[Row], block: Block) -> "Cells":
        place = {name: index for index, name in enumerate(block.variables)}
        found = [(_KINDS[row.op], place[row.cell[0]], place[row.cell[1]]) for row in rows]
        return cls(*np.array(found, int).reshape(-1, 3).T)

    @property
    def is_variance(self) -> Bools:
        return (self.kind == COVARIANCE) & np.equal(self.row, self.column)

    def take(self, which: Ints | slice) -> "Cells":
        return Cells(self.kind[which], self.row[which], self.column[which])

    def matrices(self, values: Floats, order: int) -> Floats:
        """A, S, and M as a diagonal matrix, with these values in these cells."""
        matrices = np.zeros((3, order, order))
        matrices[self] = values
        matrices[COVARIANCE] += matrices[COVARIANCE].T - np.diag(matrices[COVARIANCE].diagonal())
        return matrices

    def units(self, scale: Floats) -> Floats:
        """What 1 in each cell amounts to, if 1 in each variable amounts to `scale`."""
        other = scale[self.column]
        return scale[self.row] * np.choose(self.kind, [1 / other, other, np.ones(len(other))])


@dataclass(frozen=True)
class Ram:
    """Over a block's observed variables, then its latent ones."""

    paths: Floats
    residual: Floats
    intercept: Floats
    reach: Floats
    """B = (I − A)⁻¹."""
    covariance: Floats
    mean: Floats

    @classmethod
    def of(cls, cells: Cells, values: Floats, order: int) -> "Ram":
        """Raises LinAlgError if I − A is singular."""
        paths, residual, intercepts = cells.matrices(values, order)
        intercept = intercepts.diagonal()
        reach = np.linalg.inv(np.eye(order) - paths)
        covariance = reach @ residual @ reach.T
        return cls(paths, residual, intercept, reach, (covariance + covariance.T) / 2, reach @ intercept)

    def derivatives(self, cells: Cells, order: int | None = None) -> tuple[Floats, Floats, Floats]:
        """For each cell, over the first `order` variables: l, r and m, with dC = lrᵀ + rlᵀ and d(mean) = m."""
        kind, row, column = cells
        reach, is_path = self.reach[:order].T, kind == PATH
        left = reach[row]
        right = np.where(is_path[:, None], self.covariance[column, :order], reach[column] * _halved(cells)[:, None])
        return left, right, left * np.where(is_path, self.mean[column], kind == INTERCEPT)[:, None]

    def bend(self, cells: Cells, by_covariance: Floats, by_mean: Floats) -> Floats:
        """tr(G ∂²Σ) + gᵀ∂²μ for each pair of cells, given the gradients G and g in the observed moments."""
        kind, row, column = cells
        observed = self.reach[: len(by_mean)]
        by_residual, by_intercept = observed.T @ by_covariance @ observed, observed.T @ by_mean
        by_path = 2 * observed.T @ by_covariance @ self.covariance[: len(by_mean)] + np.outer(by_intercept, self.mean)
        i, j = row[kind == PATH, None], column[kind == PATH, None]
        # Only paths enter nonlinearly. Pairs of paths are halved here, and made whole by adding the transpose.
        with_path = self.reach[j, row] * by_path[i, column] + by_residual[i, row] * self.covariance[j, column]
        with_covariance = by_residual[i, row] * self.reach[j, column] + by_residual[i, column] * self.reach[j, row]
        half = np.zeros((len(kind), len(kind)))
        half[kind == PATH] = np.choose(
            kind, [with_path, 2 * _halved(cells) * with_covariance, by_intercept[i] * self.reach[j, row]]
        )
        return half + half.T


def _halved(cells: Cells) -> Floats:
    """1 for a covariance, which fills two cells of S; ½ for a variance; else 0."""
    return (cells.kind == COVARIANCE) * np.where(cells.row == cells.column, 0.5, 1)
