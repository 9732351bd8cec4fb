"""Parameters are projected onto the constraints here, in the metric of a covariance matrix."""

from dataclasses import dataclass

import numpy as np

from fedsem_estimation.arrays import Floats
from fedsem_estimation.linear import equilibrate, unit_rows
from fedsem_estimation.model.formulas import Constraints

LEAST_INFORMATION = 1e-3
"""Equilibration assumes at least this information on a standardized parameter from each row of data."""

_MET = 1e-10


@dataclass(frozen=True)
class Projector:
    constraints: Constraints
    covariance: Floats

    @classmethod
    def of(cls, constraints: Constraints, information: Floats, free: Floats, units: float) -> "Projector":
        """Add CᵀC, for the equalities' Jacobian C, so that the information inverts if only they identify the model."""
        scaled, factor = equilibrate(information, LEAST_INFORMATION * units)
        if len(constraints):
            normals = unit_rows(np.nan_to_num(constraints.at(free)[1][constraints.is_equality]) * factor)
            scaled += normals.T @ normals
        scaled.flat[:: len(scaled) + 1] += 1e-10
        return cls(constraints, np.linalg.inv(scaled) * factor * factor[:, None])

    def project_step(self, free: Floats, step: Floats) -> Floats:
        """The step nearest to this one that meets the constraints, linearized at `free`."""
        if not len(self.constraints):
            return step
        slack, jacobian = self.constraints.at(free)
        return step + self._correction(slack + jacobian @ step, jacobian)

    def restore(self, free: Floats) -> Floats | None:
        """Find nearby parameters that meet the constraints, by Newton's method, or return None."""
        if not len(self.constraints):
            return free
        slack, jacobian = self.constraints.at(free)
        for _ in range(100):
            if not (np.isfinite(slack).all() and np.isfinite(jacobian).all()):
                return None
            lengths = np.linalg.norm(jacobian, axis=1)
            lengths[lengths == 0] = 1
            step, before = self._correction(slack, jacobian), self._violation(slack / lengths)
            if before <= _MET * (1 + np.abs(free).max(initial=0)):
                return free + step
            for _ in range(40):
                slack, jacobian = self.constraints.at(free + step)
                if self._violation(slack / lengths) < before:
                    break
                step /= 2
            else:
                return None
            free = free + step
        return None

    def _violation(self, slack: Floats) -> float:
        return float(np.abs(np.where(self.constraints.is_equality, slack, np.minimum(slack, 0))).sum())

    def _correction(self, slack: Floats, jacobian: Floats) -> Floats:
        equal = self.constraints.is_equality
        moves = jacobian @ self.covariance
        overlap, factor = equilibrate(moves @ jacobian.T)
        moves, slack = moves * factor[:, None], slack * factor
        inverse = np.linalg.pinv(overlap[np.ix_(equal, equal)], rtol=1e-12, hermitian=True)
        force = np.zeros(len(slack))
        force[equal] = -inverse @ slack[equal]
        remaining = (slack + overlap @ force)[~equal]
        if (remaining < 0).any():
            through = inverse @ overlap[np.ix_(equal, ~equal)]
            reduced = overlap[np.ix_(~equal, ~equal)] - overlap[np.ix_(~equal, equal)] @ through
            force[~equal] = _least_distance(reduced, -remaining)
            force[equal] -= through @ force[~equal]
        return force @ moves


def _least_distance(overlap: Floats, needed: Floats) -> Floats:
    """The multipliers of min ‖z‖ subject to Fz ≥ needed, with FFᵀ = overlap, as non-negative least squares."""
    from scipy.optimize import nnls  # slow to import, and only inequalities need it

    eigenvalues, eigenvectors = np.linalg.eigh(overlap)
    size = needed.max()
    system = np.vstack([(eigenvectors * np.sqrt(eigenvalues.clip(0))).T, needed / size])
    weights, _ = nnls(system, np.eye(len(system))[-1])
    shortfall = 1 - weights @ needed / size
    return size * weights / shortfall if shortfall > 1e-12 else np.zeros(len(needed))
