"""Direct, indirect and total effects, specific paths, and Monte Carlo draws for their intervals."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.inference.covariance import ParameterCovariance
from fedsem_estimation.inference.estimates import Estimates, Quantities
from fedsem_estimation.linear import clipped, equilibrate
from fedsem_estimation.model.cells import PATH, Cells
from fedsem_estimation.model.formulas import define
from fedsem_estimation.model.path_graph import PathGraph
from fedsem_estimation.model.table import ParameterTable
from fedsem_estimation.options import Options
from fedsem_estimation.result import Effect, Estimate, Path
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.syntax.expressions import Dual

_KINDS: tuple[Literal["direct", "indirect", "total"], ...] = ("direct", "indirect", "total")


def drawn_quantities(table: ParameterTable, options: Options) -> int:
    """How many values one Monte Carlo draw has. Refuses a model with too many effects or paths."""
    wanted = _path_graphs(table, options)
    count = len(table.definitions) + len(_drawn_rows(table, wanted))
    for graph in wanted:
        count += (3 * len(graph.pairs[0]) if options.effects else 0) + (len(graph.chains) if options.paths else 0)
    return count


def _path_graphs(table: ParameterTable, options: Options) -> list[PathGraph]:
    return [PathGraph.of(table, block) for block in range(len(table.blocks)) if options.effects or options.paths]


def _drawn_rows(table: ParameterTable, wanted: list[PathGraph]) -> list[int]:
    rows = {table.labels[name] for name in table.closure(table.definitions) & table.labels.keys()}
    return sorted(rows.union(*(graph.edge[graph.edge >= 0].tolist() for graph in wanted)))


@dataclass(frozen=True)
class Derived:
    estimates: Estimates
    vcov: ParameterCovariance
    options: Options

    @cached_property
    def graphs(self) -> list[PathGraph]:
        return _path_graphs(self.estimates.iterate.structure.table, self.options)

    def definitions(self) -> list[Estimate]:
        table, draws = self.estimates.iterate.structure.table, None
        if not table.definitions:
            return []
        if self._draws:
            known = define(table, lambda row: Dual(self._drawn[row]), table.definitions)
            draws = np.array([known[name].value + np.zeros(self._draws) for name in table.definitions])
        return self.estimates.defined.report(self.vcov, self.options.confidence, draws)

    def effects(self, graph: PathGraph) -> list[Effect]:
        part = self.estimates.iterate.structure.parts[graph.block]
        (targets, sources), (heads, tails) = graph.pairs, (graph.edge >= 0).nonzero()
        edges, raw = graph.edge[heads, tails], self.estimates.rows
        scale = part.scale[graph.variables]
        inv_i_minus_a = self.estimates.iterate.rams[graph.block].inv_i_minus_a[np.ix_(graph.variables, graph.variables)]
        inv_i_minus_a = inv_i_minus_a * scale[:, None] / scale
        is_direct = (targets[:, None] == heads) & (sources[:, None] == tails)
        by_edge = inv_i_minus_a[targets[:, None], heads] * inv_i_minus_a[tails, sources[:, None]]

        def decompose(direct: Floats, total: Floats) -> Floats:
            indirect = ((total - direct).T * graph.is_mediated).T
            return np.stack([direct, indirect, direct + indirect], axis=1).reshape(3 * len(direct), *direct.shape[1:])

        value = decompose(is_direct @ raw.value[edges], inv_i_minus_a[targets, sources])
        jacobian = decompose(is_direct @ raw.jacobian[edges], by_edge @ raw.jacobian[edges])
        draws = None
        if self._draws and len(edges):
            drawn = np.array([self._drawn[row] for row in edges])
            draws = decompose(is_direct @ drawn, _total_effects(graph, drawn, scale))
        reported = iter(self._report(graph, targets.repeat(3), sources.repeat(3), value, jacobian, draws))
        names = [part.block.variables[index] for index in graph.variables]
        return [
            {**part.block.placed, "source": names[source], "target": names[target], "kind": kind, **next(reported)}
            for target, source in zip(targets, sources, strict=True)
            for kind in _KINDS
        ]

    def paths(self, graph: PathGraph) -> list[Path]:
        if not graph.chains:
            return []
        block, raw = self.estimates.iterate.structure.table.blocks[graph.block], self.estimates.rows
        steps = [np.array([graph.edge[target, source] for source, target in pairwise(each)]) for each in graph.chains]
        value = np.array([raw.value[rows].prod() for rows in steps])
        others = (np.where(np.eye(len(rows)), 1, raw.value[rows]).prod(axis=1) for rows in steps)
        jacobian = np.array([product @ raw.jacobian[rows] for product, rows in zip(others, steps, strict=True)])
        draws = None
        if self._draws:
            draws = np.array([np.prod([self._drawn[row] for row in rows], axis=0) for rows in steps])
        targets, sources = np.array([(chain[-1], chain[0]) for chain in graph.chains]).T
        reported = self._report(graph, targets, sources, value, jacobian, draws)
        return [
            {**block.placed, "path": [block.variables[index] for index in graph.variables[chain]], **estimate}
            for chain, estimate in zip(graph.chains, reported, strict=True)
        ]

    def _report(
        self, graph: PathGraph, targets: Ints, sources: Ints, value: Floats, jacobian: Floats, draws: Floats | None
    ) -> list[Estimate]:
        cells = Cells(np.full(len(targets), PATH), graph.variables[targets], graph.variables[sources])
        quantities: Quantities = self.estimates.standardize(graph.block, cells, value, jacobian)
        return quantities.report(self.vcov, self.options.confidence, draws)

    @property
    def _draws(self) -> int:
        return self.vcov.draws.values.shape[1] if self.vcov.draws else self.options.monte_carlo

    @cached_property
    def _drawn(self) -> dict[int, Floats]:
        """Draw each row's values from the estimates' normal distribution, once, so that equal quantities agree."""
        if self.vcov.draws:
            return dict(enumerate(self.vcov.draws.values))
        raw, rows = self.estimates.rows, _drawn_rows(self.estimates.iterate.structure.table, self.graphs)
        jacobian = raw.jacobian[rows]
        correlation, factor = equilibrate(self.vcov.among(jacobian))
        # The symmetric root is unique, so fits that agree give the same draws.
        root = clipped(correlation, 0.5, 1e-12)
        normal = np.random.default_rng(self.options.seed).standard_normal((len(rows), self.options.monte_carlo))
        return dict(zip(rows, raw.value[rows, None] + root / factor[:, None] @ normal, strict=True))


def _total_effects(graph: PathGraph, drawn: Floats, scale: Floats) -> Floats:
    """Return total effects, as pairs by draws. I − A is inverted in standardized units, to keep it well scaled."""
    (targets, sources), (heads, tails) = graph.pairs, (graph.edge >= 0).nonzero()
    order, totals = len(scale), np.empty((len(targets), drawn.shape[1]))
    for place in slices(drawn.shape[1], max(1, 2**20 // order**2)):
        matrices = np.tile(np.eye(order), (place.stop - place.start, 1, 1))
        matrices[:, heads, tails] = -drawn[:, place].T * scale[tails] / scale[heads]
        totals[:, place] = (np.linalg.inv(matrices)[:, targets, sources] * scale[targets] / scale[sources]).T
    return totals
