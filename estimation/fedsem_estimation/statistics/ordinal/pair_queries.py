"""The queries whose features are functions of two variables, and of any covariates.

On split rows such a function is the first variable's indicators times the function at each of its levels, which the
holder of the second can compute. Covariates would make it a function of more, so they need whole rows.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.factors import NOTHING, Factor, Term, is_own
from fedsem_estimation.statistics.ordinal.margins import Answers
from fedsem_estimation.statistics.ordinal.queries import LevelCounts, LevelProducts, MarginSums, OnMargins, RowValues
from fedsem_estimation.statistics.summary import UnivariateMoments
from fedsem_estimation.statistics.units import Units

_NODES = np.arange(-2.0, 3.0)
"""The features of two continuous variables are quartic in each, so their values at five nodes determine them."""
_BAND_VALUES = 2**17


class _OnPairs(OnMargins, frozen=True, kw_only=True, dict=True):
    first: Ints
    second: Ints
    """Pairs of two ordinal variables come first, then those whose first is ordinal, then the rest."""
    rho: Floats

    @property
    def degree(self) -> int:
        """Indicators are integers, so only the function is rounded."""
        return 1 + self._has_pearson

    @property
    def conditioning(self) -> float:
        """Lagrange polynomials magnify the rounding of a value that lies far out."""
        return 2**16 if self._has_pearson else 1

    def excess(self, spread: UnivariateMoments) -> float:
        """Scores grow as a correlation nears ±1 and as a level narrows, and with the square of a continuous value."""
        narrowest = np.diff(self.margins.edges)[self.margins.is_ordinal]
        usual = max((1 - self.rho**2).min(initial=1) ** -2, 1 / narrowest[narrowest > 0].min(initial=1))
        has_squares = self.degree == 1 and (len(self.margins.covariates) or not self.margins.is_ordinal.all())
        return float(usual * (spread.count.max() if has_squares else 1))

    def features(self, units: Units) -> Iterator[Floats]:
        for rows in self._chunks(units):
            answers, x = self._answers(rows.values)
            parts = [self._of_margins(rows)]
            for pairs in self._kinds:
                found = self._of_pairs(pairs, answers.take(self.first[pairs]), answers.take(self.second[pairs]), x)
                found = found if rows.observed.all() else found * self._have(rows, pairs)[..., None]
                parts.append(found.reshape(len(x), -1))
            yield np.hstack(parts)

    def terms(self, units: Units) -> Iterator[list[Term]]:
        """The basis adds up to 1, so its first member needs no product, and the others multiply steps from that."""
        variables, steps, each = self.margins.variables, self._depth - 1, self._features_of_pair
        second, is_second = variables[self.second].repeat(each), is_own(units, variables[self.second])
        own, (left, right) = [pairs[is_second[pairs]] for pairs in self._kinds], self._picks
        for rows in self._chunks(units):
            basis, (at_first, changes) = rows.columns(self._basis, variables), self._by_steps(rows, own)
            product = (
                Factor(basis if self._has_pearson else basis.astype(int), variables.repeat(steps), left),
                Factor(changes, second.repeat(steps), right),
            )
            alone = np.vstack([self._of_margins(rows).T, at_first.T]).T
            yield [product, (Factor.in_order(alone, np.append(self._margin_sources, second)),)]

    @property
    def _features_of_pair(self) -> int:
        return (self.width - len(self._margin_sources)) // max(len(self.rho), 1)

    @property
    def _picks(self) -> Ints:
        """For each feature, the members of its first variable's basis, and the steps that they multiply."""
        first, step = self.first.repeat(self._features_of_pair)[:, None], np.arange(self._depth - 1)
        members = np.where(self.margins.is_ordinal, self.margins.thresholds, len(_NODES) - 1)
        left = np.where(step < members[first], first * len(step) + step, NOTHING)
        picks = np.stack([left, np.arange(left.size).reshape(left.shape)])
        return np.pad(picks, ((0, 0), (len(self._margin_sources), 0), (0, 0)), constant_values=NOTHING)

    @property
    def _margin_sources(self) -> Ints:
        return np.zeros(0, int)

    def _of_margins(self, rows: RowValues) -> Floats:
        """Return this holder's own of any features that come first, and depend on the `_margin_sources` alone."""
        return np.zeros((len(rows.values), 0))

    def _of_pairs(self, pairs: Ints, first: Answers, second: Answers, x: Floats) -> Floats:
        """Return these pairs' features in the last axis."""
        raise NotImplementedError

    @cached_property
    def _kinds(self) -> list[Ints]:
        one, both = (int(self.margins.is_ordinal[side].sum()) for side in (self.first, self.second))
        return [pairs for pairs in np.split(np.arange(len(self.first)), [both, one]) if len(pairs)]

    @cached_property
    def _has_pearson(self) -> bool:
        return not self.margins.is_ordinal[self.first].all()

    @cached_property
    def _depth(self) -> int:
        return max(int(self.margins.thresholds.max()) + 1, len(_NODES) * self._has_pearson, 2)

    def _have(self, rows: RowValues, pairs: Ints) -> Bools:
        observed = rows.observed[:, self.margins.variables]
        return observed[:, self.first[pairs]] & observed[:, self.second[pairs]]

    def _basis(self, own: Ints, values: Floats) -> Floats:
        """Return all but the first of each ordinal variable's indicators, or continuous one's Lagrange polynomials."""
        answers = self._answers(values)[0].take(own)
        basis = (answers.level[..., None] == np.arange(self._depth)).astype(float)
        if self._has_pearson:
            powers, is_continuous = np.arange(len(_NODES)), ~self.margins.is_ordinal[own]
            lagrange = answers.value[:, is_continuous, None] ** powers @ np.linalg.inv(_NODES[:, None] ** powers)
            basis[:, is_continuous, : len(_NODES)] = lagrange
        return basis[..., 1:]

    def _by_steps(self, rows: RowValues, kinds: list[Ints]) -> tuple[Floats, Floats]:
        """Return shares of these pairs' features at the first level, and of their steps from there to the others."""
        count, shape, done = len(rows.values), (sum(map(len, kinds)), self._features_of_pair), 0
        at_first, steps = np.empty((*shape, count)), np.empty((*shape, self._depth - 1, count))
        for pairs in kinds:
            for band in slices(len(pairs), max(_BAND_VALUES // (count * shape[1] * self._depth), 1)):
                found = np.moveaxis(self._at_levels(rows, pairs[band]), 0, -1)
                place = slice(done, done := done + len(found))
                at_first[place] = found[:, :, 0]
                np.subtract(found[:, :, 1:], found[:, :, :1], out=steps[place])
        return at_first.reshape(-1, count).T, steps.reshape(-1, count).T

    def _at_levels(self, rows: RowValues, pairs: Ints) -> Floats:
        """Return a share of rows by pairs by features by the levels that the pair's first variable might have."""
        first, steps = self.first[pairs], np.arange(self._depth)[:, None, None]
        nodes = _NODES[steps.clip(max=len(_NODES) - 1)] * ~self.margins.is_ordinal[first]
        supposed = Answers(first, np.minimum(steps, self.margins.thresholds[first]), nodes)

        def features(values: Floats) -> Floats:
            answers, x = self._answers(values)
            return np.moveaxis(self._of_pairs(pairs, supposed, answers.take(self.second[pairs]), x), 0, -1)

        found = rows.share(features, self.margins.variables[self.second[pairs]])
        return found if rows.observed.all() else found * self._have(rows, pairs)[..., None, None]


class PairSums(_OnPairs, frozen=True, kw_only=True, tag="PairSums"):
    """For each pair, the sums of its correlation's score and curvature.

    With `of_products` they are those of that score times the pair's score in the correlation, in the first variable's
    parameters, and in the second's.
    """

    of_products: bool = False

    @property
    def width(self) -> int:
        return len(self.rho) * (1 + 2 * self.margins.parameters.shape[1] if self.of_products else 2)

    @property
    def shape(self) -> tuple[int, int]:
        return self.width, 0

    def _of_pairs(self, pairs: Ints, first: Answers, second: Answers, x: Floats) -> Floats:
        terms, by_parameter = self.margins.joint(first, second, self.rho[pairs]), self.margins.by_parameter
        if not self.of_products:
            return np.stack([terms.score, terms.curvature], axis=-1)
        scores = [terms.score[..., None], by_parameter(first, terms.first, x), by_parameter(second, terms.second, x)]
        return scores[0] * np.concatenate(scores, axis=-1)


class StageScores(_OnPairs, frozen=True, kw_only=True, tag="StageScores"):
    """The Gram of a row's scores in all the margins' parameters, and then in all the correlations."""

    @property
    def width(self) -> int:
        return int(self.margins.is_used.sum()) + len(self.rho)

    @property
    def shape(self) -> tuple[int, int]:
        return 0, self.width

    @property
    def _margin_sources(self) -> Ints:
        return self.margins.variables[self.margins.is_used.nonzero()[0]]

    def _of_margins(self, rows: RowValues) -> Floats:
        margins = self.margins

        def scores(own: Ints, values: Floats) -> Floats:
            answers, x = self._answers(values)
            answers = answers.take(own)
            return margins.by_parameter(answers, margins.own(answers), x)

        is_used = margins.is_used[is_own(rows.units, margins.variables)]
        return rows.columns(scores, margins.variables)[:, is_used.ravel()]

    def _of_pairs(self, pairs: Ints, first: Answers, second: Answers, x: Floats) -> Floats:
        if x.size or not self.margins.is_ordinal[second.variable[0]]:
            return self.margins.joint(first, second, self.rho[pairs]).score[..., None]
        order = self._tables.shape[1]
        cells = np.moveaxis((pairs * order + first.level) * order + second.level, -1, 0)  # Rows lie along memory.
        return np.moveaxis(self._tables.take(cells), 0, -1)[..., None]

    @cached_property
    def _tables(self) -> Floats:
        pairs = self._kinds[0]
        return self.margins.tables(self.first[pairs], self.second[pairs], self.rho[pairs]).score


StageQuery = LevelCounts | LevelProducts | MarginSums | PairSums | StageScores
