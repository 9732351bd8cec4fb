"""Starting values come from the initial moments: a score for each factor, then a regression for each equation."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.linear import made_definite
from fedsem_estimation.model.centring import Intercepts
from fedsem_estimation.model.structure import Part, Structure, gather, lower_order_first
from fedsem_estimation.statistics.precision import Moments

_FAR = 5
"""A mean counts as far from zero beyond this many standard deviations."""


def start_values(structure: Structure, initial: Sequence[Moments], attempt: int = 0) -> Floats:
    """Later attempts mirror the factors with weak markers, then drop the regressions, then add seeded noise.

    Between clusters the initial moments may be mostly noise. There the second and third take all loadings alike, and
    the third gives each factor a negative variance, which the optimizer cannot reach from a positive one.
    """
    blocks = (_BlockStart(structure, part, part.moments(initial[part.block.group])[1]) for part in structure.parts)
    values = np.concatenate([block.values(attempt) for block in blocks])
    if attempt > 2:
        values *= np.random.default_rng(attempt).uniform(0.3, 1.5, len(values))
    is_free, size = structure.parameter >= 0, structure.table.size
    # Equal rows in very different units are best served by a start that suits the most sensitive.
    parameter, factor = structure.parameter[is_free], structure.factor[is_free]
    free = np.bincount(parameter, values[is_free] * factor, size) / np.bincount(parameter, factor**2, size)
    for index, row in enumerate(structure.table.rows):
        if row.start is not None and row.free >= 0 and not attempt:
            free[row.free] = row.start / structure.unit[index] / structure.factor[index]
    free = free.astype(float)
    if structure.table.meanstructure:
        with suppress(np.linalg.LinAlgError):  # the paths may form a loop of gain 1
            free = _with_intercepts(structure, free, initial)
            for _ in range(3 if np.abs(structure.offset).max() > _FAR else 0):
                free = _nearer_the_means(structure, free, initial)
    return free


def _with_intercepts(structure: Structure, free: Floats, initial: Sequence[Moments]) -> Floats:
    intercepts, rams = Intercepts.free(structure), structure.rams(structure.values(free))
    gap = np.concatenate(
        [want.mean - got.mean for want, got in zip(initial, structure.implied_moments(rams), strict=True)]
    )
    free[structure.parameter[intercepts.rows]] += intercepts.solve(rams, gap) / structure.factor[intercepts.rows]
    return free


def _nearer_the_means(structure: Structure, free: Floats, initial: Sequence[Moments]) -> Floats:
    """Take one damped Gauss-Newton step to fit the means, which determine paths well where intercepts are fixed."""
    rams = structure.rams(structure.values(free))
    damping, pull = np.full(len(free), 10.0), np.zeros(len(free))
    damping[structure.parameter[Intercepts.free(structure).rows]] = 1e-6
    normal = np.diag(damping)
    for want, got, jacobian in zip(initial, structure.implied_moments(rams), structure.jacobians(rams), strict=True):
        by_cell = jacobian.directions.mean
        normal += gather([by_cell @ by_cell.T], [jacobian.parameter], len(free))
        pull += np.bincount(jacobian.parameter, by_cell @ (want.mean - got.mean), len(free))
    return free + np.linalg.lstsq(normal, pull)[0]


def regularized(structure: Structure, free: Floats) -> Floats:
    """Enlarge the variances and shrink the covariances of a start whose implied matrix is not positive definite."""
    factor = np.ones(len(free) + 1)
    for row in structure.table.rows:
        if row.op in ("~~", "~"):
            factor[row.free] = 2 if row.is_variance else 0.5
    return np.where(factor[:-1] > 1, np.maximum(np.abs(free), 0.05), free) * factor[:-1]


class _BlockStart:
    """Builds up a covariance matrix of all the block's variables, and reads each row's start off it."""

    def __init__(self, structure: Structure, part: Part, sample: Floats) -> None:
        self._exploratory = [[part.block.variables.index(name) for name in its] for its in part.block.exploratory]
        self._is_between = part.block.level == "between"
        self._names, self._observed = part.block.variables, len(sample)
        self._cells, self._target, self._source = part.cells, part.cells.row, part.cells.column
        self._is_fixed = structure.parameter[part.rows] < 0
        rows, sums = structure.table.rows[part.rows], part.block.composites if part.block.parts else {}
        self._is_loading = np.array([row.op == "=~" and row.lhs not in sums for row in rows])
        self._weights = {name: np.flatnonzero([row.lhs == name and bool(row.moved) for row in rows]) for name in sums}
        self._is_of_parts = np.array([part.block.is_about_part(row) for row in rows])
        self._is_variance = part.cells.is_variance
        self._values = structure.fixed[part.rows].copy()
        self._covariance = np.eye(len(self._names))
        self._covariance[: len(sample), : len(sample)] = sample
        self._explained, self._fixed_variance = np.zeros((2, len(self._names)))
        self._fixed_variance[self._target[self._is_variance]] = self._values[self._is_variance]

    def values(self, attempt: int) -> Floats:
        names, is_loading = self._names, self._is_loading & (~self._is_fixed | (self._values != 0))
        measures = {
            names[factor]: (is_loading & (self._source == factor)).nonzero()[0]
            for factor in range(self._observed, len(names))
        }
        indicators = {name: [names[i] for i in self._target[its].tolist()] for name, its in measures.items()}
        of_parts = self._values.copy()
        for place, (name, weights) in enumerate(self._weights.items()):
            self._compose(names.index(name), weights, of_parts, is_mirrored=bool(attempt >> place % 2 & 1))
        for name in lower_order_first(indicators):
            if len(measures[name]):
                self._measure(names.index(name), measures[name], attempt)
        for factors in self._exploratory:
            self._explore(factors)
        is_regression = self._cells.is_path & ~self._is_loading & ~self._is_fixed & ~self._is_of_parts
        if attempt == 2:
            self._values[is_regression] = 0.05
        elif is_regression.any():
            self._regress(is_regression)
        self._covary()
        if attempt == 2 and self._is_between:
            self._values[self._is_variance & (self._target >= self._observed)] *= -0.3
        return np.where(self._is_of_parts, of_parts, self._values)

    def _measure(self, factor: int, rows: Ints, attempt: int) -> None:
        indicators = self._target[rows]
        among = self._covariance[indicators[:, None], indicators]
        loadings = _loadings(among, self._fixed_variance[indicators])
        if self._is_between and attempt in (1, 2):
            loadings = 0.5 * np.sqrt(among.diagonal())
        sd = _factor_sd(loadings, self._values[rows], self._fixed_variance[factor], among.diagonal(), attempt)
        _add_factor(self._covariance, factor, indicators, loadings, sd)
        shared = np.bincount(self._target[self._is_loading])[indicators]
        self._values[rows] = loadings / sd / shared
        self._explained[indicators] = np.maximum(self._explained[indicators], loadings**2)

    def _compose(self, composite: int, weights: Ints, values: Floats, is_mirrored: bool) -> None:
        """Start from the parts' first canonical variate with the rest. The optimizer cannot reverse a fixed weight."""
        covariance, is_pivot = self._covariance, self._source[weights] == composite
        parts = np.where(is_pivot, self._target[weights], self._source[weights])
        others = np.setdiff1d(np.arange(self._observed), parts)
        direction = np.ones(len(parts))
        if len(others):
            across = covariance[np.ix_(parts, others)]
            explained = across @ np.linalg.lstsq(covariance[np.ix_(others, others)], across.T)[0]
            sizes, vectors = np.linalg.eig(np.linalg.lstsq(covariance[np.ix_(parts, parts)], explained)[0])
            direction = vectors[:, np.argmax(sizes.real)].real
        lead = direction[is_pivot][0]
        lead = np.copysign(0.1, -lead) if is_mirrored else np.copysign(max(abs(lead), 0.02), lead)
        values[weights] = np.where(self._is_fixed[weights], values[weights], -direction / lead)
        sums = np.where(is_pivot, 1, -values[weights]) / values[weights][is_pivot]
        covariance[composite] = covariance[:, composite] = sums @ covariance[parts]
        covariance[composite, composite] = sums @ covariance[parts, composite]
        slopes = covariance[composite] / covariance[composite, composite]
        residual, target, source = covariance - np.outer(slopes, covariance[composite]), self._target, self._source
        rows = np.isin(target, parts[~is_pivot])
        values[rows] = np.where(self._cells.is_path, slopes[target], residual[target, source])[rows]
        values[rows & self._cells.is_intercept] = 0

    def _explore(self, factors: list[int]) -> None:
        """Start the uncorrelated factors of an efa() block from principal axes, turned to echelon form."""
        rows = np.flatnonzero(self._is_loading & np.isin(self._source, factors))
        indicators = self._target[rows[self._source[rows] == factors[0]]]
        among = self._covariance[np.ix_(indicators, indicators)]
        unique = 0.8 / np.linalg.inv(made_definite(among, 0.01)).diagonal()
        eigenvalues, eigenvectors = np.linalg.eigh(among / np.sqrt(np.outer(unique, unique)))
        axes = (eigenvectors * np.sqrt(np.maximum(eigenvalues - 1, 0.05)))[:, -len(factors) :]
        echelon = np.linalg.qr(axes.T * np.sqrt(unique))[1].T
        echelon *= np.where(echelon.sum(axis=0) < 0, -1, 1)
        with_others = np.linalg.lstsq(echelon, self._covariance[indicators])[0]
        with_others[:, indicators], with_others[:, factors] = echelon.T, np.eye(len(factors))
        self._covariance[factors], self._covariance[:, factors] = with_others, with_others.T
        self._values[rows] = self._covariance[self._target[rows], self._source[rows]]
        self._explained[indicators] = (echelon**2).sum(axis=1)

    def _regress(self, is_regression: Bools) -> None:
        has_latent = len(self._names) > self._observed
        covariance = made_definite(self._covariance, 0.03) if has_latent else self._covariance
        for outcome in np.unique(self._target[is_regression]):
            rows = np.flatnonzero(is_regression & (self._target == outcome))
            sources = self._source[rows]
            self._values[rows] = np.linalg.solve(covariance[np.ix_(sources, sources)], covariance[sources, outcome])
            self._explained[outcome] += self._values[rows] @ covariance[sources, outcome]

    def _covary(self) -> None:
        """Residuals start uncorrelated. Variables that nothing predicts start near their covariances."""
        target, source, variance = self._target, self._source, self._covariance.diagonal()
        is_first = np.bincount(target[self._cells.is_path], minlength=len(variance)) == 0
        are_first = self._cells.is_covariance & is_first[target] & is_first[source]
        shrink = np.where(np.maximum(target, source) < self._observed, 1, 0.9)
        self._values[are_first] = (shrink * self._covariance[target, source])[are_first]
        residual = np.maximum(variance - self._explained, 0.05 * variance)
        self._values[self._is_variance] = residual[target[self._is_variance]]


