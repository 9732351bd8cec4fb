"""An exact search for a combination of sets that covers too few units, where hat values leave that in doubt.

Each atom is either outside the combination, which takes a dimension away, or inside it, which uses up some of the few
units. The search branches on that, and hat values on the atoms that are still open end most branches at once.
"""

from collections.abc import Iterator

import numpy as np

from fedsem_estimation.arrays import Floats, Ints

ROUNDING = 1 + 1e-7
"""A hat value that is this near its limit is taken to equal it."""
_NULL = 1e-9
_NEARLY_ZERO = 0.01
"""A combination counts as zero on atoms that have less than this share of its sum of squares."""
_MOST_BRANCHES = 400
_MOST_WORK = 10**8


class UndecidedError(Exception):
    """The search would take too long."""


def narrow_combinations(basis: Floats, atoms: Floats, sizes: Ints, is_new: Floats, fewest: int) -> Iterator[Floats]:
    """Yield new combinations of the rows of `basis` that cover fewer than `fewest` units, until they span all such.

    The coordinates are orthonormal over all units. A combination's product with a column of `atoms` is its value on
    that atom. It is new unless its product with the projection `is_new` is zero.
    """
    branches = [(basis, np.arange(len(sizes)), fewest)]
    for _ in range(min(_MOST_BRANCHES, _MOST_WORK // max(1, len(basis) * atoms.size))):
        if not branches:
            return
        basis, undecided, room = branches.pop()
        if (is_large := sizes[undecided] >= room).any():
            basis, undecided = _zero_on(basis, atoms[:, undecided[is_large]]), undecided[~is_large]
        if _newest(basis, is_new) is None:
            continue
        values = basis @ atoms[:, undecided]
        roots, axes = np.linalg.eigh((values * sizes[undecided]) @ values.T)
        while (found := _newest(axes[:, roots < _NEARLY_ZERO].T @ basis, is_new)) is not None:
            yield found
            novel = is_new @ found
            is_new = is_new - np.outer(novel, novel) / (novel @ novel)
        hats = (axes.T[roots >= _NULL] @ values) ** 2
        hats = (hats / roots[roots >= _NULL, None]).sum(axis=0)
        if (is_high := hats * room > ROUNDING).any():
            place = int((hats * sizes[undecided] * is_high).argmax())
            atom, others = undecided[place], np.delete(undecided, place)
            branches += [(_zero_on(basis, atoms[:, [atom]]), others, room), (basis, others, room - sizes[atom])]
    if branches:
        raise UndecidedError


def null_space(products: Floats, below: float = _NEARLY_ZERO) -> Floats:
    roots, axes = np.linalg.eigh(products)
    return np.transpose(axes[:, roots < below])


def _zero_on(basis: Floats, atoms: Floats) -> Floats:
    values = basis @ atoms
    return null_space(values @ values.T, _NULL) @ basis


def _newest(basis: Floats, is_new: Floats) -> Floats | None:
    novelty = ((basis @ is_new) ** 2).sum(axis=1)
    return basis[novelty.argmax()] if novelty.sum() > _NULL else None
