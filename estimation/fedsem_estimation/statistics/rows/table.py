"""One holder's rows, with the columns that are computed from them. They are read in chunks."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.chunks import is_ascending, row_numbers, slices
from fedsem_estimation.statistics.labels import Labels, number_label
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.preparation import is_text, offered, own_terms
from fedsem_estimation.statistics.rows.mapped import WINDOW_BYTES, give_back, pass_over
from fedsem_estimation.statistics.rows.products import CentredProducts
from fedsem_estimation.syntax.expressions import Dual, Expression, call, evaluate

_SPARSEST_PASS = 16
"""Rows further apart than this would each cost a page fault if the pages were given back behind them."""
_SMALLEST_PIECE = 32
"""A sample of a large table is read in pieces of at least this many rows."""


@dataclass(frozen=True, repr=False)
class DataTable:
    names: tuple[str, ...]
    values: Floats
    """Rows by `names`: finite, or NaN where missing. May be mapped from disk, so it is only read in chunks."""
    labels: Mapping[str, Labels] = field(default_factory=dict)
    """The columns that can be read as text. A numeric one is in `names` too."""
    derived: Mapping[str, Expression] = field(default_factory=dict)
    """How `read` computes each variable from the stored columns."""

    def __len__(self) -> int:
        return len(self.values)

    def prepared(self, needs: DataNeeds) -> "DataTable":
        """Add the variables. Of a sum or product that spans holders, this table gives its own terms, added up."""
        derived = {}
        for name, whole in needs.expressions.items():
            own = own_terms(whole, self.has_columns, of_factors=not needs.two_level)
            derived[name] = call("+", whole.position, *own) if own and not self.has_columns(whole) else whole
        as_text = {name: self.label(offered(name)) for name in needs.read_as("label") if self._lacks_labels(name)}
        return replace(self, labels={**self.labels, **as_text}, derived=derived)

    def has_columns(self, expression: Expression) -> bool:
        return all(name in self._places or name in self.labels for name in expression.names)

    def expression(self, variable: str) -> Expression:
        return self.derived.get(variable) or offered(variable)

    def inputs(self, variable: str) -> tuple[str, ...]:
        return tuple(sorted(self.expression(variable).names))

    def holds(self, variable: str) -> bool:
        """Whether the table gives this variable, or some of its terms."""
        return self.has_columns(self.expression(variable))

    def read(self, variables: Sequence[str], rows: Ints) -> Floats:
        """These variables in these rows. It may share the table's memory, so it is read-only."""
        return self.compute(list(map(self.expression, variables)), rows)

    def compute(self, expressions: Sequence[Expression], rows: Ints) -> Floats:
        """Evaluate expressions in these rows. What is not finite, such as log(0), is missing."""
        block = self._rows(rows)
        places = [self._places[each.text] if each.kind == "name" else -1 for each in expressions]
        if places == list(range(len(self.names))):
            chosen = block.view()
        else:
            chosen = block[:, places] if self.names else np.empty((len(rows), len(places)))
            for position in np.flatnonzero(np.array(places) < 0).tolist():
                values = self._evaluate(expressions[position], block, rows)
                chosen[:, position] = np.where(np.isfinite(values), values, np.nan)
        chosen.flags.writeable = False
        return chosen

    def chunks(self, variables: Sequence[str], rows: Ints) -> Iterator[tuple[slice, Floats]]:
        """`read` in pieces, each with its place in `rows`."""
        expressions = list(map(self.expression, variables))
        for place in slices(len(rows)):
            yield place, self.compute(expressions, rows[place])

    def sample(self, expressions: Sequence[Expression], rows: Ints) -> Floats:
        """`compute` for a few rows that lie far apart. Each may make megabytes of a mapped table resident."""
        pieces = []
        for some in np.array_split(rows, 1 + min(self.values.nbytes // WINDOW_BYTES, len(rows) // _SMALLEST_PIECE)):
            pieces.append(self.compute(expressions, some))
            give_back(self.values)
        return np.concatenate(pieces)

    def products(self, expressions: Sequence[Expression], rows: Ints) -> CentredProducts:
        """Multiply out expressions over these rows, in ascending order. The same rows are read only once."""
        rows = rows if is_ascending(rows) else np.sort(rows)
        key = tuple(expressions), rows.dtype, hashlib.sha256(np.ascontiguousarray(rows).data).digest()
        if key not in self._products:
            chunks = (self.compute(expressions, rows[place]) for place in slices(len(rows)))
            self._products[key] = CentredProducts(len(expressions), chunks)
        return self._products[key]

    def label(self, expression: Expression) -> Labels:
        """Evaluate an expression in every row, as text."""
        if expression.kind == "label":
            return self.labels[expression.text]
        rows = row_numbers(len(self))
        values = np.concatenate([np.zeros((0, 1)), *(self.compute([expression], rows[at]) for at in slices(len(self)))])
        distinct, codes = np.unique(values[:, 0], return_inverse=True)
        found, texts = distinct[~np.isnan(distinct)].tolist(), list(self._text_numbers)
        names = tuple(texts[int(value)] if is_text(expression) else number_label(value) for value in found)
        return Labels(np.where(codes < len(found), codes, -1).astype(np.int32), names)

    def passes(self, clauses: Sequence[Expression], rows: Ints) -> Bools:
        """Whether all the clauses are true, which a missing value is not."""
        passed = np.ones(len(rows), bool)
        for place in slices(len(rows)) if clauses else ():
            passed[place] = (np.abs(self.compute(clauses, rows[place])) > 0).all(axis=1)
        return passed

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def _products(self) -> dict[object, CentredProducts]:
        return {}

    @cached_property
    def _text_numbers(self) -> dict[str, int]:
        """Text is only compared and chosen, so each distinct text can be evaluated as a number of its own."""
        return {}

    @cached_property
    def _label_numbers(self) -> dict[str, Floats]:
        return {}

    def _lacks_labels(self, name: str) -> bool:
        return name in self._places and name not in self.labels

    def _numbered(self, texts: Iterable[str]) -> Floats:
        numbers = self._text_numbers
        return np.array([*(numbers.setdefault(text, len(numbers)) for text in texts), np.nan])

    def _evaluate(self, expression: Expression, block: Floats, rows: Ints) -> Floats | float:
        def leaf(node: Expression) -> Dual:
            if node.kind == "text":
                return Dual(self._numbered([node.text])[0])
            if node.kind != "label" and node.text in self._places:
                return Dual(block[:, self._places[node.text]])
            labels = self.labels[node.text]
            if node.text not in self._label_numbers:
                self._label_numbers[node.text] = self._numbered(labels.names)
            return Dual(self._label_numbers[node.text][labels.codes[rows]])

        return evaluate(expression, leaf).value

    def _rows(self, rows: Ints) -> Floats:
        span = int(rows[-1]) - int(rows[0]) + 1 if len(rows) else 0
        if 0 < span <= _SPARSEST_PASS * len(rows) and is_ascending(rows):
            pass_over(self.values, span)
            if span == len(rows):
                return self.values[rows[0] : rows[-1] + 1]
        # take() is the faster gather, but would first copy a whole column-major table.
        return self.values.take(rows, axis=0) if self.values.flags.c_contiguous else self.values[rows]
