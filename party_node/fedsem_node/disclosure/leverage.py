"""Hat values of a stratum's rows on the intercept and some columns, read in chunks."""

from collections.abc import Callable, Iterator
from itertools import compress

import numpy as np

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.rows.products import CentredProducts

_WELL_CONDITIONED = 1e-6
_ROUNDING = 1e-13
"""A combination of columns that is this small beside their values is taken for rounding error in an exact relation."""


def high_leverage(read: Callable[[Ints], Floats], rows: Ints, products: CentredProducts, limit: float | Floats) -> Ints:
    """Find the rows whose hat value exceeds `limit`, which may be given for each of them.

    `read` gives the columns of any rows, and `products` are those of `rows`, in the usual chunks.
    """

    def design(place: slice) -> Floats:
        block = np.ones((place.stop - place.start, 1 + len(products.centre)))
        block[:, 1:] = read(rows[place]) - products.centre
        return np.where(np.isfinite(block), block, 0)

    places, limits, found = list(slices(len(rows))), np.broadcast_to(limit, len(rows)), [rows[:0]]
    # Values near the end of the floating-point range overflow the quick way, and then take the careful one.
    with np.errstate(over="ignore", invalid="ignore"):
        whitening = _from_products(products.total)
        if whitening is None:
            whitening = _from_triangle(map(design, places), np.sqrt(len(rows)) * np.abs(products.centre))
        else:
            # A chunk's products give the sum of its hat values. If that is within the limit, it need not be read.
            inverse, lowest = whitening.T @ whitening, np.min(limit)
            places = list(compress(places, (not np.vdot(inverse, chunk) <= lowest for chunk in products.by_chunk)))
        for place in places:
            whitened = design(place) @ whitening.T
            found.append(rows[place][np.einsum("nk,nk->n", whitened, whitened) > limits[place]])
    return np.concatenate(found)


def _from_products(products: Floats) -> Floats | None:
    """The quick way, unless columns are so nearly collinear that their products have lost the difference."""
    if not np.isfinite(products).all():
        return None
    is_constant = products.diagonal() == 0
    norms = np.sqrt(products.diagonal() + is_constant)
    roots, axes = np.linalg.eigh(products / norms / norms[:, None] + np.diag(is_constant))
    return axes.T / np.sqrt(roots)[:, None] / norms if roots[0] > _WELL_CONDITIONED else None


def _from_triangle(blocks: Iterator[Floats], centre_norms: Floats) -> Floats:
    """By QR, which tells two columns that differ slightly in one row from two that are equal but for rounding."""
    triangle = next(blocks)
    for block in blocks:
        triangle = np.asarray(np.linalg.qr(np.concatenate([triangle, block]), mode="r"))
    magnitude = np.abs(triangle).max(axis=0) + np.append(0, centre_norms)
    magnitude[magnitude == 0] = 1
    _, lengths, axes = np.linalg.svd(np.nan_to_num(triangle / magnitude), full_matrices=False)
    return axes / np.where(lengths > _ROUNDING * np.sqrt(len(magnitude)), lengths, np.inf)[:, None] / magnitude
