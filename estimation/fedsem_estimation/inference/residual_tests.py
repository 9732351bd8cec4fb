"""Residual moments over the standard errors of the sample's moments (normalized), and over their own (standardized).

With the moments' covariance Γ, their Jacobian Δ and the information W on them, the residuals have the covariance QΓQᵀ,
where Q = I − Δ(ΔᵀWΔ)⁻¹ΔᵀW.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from fedsem_estimation.arrays import Floats
from fedsem_estimation.fitting.context import FitContext, Saturated
from fedsem_estimation.fitting.problem import ModelIterate
from fedsem_estimation.inference.assessment import Assessment
from fedsem_estimation.inference.covariance import ParameterCovariance
from fedsem_estimation.inference.moments import BlockMoments, named_matrix
from fedsem_estimation.inference.sandwich import CasewiseScores
from fedsem_estimation.limits import MAX_MOMENTS
from fedsem_estimation.model.structure import Jacobian
from fedsem_estimation.model.table import ParameterTable
from fedsem_estimation.objectives.objective import ObjectiveValue
from fedsem_estimation.result import Matrix
from fedsem_estimation.statistics.tasks import Task, both, done, together

KINDS = ("normalized", "standardized")
_MOST_DERIVATIVES = 6_000_000


class Linearized(NamedTuple):
    """One group's diagonal of Γ, and its Δ, WΔ and ΓWΔ, which have a column for each free parameter."""

    variances: Floats
    delta: Floats
    weighted: Floats
    shared: Floats


def standard_errors(groups: Sequence[Linearized], iterate: ModelIterate, rows: int) -> Iterator[Floats]:
    """Yield each group's errors of both kinds. That of a residual which cannot vary is infinite."""
    information = np.sum([each.delta.T @ each.weighted for each in groups], axis=0)
    inverse = ParameterCovariance.of(iterate, information, rows).covariance
    meat = sum(each.weighted.T @ each.shared for each in groups)
    for whole, delta, _, shared in groups:
        moved = delta @ inverse
        own = whole - 2 * np.vecdot(moved, shared) + np.vecdot(moved @ meat, moved)
        yield np.sqrt([whole, np.where(own > 1e-9 * whole, own, np.inf)])


