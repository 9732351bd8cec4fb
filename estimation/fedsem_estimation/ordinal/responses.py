"""What a model implies for the latent responses behind ordinal variables, given the covariates.

Each response is divided by its standard deviation, whose inverse is its scaling factor. The theta parameterization
derives that factor from the residual variance, and the delta parameterization derives the variance from the factor.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from fedsem_base.errors import ModelError
from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.model.cells import SCALING, THRESHOLD, Cells
from fedsem_estimation.model.ram import Ram
from fedsem_estimation.model.structure import Part, Structure, gather
from fedsem_estimation.model.table import ParameterTable
from fedsem_estimation.ordinal.sample import Layout


def layout_of(table: ParameterTable) -> Layout:
    covariates = table.blocks[0].fixed_x
    variables = tuple(name for name in table.variables if name not in covariates)
    return Layout(
        variables, tuple(table.thresholds.get(name, 0) for name in variables), covariates, table.meanstructure
    )


@dataclass(frozen=True)
class ResponseBlock:
    """This says where a layout's variables and thresholds are in one block. Row numbers count within the block."""

    part: Part
    layout: Layout
    y: Ints
    x: Ints
    is_given: Bools
    """The covariates' own moments are left out of what is implied given them."""
    place: Ints
    """For a threshold's row this is its place in the layout's vector."""
    derived: Ints
    """These are the ordinal variables' derived rows, and `scaling` those of their scaling factors."""
    scaling: Ints

    @classmethod
    def of(cls, table: ParameterTable, part: Part, layout: Layout) -> "ResponseBlock":
        rows, place = table.rows[part.rows], {name: index for index, name in enumerate(layout.names)}
        y, x = (
            np.array([*map(part.block.observed.index, some)], int) for some in (layout.variables, layout.covariates)
        )
        ordinal = [name for name in layout.variables if name in table.thresholds]
        derived = {row.lhs: index for index, row in enumerate(rows) if row.derived}
        scaling = {row.lhs: index for index, row in enumerate(rows) if row.op == "~*~"}
        return cls(
            part,
            layout,
            y,
            x,
            np.array([row.exogenous for row in rows]),
            np.array([place[row.lhs, "|", row.rhs] if row.op == "|" else -1 for row in rows]),
            *(np.array([some[name] for name in ordinal], int) for some in (derived, scaling)),
        )

    @cached_property
    def ordinal(self) -> Ints:
        return self.y[self.layout.is_ordinal]

    @cached_property
    def is_delta(self) -> bool:
        return not np.array_equal(self.derived, self.scaling)

    def at(self, values: Floats) -> "Responses":
        """Take the block's standardized values. Raise LinAlgError if they give some response no positive variance."""
        cells, order, ordinal, values = self.part.cells, len(self.part.scale), self.ordinal, values.copy()
        values[self.derived] = 0
        ram = Ram.of(cells, values * ~self.is_given, order)
        if self.is_delta:
            unexplained = values[self.scaling] ** -2.0 - ram.covariance.diagonal()[ordinal]
            values[self.derived] = np.linalg.solve(ram.inv_i_minus_a[np.ix_(ordinal, ordinal)] ** 2, unexplained)
            ram = Ram.of(cells, values * ~self.is_given, order)
        else:
            values[self.derived] = ram.covariance.diagonal()[ordinal] ** -0.5
        if not (np.isfinite(values).all() and (values[self.scaling] > 0).all()):
            raise np.linalg.LinAlgError
        return Responses(self, values, ram)


