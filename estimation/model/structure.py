"""The map from free parameters to each group's moments.

It works in standardized units: each variable is divided by a scale, so a row's raw value is its standardized value
times its `unit`. Fixed values and equalities are stated in raw units and converted here, once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from estimation.arrays import Floats, Ints
from estimation.data.queries import Directions
from estimation.data.weights import Point
from estimation.model.ram import Cells, Ram
from estimation.model.table import Block, ParameterTable, Row
from estimation.model.turn import Turn, find_turns, turned


@dataclass(frozen=True)
class Jacobian:
    """The derivatives of one group's moments: one direction for each free cell."""

    directions: Directions
    parameter: Ints

    def along(self, gradient: Point) -> Floats:
        """The derivative along each direction, of something with this gradient in the moments."""
        directions = self.directions
        pulled = directions.left @ gradient.covariance
        if gradient.within is not None and directions.within is not None:
            pulled = np.where(directions.within[:, None], directions.left @ gradient.within, pulled)
        return 2 * np.einsum("ap,ap->a", pulled, directions.right) + directions.mean @ gradient.mean


def gather(matrices: Sequence[Floats], parameters: Sequence[Ints], size: int) -> Floats:
    """Add up matrices over cells into one over the free parameters."""
    total = np.zeros(size * size)
    for matrix, parameter in zip(matrices, parameters, strict=True):
        np.add.at(total, (parameter[:, None] * size + parameter).ravel(), matrix.ravel())
    return total.reshape(size, size)


@dataclass(frozen=True)
class Part:
    """One block, laid out for arithmetic."""

    block: Block
    rows: slice
    cells: Cells
    place: Ints
    """Where its observed variables are among the model's."""
    scale: Floats
    free_rows: Ints
    free_cells: Cells
    is_whole: bool
    """Whether it has all the model's observed variables, in their order."""

    def widen(self, values: Floats, width: int) -> Floats:
        """Vectors over this block's observed variables, as vectors over the model's."""
        if self.is_whole:
            return values
        wide = np.zeros((*values.shape[:-1], width))
        wide[..., self.place] = values
        return wide

    def moments(self, point: Point) -> tuple[Floats, Floats]:
        """This block's share of a group's mean and covariance, or of a gradient in them."""
        covariance = point.within if self.block.level == "within" and point.within is not None else point.covariance
        return point.mean[self.place], covariance[self.place[:, None], self.place]


@dataclass(frozen=True)
class Structure:
    table: ParameterTable
    parts: tuple[Part, ...]
    parameter: Ints
    """Each row's free parameter, or -1."""
    unit: Floats
    factor: Floats
    """Each row's standardized value when its free parameter is 1; 0 for a fixed row."""
    fixed: Floats
    """Each row's standardized fixed value; 0 for a free row."""
    offset: Floats
    """Groups by variables: what is taken from the implied means to compare them with standardized data."""
    turns: tuple[Turn, ...]
    basis: Floats | None = None
    """Once turned back: the Jacobian of the free parameters in those that were fitted."""

    @classmethod
    def of(cls, table: ParameterTable, scale: Floats) -> "Structure":
        parameter = np.array([row.free for row in table.rows])
        turns = tuple(find_turns(table))
        rows = turned(table.rows, turns)
        parts = _parts(table, rows, scale, parameter)
        unit = np.concatenate([part.cells.units(part.scale) for part in parts])
        is_free = parameter >= 0
        own_unit = np.ones(table.size + 1)
        own_unit[parameter[::-1]] = unit[::-1]  # the first of equal rows sets the parameter's unit
        fixed = np.array([row.value or 0.0 for row in rows]) / unit
        offset = np.zeros((table.groups, len(scale)))
        return cls(table, parts, parameter, unit, is_free * own_unit[parameter] / unit, fixed, offset, turns)

    def turned_back(self, free: Floats) -> tuple["Structure", Floats]:
        """With the factors as the model states them, and the free parameters that these fitted ones amount to."""
        value_and_slopes, fixed = np.column_stack([self.values(free), self.slopes()]), self.fixed.copy()
        for turn in self.turns:
            loadings = turn.rows.ravel()
            fixed[loadings] = np.array([self.table.rows[index].value for index in loadings]) / self.unit[loadings]
            for part in (self.parts[block] for block in turn.blocks):
                is_factor = np.isin(part.block.variables, turn.factors)
                its = np.flatnonzero(is_factor[part.cells.row] | is_factor[part.cells.column])
                back, rows = turn.back(part.block, part.cells.take(its), part.scale), part.rows.start + its
                value_and_slopes[rows] = back @ value_and_slopes[rows]
        stated = value_and_slopes[[self.parameter.tolist().index(each) for each in range(len(free))]]
        return replace(self, fixed=fixed, turns=(), basis=stated[:, 1:]), stated[:, 0]

    def slopes(self) -> Floats:
        """The Jacobian of the rows' standardized values in the fitted parameters."""
        return self.in_fitted((self.parameter[:, None] == np.arange(self.table.size)) * self.factor[:, None])

    @cached_property
    def members(self) -> list[list[int]]:
        """The blocks of each group."""
        return [[0, 1]] if self.table.two_level else [[index] for index in range(len(self.parts))]

    @property
    def width(self) -> int:
        return self.offset.shape[1]

    def values(self, free: Floats) -> Floats:
        """Every row's standardized value. `free` may have one column for each of several draws."""
        padded = np.concatenate([free, np.zeros((1, *free.shape[1:]))])
        return (self.fixed + self.factor * padded[self.parameter].T).T

    def rams(self, values: Floats) -> list[Ram]:
        return [Ram.of(part.cells, values[part.rows], len(part.scale)) for part in self.parts]

    def points(self, rams: Sequence[Ram]) -> list[Point]:
        points = []
        for blocks, offset in zip(self.members, self.offset, strict=True):
            mean, covariances = -offset, []
            for index in blocks:
                place, ram = self.parts[index].place, rams[index]
                mean[place] += ram.mean[: len(place)]
                covariances.append(np.zeros((self.width, self.width)))
                covariances[-1][place[:, None], place] = ram.covariance[: len(place), : len(place)]
            points.append(Point(mean, *reversed(covariances)))  # type: ignore[arg-type]
        return points

    def directions(self, block: int, ram: Ram, cells: Cells, factor: Floats) -> Directions:
        part = self.parts[block]
        left, right, mean = (part.widen(each, self.width) for each in ram.derivatives(cells, len(part.place)))
        within = np.full(len(left), part.block.level == "within") if part.block.level else None
        return Directions(left * factor[:, None], right, mean * factor[:, None], within)

    def jacobians(self, rams: Sequence[Ram]) -> list[Jacobian]:
        found = [
            self.directions(index, ram, part.free_cells, self.factor[part.free_rows])
            for index, (part, ram) in enumerate(zip(self.parts, rams, strict=True))
        ]
        return [
            Jacobian(
                join([found[index] for index in blocks]),
                np.concatenate([self.parameter[self.parts[index].free_rows] for index in blocks]),
            )
            for blocks in self.members
        ]

    def bend(self, rams: Sequence[Ram], gradients: Sequence[Point]) -> Floats:
        """The part of the Hessian that comes from the moments being nonlinear in the parameters."""
        matrices = []
        for part, ram in zip(self.parts, rams, strict=True):
            by_mean, by_covariance = part.moments(gradients[part.block.group])
            factor = self.factor[part.free_rows]
            matrices.append(ram.bend(part.free_cells, by_covariance, by_mean) * np.outer(factor, factor))
        return gather(matrices, [self.parameter[part.free_rows] for part in self.parts], self.table.size)

    def by_parameter(self, by_cell: Floats, rows: Ints) -> Floats:
        """Derivatives in the standardized values of these free rows, as derivatives in the fitted parameters."""
        total = np.zeros((self.table.size, len(by_cell)))
        np.add.at(total, self.parameter[rows], (by_cell * self.factor[rows]).T)
        return self.in_fitted(total.T)

    def in_fitted(self, jacobian: Floats) -> Floats:
        return jacobian if self.basis is None else jacobian @ self.basis