def _loadings(covariance: Floats, fixed_variance: Floats) -> Floats:
    """Estimate loadings on a factor of unit variance by principal-axis factoring. The first is positive."""
    sd = np.sqrt(covariance.diagonal())
    if len(sd) == 1:
        return np.sqrt(np.maximum(sd**2 - fixed_variance, 0.1 * sd**2))
    reduced = covariance / (sd[:, None] * sd)
    loadings = np.sqrt(np.abs(reduced - np.eye(len(sd))).max(axis=1))
    for _ in range(3):
        np.fill_diagonal(reduced, np.clip(loadings**2, 0.01, 0.95))
        eigenvalues, eigenvectors = np.linalg.eigh(reduced)
        loadings = eigenvectors[:, -1] * np.sqrt(eigenvalues[-1])
    return np.clip(loadings, -0.97, 0.97) * sd * (-1 if loadings[0] < 0 else 1)


def _factor_sd(loadings: Floats, fixed: Floats, fixed_variance: float, variances: Floats, attempt: int) -> float:
    """Return the factor's standard deviation, with a minus sign if its fixed loadings reverse the factor."""
    if not fixed.any():
        return float(np.sqrt(fixed_variance)) if fixed_variance > 0 else 1.0
    sd = float(loadings @ fixed / (fixed @ fixed))
    weak = float(np.sqrt(variances) @ np.abs(fixed) / (fixed @ fixed))
    if attempt == 1 and abs(sd) < 0.4 * weak:
        sd = -sd
    return float(np.copysign(max(abs(sd), 0.03 * weak), sd))


def _add_factor(covariance: Floats, factor: int, indicators: Ints, loadings: Floats, sd: float) -> None:
    """Fill in a factor's covariances, from those of its indicators."""
    weights = loadings / covariance.diagonal()[indicators]
    with_others = weights @ covariance[indicators] / max(float(weights @ loadings), 0.01)
    with_others[indicators] = loadings
    limit = 0.95 * np.sqrt(covariance.diagonal())
    covariance[factor] = covariance[:, factor] = sd * np.clip(with_others, -limit, limit)
    covariance[factor, factor] = sd**2