@dataclass(frozen=True)
class Responses:
    block: ResponseBlock
    values: Floats
    """These include the derived rows'."""
    ram: Ram

    @cached_property
    def implied(self) -> Floats:
        """These are the layout's statistics, in the data's units."""
        block, ram, layout = self.block, self.ram, self.block.layout
        locations = -ram.mean[block.y[layout.located]]
        locations[block.place[block.place >= 0]] += self.values[block.place >= 0]
        slopes = ram.inv_i_minus_a[np.ix_(block.y, block.x)].T.ravel()
        covariances = ram.covariance[block.y[layout.pairs[0]], block.y[layout.pairs[1]]]
        return np.concatenate([locations, slopes, covariances]) * self._factors

    def jacobian(self, cells: Cells, place: Ints) -> Floats:
        """Differentiate `implied` in each of these cells, with the derived rows following. Cells are the rows."""
        block, layout = self.block, self.block.layout
        left, right, mean = (each[:, block.y] for each in self.ram.derivatives(cells))
        one, other = layout.pairs
        by_location = (place[:, None] == np.arange(len(layout.located))) - mean[:, layout.located]
        carried = self.ram.inv_i_minus_a[np.ix_(cells.column, block.x)] * cells.is_path[:, None]
        by_slope = (carried[:, :, None] * left[:, None]).reshape(len(left), len(block.x) * len(block.y))
        by_covariance = left[:, one] * right[:, other] + left[:, other] * right[:, one]
        by_derived = self.derived_jacobian(cells)
        if block.is_delta and (reach := self._reach).any():
            by_covariance += by_derived @ reach
        found = np.hstack([by_location, by_slope, by_covariance]) * self._factors
        by_log = np.zeros((len(left), len(block.y) + 1))
        by_scaling = self._is_scaling(cells) + (0 if block.is_delta else by_derived)
        by_log[:, np.flatnonzero(layout.is_ordinal)] = by_scaling / self.values[block.scaling]
        moves = np.flatnonzero(by_log.any(axis=1))
        found[moves] += (by_log[moves][:, self._sides[0]] + by_log[moves][:, self._sides[1]]) * self.implied
        return found

    def derived_jacobian(self, cells: Cells) -> Floats:
        block, scaling = self.block, self.values[self.block.scaling]
        left, right, _ = self.ram.derivatives(cells)
        by_variance = 2 * (left * right)[:, block.ordinal]
        if not block.is_delta:
            return -by_variance * scaling**3 / 2
        carried = self.ram.inv_i_minus_a[np.ix_(block.ordinal, block.ordinal)] ** 2
        return np.linalg.solve(carried, (-2 * self._is_scaling(cells) / scaling**3 - by_variance).T).T

    @cached_property
    def free_jacobian(self) -> Floats:
        part = self.block.part
        return self.jacobian(part.free_cells, self.block.place[part.free_rows - part.rows.start])

    def _is_scaling(self, cells: Cells) -> Bools:
        return np.logical_and((cells.kind == SCALING)[:, None], cells.row[:, None] == self.block.ordinal)

    @cached_property
    def _reach(self) -> Floats:
        """An ordinal variable's residual variance enters covariances only if the variable predicts another."""
        block = self.block
        effects = self.ram.inv_i_minus_a[np.ix_(block.y, block.ordinal)].T
        return effects[:, block.layout.pairs[0]] * effects[:, block.layout.pairs[1]]

    @cached_property
    def _sides(self) -> tuple[Ints, Ints]:
        """These are the one or two variables of each statistic, with -1 for none."""
        layout = self.block.layout
        alone = np.append(layout.located, np.tile(np.arange(len(layout.variables)), len(layout.covariates)))
        return np.append(alone, layout.pairs[0]), np.append(np.full(len(alone), -1), layout.pairs[1])

    @cached_property
    def _factors(self) -> Floats:
        block, layout = self.block, self.block.layout
        each = np.append(block.part.scale[block.y], 1)
        each[np.flatnonzero(layout.is_ordinal)] = self.values[block.scaling]
        found, start = each[self._sides[0]] * each[self._sides[1]], len(layout.located)
        found[start : start + len(block.y) * len(block.x)] /= block.part.scale[block.x].repeat(len(block.y))
        return found


@dataclass(frozen=True, kw_only=True)
class ResponseStructure(Structure):
    blocks: tuple[ResponseBlock, ...]
    row_jacobian: Floats | None = None
    """After `at`, this is the Jacobian of all rows' values at that point."""

    @classmethod
    def around(cls, structure: Structure) -> "ResponseStructure":
        layout = layout_of(structure.table)
        blocks = tuple(ResponseBlock.of(structure.table, part, layout) for part in structure.parts)
        return cls(**{each.name: getattr(structure, each.name) for each in fields(Structure)}, blocks=blocks)

    def responses(self, free: Floats) -> list[Responses]:
        values = self.values(free)
        return [block.at(values[block.part.rows]) for block in self.blocks]

    def at(self, free: Floats) -> "ResponseStructure":
        """Return the structure near this point, in which the derived rows have their values and count as free."""
        fixed, jacobian, parts = self.fixed.copy(), self.value_jacobian(), []
        for found in self.responses(free):
            part, derived = found.block.part, found.block.part.rows.start + found.block.derived
            fixed[derived] = found.values[found.block.derived]
            jacobian[derived] = found.derived_jacobian(part.free_cells).T @ jacobian[part.free_rows]
            rows = np.append(part.free_rows, derived)
            parts.append(structs.replace(part, free_rows=rows, free_cells=part.cells.take(rows - part.rows.start)))
        return replace(self, fixed=fixed, parts=tuple(parts), row_jacobian=jacobian)

    def value_jacobian(self) -> Floats:
        return super().value_jacobian() if self.row_jacobian is None else self.row_jacobian.copy()

    def by_parameter(self, by_cell: Floats, rows: Ints) -> Floats:
        return super().by_parameter(by_cell, rows) if self.row_jacobian is None else by_cell @ self.row_jacobian[rows]

    def group_jacobians(self, responses: list[Responses]) -> list[Floats]:
        """For each group, differentiate the statistics along each free cell's parameter."""
        return [each.free_jacobian * self.factor[each.block.part.free_rows, None] for each in responses]

    def jacobian_products(self, free: Floats) -> Floats:
        """The model is identified if this has full rank."""
        with np.errstate(all="ignore"):
            try:
                return self.gather([each @ each.T for each in self.group_jacobians(self.responses(free))])
            except np.linalg.LinAlgError:
                message = "The fixed values leave some ordinal variable's response without a positive variance."
                raise ModelError("extreme-values", f"{message} Check its scaling factor and variances.") from None

    def gather(self, matrices: list[Floats]) -> Floats:
        return gather(matrices, self.group_parameters, self.table.size)

    @cached_property
    def group_parameters(self) -> list[Ints]:
        return [self.parameter[block.part.free_rows] for block in self.blocks]

    @cached_property
    def is_location(self) -> Bools:
        """The statistics are linear in these parameters, which are thresholds and intercepts."""
        kinds = np.concatenate([part.cells.is_intercept | (part.cells.kind == THRESHOLD) for part in self.parts])
        return ~np.isin(np.arange(self.table.size), self.parameter[~kinds])
