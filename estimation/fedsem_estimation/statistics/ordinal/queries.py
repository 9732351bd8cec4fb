"""What the queries of the three stages share, and those whose features are each a function of one variable."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.limits import MAX_LEVELS
from fedsem_estimation.statistics.factors import ANY, Factor, Term, is_own, share_of_one
from fedsem_estimation.statistics.higher_query import CHUNK_ROWS, FeatureQuery
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.ordinal.margins import Answers, Margins
from fedsem_estimation.statistics.units import Units

_CHUNK_VALUES = 2**19
_SAME = 1e-7


class RowValues(NamedTuple):
    values: Floats
    """These cover all the variables, with 0 for a cell that is missing or that another holder supplies."""
    observed: Bools
    constant: Floats
    units: Units

    def share(self, function: Callable[[Floats], Floats], sources: Ints) -> Floats:
        """Return this holder's share of some functions of its own, with 0 in the rows that lack their variable.

        `function` gives rows by `sources` by any further axes, and each entry depends on its source alone.
        """
        found, lacking = function(self.values), share_of_one(self.units, self.constant, sources) - 1
        further = (..., *[None] * (found.ndim - 2))
        if lacking.any():
            found = found + lacking[further] * function(np.zeros_like(self.values[:1]))
        return found if self.observed.all() else found * self.observed[:, sources][further]

    def columns(self, function: Callable[[Ints, Floats], Floats], sources: Ints) -> Floats:
        """Return this holder's own columns of such functions. `function` is first told which sources are its own."""
        own = np.flatnonzero(is_own(self.units, sources))
        return self.share(partial(function, own), sources[own]).reshape(len(self.values), -1)


class OrdinalQuery(FeatureQuery, frozen=True, kw_only=True):
    @property
    def ordinal(self) -> Ints:
        """These are the variables whose levels the query tells apart."""
        raise NotImplementedError

    @property
    def most_levels(self) -> int:
        raise NotImplementedError

    def is_within(self, needs: DataNeeds) -> bool:
        """Say whether a job that needs this has declared what the query tells apart."""
        names = {needs.variables[place] for place in self.ordinal}
        return bool(needs.ordered) and names <= set(needs.ordered) and self.most_levels <= MAX_LEVELS

    @property
    def degree(self) -> int:
        return 1

    def _chunks(self, units: Units) -> Iterator[RowValues]:
        for chunk in units.chunks("all", int(np.clip(_CHUNK_VALUES // self.width, 16, CHUNK_ROWS))):
            values = units.deviations(chunk, np.zeros(units.width))
            yield RowValues(values, units.strata.observed[chunk.stratum], chunk.constant, units)


class LevelCounts(OrdinalQuery, frozen=True, kw_only=True, tag="LevelCounts"):
    """For each variable, how many rows have each of some values, and then how many have any other."""

    variables: Ints
    values: Floats

    @property
    def ordinal(self) -> Ints:
        return self.variables

    @property
    def most_levels(self) -> int:
        return self.values.shape[1]

    @property
    def width(self) -> int:
        return self.values.size + len(self.values)

    @property
    def shape(self) -> tuple[int, int]:
        return self.width, 0

    def terms(self, units: Units) -> Iterator[list[Term]]:
        sources = self.variables.repeat(self.most_levels + 1)
        for rows in self._chunks(units):
            yield [(Factor.in_order(rows.columns(self._matches, self.variables), sources),)]

    def _matches(self, own: Ints, values: Floats) -> Floats:
        same = np.abs(values[:, self.variables[own], None] - self.values[own]) < _SAME
        return np.concatenate([same, ~same.any(axis=2, keepdims=True)], axis=2).astype(float)


class OnMargins(OrdinalQuery, frozen=True, kw_only=True):
    margins: Margins

    @property
    def ordinal(self) -> Ints:
        return self.margins.variables[self.margins.is_ordinal]

    @property
    def most_levels(self) -> int:
        return self.margins.slots + 1

    def _answers(self, values: Floats) -> tuple[Answers, Floats]:
        x = values[:, self.margins.covariates]
        return self.margins.answers(values[:, self.margins.variables], x), x


class LevelProducts(OnMargins, frozen=True, kw_only=True, tag="LevelProducts"):
    """The Gram of the levels' indicators, the continuous variables and the covariates. It holds all two-way tables.

    A last column of ones gives the sums.
    """

    weight_power = 0.5

    @property
    def width(self) -> int:
        return int(self.margins.thresholds.sum()) + len(self.margins.variables) + len(self.margins.covariates) + 1

    @property
    def shape(self) -> tuple[int, int]:
        return 0, self.width

    def terms(self, units: Units) -> Iterator[list[Term]]:
        margins = self.margins
        owner, level = (np.arange(margins.slots + 1) <= margins.thresholds[:, None]).nonzero()

        def columns(own: Ints, values: Floats) -> Floats:
            answers, x = self._answers(values)
            found = np.where(margins.is_ordinal[owner], answers.level[:, owner] == level, answers.value[:, owner])
            return np.hstack([found, x])[:, own]

        sources = np.append(margins.variables[owner], margins.covariates)
        for rows in self._chunks(units):
            values = np.column_stack([rows.columns(columns, sources), rows.constant])
            yield [(Factor.in_order(values, np.append(sources, ANY)),)]


class MarginSums(OnMargins, frozen=True, kw_only=True, tag="MarginSums"):
    """For each chosen variable: the sums of its scores, and the upper triangle of their products or information."""

    chosen: Ints
    of_information: bool

    @property
    def width(self) -> int:
        size = self.margins.parameters.shape[1]
        return len(self.chosen) * size * (size + 3) // 2

    @property
    def shape(self) -> tuple[int, int]:
        return self.width, 0

    def terms(self, units: Units) -> Iterator[list[Term]]:
        variables = self.margins.variables[self.chosen]
        sources = variables.repeat(self.width // len(variables))
        for rows in self._chunks(units):
            yield [(Factor.in_order(rows.columns(self._features, variables), sources),)]

    def _features(self, own: Ints, values: Floats) -> Floats:
        (answers, x), margins = self._answers(values), self.margins
        answers, (one, other) = answers.take(self.chosen[own]), np.triu_indices(margins.parameters.shape[1])
        scores = margins.by_parameter(answers, margins.own(answers), x)
        if self.of_information:
            return np.concatenate([scores, margins.information(answers, x)[..., one, other]], axis=-1)
        return np.concatenate([scores, scores[..., one] * scores[..., other]], axis=-1)