def tested_moments(table: ParameterTable) -> int:
    """Bound the order of a group's Γ. This is 0 if it would be too large to form."""
    widths = [len(table.blocks[block].observed) for block in table.members[0]]
    count = sum(width * (width + 3) // 2 for width in widths)
    return count if count <= MAX_MOMENTS else 0


@dataclass(frozen=True)
class ResidualErrors:
    context: FitContext
    saturated: Saturated

    def assess(self, models: Sequence[Assessment]) -> Task[list[Assessment]]:
        context, estimator = self.context, self.context.estimator
        is_normal = context.is_exact and estimator.is_likelihood and not estimator.scaled_test
        if is_normal and estimator.information == "expected":
            return [self._of_normal_rows(model) for model in models]
        if not tested_moments(context.table):
            return list(models)
        gammas = yield from together(self._gamma(*each) for each in enumerate(self.saturated.evaluations))
        return (yield from together(self._given(model, gammas) for model in models))

    def _information(self, group: int, evaluation: ObjectiveValue) -> Task[Floats]:
        directions = self.context.moment_directions(group)
        if self.context.estimator.information == "observed":
            return evaluation.observed_information(directions)
        return done(evaluation.expected_information(directions))

    def _gamma(self, group: int, evaluation: ObjectiveValue) -> Task[Floats]:
        """Γ is the saturated model's covariance of its estimates, which is robust if the fit's errors are."""
        information = self._information(group, evaluation)
        if not self.context.estimator.scaled_test:
            return np.linalg.pinv((yield from information), hermitian=True).astype(float)
        directions = self.context.moment_directions(group)
        on_moments = Jacobian(directions, np.arange(len(directions.left)))
        asked = both(information, CasewiseScores(self.context).group_products(group, evaluation, on_moments))
        found, meat = yield from asked
        bread = np.linalg.pinv(found, hermitian=True)
        return bread @ meat @ bread

    def _given(self, model: Assessment, gammas: Sequence[Floats]) -> Task[Assessment]:
        iterate = model.fit.iterate
        weights = yield from together(self._information(*each) for each in enumerate(iterate.evaluations))
        groups = []
        for group, (gamma, weight) in enumerate(zip(gammas, weights, strict=True)):
            delta = self._delta(iterate, group, iterate.jacobians[group])
            weighted = weight @ delta
            groups.append(Linearized(gamma.diagonal(), delta, weighted, gamma @ weighted))
        return self._with_errors(model, groups)

    def _of_normal_rows(self, model: Assessment) -> Assessment:
        """On complete normal rows, Γ and W multiply a derivative from both sides, so neither need be formed."""
        context, iterate, groups = self.context, model.fit.iterate, []
        if iterate.structure.table.moments * len(iterate.position) > _MOST_DERIVATIVES:
            return model
        for group, (jacobian, evaluation) in enumerate(zip(iterate.jacobians, iterate.evaluations, strict=True)):
            listed, sample, data = context.modelled(group), context.initial[group].covariance, context.groups[group]
            rows, inverse = (
                data.subset.rows - data.is_wishart,
                np.linalg.inv(evaluation.moments.covariance).astype(float),
            )
            prediction = context.prediction(group)
            of_x = 0 * sample if prediction is None else sample @ prediction
            units = listed.read(np.ones(listed.width), 1 + np.eye(listed.width))
            squares = [np.outer(each.diagonal(), each.diagonal()) + each**2 for each in (sample, of_x)]
            whole = listed.read((sample - of_x).diagonal(), squares[0] - squares[1]) / rows / units**2
            delta, weighted, shared, given = (
                self._delta(iterate, group, _times(jacobian, matrix))
                for matrix in (np.eye(len(sample)), inverse, inverse @ sample, inverse @ of_x)
            )
            groups.append(Linearized(whole, delta, rows * units[:, None] * weighted, shared - given))
        return self._with_errors(model, groups)

    def _delta(self, iterate: ModelIterate, group: int, jacobian: Jacobian) -> Floats:
        """Differentiate the group's moments in the free parameters, in the units of `moment_directions`."""
        directions, by_block = jacobian.directions, []
        for block, listed in self.context.moment_lists(group).items():
            its = listed.coordinates(directions)
            if directions.within is not None:
                its[directions.within != (self.context.table.blocks[block].level == "within"), len(listed.means) :] = 0
            by_block.append(its)
        delta = np.zeros((len(iterate.position), sum(its.shape[1] for its in by_block)))
        np.add.at(delta, jacobian.parameter, np.hstack(by_block))
        return delta.T

    def _with_errors(self, model: Assessment, groups: Sequence[Linearized]) -> Assessment:
        found = []
        for group, errors in enumerate(standard_errors(groups, model.fit.iterate, self.context.rows)):
            for listed in self.context.moment_lists(group).values():
                # A direction changes a variance by 2, so that is the unit of its coordinate.
                units = listed.read(np.ones(listed.width), 1 + np.eye(listed.width))
                own, errors = np.split(errors, [len(listed)], axis=1)
                mean, covariance = np.full((2, listed.width), np.inf), np.full((2, listed.width, listed.width), np.inf)
                mean[:, listed.means], entries = np.split(own * units, [len(listed.means)], axis=1)
                covariance[:, listed.rows, listed.columns] = covariance[:, listed.columns, listed.rows] = entries
                found.append((mean, covariance))
        return replace(model, residual_errors=found)


def _times(jacobian: Jacobian, matrix: Floats) -> Jacobian:
    old = jacobian.directions
    moved = structs.replace(old, left=old.left @ matrix, right=old.right @ matrix, mean=old.mean @ matrix)
    return Jacobian(moved, jacobian.parameter)


def residual_tests(model: Assessment, blocks: Sequence[BlockMoments]) -> Iterator[Matrix]:
    for moments, errors in zip(blocks, model.residual_errors, strict=False):
        part, names = moments.part, moments.part.block.observed
        for kind, mean, covariance in zip(KINDS, *errors, strict=True):
            ratios = (moments.sample - moments.implied) / covariance[np.ix_(part.place, part.place)]
            yield named_matrix(part, f"{kind}_covariance", names, names, ratios)
            if moments.has_means:
                ratios = (moments.sample_mean - moments.implied_mean) / mean[part.place]
                yield named_matrix(part, f"{kind}_mean", names, ["mean"], ratios[:, None])
