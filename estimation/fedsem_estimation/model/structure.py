"""The map from free parameters to each group's moments.

It works in standardized units: each variable is divided by a scale, so a row's raw value is its standardized value
times its `unit`. Fixed values and equalities are stated in raw units and converted here, once.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import Struct

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.model.basis_change import BasisChange, find_basis_changes, fixed_in_fitted_basis
from fedsem_estimation.model.cells import Cells
from fedsem_estimation.model.ram import Ram
from fedsem_estimation.model.table import Block, ParameterTable
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.queries import MomentDerivatives


class Jacobian(Struct, frozen=True):
    """The derivatives of one group's moments: one direction for each free cell."""

    directions: MomentDerivatives
    parameter: Ints

    def along(self, gradient: Moments) -> Floats:
        """The derivative along each direction, of something with this gradient in the moments."""
        directions = self.directions
        pulled = directions.left @ gradient.covariance
        if gradient.within is not None and directions.within is not None:
            pulled = np.where(directions.within[:, None], directions.left @ gradient.within, pulled)
        return 2 * np.vecdot(pulled, directions.right) + directions.mean @ gradient.mean


def gather(matrices: Sequence[Floats], parameters: Sequence[Ints], size: int) -> Floats:
    """Add up matrices over cells into one over the free parameters."""
    if len(matrices) == 1 and np.array_equal(parameters[0], np.arange(size)):
        return matrices[0]
    total = np.zeros(size * size)
    for matrix, parameter in zip(matrices, parameters, strict=True):
        np.add.at(total, (parameter[:, None] * size + parameter).ravel(), matrix.ravel())
    return total.reshape(size, size)


class Part(Struct, frozen=True):
    """One block, laid out for arithmetic."""

    block: Block
    rows: slice
    cells: Cells
    place: Ints
    """Where its observed variables are among the model's."""
    scale: Floats
    free_rows: Ints
    free_cells: Cells

    def widen(self, values: Floats, width: int) -> Floats:
        """Vectors over this block's observed variables, as vectors over the model's."""
        wide = np.zeros((*values.shape[:-1], width))
        wide[..., self.place] = values
        return wide

    def moments(self, moments: Moments) -> tuple[Floats, Floats]:
        """This block's share of a group's mean and covariance, or of a gradient in them."""
        covariance = (
            moments.within if self.block.level == "within" and moments.within is not None else moments.covariance
        )
        return moments.mean[self.place], covariance[self.place[:, None], self.place]


