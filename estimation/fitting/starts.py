"""Starting values, from rough moments: a score for each factor, then a regression for each equation."""

from collections.abc import Sequence

import numpy as np

from estimation.arrays import Floats, Ints
from estimation.data.weights import Point
from estimation.linear import made_definite
from estimation.model.origin import Intercepts
from estimation.model.ram import COVARIANCE, PATH
from estimation.model.structure import Part, Structure, lower_order_first


def start_values(structure: Structure, rough: Sequence[Point], attempt: int = 0) -> Floats:
    """Later attempts mirror the factors with weak markers, then drop the regressions, then add seeded noise."""
    values = np.concatenate(
        [_block_start(structure, part, part.moments(rough[part.block.group])[1], attempt) for part in structure.parts]
    )
    if attempt > 2:
        values *= np.random.default_rng(attempt).uniform(0.3, 1.5, len(values))
    is_free, size = structure.parameter >= 0, structure.table.size
    # Equal rows in very different units are best served by a start that suits the most sensitive.
    parameter, factor = structure.parameter[is_free], structure.factor[is_free]
    free = np.bincount(parameter, values[is_free] * factor, size) / np.bincount(parameter, factor**2, size)
    for index, row in enumerate(structure.table.rows):
        if row.start is not None and row.free >= 0 and not attempt:
            free[row.free] = row.start / structure.unit[index] / structure.factor[index]
    return _with_intercepts(structure, free.astype(float), rough)


def tamed(structure: Structure, free: Floats) -> Floats:
    """Larger variances and smaller covariances, for a start whose implied matrix is not positive definite."""
    factor = np.ones(len(free) + 1)
    for row in structure.table.rows:
        if row.op in ("~~", "~"):
            factor[row.free] = 2 if row.is_variance else 0.5
    return np.where(factor[:-1] > 1, np.maximum(np.abs(free), 0.05), free) * factor[:-1]


def _with_intercepts(structure: Structure, free: Floats, rough: Sequence[Point]) -> Floats:
    if not structure.table.meanstructure:
        return free
    intercepts = Intercepts.free(structure)
    try:
        rams = structure.rams(structure.values(free))
    except np.linalg.LinAlgError:
        return free
    gap = np.concatenate([want.mean - got.mean for want, got in zip(rough, structure.points(rams), strict=True)])
    free[structure.parameter[intercepts.rows]] += intercepts.solve(rams, gap) / structure.factor[intercepts.rows]
    return free


def _block_start(structure: Structure, part: Part, sample: Floats, attempt: int) -> Floats:
    kind, target, source = part.cells
    rows = structure.table.rows[part.rows]
    is_fixed, values = structure.parameter[part.rows] < 0, structure.fixed[part.rows].copy()
    is_loading = np.array([row.op == "=~" for row in rows])
    is_variance = (kind == COVARIANCE) & (target == source)
    covariance = np.eye(len(part.scale))
    covariance[: len(sample), : len(sample)] = sample
    fixed_variance = np.zeros(len(covariance))
    fixed_variance[target[is_variance]] = values[is_variance]
    explained = np.zeros(len(covariance))

    names = part.block.variables
    measures = {
        names[index]: np.flatnonzero(is_loading & (source == index)) for index in range(len(sample), len(names))
    }
    for name in lower_order_first({name: [names[each] for each in target[its]] for name, its in measures.items()}):
        factor, its = names.index(name), measures[name]
        if len(its := its[~is_fixed[its] | (values[its] != 0)]):
            loadings = _loadings(covariance[np.ix_(target[its], target[its])], fixed_variance[target[its]])
            spread = _spread(loadings, values[its], fixed_variance[factor], covariance.diagonal()[target[its]], attempt)
            _add_factor(covariance, factor, target[its], loadings, spread)
            shared = np.bincount(target[is_loading], minlength=len(covariance))[target[its]]
            values[its] = np.where(is_fixed[its], values[its], loadings / spread / shared)
            explained[target[its]] = np.maximum(explained[target[its]], loadings**2)

    is_regression = (kind == PATH) & ~is_loading & ~is_fixed
    definite = covariance if len(names) == len(sample) or not is_regression.any() else made_definite(covariance, 0.03)
    for outcome in np.unique(target[is_regression]) if attempt != 2 else ():
        its = np.flatnonzero(is_regression & (target == outcome))
        values[its] = np.linalg.solve(definite[np.ix_(source[its], source[its])], definite[source[its], outcome])
        explained[outcome] += values[its] @ definite[source[its], outcome]
    if attempt == 2:
        values[is_regression] = 0.05

    is_first = np.bincount(target[kind == PATH], minlength=len(covariance)) == 0
    are_first = (kind == COVARIANCE) & is_first[target] & is_first[source]
    shrink = np.where((target == source) | (np.maximum(target, source) < len(sample)), 1, 0.9)
    values[are_first] = (shrink * covariance[target, source])[are_first]
    residual = np.maximum(covariance.diagonal() - explained, 0.05 * covariance.diagonal())
    values[is_variance] = residual[target[is_variance]]
    return values


def _loadings(covariance: Floats, fixed_variance: Floats) -> Floats:
    """On a factor of unit variance, by a few rounds of principal axes. The first is positive."""
    spread = np.sqrt(covariance.diagonal())
    if len(spread) == 1:
        return np.sqrt(np.maximum(spread**2 - fixed_variance, 0.1 * spread**2))
    reduced = covariance / np.outer(spread, spread)
    loadings = np.sqrt(np.abs(reduced - np.eye(len(spread))).max(axis=1))
    for _ in range(3):
        np.fill_diagonal(reduced, np.clip(loadings**2, 0.01, 0.95))
        roots, axes = np.linalg.eigh(reduced)
        loadings = axes[:, -1] * np.sqrt(roots[-1])
    return np.clip(loadings, -0.97, 0.97) * spread * (-1 if loadings[0] < 0 else 1)


def _spread(loadings: Floats, fixed: Floats, fixed_variance: float, variances: Floats, attempt: int) -> float:
    """The factor's standard deviation, negative if its fixed loadings point it the other way."""
    if not fixed.any():
        return float(np.sqrt(fixed_variance)) if fixed_variance > 0 else 1.0
    spread = float(loadings @ fixed / (fixed @ fixed))
    weak = float(np.sqrt(variances) @ np.abs(fixed) / (fixed @ fixed))
    if attempt == 1 and abs(spread) < 0.4 * weak:
        spread = -spread
    return float(np.copysign(max(abs(spread), 0.03 * weak), spread))


def _add_factor(covariance: Floats, factor: int, indicators: Ints, loadings: Floats, spread: float) -> None:
    """Fill in a factor's covariances, from those of its indicators."""
    weights = loadings / covariance.diagonal()[indicators]
    with_others = weights @ covariance[indicators] / max(float(weights @ loadings), 0.01)
    with_others[indicators] = loadings
    limit = 0.95 * np.sqrt(covariance.diagonal())
    covariance[factor] = covariance[:, factor] = spread * np.clip(with_others, -limit, limit)
    covariance[factor, factor] = spread**2
