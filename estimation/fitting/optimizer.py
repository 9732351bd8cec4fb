"""Fisher scoring with Anderson acceleration, as a task, so that several fits can share each round."""

from collections import deque
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from estimation.arrays import Floats
from estimation.fitting.tasks import Task
from estimation.result import Status

MAX_ITERATIONS = 150

_TOLERANCE = 2e-7
"""Of √(gᵀI⁻¹g), which bounds the next step of every parameter in standard errors."""
_TOLERANCE_WHEN_STALLED = 1e-4
"""Accepted where rounding stops all further progress, as with nearly collinear variables."""
_MEMORY = 8


@dataclass(frozen=True)
class Height:
    position: Floats
    value: float
    gradient: Floats
    noise: float
    """How large rounding alone can make √(gᵀI⁻¹g)."""


class Direction(NamedTuple):
    step: Floats
    force: Floats
    """The information times the step: the gradient, less what constraints hold back."""

    @property
    def size(self) -> float:
        return float(np.sqrt(abs(self.step @ self.force)))


H = TypeVar("H", bound=Height)


class Problem(Protocol[H]):
    units: float
    """How many independent rows there are."""

    def evaluate(self, position: Floats) -> Task[H | None]:
        """The height at the nearest position that meets the constraints. None if that is not feasible."""
        ...

    def direction(self, height: H) -> Direction: ...


@dataclass(frozen=True)
class Solution(Generic[H]):
    height: H
    status: Status
    iterations: int

    @property
    def converged(self) -> bool:
        return self.status == "converged"


def maximize(problem: Problem[H], here: H) -> Task[Solution[H]]:
    history: deque[tuple[Floats, Direction]] = deque(maxlen=_MEMORY)
    least, since_least = np.inf, 0
    for iteration in range(MAX_ITERATIONS):
        direction = problem.direction(here)
        size = direction.size
        least, since_least = (size, 0) if size < least else (least, since_least + 1)
        is_close = size < _TOLERANCE_WHEN_STALLED
        if size < max(_TOLERANCE, here.noise) or (is_close and since_least > 5):
            return Solution(here, "converged", iteration)
        if size**2 > 0.05 * problem.units:  # too far out for the surface to be nearly quadratic
            history.clear()
        history.append((here.position, direction))
        better = None
        if len(history) > 1:
            better = yield from _attempt(problem, here, _accelerated(history))
        if better is None:
            history = deque([history[-1]], maxlen=_MEMORY)
            better = yield from _search(problem, here, direction.step)
        if better is None:
            return Solution(here, "converged" if is_close else "stalled", iteration)
        here = better
    return Solution(here, "max-iterations", MAX_ITERATIONS)


def _accelerated(history: deque[tuple[Floats, Direction]]) -> Floats:
    """The step from the mixture of recent positions whose scoring step would be shortest."""
    position, (step, force) = history[-1]
    changes = np.array([(earlier - position, way.step - step, way.force - force) for earlier, way in history])
    positions, steps, forces = changes[:-1].swapaxes(0, 1)
    lengths = np.sqrt(np.abs(np.einsum("kq,kq->k", steps, forces))) + 1e-300
    overlap = steps @ forces.T / lengths / lengths[:, None]
    mixture = np.linalg.lstsq((overlap + overlap.T) / 2, -(forces @ step) / lengths, rcond=1e-10)[0] / lengths
    return step + mixture @ (positions + steps)


def _search(problem: Problem[H], here: H, step: Floats) -> Task[H | None]:
    """Shorten the step until it climbs."""
    for _ in range(12):
        step = _bounded(here, step)
        if better := (yield from _attempt(problem, here, step)):
            return better
        step = 0.4 * step
    return None


def _bounded(here: Height, step: Floats) -> Floats:
    """No standardized parameter moves by much more than its own size, or 1."""
    return step / max(1.0, float((np.abs(step) / (1 + np.abs(here.position))).max()))


def _attempt(problem: Problem[H], here: H, step: Floats) -> Task[H | None]:
    """The height after this step, if it is higher."""
    if not np.isfinite(step).all() or here.gradient @ step < -1e-9:
        return None
    there = yield from problem.evaluate(here.position + _bounded(here, step))
    if there is None:
        return None
    gain = there.value - here.value
    if abs(gain) < 1e-10 * (abs(here.value) + problem.units) + 10 * here.noise * np.sqrt(problem.units):
        # The values differ by no more than their rounding; the gradients still tell which is higher.
        gain = float((here.gradient + there.gradient) @ (there.position - here.position)) / 2 + 1e-13 + here.noise**2
    return there if gain > 0 else None
