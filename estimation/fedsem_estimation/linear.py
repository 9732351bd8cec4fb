"""Small pieces of linear algebra on symmetric matrices."""

import numpy as np

from fedsem_estimation.arrays import Floats
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.queries import MomentDerivatives


def equilibrate(matrix: Floats, floor: Floats | float = 0.0) -> tuple[Floats, Floats]:
    """Scale the matrix to a unit diagonal, and return the factor of each row and column with it.

    A diagonal entry under the floor stays under 1, so that one which is only rounding error is not magnified.
    """
    diagonal = np.maximum(np.abs(matrix.diagonal()), floor)
    factor = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    scaled = matrix * factor
    scaled *= factor[:, None]
    return scaled, factor


def lifted(matrix: Floats, amount: float) -> Floats:
    """Return a copy with the amount added to its diagonal."""
    found = matrix.copy()
    found.flat[:: len(matrix) + 1] += amount
    return found


def is_positive_definite(matrix: Floats, margin: float = 0.0) -> bool:
    """Whether every eigenvalue is above the margin."""
    try:
        return bool(np.isfinite(np.linalg.cholesky(lifted(matrix, -margin))).all())
    except np.linalg.LinAlgError:
        return False


def made_definite(covariance: Floats, floor: float) -> Floats:
    """Keep the variances, and shrink the correlations until none of their eigenvalues is under the floor."""
    correlation, factor = equilibrate(covariance)
    least = np.linalg.eigvalsh(correlation)[0]
    kept = (1 - floor) / (1 - least) if least < floor else 1
    return kept * covariance + (1 - kept) * np.diag(factor**-2)


def null_space(matrix: Floats, margin: float) -> Floats:
    """Return, as columns, the eigenvectors whose eigenvalues are under the margin."""
    if is_positive_definite(matrix, margin):
        return np.zeros((len(matrix), 0))
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return eigenvectors[:, eigenvalues < margin]


def lengths(matrix: Floats) -> Floats:
    return np.sqrt(np.vecdot(matrix, matrix))


def unit_rows(matrix: Floats) -> Floats:
    sizes = lengths(matrix)
    return matrix / np.where(sizes > 0, sizes, 1)[:, None]


def clipped(matrix: Floats, power: float = 1, floor: float = 0.0) -> Floats:
    """Return a power of a symmetric matrix, in which the eigenvalues up to the floor count as 0."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return eigenvectors * np.where(eigenvalues > floor, eigenvalues, 0) ** power @ eigenvectors.T


def rank(rows: Floats) -> int:
    return int(np.linalg.matrix_rank(unit_rows(rows), tol=1e-9)) if rows.size else 0


def traces(directions: MomentDerivatives, one: Floats, other: Floats | None = None) -> Floats:
    """½ tr(Σₐ X Σᵦ Y) for each pair of directions, where X is `one`, and Y is `other` or else X too."""
    left, right = directions.left, directions.right

    def products(weight: Floats) -> tuple[Floats, Floats, Floats]:
        weighted = left @ weight
        return weighted @ left.T, weighted @ right.T, right @ weight @ right.T

    if other is None:
        found, weighted = left @ one @ left.T, right @ one
        found *= weighted @ right.T
        mixed = weighted @ left.T
        for band in slices(len(found), 128):  # Transposing is slow beyond the processor's cache.
            found[band] += mixed[band] * mixed[:, band].T
        return found
    lefts, mixed, rights = products(one)
    other_lefts, other_mixed, other_rights = products(other)
    crossed = mixed * other_mixed.T
    return (lefts * other_rights + rights * other_lefts + crossed + crossed.T) / 2
