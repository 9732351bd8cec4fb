"""Estimates in raw and standardized units, each with its Jacobian in the free parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from scipy import special

from fedsem_estimation.arrays import Floats
from fedsem_estimation.fitting.problem import ModelIterate
from fedsem_estimation.inference.covariance import ParameterCovariance
from fedsem_estimation.inference.numbers import number, numbers
from fedsem_estimation.model.cells import Cells
from fedsem_estimation.model.centring import Centring
from fedsem_estimation.model.equalities import full_name
from fedsem_estimation.model.formulas import define
from fedsem_estimation.result import Estimate, Matrix, RSquared
from fedsem_estimation.syntax.expressions import Dual


class Quantities(NamedTuple):
    value: Floats
    jacobian: Floats
    std_lv: Floats
    std_all: Floats
    std_jacobian: Floats

    @classmethod
    def join(cls, several: Sequence["Quantities"]) -> "Quantities":
        return cls(*map(np.concatenate, zip(*several, strict=True)))

    def report(self, vcov: ParameterCovariance, confidence: float, draws: Floats | None = None) -> list[Estimate]:
        """`draws`, if any, has a row of Monte Carlo or bootstrap values for each quantity."""
        value, se, tail = self.value, vcov.errors(self.jacobian), (1 - confidence) / 2
        lower, upper = value + special.ndtri(tail) * se, value - special.ndtri(tail) * se
        limits = np.full((2, len(value)), np.nan)
        if draws is not None and vcov.draws:
            is_settled = np.isnan(se) | ((se == 0) & self.jacobian.any(axis=1))  # Constraints fix the latter.
            se, lower, upper = np.where(is_settled, [se, lower, upper], vcov.draws.summarize(value, draws, confidence))
        elif draws is not None and len(value):
            limits = np.where(np.isnan(se), np.nan, np.quantile(draws, [tail, 1 - tail], axis=1))
        z = value / np.where(se > 0, se, np.nan)
        # A standardized value that cannot vary, such as an exogenous factor's variance, has a Jacobian of rounding.
        std_se = vcov.errors(self.std_jacobian * ~(np.abs(self.std_jacobian) < 1e-14))
        columns = (value, se, z, 2 * special.ndtr(-np.abs(z)), lower, upper)
        table = np.array([*columns, self.std_lv, self.std_all, std_se, *limits])
        return cast(list[Estimate], [dict(zip(Estimate.__annotations__, row, strict=True)) for row in numbers(table.T)])


@dataclass(frozen=True)
class Estimates:
    iterate: ModelIterate
    centring: Centring

    @classmethod
    def of(cls, iterate: ModelIterate, centre: Floats) -> "Estimates":
        """`centre` is the data's, in standardized units."""
        iterate = iterate.in_stated_basis()
        return cls(iterate, Centring.of(iterate.structure, iterate.rams, centre))

    @cached_property
    def rows(self) -> Quantities:
        structure = self.iterate.structure
        value = (structure.values(self.iterate.position) + self.centring.added) * structure.unit
        np.copyto(value, structure.table.fixed, where=[row.value is not None for row in structure.table.rows])
        jacobian = structure.value_jacobian()
        if self.centring.added.any():
            jacobian[self.centring.movable.rows] += self.centring.jacobian()
        jacobian *= structure.unit[:, None]
        return Quantities.join(
            [
                self.standardize(index, structure.table.stated_cells[index], value[part.rows], jacobian[part.rows])
                for index, part in enumerate(structure.parts)
            ]
        )

    @cached_property
    def defined(self) -> Quantities:
        """As in lavaan, a definition is standardized by applying it to the standardized parameters."""
        table, rows = self.iterate.structure.table, self.rows

        def apply(row_value: Callable[[int], Dual]) -> tuple[Floats, Floats]:
            known = define(table, row_value, table.definitions)
            value, jacobian = np.zeros(len(table.definitions)), np.zeros((len(table.definitions), table.size))
            for index, name in enumerate(table.definitions):
                value[index], jacobian[index] = known[name]
            return value, jacobian

        return Quantities(
            *apply(lambda row: Dual(rows.value[row], rows.jacobian[row])),
            apply(lambda row: Dual(rows.std_lv[row]))[0],
            *apply(lambda row: Dual(rows.std_all[row], rows.std_jacobian[row])),
        )

    def standardize(self, block: int, cells: Cells, value: Floats, jacobian: Floats) -> Quantities:
        """Standardize raw values in the units of these cells. A covariance becomes a correlation of residuals."""
        sd, by_log = self._sds[block]
        is_latent = np.arange(len(sd)) % (len(sd) // 2) >= len(self.iterate.structure.parts[block].place)
        units, cells, is_zero = self.std_units(block, cells), self.on_sds(block, cells), value == 0
        sign = np.where(cells.is_path, -1, cells.is_covariance)[:, None]
        std_all = np.where(is_zero, 0, value / units)
        std_jacobian = jacobian / units[:, None] - std_all[:, None] * (by_log[cells.row] + sign * by_log[cells.column])
        std_jacobian[is_zero & ~jacobian.any(axis=1)] = 0
        std_lv = np.where(is_zero, 0, value / cells.units(np.where(is_latent, sd, 1)))
        return Quantities(value, jacobian, std_lv, std_all, std_jacobian)

    def std_units(self, block: int, cells: Cells) -> Floats:
        """Return the divisors that standardize these cells. A variance's is its variable's total, even if negative."""
        ram, scale = self.iterate.rams[block], self.iterate.structure.parts[block].scale
        units, is_variance = self.on_sds(block, cells).units(self._sds[block][0]), cells.is_variance
        units[is_variance] = (ram.covariance.diagonal() * scale**2)[cells.row[is_variance]]
        return units

    def on_sds(self, block: int, cells: Cells) -> Cells:
        """Index the cells into `_sds`, where a covariance refers to its variables' residuals."""
        step = (cells.is_covariance & ~cells.is_variance) * len(self.iterate.rams[block].mean)
        return Cells(cells.kind, cells.row + step, cells.column + step)

    @cached_property
    def _sds(self) -> list[tuple[Floats, Floats]]:
        """For each block: its variables' standard deviations, then their residuals', and the Jacobian of their logs."""
        structure, found = self.iterate.structure, []
        for part, ram in zip(structure.parts, self.iterate.rams, strict=True):
            left, right, _ = ram.derivatives(part.free_cells)
            is_own = part.free_cells.is_variance & (part.free_cells.row == np.arange(len(ram.mean))[:, None])
            by_cell = np.concatenate([2 * (left * right).T, is_own])
            variance = np.concatenate([ram.covariance.diagonal(), ram.residual.diagonal()])
            sd = np.sqrt(np.concatenate([ram.covariance.diagonal(), np.abs(ram.residual.diagonal())]))
            by_log = (
                structure.by_parameter(by_cell, part.free_rows) / np.where(variance == 0, np.inf, 2 * variance)[:, None]
            )
            found.append((sd * np.concatenate([part.scale, part.scale]), by_log))
        return found

    def covariance_matrix(self, vcov: ParameterCovariance) -> Matrix:
        """As in lavaan, there is a row for each free row of the table, under its label if it has one."""
        table = self.iterate.structure.table
        free = [
            at for at, row in enumerate(table.rows) if row.free >= 0 and not table.blocks[row.block].is_unreported(row)
        ]
        names = [row.label or full_name(row, table.blocks[row.block]) for row in map(table.rows.__getitem__, free)]
        jacobian = self.rows.jacobian[free]
        known = np.where(np.isnan(vcov.errors(jacobian)), np.nan, 1)
        values = numbers(vcov.among(jacobian) * np.outer(known, known))
        return {"name": "vcov", "group": None, "level": None, "rows": names, "columns": names, "values": values}

    def r_squared(self) -> list[RSquared]:
        found: list[RSquared] = []
        for part, ram in zip(self.iterate.structure.parts, self.iterate.rams, strict=True):
            explained = (1 - ram.residual.diagonal() / ram.covariance.diagonal()).tolist()
            placed, names = part.block.placed, part.block.variables
            for index in sorted(set(part.cells.row[part.cells.is_path].tolist())):
                if names[index] in part.block.parts:
                    continue
                r2 = number(explained[index]) if explained[index] <= 1 else None
                found.append({**placed, "variable": names[index], "r2": r2})
        return found
