"""How far a release's sums reach: which polynomials of the columns they can multiply by a further variable.

A polynomial of degree k can be 0 at k values of a column, so it sets apart any one value of a column that has k + 1.
"""

from dataclasses import dataclass
from functools import cached_property

from fedsem_estimation.statistics.preparation import additive_terms
from fedsem_estimation.syntax.expressions import Expression
from fedsem_node.disclosure.cohort import Cohort
from fedsem_node.disclosure.columns import ScreenedColumn


@dataclass(frozen=True)
class Reach:
    cohort: Cohort

    @property
    def order(self) -> int:
        """A released sum multiplies at most this many variables."""
        return 4 if self.cohort.needs.higher_moments else 2

    @cached_property
    def factors(self) -> set[ScreenedColumn]:
        """These columns are multiplied by another within one variable."""
        columns = self.cohort.columns
        whole = filter(None, map(columns.get, self.cohort.products))
        return {factor for column in columns.values() for factor in column.factors}.union(whole)

    @cached_property
    def curved(self) -> list[Expression]:
        """The variables whose sums do not follow from those of the offered columns."""
        expressions = self.cohort.needs.expressions
        return [expressions[name] for name in self.cohort.variables if not is_linear(expressions[name])]

    def degree(self, column: ScreenedColumn, order: int) -> int:
        """Give the highest degree in this column alone. Each further function of it adds as much again."""
        functions = 1 + sum(each.names == column.inputs for each in self.curved if column.expression.kind == "name")
        return functions * (order - 1 + (column in self.factors))

    def places(self, column: ScreenedColumn) -> int:
        """A variable has two places in a sum. A column takes both, unless it is a factor."""
        return 1 if column in self.factors else 2

    @property
    def most_places(self) -> int:
        """The further variable takes the last."""
        return 2 * self.order - 1

    @property
    def most_degree(self) -> int:
        """This bounds the degree in several columns together."""
        return min(self.order - 1 + len(self.cohort.products), self.order + 1, 4)


def is_linear(expression: Expression) -> bool:
    def is_multiple(node: Expression) -> bool:
        varying = [place for place, argument in enumerate(node.arguments) if argument.names]
        is_scaled = (node.text in ("-", "*") and len(varying) == 1) or (node.text == "divide" and varying == [0])
        return node.kind != "call" or not varying or (is_scaled and is_multiple(node.arguments[varying[0]]))

    return all(map(is_multiple, additive_terms(expression)))
