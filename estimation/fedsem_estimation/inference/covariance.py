"""The covariance of the free parameters, and the standard errors that follow from it."""

from dataclasses import dataclass, replace

import numpy as np

from fedsem_estimation.arrays import Bools, Floats
from fedsem_estimation.fitting.problem import ModelIterate
from fedsem_estimation.linear import equilibrate, lengths, null_space, rank, unit_rows
from fedsem_estimation.model.formulas import Constraints
from fedsem_estimation.model.projection import LEAST_INFORMATION
from fedsem_estimation.resampling.intervals import BootstrapDraws


@dataclass(frozen=True)
class ParameterCovariance:
    covariance: Floats
    conditional_se: Floats
    """Each parameter's standard error if all others were known."""
    null: Floats
    """The information is not positive in these directions, which are in units of `conditional_se`."""
    slack: Floats
    active: Bools
    """The active constraints bind at the estimates, and are treated as equalities."""
    equalities: int
    draws: BootstrapDraws | None = None
    """With these, the covariance is theirs, and they give the standard errors and intervals of raw values."""

    @classmethod
    def of(cls, iterate: ModelIterate, information: Floats, units: float) -> "ParameterCovariance":
        constraints = Constraints(iterate.structure, for_errors=True)
        scaled, conditional_se = equilibrate(information, LEAST_INFORMATION * units)
        slack, jacobian = constraints.at(iterate.position)
        normals = jacobian * conditional_se
        active = constraints.is_equality | (slack <= 1e-6 * lengths(normals))
        if held := rank(normals[active]):
            allowed = np.linalg.svd(unit_rows(normals[active]))[2][held:].T
            inverse, null = _invert(allowed.T @ scaled @ allowed)
            inverse, null = allowed @ inverse @ allowed.T, allowed @ null
        else:
            inverse, null = _invert(scaled)
        equalities = rank(normals[constraints.is_equality])
        return cls(inverse * conditional_se * conditional_se[:, None], conditional_se, null, slack, active, equalities)

    def sandwich(self, meat: Floats) -> "ParameterCovariance":
        bread = self.covariance
        return replace(self, covariance=bread @ meat @ bread)

    def variances(self, jacobian: Floats) -> Floats:
        return np.vecdot(jacobian @ self.covariance, jacobian)

    def among(self, jacobian: Floats) -> Floats:
        """Give the covariance matrix of the quantities that have these derivatives."""
        return jacobian @ self.covariance @ jacobian.T

    def errors(self, jacobian: Floats) -> Floats:
        """Apply the delta method. An error is 0 where constraints fix it, and NaN where it is not identified."""
        variance, measured = self.variances(jacobian), jacobian * self.conditional_se
        length = lengths(measured)
        errors = np.sqrt(np.where(variance < 1e-13 * length**2, 0, variance))
        return np.where(lengths(measured @ self.null) > 1e-4 * length, np.nan, errors)


def _invert(information: Floats) -> tuple[Floats, Floats]:
    """Invert the information where it is positive, and return the directions in which it is not."""
    null = null_space(information, 1e-10)
    if not null.size:
        return np.linalg.inv(information).astype(float, copy=False), null
    onto_null = null @ null.T
    return np.linalg.inv(information - information @ onto_null + onto_null) - onto_null, null
