"""The information on many new parameters at once, where the rows are complete.

The candidates of modification indices number half the square of the variables, but each one's derivative lrᵀ + rlᵀ is
made of two out of few vectors. So is that of each free cell. With ⟨a, b⟩ = aᵀΣ⁻¹b, what a row tells of two such
derivatives is ⟨l, l′⟩⟨r, r′⟩ + ⟨l, r′⟩⟨r, l′⟩, and only those few vectors are ever multiplied.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.model.cells import Cells
from fedsem_estimation.model.ram import Ram
from fedsem_estimation.model.structure import Part
from fedsem_estimation.objectives.single_level import SingleLevelValue
from fedsem_estimation.statistics.chunks import slices

_FEWEST_SHARING = 4
"""It pays to take free cells together if so many have one right vector, as a factor's loadings do."""


class Factored(NamedTuple):
    """Each cell's derivatives, as `Ram.derivatives` gives them, are its `size` times two rows of `vectors`."""

    vectors: Floats
    """A last column holds what multiplies the left vector in the derivative of the means."""
    left: Ints
    right: Ints
    size: Floats

    @classmethod
    def of(cls, part: Part, ram: Ram, cells: Cells, carried: Floats, width: int) -> "Factored":
        """`carried` is what each path adds to the mean of its source."""
        order, observed = len(ram.mean), len(part.place)
        spans = np.vstack([ram.inv_i_minus_a[:observed].T, ram.covariance[:, :observed], np.zeros(observed)])
        right = np.where(cells.is_intercept, 2 * order, cells.column + order * cells.is_path)
        means = np.where(cells.is_path, ram.mean[cells.column] + carried, cells.is_intercept)
        keys = np.append(2 * cells.row, 2 * right + (carried != 0))
        distinct, first, place = np.unique(keys, return_index=True, return_inverse=True)
        last = np.append(np.zeros(len(means)), means)[first]
        vectors = np.column_stack([part.widen(spans[distinct // 2], width), last])
        return cls(vectors, place[: len(means)], place[len(means) :], np.where(cells.is_variance, 0.5, 1))


def complete_information(
    evaluation: SingleLevelValue, own: Factored, covariance: Floats, new: Factored
) -> tuple[Floats, Floats, Floats]:
    """Return each new cell's score, its information, and how much of that the model's own cells account for.

    `covariance` is that of the own cells' estimates.
    """
    count, gradient, left, right = evaluation.objective.count, evaluation.gradient, new.left, new.right
    spans, means = new.vectors[:, :-1], new.vectors[:, -1]
    score = 2 * (spans @ gradient.covariance @ spans.T)[left, right] + (spans @ gradient.mean)[left] * means[right]
    weighted = np.column_stack([spans @ evaluation.inverse, means])
    gram = weighted @ new.vectors.T
    alone = gram[left, left] * gram[right, right] + gram[left, right] ** 2
    explained = _explained(weighted @ own.vectors.T, own, covariance, left, right)
    return new.size * score, count * new.size**2 * alone, (count * new.size) ** 2 * explained


def _explained(inner: Floats, own: Factored, covariance: Floats, left: Ints, right: Ints) -> Floats:
    """Return sᵀVs for each new cell, where s is the information that it shares with the own cells.

    `inner` has the inner products of the new vectors with the own ones. Only the own cells that stand alone are
    multiplied out for each new cell. The others' terms are found for all pairs of new vectors together.
    """
    is_alone = np.bincount(own.right)[own.right] < _FEWEST_SHARING
    by_pair = sum(_sharing_terms(inner, own, covariance, is_alone), np.zeros((len(inner), len(inner))))
    total = by_pair[left, right] + by_pair[right, left]
    alone = np.flatnonzero(is_alone)
    lefts, rights = inner[:, own.left[alone]] * own.size[alone], inner[:, own.right[alone]]
    among = covariance[np.ix_(alone, alone)]
    for place in slices(len(left), 256):
        one, other = left[place], right[place]
        total[place] += quadratic_forms(lefts[one] * rights[other] + rights[one] * lefts[other], among)
    return total


def _sharing_terms(inner: Floats, own: Factored, covariance: Floats, is_alone: Bools) -> Iterator[Floats]:
    """For the own cells k of each shared r, yield Σₖ ⟨a, lₖ⟩⟨b, r⟩ (Vs)ₖ for all new vectors a and b.

    The cells that stand alone count twice in Vs, since no other term crosses them with these.
    """
    from scipy.sparse import csr_array  # slow to import

    cells, counted, shape = np.arange(len(own.left)), own.size * (1 + is_alone), (inner.shape[1], len(own.left))
    by_right, by_left = (csr_array((counted, (side, cells)), shape) for side in (own.right, own.left))
    lefts, rights = inner.T[own.left], inner.T[own.right]
    for shared in np.unique(own.right[~is_alone]):
        its = cells[own.right == shared]
        pulled = covariance[its].T @ (lefts[its] * own.size[its, None])
        yield (inner @ (by_right @ (pulled * lefts) + by_left @ (pulled * rights))).T * inner[:, shared]


def quadratic_forms(rows: Floats, matrix: Floats) -> Floats:
    """The matrix is symmetric, so only its lower triangle is multiplied, a band of columns at a time."""
    total = np.zeros(len(rows))
    for band in slices(len(matrix), 100):
        pulled = rows[:, band] @ matrix[band, band] + 2 * (rows[:, band.stop :] @ matrix[band.stop :, band])
        total += np.vecdot(pulled, rows[:, band])
    return total
