"""The products of some columns over some rows. One pass serves their totals, their scatter and their hat values."""

from collections.abc import Iterable

import numpy as np

from fedsem_estimation.arrays import Floats, Ints

_HEAD_ROWS = 255


class CentredProducts:
    """Each column is centred on one of its values, so a large mean costs no precision and whole numbers add exactly."""

    def __init__(self, width: int, chunks: Iterable[Floats]) -> None:
        self.centre, self.count = np.zeros((2, width))
        self.by_chunk: list[Floats] = []
        """The products of 1 and the centred columns, in which a missing value is 0."""
        for values in chunks:
            self._add(values)
        with np.errstate(over="ignore", invalid="ignore"):
            self.total = sum(self.by_chunk, np.zeros((1 + width, 1 + width)))

    def standardized(self, centre: Floats, scale: Floats) -> Floats:
        """Give the products of 1 and (x − centre) / scale, if no value is missing."""
        change = np.diag(np.append(1, 1 / scale))
        change[0, 1:] = (self.centre - centre) / scale
        return change.T @ self.total @ change

    def _add(self, values: Floats) -> None:
        if len(values) and len(unset := np.flatnonzero(self.count == 0)):
            self.centre[unset] = _middles(values, unset)
        products, ones = np.empty((1 + len(self.centre),) * 2), np.ones(len(values))
        with np.errstate(over="ignore", invalid="ignore"):
            values = values - self.centre
            self.count += len(values)
            if np.isnan(sums := ones @ values).any():
                missing = np.isnan(values)
                values[missing] = 0
                self.count -= missing.sum(axis=0)
                sums = ones @ values
            products[0] = products[:, 0] = np.append(len(values), sums)
            products[1:, 1:] = values.T @ values
        self.by_chunk.append(products)


def _middles(values: Floats, columns: Ints) -> Floats:
    """Give the middle one of each column's first values that are not missing, or 0 if it has none."""
    head = np.sort(values[:_HEAD_ROWS, columns], axis=0)
    middles = head[len(head) // 2]
    for place in np.flatnonzero(np.isnan(head[-1])).tolist():
        column = values[:, columns[place]]
        present = np.sort(column[~np.isnan(column)][:_HEAD_ROWS])
        middles[place] = present[len(present) // 2] if len(present) else 0
    return np.asarray(middles)
