"""The statistics that a least-squares estimator fits, as one vector in lavaan's order, with their covariance."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct, structs

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.ordinal.pair_queries import StageScores


class Layout(Struct, frozen=True, dict=True):
    """The vector has each variable's thresholds or minus its mean, the slopes on each covariate in turn, the
    continuous variables' variances, and the covariances. An ordinal variable's response has variance 1.
    """

    variables: tuple[str, ...]
    thresholds: tuple[int, ...]
    """This is how many each variable has, and 0 if it is continuous."""
    covariates: tuple[str, ...] = ()
    has_means: bool = True

    @cached_property
    def is_ordinal(self) -> Bools:
        return np.array(self.thresholds) > 0

    @cached_property
    def located(self) -> Ints:
        """This is the variable of each threshold or mean."""
        return np.repeat(np.arange(len(self.variables)), np.maximum(self.thresholds, self.has_means))

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """These are the two variables of each variance and covariance."""
        continuous, (one, other) = np.flatnonzero(~self.is_ordinal), np.triu_indices(len(self.variables), 1)
        return np.append(continuous, one), np.append(continuous, other)

    @cached_property
    def names(self) -> list[tuple[str, str, str]]:
        variables, found = self.variables, []
        for name, count in zip(variables, self.thresholds, strict=True):
            found += [(name, "|", f"t{k + 1}") for k in range(count)] or [(name, "~1", "")] * self.has_means
        found += [(name, "~", covariate) for covariate in self.covariates for name in variables]
        return found + [(variables[one], "~~", variables[other]) for one, other in zip(*self.pairs, strict=True)]

    @cached_property
    def keys(self) -> list[Hashable]:
        return [frozenset((lhs, rhs)) if op == "~~" else (lhs, op, rhs) for lhs, op, rhs in self.names]

    @property
    def size(self) -> int:
        return len(self.located) + len(self.variables) * len(self.covariates) + len(self.pairs[0])

    def unpack(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the thresholds and negated means, the slopes as variables by covariates, and the covariances."""
        width = len(self.variables)
        locations, slopes, entries = np.split(values, np.cumsum([len(self.located), width * len(self.covariates)]))
        covariance = np.eye(width)
        covariance[self.pairs] = covariance.T[self.pairs] = entries
        return locations, slopes.reshape(-1, width).T, covariance

    def places(self, part: "Layout") -> Ints:
        """Say where each entry of a layout on some of these variables is."""
        place = {key: index for index, key in enumerate(self.keys)}
        return np.array([place[key] for key in part.keys], int)

    def only(self, variables: Sequence[str]) -> "Layout":
        counts = tuple(self.thresholds[self.variables.index(name)] for name in variables)
        return structs.replace(self, variables=tuple(variables), thresholds=counts)


class SampleVector(Struct, frozen=True):
    """One group's statistics, in the data's own units."""

    layout: Layout
    rows: int
    values: Floats
    gamma: Floats
    """This is the rows times the asymptotic covariance of the values, which lavaan calls NACOV."""
    x_mean: Floats
    x_covariance: Floats
    corrected: tuple[tuple[str, str], ...] = ()
    """These pairs' tables had empty cells filled, without which their correlation would be 1 or −1."""

    def only(self, variables: Sequence[str], covariates: Sequence[str]) -> "SampleVector":
        """Each statistic depends only on its own variables, so any of them may be left out. No covariate may."""
        layout = structs.replace(self.layout.only(variables), covariates=tuple(covariates))
        if layout == self.layout:
            return self
        kept, x = self.layout.places(layout), np.array(list(map(self.layout.covariates.index, covariates)), int)
        corrected = tuple(pair for pair in self.corrected if set(pair) <= set(variables))
        gamma, x_covariance = self.gamma[np.ix_(kept, kept)], self.x_covariance[np.ix_(x, x)]
        return SampleVector(layout, self.rows, self.values[kept], gamma, self.x_mean[x], x_covariance, corrected)

    def over(self, rows: int) -> "SampleVector":
        return self if rows == self.rows else structs.replace(self, rows=rows, gamma=self.gamma * (rows / self.rows))


class WithheldVector(SampleVector, frozen=True, kw_only=True):
    """Only the diagonal of `gamma` is known, and the rest is NaN."""

    scores: StageScores
    by_scores: Floats
    """The values' covariance is this times the scores' products times its transpose, plus `raised` on its diagonal."""
    raised: Floats
