"""The columns that the rules look at: a job's variables, and the parts that they are made of."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.preparation import additive_terms, is_logical
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_estimation.syntax.expressions import Expression


@dataclass(frozen=True)
class ScreenedColumn:
    """Two are equal if they are computed alike, whatever their names."""

    name: str = field(compare=False)
    expression: Expression = field(compare=False)
    shape: tuple[tuple[str, str, int], ...]

    @classmethod
    def of(cls, name: str, expression: Expression) -> "ScreenedColumn":
        return cls(name, expression, tuple((node.kind, node.text, len(node.arguments)) for node in expression.walk()))

    @cached_property
    def inputs(self) -> set[str]:
        return self.expression.names

    @cached_property
    def parts(self) -> list["ScreenedColumn"]:
        """The offered numbers under it, and its factors."""
        return distinct([*self._found(self.expression, conditions=False), *self.factors], without=[self])

    @cached_property
    def factors(self) -> list["ScreenedColumn"]:
        """The numbers and conditions that it may multiply by another column."""
        terms = (term for term in additive_terms(self.expression) if len(term.names) > 1)
        return distinct(column for term in terms for column in self._found(term, conditions=True))

    def is_in(self, table: DataTable) -> bool:
        having = {"name": table.names, "label": table.labels, "either": (*table.names, *table.labels)}
        return all(node.text in having[node.kind] for node in self.expression.walk() if node.kind in having)

    def _found(self, whole: Expression, conditions: bool) -> Iterable["ScreenedColumn"]:
        for node in whole.walk():
            if node.kind == "name":
                yield ScreenedColumn.of(node.text, node)
            elif conditions and is_logical(node) and node.names:
                yield ScreenedColumn.of(f"a condition in {self.name}", node)


def distinct(columns: Iterable[ScreenedColumn], without: Iterable[ScreenedColumn] = ()) -> list[ScreenedColumn]:
    found = dict.fromkeys(columns)
    for column in without:
        found.pop(column, None)
    return list(found)


def with_parts(columns: Collection[ScreenedColumn]) -> list[ScreenedColumn]:
    return distinct([*columns, *(part for column in columns for part in column.parts)])


def read(table: DataTable, columns: Iterable[ScreenedColumn], rows: Ints) -> Floats:
    return table.compute([column.expression for column in columns], rows)
