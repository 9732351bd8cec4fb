"""Modification indices: the score test, with expected information, of each parameter that is fixed or absent."""

from collections.abc import Callable, Iterator
from itertools import combinations, permutations, product
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from msgspec import structs

from fedsem_estimation.arrays import Bools, Floats
from fedsem_estimation.fitting.context import FitContext
from fedsem_estimation.fitting.problem import ModelIterate
from fedsem_estimation.inference.assessment import Assessment
from fedsem_estimation.inference.complete_information import Factored, complete_information, quadratic_forms
from fedsem_estimation.inference.covariance import ParameterCovariance
from fedsem_estimation.inference.estimates import Estimates
from fedsem_estimation.inference.numbers import numbers
from fedsem_estimation.model.cells import Cells
from fedsem_estimation.model.projection import LEAST_INFORMATION
from fedsem_estimation.model.structure import Jacobian, join
from fedsem_estimation.model.table import ParameterTable, Row
from fedsem_estimation.objectives.objective import ObjectiveValue
from fedsem_estimation.objectives.single_level import SingleLevelValue
from fedsem_estimation.result import ModificationIndex
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.queries import MomentDerivatives


class ScoreTerms(NamedTuple):
    """Some candidates' scores, their own information, and what they share with the free cells of their group."""

    score: Floats
    alone: Floats
    shared: Floats


Candidates = Callable[[ParameterTable, int], Iterator[Row]]


def modification_indices(
    model: Assessment,
    estimates: Estimates,
    context: FitContext,
    candidates: Candidates,
    terms: Callable[[list[Row]], ScoreTerms] | None = None,
) -> list[ModificationIndex]:
    """Return the indices, largest first, without parameters that would not be identified if they were freed."""
    fitted, estimator, inverse = model.fit.iterate, context.estimator, model.vcov.covariance
    if model.vcov.draws or (estimator.standard_errors, estimator.information) != ("standard", "expected"):
        inverse = ParameterCovariance.of(fitted, fitted.expected_information(), context.rows).covariance
    table = fitted.structure.table
    found: list[ModificationIndex] = []
    for index, block in enumerate(table.blocks):
        rows, own = list(candidates(table, index)), fitted.structure.group_parameters[block.group]
        cells, covariance, moments = block.cells(rows), inverse[np.ix_(own, own)], np.zeros((3, len(rows)))
        is_plain = np.zeros(len(rows), bool) if terms else _is_plain(estimates, context, index, cells)
        if is_plain.any():
            moments[:, is_plain] = _of_complete(fitted, estimates, index, cells.take(is_plain.nonzero()[0]), covariance)
        others = np.flatnonzero(~is_plain)
        for place in slices(len(others), max(len(own), 100)):
            some = [rows[each] for each in others[place]]
            score, alone, shared = terms(some) if terms else _score_terms(some, estimates, context)
            moments[:, others[place]] = score, alone, quadratic_forms(shared, covariance)
        found += _test(rows, cells, moments, estimates, context) if rows else ()
    return sorted(found, key=itemgetter("mi"), reverse=True)


def _is_plain(estimates: Estimates, context: FitContext, block: int, cells: Cells) -> Bools:
    """Say which cells `complete_information` can take: those that move no fixed x, where the rows are complete."""
    iterate = estimates.iterate
    part = iterate.structure.parts[block]
    evaluation = iterate.evaluations[part.block.group]
    if not isinstance(evaluation, SingleLevelValue) or evaluation.missing.runs:
        return np.zeros(len(cells.row), bool)
    x = np.flatnonzero(context.is_fixed_x(block)[part.place])
    return np.all(iterate.rams[block].inv_i_minus_a[x][:, cells.row] == 0, axis=0)


def _of_complete(
    fitted: ModelIterate, estimates: Estimates, block: int, cells: Cells, covariance: Floats
) -> tuple[Floats, Floats, Floats]:
    structure, evaluation = fitted.structure, fitted.evaluations[block]
    assert isinstance(evaluation, SingleLevelValue)
    part = structure.parts[block]
    own = Factored.of(part, fitted.rams[block], part.free_cells, np.zeros(len(part.free_rows)), structure.width)
    new = Factored.of(part, estimates.iterate.rams[block], cells, _carried(estimates, block, cells), structure.width)
    own = own._replace(size=own.size * structure.factor[part.free_rows])
    return complete_information(evaluation, own, covariance, new)


