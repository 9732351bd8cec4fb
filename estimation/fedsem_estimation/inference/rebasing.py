"""Standard errors and tests use another basis for the covariances of nearly collinear variables, such as a product's.

The information on such covariances has the square of their own condition number, so it soon passes for singular. With
LLᵀ for the covariance matrix, the directions LᵢLⱼᵀ + LⱼLᵢᵀ span the same changes, and their information is near I.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.fitting.context import FitContext
from fedsem_estimation.fitting.problem import ModelIterate
from fedsem_estimation.inference.covariance import ParameterCovariance
from fedsem_estimation.linear import equilibrate, is_positive_definite, lengths, unit_rows
from fedsem_estimation.model.structure import Jacobian
from fedsem_estimation.objectives.least_squares import MomentList
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.queries import MomentDerivatives
from fedsem_estimation.statistics.tasks import Task, together

_NEARLY_COLLINEAR = 1e-2
"""Variables count as such if their correlations have an eigenvalue under this."""


class RebasedIterate(ModelIterate, frozen=True):
    """Its Jacobians, and so its information and scores, are in the new basis."""

    change: Floats
    """This is the Jacobian of the free parameters in the new ones."""

    def observed_information(self) -> Task[Floats]:
        pairs = zip(self.evaluations, self.jacobians, strict=True)
        matrices = yield from together(each.observed_information(its.directions) for each, its in pairs)
        return self.gather(matrices) - self.change.T @ self.second_order_term() @ self.change


def rebased(iterate: ModelIterate) -> ModelIterate:
    """Change the basis of each single-level group's exogenous variables, if they covary freely."""
    structure, jacobians, change = iterate.structure, list(iterate.jacobians), None
    for group, evaluation in enumerate(() if structure.table.two_level else iterate.evaluations):
        if not _is_nearly_collinear(evaluation.moments) or not (cells := _covarying(iterate, group)).size:
            continue
        variables = structure.parts[group].free_cells.row[cells.diagonal()]
        if not is_positive_definite(covariance := iterate.rams[group].residual[np.ix_(variables, variables)]):
            continue
        root, (one, other) = np.linalg.cholesky(covariance), np.triu_indices(len(cells))
        old, halved, place = jacobians[group].directions, np.where(one == other, 0.5, 1), cells[one, other]
        left, right, spans = old.left.copy(), old.right.copy(), root.T @ old.left[cells.diagonal()]
        left[place], right[place] = spans[one], spans[other] * halved[:, None]
        jacobians[group] = Jacobian(MomentDerivatives(left, right, old.mean), jacobians[group].parameter)
        change = np.eye(len(iterate.position)) if change is None else change
        mixed = root[one][:, one] * root[other][:, other] + root[other][:, one] * root[one][:, other]
        change[np.ix_(*[jacobians[group].parameter[place]] * 2)] = mixed * halved
    if change is None:
        return iterate
    return RebasedIterate(**structs.asdict(structs.replace(iterate, jacobians=jacobians)), change=change)


def in_parameters(iterate: ModelIterate, rows: Floats) -> Floats:
    """Take a matrix whose rows are in the iterate's basis to the free parameters."""
    return iterate.change @ rows if isinstance(iterate, RebasedIterate) else rows


def restored(iterate: ModelIterate, vcov: ParameterCovariance) -> ParameterCovariance:
    """Take a covariance in the iterate's basis to the free parameters."""
    if not isinstance(iterate, RebasedIterate):
        return vcov
    change, steps = iterate.change, iterate.change * vcov.conditional_se
    null = unit_rows((steps @ vcov.null).T / lengths(steps)).T
    return replace(vcov, covariance=change @ vcov.covariance @ change.T, conditional_se=lengths(steps), null=null)


def moment_basis(context: FitContext, group: int, moments: Moments) -> MomentList:
    """List a single-level group's moments. The fixed x come first in the root, so that no direction moves them."""
    listed = context.modelled(group)
    if context.unseen[group].any() or not _is_nearly_collinear(moments):
        return listed
    order, root = np.argsort(~context.is_fixed_x(group), kind="stable"), np.zeros(moments.covariance.shape)
    root[np.ix_(order, order)] = np.linalg.cholesky(moments.covariance[np.ix_(order, order)])
    return replace(listed, root=root)


def _is_nearly_collinear(moments: Moments) -> bool:
    return not is_positive_definite(equilibrate(moments.covariance)[0], _NEARLY_COLLINEAR)


def _covarying(iterate: ModelIterate, group: int) -> Ints:
    """Find observed variables that no path points to, and whose covariances are all parameters of their own.

    Return the matrix of those cells' places among the group's free cells.
    """
    structure, part = iterate.structure, iterate.structure.parts[group]
    cells, parameter = part.free_cells, structure.parameter[part.free_rows]
    is_own = np.bincount(structure.parameter + 1)[parameter + 1] == 1
    its = np.flatnonzero(cells.is_covariance & is_own & ~np.isin(parameter, list(structure.table.constrained)))
    place = np.full((len(part.scale),) * 2, -1)
    place[cells.row[its], cells.column[its]] = place[cells.column[its], cells.row[its]] = its
    exogenous, chosen = np.setdiff1d(np.arange(len(part.place)), part.cells.row[part.cells.is_path]), list[int]()
    for variable in sorted(exogenous.tolist(), key=lambda each: (place[each] < 0).sum()):
        if (place[variable, [*chosen, variable]] >= 0).all():
            chosen.append(variable)
    return place[chosen][:, chosen]