def join(several: Sequence[Directions]) -> Directions:
    if len(several) == 1:
        return several[0]
    within = [each.within for each in several if each.within is not None]
    return Directions(
        np.vstack([each.left for each in several]),
        np.vstack([each.right for each in several]),
        np.vstack([each.mean for each in several]),
        np.concatenate(within) if within else None,
    )


def _parts(table: ParameterTable, all_rows: Sequence[Row], scale: Floats, parameter: Ints) -> tuple[Part, ...]:
    position = {name: index for index, name in enumerate(table.variables)}
    scales = dict(zip(table.variables, scale.tolist(), strict=True))
    ends = np.searchsorted([row.block for row in table.rows], np.arange(len(table.blocks) + 1)).tolist()
    parts = []
    for block, start, stop in zip(table.blocks, ends, ends[1:], strict=False):
        rows = all_rows[start:stop]
        _scale_latent(block, rows, scales)
        cells, free = Cells.of(rows, block), np.flatnonzero(parameter[start:stop] >= 0)
        place = np.array([position[name] for name in block.observed])
        its_scale = np.array([scales[name] for name in block.variables])
        is_whole = block.observed == table.variables
        parts.append(Part(block, slice(start, stop), cells, place, its_scale, start + free, cells.take(free), is_whole))
    return tuple(parts)


def _scale_latent(block: Block, rows: Sequence[Row], scales: dict[str, float]) -> None:
    """Guess each factor's spread from what sets its metric: a fixed loading, a fixed variance, or an indicator."""
    loadings: dict[str, list[Row]] = {name: [] for name in block.latent}
    for row in rows:
        if row.op == "=~":
            loadings[row.lhs].append(row)
    variances = {row.lhs: row.value for row in rows if row.is_variance and row.value}
    for name in lower_order_first({name: [row.rhs for row in its] for name, its in loadings.items()}):
        marked = [scales.get(row.rhs, 1) / abs(row.value) for row in loadings[name] if row.value]
        first = scales.get(loadings[name][0].rhs, 1) if loadings[name] else 1
        scales.setdefault(name, min(marked) if marked else abs(variances.get(name, first**2)) ** 0.5)


def lower_order_first(indicators: dict[str, list[str]]) -> list[str]:
    """The factors, each after those that measure it, as far as loops allow."""
    waiting, ordered = dict(indicators), []
    while waiting:
        ready = [name for name, its in waiting.items() if waiting.keys().isdisjoint(its)] or list(waiting)
        ordered += ready
        for name in ready:
            del waiting[name]
    return ordered