def _score_terms(rows: list[Row], estimates: Estimates, context: FitContext) -> ScoreTerms:
    iterate, block = estimates.iterate, rows[0].block
    part = iterate.structure.parts[block]
    evaluation, own = iterate.evaluations[part.block.group], iterate.jacobians[part.block.group]
    cells = part.block.cells(rows)
    new = iterate.structure.directions(block, iterate.rams[block], cells, np.ones(len(rows)))
    new = structs.replace(new, mean=new.mean + new.left * _carried(estimates, block, cells)[:, None])
    shared, alone = _information(evaluation, own.directions, new, context.is_fixed_x(block))
    return ScoreTerms(Jacobian(new, cells.row).along(evaluation.gradient), alone, shared)


def _test(
    rows: list[Row], cells: Cells, terms: Floats, estimates: Estimates, context: FitContext
) -> Iterator[ModificationIndex]:
    """`terms` has the scores, their information, and how much of that the free parameters account for."""
    (score, alone, explained), structure, block = terms, estimates.iterate.structure, rows[0].block
    table, its, remaining = structure.table, structure.table.blocks[block], alone - explained
    # Under least squares, lavaan takes the score over N − G rows and the information over N.
    step = score / remaining * (1 - context.is_unbiased * table.groups / context.rows)
    change = step * cells.units(structure.parts[block].scale)
    kept = np.flatnonzero(remaining > 1e-9 * np.maximum(alone, LEAST_INFORMATION * context.rows))
    columns = (numbers(each[kept]) for each in (score * step, change, change / estimates.std_units(block, cells)))
    for index, mi, epc, std_epc in zip(kept.tolist(), *columns, strict=True):
        row = rows[index]
        yield {
            "lhs": row.lhs, "op": its.operator(row), "rhs": row.rhs, "group": its.label, "level": its.level,
            "mi": mi, "epc": epc, "std_epc": std_epc,
        }  # fmt: skip


def _information(
    evaluation: ObjectiveValue, own: MomentDerivatives, new: MomentDerivatives, is_x: Bools
) -> tuple[Floats, Floats]:
    """Return the information between each new direction and the model's own, and that of each new one alone.

    As in lavaan, a path into a fixed x gets no information from the moments of the x themselves.
    """
    touches = np.flatnonzero(new.left[:, is_x].any(axis=1))
    left, right, mean = (vectors[touches] * is_x for vectors in (new.left, new.right, new.mean))
    among_x = MomentDerivatives(left, right, mean, None if new.within is None else new.within[touches])
    information = evaluation.expected_information(join([own, new, among_x]))
    start, stop = len(own.left), len(own.left) + len(new.left)
    information[start + touches] -= information[stop:]
    information[:, start + touches] -= information[:, stop:]
    return information[start:stop, :start], information.diagonal()[start:stop]


def _carried(estimates: Estimates, block: int, cells: Cells) -> Floats:
    """A new path would carry its source's raw mean, which matters where no intercept can absorb it."""
    centring = estimates.centring
    if not centring.added.any():
        return np.zeros(len(cells.row))
    return centring.moved(block)[cells.column] * (cells.is_path & ~centring.is_absorbed(block)[cells.row])


def fixed_or_absent(table: ParameterTable, index: int) -> Iterator[Row]:
    block, rows = table.blocks[index], [row for row in table.rows if row.block == index]
    yield from (row for row in rows if row.value is not None or (row.derived and row.op == "~*~"))
    indicators = dict.fromkeys(row.rhs for row in rows if row.op == "=~" and row.rhs not in block.latent)
    structural = dict.fromkeys(name for row in rows if row.op == "~" for name in (row.lhs, row.rhs))
    modelled = [name for name in block.observed if name not in block.fixed_x]
    paths = {row.cell for row in rows if row.op in ("=~", "~")}
    covariances = {pair for row in rows if row.op == "~~" for pair in permutations(row.cell)}
    for factor, indicator in product(block.latent, indicators):
        if (indicator, factor) not in paths:
            paths.add((indicator, factor))
            yield Row(factor, "=~", indicator, index)
    for one, other in (*combinations(modelled, 2), *combinations(block.latent, 2)):
        if (one, other) not in covariances:
            yield Row(one, "~~", other, index)
    yield from (Row(pair[0], "~", pair[1], index) for pair in permutations(structural, 2) if pair not in paths)
