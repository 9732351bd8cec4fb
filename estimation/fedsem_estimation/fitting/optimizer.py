"""Fisher scoring with Anderson acceleration, as a task, so that several fits can share each round."""

import math
from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from msgspec import Struct

from fedsem_estimation.arrays import Floats
from fedsem_estimation.result import Status
from fedsem_estimation.statistics.tasks import Task

MAX_TRIALS = 240
"""One optimization may evaluate the objective at this many feasible positions."""
MAX_ASKED_TRIALS = 80
"""The limit is lower for incomplete or clustered data, where each evaluation costs a round."""
LEEWAY = 3e-6
"""A last step may go unchecked if, at the rate of the two before it, it leaves under this many standard errors."""

_TOLERANCE = 2e-7
"""The tolerance applies to √(gᵀI⁻¹g), which bounds the next step of every parameter in standard errors."""
_TOLERANCE_WHEN_STALLED = 1e-4
"""This tolerance applies where rounding stops all progress, as with nearly collinear variables."""
_FAST = 0.1
"""The error after a step is foretold only where each of the last two steps left at most this share of it."""
_MEMORY = 16
_SLOW = 20
"""Scoring counts as slow after this many iterations."""


class Iterate(Struct, frozen=True):
    position: Floats
    value: float
    gradient: Floats
    noise: float
    """How large rounding alone can make √(gᵀI⁻¹g)."""


class Direction(NamedTuple):
    step: Floats
    force: Floats
    """The information times the step: the gradient, less what constraints hold back."""
    starts_afresh: bool = False
    """Whether earlier steps came from so different an information that mixing them in would mislead."""

    @property
    def size(self) -> float:
        return math.sqrt(abs(self.step @ self.force))


IterateT = TypeVar("IterateT", bound=Iterate)


class OptimizationProblem(Protocol[IterateT]):
    units: float
    """How many independent rows there are."""

    def evaluate(self, position: Floats) -> Task[IterateT | None]:
        """Return the iterate at the nearest position that meets the constraints, or None if it is not feasible."""
        ...

    def direction(self, iterate: IterateT, is_slow: bool) -> Direction:
        """`is_slow` asks for Newton's step in place of the scoring step, if that needs no query."""
        ...

    def conclude(self, iterate: IterateT, step: Floats, error: float) -> IterateT | None:
        """Take a last step without a query, if that saves one and the √(gᵀI⁻¹g) that it would leave is tolerable."""
        return None


@dataclass(frozen=True)
class Solution(Generic[IterateT]):
    iterate: IterateT
    status: Status
    iterations: int

    @property
    def converged(self) -> bool:
        return self.status == "converged"


@dataclass
class _Trials(Generic[IterateT]):
    """This counts evaluations, so that a hopeless optimization ends soon."""

    problem: OptimizationProblem[IterateT]
    left: int

    def evaluate(self, position: Floats) -> Task[IterateT | None]:
        iterate = (yield from self.problem.evaluate(position)) if self.left else None
        self.left -= iterate is not None
        return iterate


def maximize(problem: OptimizationProblem[IterateT], here: IterateT, most_trials: int) -> Task[Solution[IterateT]]:
    trials = _Trials(problem, most_trials)
    history: deque[tuple[Floats, Direction]] = deque(maxlen=_MEMORY)
    sizes: list[float] = []
    least, since_least = np.inf, 0
    for iteration in count():
        direction = problem.direction(here, iteration >= _SLOW)
        size = direction.size
        least, since_least = (size, 0) if size < least else (least, since_least + 1)
        is_close = size < _TOLERANCE_WHEN_STALLED
        if size < max(_TOLERANCE, here.noise) or (is_close and since_least > 5):
            return Solution(here, "converged", iteration)
        is_far = size**2 > 0.05 * problem.units  # The objective is not yet nearly quadratic.
        if is_far or direction.starts_afresh:
            history.clear()
        history.append((here.position, direction))
        sizes.append(size)
        better = None
        if len(history) > 1:
            step = _accelerated(history)
            if last := problem.conclude(here, step, _foretold(sizes)):
                return Solution(last, "converged", iteration + 1)
            better = yield from _attempt(trials, here, step)
        if better is None:
            history = deque([history[-1]], maxlen=_MEMORY)
            better = yield from _search(trials, here, direction.step)
        if better is None:
            break
        here = better
    return Solution(here, "converged" if is_close else "stalled" if trials.left else "max-iterations", iteration)


def _accelerated(history: deque[tuple[Floats, Direction]]) -> Floats:
    """The step from the mixture of recent positions whose scoring step would be shortest."""
    recent = np.array([(position, each.step, each.force) for position, each in history])
    changes, step = recent[:-1] - recent[-1], recent[-1, 1]
    positions, steps, forces = changes[:, 0], changes[:, 1], changes[:, 2]
    lengths = np.sqrt(np.abs(np.vecdot(steps, forces))) + 1e-300
    overlap = steps @ forces.T / lengths / lengths[:, None]
    mixture = np.linalg.lstsq((overlap + overlap.T) / 2, -(forces @ step) / lengths, rcond=1e-10)[0] / lengths
    return step + mixture @ (positions + steps)


def _foretold(sizes: list[float]) -> float:
    """The next size, at the rate of the last step or, since one may be lucky, the mean rate of the last two."""
    if len(sizes) < 3 or max(sizes[-2] / sizes[-3], sizes[-1] / sizes[-2]) > _FAST:
        return math.inf
    return sizes[-1] * max(sizes[-1] / sizes[-2], math.sqrt(sizes[-1] / sizes[-3]))


def _search(trials: _Trials[IterateT], here: IterateT, step: Floats) -> Task[IterateT | None]:
    """Shorten the step until it improves the objective."""
    for _ in range(12):
        step = _bounded(here, step)
        if better := (yield from _attempt(trials, here, step)):
            return better
        step = 0.4 * step
    return None


def _bounded(here: Iterate, step: Floats) -> Floats:
    """No standardized parameter moves by much more than its own size, or 1."""
    return step / max(1.0, float((np.abs(step) / (1 + np.abs(here.position))).max()))


def _attempt(trials: _Trials[IterateT], here: IterateT, step: Floats) -> Task[IterateT | None]:
    """Return the iterate after this step, if it is better."""
    if not -1e-9 <= here.gradient @ step < math.inf:
        return None
    there = yield from trials.evaluate(here.position + _bounded(here, step))
    if there is None:
        return None
    gain, units = there.value - here.value, trials.problem.units
    if abs(gain) < 1e-10 * (abs(here.value) + units) + 10 * here.noise * math.sqrt(units):
        # The values differ by no more than their rounding; the gradients still tell which is higher.
        gain = float((here.gradient + there.gradient) @ (there.position - here.position)) / 2 + 1e-13 + here.noise**2
    return there if gain > 0 else None
