"""The parameter table: one row for each parameter, stated or default. Nothing downstream rereads model text."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from estimation.result import Level, Named, Notice, Placed
from estimation.syntax.expressions import Node
from estimation.syntax.statements import Comparison, TermOperator


class Row(NamedTuple):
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

    @property
    def is_variance(self) -> bool:
        return self.op == "~~" and self.lhs == self.rhs

    @property
    def cell(self) -> tuple[str, str]:
        """The row and column in its RAM matrix: for a path, its target and source."""
        return (self.rhs, self.lhs) if self.op == "=~" else (self.lhs, self.rhs or self.lhs)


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

    @property
    def variables(self) -> tuple[str, ...]:
        return self.observed + self.latent

    @property
    def placed(self) -> Placed:
        return {"group": self.label, "level": self.level}

    @property
    def where(self) -> str:
        """What follows a name in a message."""
        return f" ({self.level})" if self.level else "" if self.label is None else f" (group {self.label})"


@dataclass(frozen=True)
class ParameterTable:
    rows: tuple[Row, ...]
    blocks: tuple[Block, ...]
    meanstructure: bool
    labels: dict[str, int]
    """The row that each label stands for in an expression."""
    definitions: dict[str, Node]
    """Each comes after those that it uses."""
    comparisons: tuple[Comparison, ...] = ()
    notices: tuple[Notice, ...] = ()

    @cached_property
    def size(self) -> int:
        """The number of free parameters."""
        return max((row.free for row in self.rows), default=-1) + 1

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The observed variables, in the order of every vector and matrix of moments."""
        return tuple(dict.fromkeys(name for block in self.blocks for name in block.observed))

    @property
    def groups(self) -> int:
        return self.blocks[-1].group + 1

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
        means = {(self.blocks[row.block].group, row.lhs) for row in self.rows if row.exogenous and row.op == "~1"}
        given = sum(row.exogenous and row.op == "~~" for row in self.rows) + sum(
            name not in self.both_levels or name in self.blocks[1].fixed_x for _, name in means
        )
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
        """The free parameters that the constraints involve."""
        return {self.rows[row].free for name, row in self.labels.items() if name in self.compared} - {-1}

    def named(self, row: Row) -> Named:
        block = self.blocks[row.block]
        return {"lhs": row.lhs, "op": row.op, "rhs": row.rhs, "group": block.label, "level": block.level}

    def spell(self, row: Row) -> str:
        return f"{row.lhs} {row.op} {row.rhs}".strip() + self.blocks[row.block].where

    def spell_free(self, parameters: set[int]) -> list[str]:
        return [self.spell(row) for row in self.rows if row.free in parameters]
