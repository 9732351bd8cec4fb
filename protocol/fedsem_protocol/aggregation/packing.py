"""How two holders' columns become coefficients, so that a product of polynomials holds their cross-products."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fedsem_estimation.arrays import Ints
from fedsem_protocol.crypto.bfv_schemes import MOST_SUMMED

ENCRYPTING, ENCODING, MULTIPLYING, ANSWERING = 18, 2, 1, 26
"""What each step costs, with its counterpart at the other holder and its way through the relay."""
_MOST_ANSWERS = 256
"""The sums that one holder keeps open take memory, so any more than this cost extra."""


class Packing(NamedTuple):
    """A polynomial holds so many columns of the holder that encrypts, or of the other, and so many rows of them.

    Index its coefficients by (i, j, r). The encrypted column i runs along (i, 0), and the other's column j runs
    backwards along (0, j). In their product, the last coefficient of (i, j) is the two columns' cross-product.
    """

    encrypted: int
    plain: int
    rows: int
    degree: int

    def of_encrypted(self, columns: Ints) -> Ints:
        coefficients = np.zeros(self.degree, np.int64)
        self._indexed(coefficients)[: len(columns), 0, : columns.shape[1]] = columns
        return coefficients

    def of_plain(self, columns: Ints) -> Ints:
        coefficients = np.zeros(self.degree, np.int64)
        self._indexed(coefficients)[0, : len(columns), ::-1][:, : columns.shape[1]] = columns
        return coefficients

    def cross_products(self, coefficients: Ints) -> Ints:
        return self._indexed(coefficients)[:, :, -1]

    def _indexed(self, coefficients: Ints) -> Ints:
        return coefficients[: self.encrypted * self.plain * self.rows].reshape(self[:3])


@lru_cache(maxsize=256)
def cheapest_packing(encrypted: int, plain: int, rows: int, degree: int) -> Packing:
    """Several columns to a ciphertext mean fewer answers, but more to encrypt. Both holders choose alike."""

    def cost(packing: Packing) -> tuple[bool, int]:
        down, across, summed = -(-encrypted // packing.encrypted), -(-plain // packing.plain), -(-rows // packing.rows)
        answers = down * across
        each = down * ENCRYPTING + across * ENCODING + answers * MULTIPLYING
        return summed > MOST_SUMMED, summed * each + (answers + 10 * max(answers - _MOST_ANSWERS, 0)) * ANSWERING

    downs, acrosses = (sorted({-(-count // parts) for parts in range(1, count + 1)}) for count in (encrypted, plain))
    fitting = ((down, across) for down in downs for across in acrosses if down * across <= degree)
    return min((Packing(down, across, degree // (down * across), degree) for down, across in fitting), key=cost)
