"""With little variance between clusters, the likelihood often has several maxima, and ridges that lead to none."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedsem_estimation.arrays import Bools, Floats
from fedsem_estimation.fitting.optimizer import Solution
from fedsem_estimation.fitting.problem import ModelIterate
from fedsem_estimation.fitting.starts import start_values
from fedsem_estimation.linear import equilibrate
from fedsem_estimation.model.ram import Ram
from fedsem_estimation.model.structure import Part
from fedsem_estimation.statistics.precision import Moments

_SCATTERED = 16
_WEAK = 3
"""A factor is weak if its variance is within this many standard errors of 0."""


def rival_starts(fit: Solution[ModelIterate], initial: Sequence[Moments]) -> Iterator[Floats]:
    """Only a two-level fit that has run off, or a factor model with a negative variance between clusters, has any."""
    iterate, has_run_off = fit.iterate, fit.status == "max-iterations"
    blocks = zip(iterate.structure.parts, iterate.rams, strict=True)
    between = [(part, ram) for part, ram in blocks if part.block.level == "between"]
    with_factors = [(part, ram) for part, ram in between if part.block.latent]
    is_improper = fit.converged and any(ram.residual.diagonal().min() < -1e-6 for _, ram in with_factors)
    if with_factors and (is_improper or has_run_off):
        yield from _other_factors(iterate, [part for part, _ in with_factors], initial)
    if has_run_off and (with_paths := [(part, ram) for part, ram in between if part.free_cells.is_path.any()]):
        yield from _beyond_infinity(iterate, *max(with_paths, key=lambda each: _steepness(*each).max()))


def _other_factors(iterate: ModelIterate, parts: Sequence[Part], initial: Sequence[Moments]) -> Iterator[Floats]:
    """Yield equal loadings with factor variances of either sign, then the estimates with those signs changed.

    A weak factor could be almost anything, so it also gets seeded random paths and variances.
    """
    structure, position = iterate.structure, iterate.position
    is_variance, is_path = np.zeros((2, len(position)), bool)
    for part in parts:
        cells, parameter = part.free_cells, structure.parameter[part.free_rows]
        is_variance[parameter[cells.is_variance & (cells.row >= len(part.place))]] = True
        is_path[parameter[cells.is_path]] = True
    equal = start_values(structure, initial, 1)
    yield from (equal, start_values(structure, initial, 2), np.where(is_variance, -0.5 * position, position))
    information, unit = equilibrate(iterate.expected_information())
    squared_errors = unit**2 * np.linalg.inv(information + 1e-10 * np.eye(len(unit))).diagonal()
    if (position**2 < _WEAK**2 * squared_errors)[is_variance].any():
        for draw in np.random.default_rng(0).normal(size=(_SCATTERED, len(equal))):
            yield np.where(is_variance | is_path, draw * equal, equal)


def _beyond_infinity(iterate: ModelIterate, part: Part, ram: Ram) -> Iterator[Floats]:
    """As a variance passes through 0, paths from its variable run off to infinity and come back with the other sign.

    The optimizer cannot follow them. These starts are on the other side, for the variable with the steepest path.
    """
    cells, steepest = part.free_cells, _steepness(part, ram).argmax()
    source = cells.column[steepest]
    touches = ~cells.is_variance & ((cells.row == source) | (cells.column == source))
    leaves = cells.is_path & (cells.column == source)
    variances = ram.covariance.diagonal()
    negated = np.where(np.arange(len(variances)) == source, -variances, variances)
    yield _reversed(iterate, part, touches, variances)
    yield _reversed(iterate, part, leaves, negated)
    if leaves.sum() > 1:
        yield _reversed(iterate, part, np.arange(len(leaves)) == steepest, negated)


def _steepness(part: Part, ram: Ram) -> Floats:
    cells = part.free_cells
    return np.where(cells.is_path, np.abs(ram.paths[cells.row, cells.column]), -1)


def _reversed(iterate: ModelIterate, part: Part, chosen: Bools, variances: Floats) -> Floats:
    """Change the signs of the chosen free cells, and set the residual variances so as to imply `variances`."""
    structure, position = iterate.structure, iterate.position
    cells, parameter, start = part.free_cells, structure.parameter[part.free_rows], position.copy()
    start[parameter[chosen]] = -position[parameter[chosen]]
    try:
        ram = Ram.of(part.cells, structure.values(start)[part.rows], len(variances))
    except np.linalg.LinAlgError:
        return position
    own = cells.row[cells.is_variance]
    change = np.linalg.lstsq(ram.inv_i_minus_a[np.ix_(own, own)] ** 2, (variances - ram.covariance.diagonal())[own])[0]
    start[parameter[cells.is_variance]] += change / structure.factor[part.free_rows[cells.is_variance]]
    return start
