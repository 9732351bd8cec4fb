"""Each stratum's inverse covariance W at a trial point, without forming one matrix for each stratum.

W = TᵀHHT. T whitens, and is the same for all strata. H shrinks: for a missingness pattern it projects out the
missing variables' directions, and for a cluster size it is diagonal.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.summary import Strata


class Moments(Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    """Trial moments. A unit of n people has covariance `covariance` + `within` / n."""

    mean: Floats
    covariance: Floats
    within: Floats | None = None
    """Two-level studies only. Zero in the rows and columns of cluster-level variables."""
    largest: int = 1
    """The largest cluster's size."""

    @property
    def reference(self) -> Floats:
        """The least covariance that any complete unit has. Must be positive definite."""
        return self.covariance if self.within is None else self.covariance + self.within / self.largest

    @cached_property
    def least_eigenvalue(self) -> float:
        """That of the correlations in `reference`."""
        variances = self.reference.diagonal()
        return float(np.linalg.eigvalsh(self.reference / np.sqrt(np.outer(variances, variances)))[0])

    @cached_property
    def whitening(self) -> tuple[Floats, Floats]:
        """T, with T `reference` Tᵀ = I, and the diagonal of T `within` Tᵀ, which T makes diagonal."""
        inverse_root = np.linalg.inv(np.linalg.cholesky(self.reference))
        if self.within is None:
            return inverse_root, np.zeros(len(self.mean))
        eigenvalues, eigenvectors = np.linalg.eigh(inverse_root @ self.within @ inverse_root.T)
        return eigenvectors.T @ inverse_root, eigenvalues.clip(0)

    def score_lengths(self, earlier: "Moments", products: Floats, units: float) -> tuple[float, float]:
        """Split the units' Lᵀu in two parts, given Σu₀u₀ᵀ at an earlier point, and bound each part's longest column.

        With LLᵀ = `reference`, the parts are Lᵀu₀ and a contraction of L⁻¹((V₀ − V)u₀ + μ₀ − μ).
        """
        whiten, root = self.whitening[0], np.linalg.cholesky(self.reference)
        changes = [whiten @ (earlier.covariance - self.covariance)]
        if self.within is not None and earlier.within is not None:
            changes.append(whiten @ (earlier.within - self.within))
        shift = whiten @ (earlier.mean - self.mean)
        squares = np.array([units * shift @ shift, *(np.vdot(change @ products, change) for change in changes)])
        kept = np.vecdot(root.T @ products, root.T)
        return float(np.sqrt(np.abs(kept).max())), float(np.sqrt(np.abs(squares)).sum())


@dataclass(frozen=True)
class MissingProjection:
    """The strata that lack the same number of variables."""

    strata: slice
    basis: Floats
    """Strata by missing variables by variables: orthonormal rows Q, with H = I − QᵀQ."""
    log_det: Floats
    """What each stratum's log-determinant has over the complete one's."""


@dataclass(frozen=True)
class StratumPrecision:
    point: Moments
    strata: Strata

    @cached_property
    def inflation(self) -> Floats:
        """Strata by variables: the whitened variances of a complete unit. All 1 at a single level."""
        return 1 + np.outer(1 / self.strata.size - 1 / self.point.largest, self.point.whitening[1])

    @cached_property
    def gaps(self) -> list[MissingProjection]:
        found, columns = [], self.point.whitening[0].T
        for strata, missing in self.strata.blanks:
            basis, pivots = _orthonormalized(columns[missing.T])
            found.append(MissingProjection(strata, basis.swapaxes(0, 1).copy(), 2 * np.log(pivots).sum(axis=0)))
        return found

    def bases(self, stratum: Ints) -> Iterator[tuple[slice, Floats]]:
        """For units sorted by stratum: each run that lacks the same number of variables, with each unit's Q."""
        for gaps in self.gaps:
            start, stop = np.searchsorted(stratum, [gaps.strata.start, gaps.strata.stop])
            if stop > start:
                yield slice(start, stop), gaps.basis.take(stratum[start:stop] - gaps.strata.start, axis=0)

    def apply(self, deviations: Floats, stratum: Ints) -> Floats:
        """HHT times each unit's deviations from the mean. Times Tᵀ, that is u = W(x − μ)."""
        whitened = deviations @ self.point.whitening[0].T
        if self.point.within is not None:
            whitened /= self.inflation[stratum]
        for run, basis in self.bases(stratum):
            whitened[run] -= np.einsum("imp,im->ip", basis, np.einsum("imp,ip->im", basis, whitened[run]))
        return whitened


def _orthonormalized(rows: Floats) -> tuple[Floats, Floats]:
    """Apply Gram-Schmidt to rows by strata by variables, and return the pivots too.

    The pivots are positive, which is the one choice of signs that holders on any machine agree on.
    """
    if rows.shape[1] < 4 * len(rows):  # LAPACK pays for each stratum, and the loop below for each row.
        basis, upper = np.linalg.qr(rows.transpose(1, 2, 0))
        pivots = upper.diagonal(axis1=1, axis2=2).T
        return basis.transpose(2, 0, 1) * np.sign(pivots)[..., None], np.abs(pivots)
    pivots = np.empty(rows.shape[:2])
    for done, row in enumerate(rows):
        pivots[done] = np.sqrt(np.vecdot(row, row))
        row /= pivots[done, :, None]
        rows[done + 1 :] -= np.vecdot(rows[done + 1 :], row)[..., None] * row
    return rows, pivots
