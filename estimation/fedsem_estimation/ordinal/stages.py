"""Muthén's (1984) three stages for one group: the margins, the correlations, and the covariance of both."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from msgspec import structs
from scipy import special

from fedsem_base.errors import DataError
from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.inference.withheld import Withheld
from fedsem_estimation.linear import equilibrate, is_positive_definite
from fedsem_estimation.ordinal import correlations
from fedsem_estimation.ordinal.covariance import Sensitivity, in_raw_units
from fedsem_estimation.ordinal.sample import Layout, SampleVector, WithheldVector
from fedsem_estimation.ordinal.tables import Tables
from fedsem_estimation.statistics.ordinal.margins import Margins
from fedsem_estimation.statistics.ordinal.pair_queries import PairSums, StageScores
from fedsem_estimation.statistics.ordinal.queries import LevelProducts, MarginSums
from fedsem_estimation.statistics.queries import Answer
from fedsem_estimation.statistics.source import Query
from fedsem_estimation.statistics.summary import SampleSummary
from fedsem_estimation.statistics.tasks import Task, both, done

MAX_REGRESSION_STEPS = 15


class Stages:
    def __init__(
        self,
        summary: SampleSummary,
        index: int,
        names: Sequence[str],
        layout: Layout,
        levels: Mapping[str, Sequence[float]],
    ) -> None:
        """`names` are the source's variables, and `levels` the values of the layout's ordinal ones."""
        self._summary, self._index, self._layout, self._levels = summary, index, layout, levels
        self._group = summary.groups[index]
        self._where = "" if self._group.label is None else f" in group {self._group.label}"
        self._y, self._x = (np.array([*map(names.index, some)], int) for some in (layout.variables, layout.covariates))
        one, other = np.triu_indices(len(self._y), 1)
        is_swapped = ~layout.is_ordinal[one] & layout.is_ordinal[other]
        self._order = np.argsort(-(layout.is_ordinal[one] + 1 * layout.is_ordinal[other]), kind="stable")
        self._first, self._second = (np.where(is_swapped, *ends)[self._order] for ends in ((other, one), (one, other)))
        self._tabled = 0 if len(self._x) else int(layout.is_ordinal[self._second].sum())
        """So many pairs, which come first, need only their two-way tables."""

    def run(self, withholds: bool = False) -> Task[SampleVector]:
        """With `withholds`, only the diagonal of the statistics' covariance is worked out."""
        margins, group = self._unfitted(), self._group
        self._require_together()
        (answer,) = yield [LevelProducts(group=self._index, margins=margins)]
        gram = Answer(answer.products[-1, :-1], answer.products[:-1, :-1])
        tables = Tables(margins, gram, group.spread.count[np.append(self._y, self._x)])
        margins = self._marginal(margins, tables)
        tables.require_full_rank(self._layout, group.rows, self._where)
        if len(self._x):
            margins = yield from self._regressed(margins)
        ordinal = int(margins.is_ordinal[self._second].sum())
        counts = tables.of(self._first[:ordinal], self._second[:ordinal])
        self._refuse_perfect(correlations.is_one_to_one(counts))
        is_filled, added = correlations.is_monotone(counts), np.zeros_like(counts)
        for pair in np.flatnonzero(is_filled):
            added[pair] = correlations.filled(counts[pair]) - counts[pair]
        start = tables.correlations[self._first, self._second]
        rho = yield from self._correlations(margins, start, added if len(self._x) else counts + added)
        self._refuse_perfect(np.abs(rho) >= correlations.LARGEST)
        scores = StageScores(group=self._index, margins=margins, first=self._first, second=self._second, rho=rho)
        sensitivity, products = yield from both(
            self._sensitivity(margins, rho, tables, counts[: self._tabled]), done(None) if withholds else _ask(scores)
        )
        centre, scale = self._summary.centre, self._summary.scale
        values, influence = in_raw_units(sensitivity, centre, scale, np.argsort(self._order))
        # The variance of an evenly split dummy varies only to second order, which keeps its weight finite.
        is_variance = np.array([op == "~~" and lhs == rhs for lhs, op, rhs in self._layout.names])
        least = 2 * is_variance * (values / group.rows) ** 2
        x_covariance = tables.x_covariance * np.outer(scale[self._x], scale[self._x]) * group.rows / (group.rows - 1)
        x_mean = (centre + scale * group.spread.mean)[self._x]
        head, tail = (self._layout, group.rows, values), (x_mean, x_covariance, tuple(self._named(is_filled)))
        if products is None:
            by_scores, unit = influence(np.eye(scores.width)), np.eye(len(values))
            if margins.is_ordinal.all() and not len(self._x) and group.mean_weight is None:
                variances = np.vecdot(influence(sensitivity.nearby_products(gram.products, counts)), by_scores)
            else:
                withheld = Withheld([scores], [by_scores])
                variances = yield from withheld.settle(lambda: withheld.variances(unit))
            raised = (least - variances).clip(0)
            gamma = np.where(unit, group.rows * (variances + raised), np.nan)
            return WithheldVector(*head, gamma, *tail, scores=scores, by_scores=by_scores, raised=raised)
        covariance = influence.covariance(products)
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), least))
        covariance *= group.rows
        return SampleVector(*head, covariance, *tail)

    def _unfitted(self) -> Margins:
        layout, summary = self._layout, self._summary
        cuts = np.full((len(self._y), max(2, *layout.thresholds)), np.inf)
        for line, place, name in compress(zip(cuts, self._y, layout.variables, strict=True), layout.is_ordinal):
            values = (np.array(self._levels[name]) - summary.centre[place]) / summary.scale[place]
            line[: len(values) - 1] = (values[1:] + values[:-1]) / 2
        parameters = np.zeros((len(cuts), cuts.shape[1] + len(self._x)))
        parameters[:, :2] = np.column_stack([-self._group.spread.mean, self._group.spread.variance])[self._y]
        return Margins(self._y, self._x, cuts, parameters)

    def _marginal(self, margins: Margins, tables: Tables) -> Margins:
        """Without covariates, the thresholds are the normal quantiles of the cumulative shares."""
        parameters = margins.parameters.copy()
        for place in np.flatnonzero(margins.is_ordinal):
            name, counts = self._layout.variables[place], tables.counts[place, : margins.thresholds[place] + 1]
            for index in np.flatnonzero(counts <= 0).tolist():
                level, beside = (self._levels[name][each] for each in (index, abs(index - 1)))
                merged = f"ifelse({name} == {level:g}, {beside:g}, {name})"
                merge = f"Merge that level with the next in every group, as in define={{'{name}_': '{merged}'}}."
                message = f"Nobody{self._where} has {name} = {level:g}, so its thresholds there are not determined."
                raise DataError("empty-level", f"{message} {merge}", name)
            parameters[place] = 0
            parameters[place, : len(counts) - 1] = special.ndtri(counts.cumsum()[:-1] / counts.sum())
        return structs.replace(margins, parameters=parameters)

    def _regressed(self, margins: Margins) -> Task[Margins]:
        """Fit every variable's probit or linear regression by Newton's method, in the same rounds."""
        active = np.arange(len(self._y))
        for _ in range(MAX_REGRESSION_STEPS):
            (answer,) = yield [MarginSums(group=self._index, margins=margins, chosen=active, of_information=True)]
            scores, information = Sensitivity.unpack(margins, active, answer.sums)
            parameters, sizes = margins.parameters.copy(), np.zeros(len(active))
            for index, place in enumerate(active.tolist()):
                if not is_positive_definite(equilibrate(information[index], 1e-3)[0], 1e-9):
                    raise self._separated(place)
                step = np.linalg.solve(information[index], scores[index])
                sizes[index] = np.abs(step).max()
                parameters[place] += _feasible(margins, place, step)
            margins, active = structs.replace(margins, parameters=parameters), active[sizes > 1e-6]
            if not len(active):
                return margins
        raise self._separated(active[0])

    def _correlations(self, margins: Margins, start: Floats, cells: Floats) -> Task[Floats]:
        """`cells` are the first pairs' tables. With covariates they are only what is added, at their means."""
        shift = margins.parameters[:, margins.slots :] @ self._group.spread.mean[self._x]
        at_means = structs.replace(margins, parameters=margins.parameters - shift[:, None])

        def sums(pairs: Ints, rho: Floats) -> Task[Floats]:
            found, is_asked, has_cells = np.zeros((len(pairs), 2)), pairs >= self._tabled, pairs < len(cells)
            if is_asked.any():
                (answer,) = yield [self._pair_sums(margins, pairs[is_asked], rho[is_asked])]
                found[is_asked] = answer.sums.reshape(-1, 2)
            terms = at_means.tables(self._first[pairs[has_cells]], self._second[pairs[has_cells]], rho[has_cells])
            found[has_cells] += np.column_stack(
                [(each * cells[pairs[has_cells]]).sum(axis=(1, 2)) for each in terms[:2]]
            )
            return found

        return correlations.solve(start, sums)

    def _sensitivity(self, margins: Margins, rho: Floats, tables: Tables, counts: Floats) -> Task[Sensitivity]:
        first, second, pairs = self._first, self._second, np.arange(self._tabled, len(rho))
        untabled = np.flatnonzero(~margins.is_ordinal | bool(len(self._x)))
        queries: dict[str, Query] = {}
        if len(untabled):
            queries["margins"] = MarginSums(group=self._index, margins=margins, chosen=untabled, of_information=False)
        if len(pairs):
            queries["pairs"] = self._pair_sums(margins, pairs, rho[pairs], of_products=True)
        answers = dict(zip(queries, (yield list(queries.values())) if queries else (), strict=True))
        found = Sensitivity.of_tables(margins, first, second, rho, tables.counts, counts)
        if len(untabled):
            found.own[untabled] = Sensitivity.unpack(margins, untabled, answers["margins"].sums)[1]
        if len(pairs):
            found.joint[pairs] = answers["pairs"].sums.reshape(len(pairs), -1)
        for place in untabled.tolist():
            if not is_positive_definite(equilibrate(found.own[place], 1e-6)[0], 1e-7):
                if margins.is_ordinal[place] or len(self._x):
                    raise self._separated(place)
                # A dummy's two scores are proportional, so their products cannot stand in for its information.
                rows, variance = self._group.spread.count[self._y[place]], margins.parameters[place, 1]
                found.own[place, :2, :2] = np.diag([rows / variance, rows / (2 * variance**2)])
        return found

    def _pair_sums(self, margins: Margins, pairs: Ints, rho: Floats, of_products: bool = False) -> PairSums:
        first, second = self._first[pairs], self._second[pairs]
        return PairSums(
            group=self._index, margins=margins, first=first, second=second, rho=rho, of_products=of_products
        )

    def _named(self, flags: Bools) -> list[tuple[str, str]]:
        names = self._layout.variables
        return [(names[self._first[pair]], names[self._second[pair]]) for pair in np.flatnonzero(flags)]

    def _require_together(self) -> None:
        observed = self._group.strata.observed[:, self._y].astype(float)
        together = observed.T @ (observed * self._group.strata.count[:, None])
        for one, other in self._named(together[self._first, self._second] < 3):
            message = f"Fewer than 3 rows{self._where} have both {one} and {other}, so they have no correlation."
            raise DataError("never-observed-together", f"{message} Leave one of them out.", one)

    def _refuse_perfect(self, is_perfect: Bools) -> None:
        for one, other in self._named(is_perfect):
            message = (
                f"The correlation of {one} and {other}{self._where} is 1 or −1: each determines the other's order."
            )
            raise DataError("perfect-correlation", f"{message} Leave one out, or combine them.", one)

    def _separated(self, place: int) -> DataError:
        name, covariates = self._layout.variables[place], ", ".join(self._layout.covariates)
        message = f"The regression of {name} on {covariates}{self._where} has no solution: they predict some of its"
        return DataError("separation", f"{message} values perfectly. Merge rare levels, or drop a covariate.", name)


def _ask(scores: StageScores) -> Task[Floats]:
    return (yield [scores])[0].products


def _feasible(margins: Margins, place: int, step: Floats) -> Floats:
    """Shorten a step so that the thresholds stay in order."""
    if not margins.is_ordinal[place]:
        return step
    count = margins.thresholds[place]
    shrinking = -np.diff(step[:count]) / np.diff(margins.parameters[place, :count])
    return step / max(1.0, 2 * shrinking.max(initial=0))
