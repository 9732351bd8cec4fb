"""Keeps large means out of the arithmetic.

If the free intercepts can absorb a shift of the data whatever the other parameters are, then fitting the shifted
data is fitting the same model. So as much of the data's centre as can be absorbed is taken off before the fit, and
put back into the intercepts afterwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.model.ram import Ram
from fedsem_estimation.model.structure import Structure


@dataclass(frozen=True)
class Intercepts:
    """Some intercept rows as unknowns of a linear system, equal rows being one unknown."""

    structure: Structure
    chosen: Bools

    @classmethod
    def free(cls, structure: Structure) -> "Intercepts":
        """Choose the rows whose free parameter is an intercept wherever it occurs."""
        is_intercept = np.concatenate([part.cells.is_intercept for part in structure.parts])
        is_other = np.zeros(structure.table.size + 1, bool)
        is_other[structure.parameter[~is_intercept]] = is_other[-1] = True
        return cls(structure, ~is_other[structure.parameter])

    @classmethod
    def movable(cls, structure: Structure) -> "Intercepts":
        """Choose the free intercepts that no constraint involves, and the means of the fixed x."""
        table, chosen = structure.table, cls.free(structure).chosen
        if table.constrained:
            chosen &= ~np.isin(structure.parameter, list(table.constrained))
        for index in table.exogenous:
            row = table.rows[index]
            chosen[index] = row.op == "~1" and not (
                table.blocks[row.block].level == "within" and row.lhs in table.both_levels
            )
        return cls(structure, chosen)

    @cached_property
    def rows(self) -> Ints:
        return self.chosen.nonzero()[0]

    @cached_property
    def by_unknown(self) -> Floats:
        """The chosen rows by the unknowns: what each unknown adds to each row's value."""
        parameter = self.structure.parameter[self.rows]
        _, unknown = np.unique(np.where(parameter < 0, -1 - self.rows, parameter), return_inverse=True)
        factor = np.where(parameter < 0, 1, self.structure.factor[self.rows])
        return (unknown[:, None] == np.arange(unknown.max(initial=-1) + 1)) * factor[:, None]

    def influence(self, rams: Sequence[Ram], rows: Ints) -> Floats:
        """How the observed means, stacked by group, change with the intercept of each of these rows' targets."""
        structure = self.structure
        found = np.zeros((structure.table.groups, structure.width, len(rows)))
        for part, ram in zip(structure.parts, rams, strict=True):
            its = np.flatnonzero((part.rows.start <= rows) & (rows < part.rows.stop))
            targets = part.cells.row[rows[its] - part.rows.start]
            found[part.block.group, part.place[:, None], its] = ram.inv_i_minus_a[: len(part.place), targets]
        return found.reshape(structure.offset.size, len(rows))

    def design(self, rams: Sequence[Ram]) -> Floats:
        return self.influence(rams, self.rows) @ self.by_unknown

    def solve(self, rams: Sequence[Ram], change: Floats) -> Floats:
        """What to add to the chosen rows to change the stacked means by this, or as nearly as possible."""
        design = self.design(rams)
        inverse = np.linalg.pinv(design, rtol=1e-15 * max(design.shape)).astype(float)
        first = inverse @ change  # A second step takes a huge mean's rounding error out of the other means.
        return self.by_unknown @ (first + inverse @ (change - design @ first))

    def missed(self, rams: Sequence[Ram], change: Floats) -> Floats:
        """Return the part of the change that `solve` cannot produce."""
        design = self.design(rams)
        return change - design @ np.linalg.lstsq(design, change)[0]


def unabsorbed(structure: Structure, centre: Floats) -> Floats:
    """The part of a shift of all groups' means that the intercepts cannot always absorb."""
    movable, random = Intercepts.movable(structure), np.random.default_rng(0)
    absorbed = np.eye(structure.width)
    rest = np.zeros(structure.width)
    while absorbed.size:
        rams = structure.rams(structure.values(random.uniform(0.2, 0.6, structure.table.size)))
        missed = movable.missed(rams, np.tile(absorbed, (structure.table.groups, 1)))
        if np.linalg.norm(missed) < 1e-11:
            break
        _, sizes, right_vectors = np.linalg.svd(missed, full_matrices=False)
        is_lost = sizes >= min(1e-11, sizes[0])
        lost, absorbed = absorbed @ right_vectors[is_lost].T, absorbed @ right_vectors[~is_lost].T
        rest += lost @ (lost.T @ centre)
    return rest


@dataclass(frozen=True)
class Centring:
    """This restores to the fitted intercepts the centre that was subtracted from the data."""

    movable: Intercepts
    rams: Sequence[Ram]
    added: Floats
    """This is added to each row's standardized value."""

    @classmethod
    def of(cls, structure: Structure, rams: Sequence[Ram], centre: Floats) -> "Centring":
        movable, added = Intercepts.movable(structure), np.zeros(len(structure.parameter))
        if len(movable.rows):
            added[movable.rows] = movable.solve(rams, (centre - structure.offset).ravel())
        return cls(movable, rams, added)

    def moved(self, block: int) -> Floats:
        """Return what the centre adds to the mean of each of a block's variables."""
        part = self.movable.structure.parts[block]
        return self.rams[block].inv_i_minus_a[:, part.cells.row] @ self.added[part.rows]

    def jacobian(self) -> Floats:
        """Differentiate `added` in the movable rows. Only paths matter, since they carry their sources' means."""
        movable, structure = self.movable, self.movable.structure
        paths, carried = [], []
        for index, part in enumerate(structure.parts):
            is_path = part.free_cells.is_path
            paths.append(part.free_rows[is_path])
            carried.append(self.moved(index)[part.free_cells.column[is_path]])
        rows = np.concatenate(paths)
        by_path = -movable.solve(self.rams, movable.influence(self.rams, rows)) * np.concatenate(carried)
        by_path[structure.parameter[movable.rows] < 0] = 0
        return structure.by_parameter(by_path, rows)

    def is_absorbed(self, block: int) -> Bools:
        """For each of a block's variables, whether the intercepts could undo what a change in its mean does."""
        structure = self.movable.structure
        part = structure.parts[block]
        changes = np.zeros((*structure.offset.shape, len(part.scale)))
        is_counted = ~np.isin(part.block.observed, part.block.fixed_x)
        changes[part.block.group, part.place] = self.rams[block].inv_i_minus_a[: len(part.place)] * is_counted[:, None]
        return np.linalg.norm(self.movable.missed(self.rams, changes.reshape(-1, len(part.scale))), axis=0) < 1e-10
