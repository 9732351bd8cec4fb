"""The parameter table: one row for each parameter, stated or default. Nothing downstream rereads model text."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from operator import attrgetter

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.model.cells import COVARIANCE, INTERCEPT, PATH, SCALING, THRESHOLD, Cells
from fedsem_estimation.model.rotation import RotatedFactors
from fedsem_estimation.result import FitWarning, Level, Named, Operator, Placed
from fedsem_estimation.statistics.columns import Column, Offered, Product
from fedsem_estimation.syntax.expressions import Expression
from fedsem_estimation.syntax.statements import ConstraintStatement, TermOperator

_KINDS = {"=~": PATH, "~": PATH, "~~": COVARIANCE, "~1": INTERCEPT, "|": THRESHOLD, "~*~": SCALING}


class Row(Struct, frozen=True):
    lhs: str
    op: TermOperator
    rhs: str
    block: int
    value: float | None = None
    """What the parameter is fixed to, if anything."""
    exogenous: bool = False
    """Fixed to the sample's value, as a moment of the fixed x."""
    free: int = -1
    """Which free parameter this is. Rows that are held equal share one."""
    label: str | None = None
    start: float | None = None
    user: bool = False
    derived: bool = False
    """This marks an ordinal variable's residual variance or scaling factor, whichever follows from the rest."""
    moved: tuple[str, str] | None = None
    """A composite's weight is fitted in another cell than its own."""
    gain: float = 1.0
    """The row's value is this times its cell's."""

    @property
    def is_variance(self) -> bool:
        return self.op == "~~" and self.lhs == self.rhs

    @property
    def cell(self) -> tuple[str, str]:
        """The row and column in its RAM matrix: for a path, its target and source."""
        if self.op in ("~1", "|"):
            return self.lhs, self.lhs
        if self.moved:
            return self.moved
        return (self.rhs, self.lhs) if self.op == "=~" else (self.lhs, self.rhs)


@dataclass(frozen=True)
class Block:
    """One group, or one level."""

    group: int
    label: str | None
    level: Level | None
    observed: tuple[str, ...]
    latent: tuple[str, ...]
    exogenous: tuple[str, ...]
    """The observed variables that only predict."""
    fixed_x: tuple[str, ...]
    composites: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """These latent variables are weighted sums. A regression of one on its part is a weight, and is written `<~`."""
    exploratory: tuple[tuple[str, ...], ...] = ()
    """This lists the factors of each efa() block."""
    auxiliary: tuple[str, ...] = ()
    """These come last among the observed variables. Their parameters are counted, but not reported."""
    has_independent_x: bool = False
    parts: tuple[str, ...] = ()
    """These relate to other variables only through a composite. Their own parameters are counted, but not reported."""

    @property
    def covarying(self) -> tuple[str, ...]:
        """List the x that covary in the baseline model."""
        return () if self.has_independent_x else self.exogenous

    def is_unreported(self, row: Row) -> bool:
        return row.lhs in self.auxiliary or row.lhs in self.parts

    def is_about_part(self, row: Row) -> bool:
        return row.lhs in self.parts or row.rhs in self.parts

    def operator(self, row: Row) -> Operator:
        return "<~" if row.op == "~" and row.rhs in self.composites.get(row.lhs, ()) else row.op

    @property
    def variables(self) -> tuple[str, ...]:
        return self.observed + self.latent

    @property
    def placed(self) -> Placed:
        return {"group": self.label, "level": self.level}

    @property
    def where(self) -> str:
        """This suffix names the block in a message."""
        parts = [f"group {self.label}"] * (self.label is not None) + [str(self.level)] * bool(self.level)
        return f" ({', '.join(parts)})" if parts else ""

    def cells(self, rows: Sequence[Row]) -> Cells:
        place = {name: index for index, name in enumerate(self.variables)}
        found = [(_KINDS[row.op], place[(cell := row.cell)[0]], place[cell[1]]) for row in rows]
        return Cells(*np.array(found, int).reshape(-1, 3).T.copy())


