"""A model and its groups' objectives make a problem for the optimizer."""

import math
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
from msgspec.structs import replace

from fedsem_estimation.arrays import Floats
from fedsem_estimation.fitting.optimizer import LEEWAY, Direction, Iterate, OptimizationProblem
from fedsem_estimation.linear import equilibrate, is_positive_definite
from fedsem_estimation.model.formulas import Constraints
from fedsem_estimation.model.projection import Projector
from fedsem_estimation.model.ram import Ram
from fedsem_estimation.model.structure import Jacobian, Structure, gather
from fedsem_estimation.objectives.objective import Objective, ObjectiveValue
from fedsem_estimation.objectives.single_level import SingleLevelLikelihood, SingleLevelValue
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.tasks import Task, done, run, together, unasked


class ModelIterate(Iterate, frozen=True):
    structure: Structure
    rams: list[Ram]
    jacobians: list[Jacobian]
    evaluations: list[ObjectiveValue]

    def in_stated_basis(self) -> "ModelIterate":
        """Undo any change of the factors' basis. Derivatives stay in the parameters that were fitted."""
        if not self.structure.basis_changes:
            return self
        structure, position = self.structure.in_stated_basis(self.position)
        return replace(self, structure=structure, position=position, rams=structure.rams(structure.values(position)))

    def gather(self, matrices: Sequence[Floats]) -> Floats:
        return gather(matrices, [jacobian.parameter for jacobian in self.jacobians], len(self.position))

    def expected_information(self) -> Floats:
        pairs = zip(self.evaluations, self.jacobians, strict=True)
        return self.gather([evaluation.expected_information(jacobian.directions) for evaluation, jacobian in pairs])

    def observed_information(self) -> Task[Floats]:
        pairs = zip(self.evaluations, self.jacobians, strict=True)
        matrices = yield from together(
            evaluation.observed_information(jacobian.directions) for evaluation, jacobian in pairs
        )
        return self.gather(matrices) - self.second_order_term()

    def second_order_term(self) -> Floats:
        return self.structure.second_order_term(self.rams, [evaluation.gradient for evaluation in self.evaluations])


class ModelProblem(OptimizationProblem[ModelIterate]):
    def __init__(self, structure: Structure, objectives: Sequence[Objective], units: float) -> None:
        self.structure, self.objectives, self.units = structure, objectives, units
        self._constraints = Constraints(structure)
        self._information = np.eye(structure.table.size)
        self._projector = Projector(self._constraints, self._information)
        self._informed_at: Floats | None = None

    def evaluate(self, position: Floats) -> Task[ModelIterate | None]:
        return self._iterate(position, lambda group, moments: self.objectives[group].at(moments))

    def _iterate(
        self, position: Floats, at: Callable[[int, Moments], Task[ObjectiveValue | None]]
    ) -> Task[ModelIterate | None]:
        structure, free = self.structure, self._projector.restore(position)
        if free is None:
            return None
        try:
            rams = structure.rams(structure.values(free))
        except np.linalg.LinAlgError:
            return None
        found = yield from together(at(*each) for each in enumerate(structure.implied_moments(rams)))
        evaluations = [evaluation for evaluation in found if evaluation]
        value = sum(evaluation.value for evaluation in evaluations)
        if len(evaluations) < len(self.objectives) or not math.isfinite(value):
            return None
        jacobians, gradient = structure.jacobians(rams), np.zeros(len(free))
        for jacobian, evaluation in zip(jacobians, evaluations, strict=True):
            gradient += np.bincount(jacobian.parameter, jacobian.along(evaluation.gradient), len(free))
        noise = 3 * max(evaluation.noise for evaluation in evaluations) * math.sqrt(len(free))
        return ModelIterate(free, value, gradient, noise, structure, rams, jacobians, evaluations)

    def direction(self, iterate: ModelIterate, is_slow: bool) -> Direction:
        observed = unasked(iterate.observed_information()) if is_slow else None
        if observed is not None or self._has_moved(iterate.position):
            del self._information, self._projector  # They may be large, so the new ones take their memory.
            self._informed_at, self._information = iterate.position, self._curvature(iterate, observed)
            self._projector = Projector.of(self._constraints, self._information, iterate.position, self.units)
        step = self._projector.project_step(iterate.position, self._projector.covariance @ iterate.gradient)
        return Direction(step, self._information @ step if len(self._constraints) else iterate.gradient)

    @property
    def _reach(self) -> float:
        """The information is kept within this squared distance, in standard errors."""
        return 0.01 * self.units

    def _has_moved(self, position: Floats) -> bool:
        """Near the maximum the information hardly changes, and acceleration works best if it is not updated."""
        if self._informed_at is None:
            return True
        change = position - self._informed_at
        return bool(np.abs(change).max(initial=0) > 0.03 or change @ self._information @ change > self._reach)

    def _curvature(self, iterate: ModelIterate, observed: Floats | None) -> Floats:
        """Blend the observed information with as little of the expected as makes it positive definite."""
        expected = iterate.expected_information()
        if observed is not None:
            for share in (0, 0.001, 0.01, 0.1, 0.3, 0.6):
                blend = observed + share * (expected - observed)
                if is_positive_definite(equilibrate(blend)[0]):
                    return blend
        return expected


class IncompleteProblem(ModelProblem):
    """Each evaluation of incomplete rows costs a round, so their steps are nearly Newton's wherever that is safe."""

    _is_nearly_newton = False
    _trusts_misfit = True
    _size = math.inf

    def direction(self, iterate: ModelIterate, is_slow: bool) -> Direction:
        had_misfit, has_moved = self._is_nearly_newton, self._has_moved(iterate.position)
        direction = super().direction(iterate, is_slow)
        if had_misfit and has_moved and direction.size > 0.8 * self._size:
            self._trusts_misfit = False  # Under selective drop-out, the rows' precision matrices differ too much.
        self._size = direction.size
        return direction._replace(starts_afresh=has_moved and (had_misfit or self._is_nearly_newton))

    def conclude(self, iterate: ModelIterate, step: Floats, error: float) -> ModelIterate | None:
        if error > LEEWAY:
            return None
        values = cast(list[SingleLevelValue], iterate.evaluations)
        last = run(self._iterate(iterate.position + step, lambda group, to: done(values[group].extrapolated(to))))
        # On a ridge even a last step may be long, and the moments then bend away from where it aimed.
        return last if last and self.direction(last, is_slow=False).size < LEEWAY else None

    @property
    def _reach(self) -> float:
        return min(super()._reach, 0.25) if self._is_nearly_newton else super()._reach

    def _curvature(self, iterate: ModelIterate, observed: Floats | None) -> Floats:
        """Add the misfit information, if that leaves between a fifth and three times the expected."""
        values, expected = cast(list[SingleLevelValue], iterate.evaluations), iterate.expected_information()
        if not self._trusts_misfit:
            self._is_nearly_newton = False
            return expected
        misfits = [each.misfit_information(its.directions) for each, its in zip(values, iterate.jacobians, strict=True)]
        misfit = iterate.gather(misfits) - iterate.second_order_term()
        margins = 0.8 * expected + misfit, 2 * expected - misfit
        self._is_nearly_newton = all(is_positive_definite(equilibrate(margin)[0]) for margin in margins)
        return expected + misfit if self._is_nearly_newton else expected


def problem_of(structure: Structure, objectives: Sequence[Objective], units: float) -> ModelProblem:
    is_incomplete = any(isinstance(each, SingleLevelLikelihood) and not each.is_complete for each in objectives)
    return (IncompleteProblem if is_incomplete else ModelProblem)(structure, objectives, units)