@dataclass(frozen=True)
class Structure:
    table: ParameterTable
    parts: tuple[Part, ...]
    parameter: Ints
    """This is each row's free parameter, or -1 for a fixed row."""
    unit: Floats
    factor: Floats
    """Each row's standardized value when its free parameter is 1; 0 for a fixed row."""
    fixed: Floats
    """Each row's standardized fixed value; 0 for a free row."""
    offset: Floats
    """Groups by variables: what is taken from the implied means to compare them with standardized data."""
    basis_changes: tuple[BasisChange, ...]
    basis: Floats | None = None
    """After `in_stated_basis`, this is the Jacobian of the free parameters in those that were fitted."""

    @classmethod
    def of(cls, table: ParameterTable, scale: Floats) -> "Structure":
        parameter, basis_changes = table.parameter, tuple(find_basis_changes(table))
        fixed = fixed_in_fitted_basis(table, basis_changes)
        parts = _parts(table, fixed.tolist(), scale)
        unit = np.concatenate([part.cells.units(part.scale) for part in parts]) * table.gains
        is_free = parameter >= 0
        own_unit = np.ones(table.size + 1)
        own_unit[parameter[::-1]] = unit[::-1]  # the first of equal rows sets the parameter's unit
        offset = np.zeros((table.groups, len(scale)))
        return cls(
            table, parts, parameter, unit, is_free * own_unit[parameter] / unit, fixed / unit, offset, basis_changes
        )

    def in_stated_basis(self, free: Floats) -> tuple["Structure", Floats]:
        """Undo the changes of basis. Return the structure and the free parameters for the factors as stated."""
        value_and_jacobian, fixed = np.column_stack([self.values(free), self.value_jacobian()]), self.fixed.copy()
        for change in self.basis_changes:
            loadings = change.rows.ravel()
            fixed[loadings] = self.table.fixed[loadings] / self.unit[loadings]
            for part in (self.parts[block] for block in change.blocks):
                is_factor = np.isin(part.block.variables, change.factors)
                its = np.flatnonzero(is_factor[part.cells.row] | is_factor[part.cells.column])
                back, rows = change.back(part.block, part.cells.take(its), part.scale), part.rows.start + its
                value_and_jacobian[rows] = back @ value_and_jacobian[rows]
        stated = value_and_jacobian[[self.parameter.tolist().index(each) for each in range(len(free))]]
        return replace(self, fixed=fixed, basis_changes=(), basis=stated[:, 1:]), stated[:, 0]

    def at(self, free: Floats) -> "Structure":
        """Return the structure near this point. Only ordinal variables' derived rows make it differ."""
        return self

    def value_jacobian(self) -> Floats:
        """The Jacobian of the rows' standardized values in the fitted parameters."""
        return self.in_fitted((self.parameter[:, None] == np.arange(self.table.size)) * self.factor[:, None])

    @property
    def width(self) -> int:
        return self.offset.shape[1]

    def values(self, free: Floats) -> Floats:
        """Return every row's standardized value."""
        return self.fixed + self.factor * np.append(free, 0)[self.parameter]

    def rams(self, values: Floats) -> list[Ram]:
        return [Ram.of(part.cells, values[part.rows], len(part.scale)) for part in self.parts]

    def implied_moments(self, rams: Sequence[Ram]) -> list[Moments]:
        implied, width = [], self.width
        for group, blocks in enumerate(self.table.members):
            mean, covariances = -self.offset[group], []
            for index in blocks:
                part, ram = self.parts[index], rams[index]
                observed = len(part.place)
                mean += part.widen(ram.mean[:observed], width)
                covariances.append(part.widen(part.widen(ram.covariance[:observed, :observed], width).T, width).T)
            implied.append(Moments(mean, *reversed(covariances)))  # type: ignore[arg-type]
        return implied

    def directions(self, block: int, ram: Ram, cells: Cells, factor: Floats) -> MomentDerivatives:
        part = self.parts[block]
        left, right, mean = part.widen(np.array(ram.derivatives(cells, len(part.place))), self.width)
        within = np.full(len(left), part.block.level == "within") if part.block.level else None
        return MomentDerivatives(left * factor[:, None], right, mean * factor[:, None], within)

    def jacobians(self, rams: Sequence[Ram]) -> list[Jacobian]:
        found = [
            self.directions(index, ram, part.free_cells, self.factor[part.free_rows])
            for index, (part, ram) in enumerate(zip(self.parts, rams, strict=True))
        ]
        return [
            Jacobian(join(found[blocks[0] : blocks[-1] + 1]), parameter)
            for blocks, parameter in zip(self.table.members, self.group_parameters, strict=True)
        ]

    @cached_property
    def group_parameters(self) -> list[Ints]:
        return [
            self.parameter[np.concatenate([self.parts[index].free_rows for index in its])] for its in self.table.members
        ]

    def second_order_term(self, rams: Sequence[Ram], gradients: Sequence[Moments]) -> Floats:
        """The part of the Hessian that comes from the moments being nonlinear in the parameters."""
        matrices = []
        for part, ram in zip(self.parts, rams, strict=True):
            by_mean, by_covariance = part.moments(gradients[part.block.group])
            factor = self.factor[part.free_rows]
            matrices.append(ram.second_order_term(part.free_cells, by_covariance, by_mean) * np.outer(factor, factor))
        return gather(matrices, [self.parameter[part.free_rows] for part in self.parts], self.table.size)

    def by_parameter(self, by_cell: Floats, rows: Ints) -> Floats:
        """Derivatives in the standardized values of these free rows, as derivatives in the fitted parameters."""
        total = np.zeros((self.table.size, len(by_cell)))
        np.add.at(total, self.parameter[rows], (by_cell * self.factor[rows]).T)
        return self.in_fitted(total.T)

    def in_fitted(self, jacobian: Floats) -> Floats:
        return jacobian if self.basis is None else jacobian @ self.basis


def join(several: Sequence[MomentDerivatives]) -> MomentDerivatives:
    within = [each.within for each in several if each.within is not None]
    return MomentDerivatives(
        np.vstack([each.left for each in several]),
        np.vstack([each.right for each in several]),
        np.vstack([each.mean for each in several]),
        np.concatenate(within) if within else None,
    )


def _parts(table: ParameterTable, fixed: list[float], scale: Floats) -> tuple[Part, ...]:
    position = {name: index for index, name in enumerate(table.variables)}
    scales = dict(zip(table.variables, scale.tolist(), strict=True))
    parts = []
    for index, (block, rows, cells) in enumerate(zip(table.blocks, table.spans, table.cells, strict=True)):
        _scale_latent(table, index, fixed, scales)
        free = (table.parameter[rows] >= 0).nonzero()[0]
        place = np.array([position[name] for name in block.observed])
        its_scale = np.array([scales[name] for name in block.variables])
        parts.append(Part(block, rows, cells, place, its_scale, rows.start + free, cells.take(free)))
    return tuple(parts)


def _scale_latent(table: ParameterTable, block: int, fixed: list[float], scales: dict[str, float]) -> None:
    """Guess each factor's standard deviation from a fixed loading, a fixed variance, or an indicator."""
    loadings, rows = table.loadings[block], table.rows[table.spans[block]]
    variances = {row.lhs: row.value for row in rows if row.op == "~~" and row.value and row.is_variance}
    for row in rows:
        if row.value and table.blocks[block].operator(row) == "<~":  # A fixed weight gives a composite its units.
            scales.setdefault(row.lhs, scales.get(row.rhs, 1) * abs(row.value))
    for name in lower_order_first(loadings):
        its = loadings[name]
        marked = [scales.get(indicator, 1) / abs(fixed[row]) for indicator, row in its.items() if fixed[row]]
        first = scales.get(next(iter(its)), 1) if its else 1
        scales.setdefault(name, min(marked) if marked else abs(variances.get(name, first**2)) ** 0.5)


def lower_order_first(indicators: Mapping[str, Collection[str]]) -> list[str]:
    """The factors, each after those that measure it, as far as loops allow."""
    waiting, ordered = dict(indicators), []
    while waiting:
        ready = [name for name, its in waiting.items() if waiting.keys().isdisjoint(its)] or list(waiting)
        ordered += ready
        for name in ready:
            del waiting[name]
    return ordered
