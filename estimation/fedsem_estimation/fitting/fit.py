"""One parameter table is fitted here: it is standardized, given a feasible start, and optimized."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from fedsem_base.errors import DataError
from fedsem_estimation.arrays import Floats
from fedsem_estimation.fitting.context import FitContext
from fedsem_estimation.fitting.optimizer import MAX_ASKED_TRIALS, MAX_TRIALS, Solution, maximize
from fedsem_estimation.fitting.problem import ModelIterate, ModelProblem, problem_of
from fedsem_estimation.fitting.rivals import rival_starts
from fedsem_estimation.fitting.rotating import rotated_start
from fedsem_estimation.fitting.starts import regularized, start_values
from fedsem_estimation.model.centring import unabsorbed
from fedsem_estimation.model.structure import Structure
from fedsem_estimation.model.table import ParameterTable
from fedsem_estimation.objectives.objective import Objective
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.tasks import Task, together

Fit = Solution[ModelIterate]

_ATTEMPTS = 4
_RIVAL_TRIALS = 40


def place(table: ParameterTable, centre: Floats, scale: Floats, sample: Sequence[Moments]) -> Structure:
    """The model in the data's standardized units, with its fixed x at the sample's moments."""
    structure = Structure.of(table, scale)
    if table.meanstructure:
        offset = np.tile(unabsorbed(structure, centre / scale), (table.groups, 1))
    else:
        offset = -np.array([moments.mean for moments in sample])
    fixed = structure.fixed.copy()
    for part in structure.parts:
        if not part.block.fixed_x:
            continue
        mean, covariance = part.moments(sample[part.block.group])
        mean = mean + offset[part.block.group, part.place]
        for index, one, other in zip(
            range(part.rows.start, part.rows.stop), part.cells.row, part.cells.column, strict=True
        ):
            row = table.rows[index]
            if row.exogenous and row.op == "~~":
                fixed[index] = covariance[one, other]
            elif row.exogenous and not (part.block.level == "within" and row.lhs in table.both_levels):
                fixed[index] = mean[one]
    return replace(structure, fixed=fixed, offset=offset)


def fit_table(table: ParameterTable, context: FitContext, sample: Sequence[Moments]) -> Task[Fit]:
    """`sample` must be exact for the fixed x. Incomplete or clustered data start from a fit to their surrogate."""
    structure = place(table, context.centre, context.scale, sample)
    if table.unrotated:
        first = yield from fit_table(table.unrotated, context, sample)
        start, trials = rotated_start(first.iterate, structure), MAX_ASKED_TRIALS * first.converged
        fit = yield from _best(structure, context.objectives, context.rows, [start], trials)
        return replace(fit, iterations=first.iterations + fit.iterations)
    if context.is_exact:
        return (yield from optimize(structure, context.objectives, context.initial, context.rows))
    surrogates = [each.surrogate for each in context.groups]
    trial = yield from optimize(structure, surrogates, context.initial, context.rows)
    starts = _starts(structure, context.initial)
    if trial.converged and not any(unseen.any() for unseen in context.unseen):
        starts = chain([trial.iterate.position], starts)
    fit = yield from _best(structure, context.objectives, context.rows, islice(starts, 3), MAX_ASKED_TRIALS)
    rivals = list(rival_starts(fit, context.initial))
    return (yield from _highest(fit, rivals, context)) if rivals else fit


def _highest(fit: Fit, starts: Sequence[Floats], context: FitContext) -> Task[Fit]:
    """Climb from the rival starts too, in the same rounds. The surrogate may not have their maxima.

    The highest rival may then go on alone. Only one that converges replaces the fit.
    """

    def climb(start: Floats, most_trials: int) -> Task[Fit | None]:
        return _optimize_from(ModelProblem(fit.iterate.structure, context.objectives, context.rows), start, most_trials)

    def is_higher(rival: Fit) -> bool:
        return _value(rival) > _value(fit) + 1e-4

    rivals = [each for each in (yield from together(climb(start, _RIVAL_TRIALS) for start in starts)) if each]
    leader = max(rivals, key=_value, default=None)
    is_promising = leader and not leader.converged and (is_higher(leader) or not fit.converged)
    if leader and is_promising and (further := (yield from climb(leader.iterate.position, MAX_ASKED_TRIALS))):
        rivals.append(replace(further, iterations=leader.iterations + further.iterations))
    return max((each for each in rivals if each.converged and is_higher(each)), key=_value, default=fit)


def _value(fit: Fit) -> float:
    return fit.iterate.value


def optimize(
    structure: Structure, objectives: Sequence[Objective], initial: Sequence[Moments], units: float
) -> Task[Fit]:
    return _best(structure, objectives, units, _starts(structure, initial), MAX_TRIALS)


def _starts(structure: Structure, initial: Sequence[Moments]) -> Iterator[Floats]:
    tried = set()
    for attempt in range(_ATTEMPTS):
        start = start_values(structure, initial, attempt)
        if start.tobytes() not in tried:
            tried.add(start.tobytes())
            yield start


def _best(
    structure: Structure, objectives: Sequence[Objective], units: float, starts: Iterable[Floats], most_trials: int
) -> Task[Fit]:
    """Return the first fit that converges and is no worse than those before it, or else the best."""
    fits: list[Fit] = []
    for start in starts:
        if fit := (yield from _optimize_from(problem_of(structure, objectives, units), start, most_trials)):
            if fit.converged and all(fit.iterate.value > other.iterate.value - 1e-6 for other in fits):
                return fit
            fits.append(fit)
    if not fits:
        raise DataError(
            "no-feasible-start",
            "No values were found at which the model implies a positive definite covariance matrix. "
            "Check the fixed values and constraints against the variables' units, and any variance fixed to 0.",
        )
    return max(fits, key=_value)


def _optimize_from(problem: ModelProblem, start: Floats, most_trials: int) -> Task[Fit | None]:
    for _ in range(30):
        if iterate := (yield from problem.evaluate(start)):
            return (yield from maximize(problem, iterate, most_trials))
        start = regularized(problem.structure, start)
    return None