@dataclass(frozen=True)
class ParameterTable:
    rows: tuple[Row, ...]
    blocks: tuple[Block, ...]
    meanstructure: bool
    labels: dict[str, int]
    """The row that each label stands for in an expression."""
    definitions: dict[str, Expression]
    """Each definition comes after those that it uses."""
    comparisons: tuple[ConstraintStatement, ...] = ()
    warnings: tuple[FitWarning, ...] = ()
    products: dict[str, tuple[str, ...]] = field(default_factory=dict)
    thresholds: dict[str, int] = field(default_factory=dict)
    """This is how many each ordinal variable has."""
    hypotheses: tuple[ConstraintStatement, ...] = ()
    """The Wald test is of these."""
    rotations: tuple[RotatedFactors, ...] = ()
    unrotated: "ParameterTable | None" = None
    """With rotations, this has the same rows, but identifies the exploratory factors by fixing some to 0."""

    def column(self, name: str) -> Column:
        factors = self.products.get(name)
        return Product(name, (factors[0], factors[1])) if factors else Offered(name)

    @cached_property
    def size(self) -> int:
        return int(self.parameter.max(initial=-1)) + 1

    @cached_property
    def parameter(self) -> Ints:
        """This is each row's free parameter, or -1 for a fixed row."""
        return np.array([row.free for row in self.rows], int)

    @cached_property
    def first_rows(self) -> list[int]:
        """This is each free parameter's first row."""
        numbers, rows = np.unique(self.parameter, return_index=True)
        return list(rows[numbers >= 0].tolist())

    @cached_property
    def fixed(self) -> Floats:
        """Each row's value, or 0 if it has none."""
        return np.array([0.0 if row.value is None else row.value for row in self.rows])

    @cached_property
    def gains(self) -> Floats:
        return np.array([row.gain for row in self.rows])

    @cached_property
    def is_measurement(self) -> Bools:
        """Mark all rows but the regressions. As in lavaan, a rotation scales indicators by what these imply."""
        return np.array([row.op != "~" for row in self.rows])

    @cached_property
    def exogenous(self) -> list[int]:
        return [index for index, row in enumerate(self.rows) if row.exogenous]

    @cached_property
    def spans(self) -> list[slice]:
        ends = [bisect_left(self.rows, block, key=attrgetter("block")) for block in range(len(self.blocks) + 1)]
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @cached_property
    def cells(self) -> list[Cells]:
        return [block.cells(self.rows[span]) for block, span in zip(self.blocks, self.spans, strict=True)]

    @cached_property
    def stated_cells(self) -> list[Cells]:
        """Here each composite's weight leads from the part to the composite."""
        return [
            block.cells([replace(row, moved=None) for row in self.rows[span]]) if block.parts else cells
            for block, span, cells in zip(self.blocks, self.spans, self.cells, strict=True)
        ]

    @cached_property
    def loadings(self) -> list[dict[str, dict[str, int]]]:
        """For each block and each of its factors, the row of each indicator's loading."""
        found: list[dict[str, dict[str, int]]] = [{name: {} for name in block.latent} for block in self.blocks]
        for index, row in enumerate(self.rows):
            if row.op == "=~":
                found[row.block][row.lhs][row.rhs] = index
        return found

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The observed variables, in the order of every vector and matrix of moments."""
        return tuple(dict.fromkeys(name for block in self.blocks for name in block.observed))

    @property
    def groups(self) -> int:
        return self.blocks[-1].group + 1

    @cached_property
    def members(self) -> list[list[int]]:
        """List the blocks of each group."""
        return [[at for at, block in enumerate(self.blocks) if block.group == group] for group in range(self.groups)]

    @property
    def two_level(self) -> bool:
        return self.blocks[0].level is not None

    @cached_property
    def both_levels(self) -> frozenset[str]:
        return frozenset(self.blocks[0].observed) & set(self.blocks[1].observed) if self.two_level else frozenset()

    @cached_property
    def moments(self) -> int:
        """How many means and covariances the model has to explain."""
        covariances = sum(len(block.observed) * (len(block.observed) + 1) // 2 for block in self.blocks)
        of_x = [self.rows[index] for index in self.exogenous]
        means = {(self.blocks[row.block].group, row.lhs) for row in of_x if row.op == "~1"}
        given = sum(row.op == "~~" for row in of_x) + sum(
            name not in self.both_levels or name in self.blocks[self.members[group][1]].fixed_x for group, name in means
        )
        given -= self.groups * sum(count - 2 for count in self.thresholds.values())  # for the mean and variance
        return covariances + self.meanstructure * self.groups * len(self.variables) - given

    def closure(self, names: Iterable[str]) -> set[str]:
        """These labels and defined parameters, and all that they use."""
        used = set(names)
        for name, expression in reversed(self.definitions.items()):
            if name in used:
                used |= expression.names
        return used

    @cached_property
    def compared(self) -> set[str]:
        """The labels and defined parameters that the constraints use."""
        return self.closure(name for each in self.comparisons for name in each.left.names | each.right.names)

    @cached_property
    def constrained(self) -> set[int]:
        return {self.rows[row].free for name, row in self.labels.items() if name in self.compared} - {-1}

    def named(self, row: Row) -> Named:
        block = self.blocks[row.block]
        return {"lhs": row.lhs, "op": block.operator(row), "rhs": row.rhs, **block.placed}

    def spell(self, row: Row) -> str:
        block = self.blocks[row.block]
        return f"{row.lhs} {block.operator(row)} {row.rhs}".strip() + block.where

    def spell_free(self, parameters: set[int]) -> list[str]:
        return [self.spell(row) for row in self.rows if row.free in parameters] if parameters else []
