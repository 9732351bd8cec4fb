"""Least squares on each group's vector of statistics. The objective is minus half the chi-square."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import assert_never, cast

import numpy as np
from msgspec import structs

from fedsem_base.errors import DataError
from fedsem_estimation.arrays import Floats
from fedsem_estimation.estimators import Discrepancy
from fedsem_estimation.fitting.fit import place
from fedsem_estimation.fitting.optimizer import MAX_TRIALS, Solution, maximize
from fedsem_estimation.fitting.problem import ModelIterate, ModelProblem
from fedsem_estimation.fitting.rotating import rotated_start
from fedsem_estimation.fitting.starts import start_values
from fedsem_estimation.linear import equilibrate, is_positive_definite, lifted, made_definite
from fedsem_estimation.model.table import ParameterTable
from fedsem_estimation.ordinal.responses import Responses, ResponseStructure
from fedsem_estimation.ordinal.sample import SampleVector
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.tasks import Task, done, run

_ATTEMPTS = 5


@dataclass(frozen=True)
class Target:
    """A group's part of the chi-square is the squared length of its weighted residuals."""

    values: Floats
    root: Floats
    """This is the root of the weights: a vector if they are diagonal."""

    @classmethod
    def of(cls, sample: SampleVector, discrepancy: Discrepancy) -> "Target":
        count = np.sqrt(sample.rows - 1)
        match discrepancy:
            case Discrepancy.ULS:
                return cls(sample.values, np.full(len(sample.values), count))
            case Discrepancy.DWLS:
                return cls(sample.values, count / np.sqrt(sample.gamma.diagonal()))
            case Discrepancy.WLS:
                scaled, factor = equilibrate(sample.gamma)
                if not is_positive_definite(scaled, 1e-10):
                    message = f"WLS cannot weight {len(factor)} statistics from these {sample.rows} rows"
                    raise DataError("singular-weights", f"{message}: their covariance is singular. Use WLSMV.")
                return cls(sample.values, count * factor[:, None] * np.linalg.inv(np.linalg.cholesky(scaled)).T)
            case Discrepancy.ML | Discrepancy.GLS:
                raise AssertionError("These have objectives of their own.")
            case unhandled:
                assert_never(unhandled)

    def weighted(self, vectors: Floats) -> Floats:
        return vectors * self.root if self.root.ndim == 1 else vectors @ self.root


class VectorIterate(ModelIterate, frozen=True):
    structure: ResponseStructure
    responses: list[Responses]
    residuals: list[Floats]
    """These are weighted, and so are `slopes`, which are each group's Jacobian."""
    slopes: list[Floats]

    def in_stated_basis(self) -> "VectorIterate":
        """This also fills in the derived rows, and puts the covariates' moments back."""
        structure, position = self.structure, self.position
        if structure.basis_changes:
            stated, position = structure.in_stated_basis(position)
            structure = replace(structure, fixed=stated.fixed, basis_changes=(), basis=stated.basis)
        return self.settled(structure, position)

    def settled(self, structure: ResponseStructure, position: Floats) -> "VectorIterate":
        structure = structure.at(position)
        rams = structure.rams(structure.values(position))
        return structs.replace(self, structure=structure, position=position, rams=rams)

    def expected_information(self) -> Floats:
        return self.structure.gather([each @ each.T for each in self.slopes])

    def observed_information(self) -> Task[Floats]:
        return done(self.expected_information())


class VectorProblem(ModelProblem):
    structure: ResponseStructure

    def __init__(self, structure: ResponseStructure, targets: Sequence[Target], units: float) -> None:
        super().__init__(structure, (), units)
        self._targets = targets

    def evaluate(self, position: Floats) -> Task[VectorIterate | None]:
        return done(self.at(position))

    def at(self, position: Floats) -> VectorIterate | None:
        structure, targets = self.structure, self._targets
        try:
            if (free := self._projector.restore(position)) is None:
                return None
            responses = structure.responses(free)
        except np.linalg.LinAlgError:
            return None
        residuals = [each.weighted(each.values - its.implied) for each, its in zip(targets, responses, strict=True)]
        slopes = [each.weighted(its) for each, its in zip(targets, structure.group_jacobians(responses), strict=True)]
        gradient = np.zeros(len(free))
        for parameter, slope, residual in zip(structure.group_parameters, slopes, residuals, strict=True):
            gradient += np.bincount(parameter, slope @ residual, len(free))
        value, rams = -sum(float(each @ each) for each in residuals) / 2, [each.ram for each in responses]
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return None
        return VectorIterate(free, value, gradient, 0.0, structure, rams, [], [], responses, residuals, slopes)

    def solve(self, start: Floats) -> Solution[VectorIterate] | None:
        iterate = self.at(start)
        return None if iterate is None else cast(Solution[VectorIterate], run(maximize(self, iterate, MAX_TRIALS)))


def fit_vectors(
    table: ParameterTable, scale: Floats, initial: Sequence[Moments], targets: Sequence[Target], units: float
) -> Solution[VectorIterate]:
    """Return the first fit that converges and is no worse than those before it, or else the best."""
    problem = VectorProblem(ResponseStructure.around(place(table, 0 * scale, scale, initial)), targets, units)
    if table.unrotated:
        first = fit_vectors(table.unrotated, scale, initial, targets, units)
        iterate = first.iterate.settled(first.iterate.structure, first.iterate.position)
        starts: Iterator[Floats] = iter([rotated_start(iterate, problem.structure)])
    else:
        starts = (_start(problem, initial, attempt) for attempt in range(_ATTEMPTS))
    fits: list[Solution[VectorIterate]] = []
    for fit in filter(None, map(problem.solve, starts)):
        if fit.converged and all(fit.iterate.value > other.iterate.value - 1e-6 for other in fits):
            return fit
        fits.append(fit)
    if not fits:
        message = "No values were found at which every ordinal variable's response has a positive variance."
        raise DataError("no-feasible-start", f"{message} Check the fixed values and constraints.")
    return max(fits, key=lambda fit: fit.iterate.value)


def _start(problem: VectorProblem, initial: Sequence[Moments], attempt: int) -> Floats:
    """Start as for continuous variables, and then solve for the thresholds and intercepts."""
    structure, table, moments = problem.structure, problem.structure.table, []
    for block, each in zip(structure.blocks, initial, strict=True):
        covariance = made_definite(each.covariance, 0.01)
        stretch = np.sqrt(np.linalg.inv(equilibrate(covariance)[0]).diagonal().clip(max=5))
        stretch = np.where(np.isin(table.variables, list(table.thresholds)) & (not block.is_delta), stretch, 1)
        moments.append(Moments(each.mean, covariance * np.outer(stretch, stretch)))
    free = start_values(structure, moments, attempt)
    free[[row.free for row in table.rows if row.op == "~*~" and row.free >= 0 and row.start is None]] = 1
    if (iterate := problem.at(free)) is None:
        return free
    chosen, free = structure.is_location, iterate.position.copy()
    scaled, factor = equilibrate(iterate.expected_information()[np.ix_(chosen, chosen)])
    free[chosen] += factor * np.linalg.solve(lifted(scaled, 1e-8), factor * iterate.gradient[chosen])
    return free
