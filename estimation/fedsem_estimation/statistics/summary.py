"""What is known about the data before any query: counts, and the totals that standardize them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import cast

import numpy as np
from msgspec import Struct

from fedsem_base.errors import DataError
from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.composition import Composition

_CONSTANT = 4 * np.finfo(float).eps


@dataclass(frozen=True)
class Strata:
    """Kinds of unit. A unit is a row, or a cluster at two levels; those of a kind share one covariance."""

    observed: Bools
    """Strata by variables. Sorted by how many are missing, so a complete stratum comes first."""
    size: Ints
    """The people in one unit: 1 for a row."""
    count: Ints
    """The units in each stratum."""
    weight: Floats | None = None
    """With sampling weights, each stratum's total. These add up to the number of rows too."""
    composition: Composition | None = None
    """Under FIML at two levels, what each kind of cluster is made of. `observed` marks every person-level variable."""

    def of_people(self, personal: Bools) -> "Strata":
        """Turn kinds of cluster into kinds of person, who have their cluster's variables too. Some may be alike."""
        made = self.composition or Composition.complete(personal, self.size)
        observed = self.observed[made.stratum] & (made.patterns[made.pattern] | ~personal)
        return Strata(observed, np.ones_like(made.count), made.count * self.count[made.stratum])

    @cached_property
    def blanks(self) -> list[tuple[slice, Ints]]:
        """Each run of incomplete strata that lack the same number of variables, and which variables each lacks."""
        missing = ~self.observed
        counts, starts = np.unique(missing.sum(axis=1), return_index=True)
        runs = zip(counts, map(slice, starts, [*starts[1:], len(missing)]), strict=True)
        return [(run, missing[run].nonzero()[1].reshape(-1, count)) for count, run in runs if count]

    @property
    def total(self) -> Floats:
        return self.count.astype(float) if self.weight is None else self.weight

    @property
    def weighted(self) -> "Strata":
        """The strata as a likelihood sees them: counted by their weights, and without those that have none."""
        if self.weight is None:
            return self
        kept = self.weight > 0
        return Strata(self.observed[kept], self.size[kept], cast(Ints, self.weight[kept]))


class UnivariateMoments(Struct, frozen=True, forbid_unknown_fields=True):
    """One group's totals for each variable, in standardized units. A cluster-level variable counts clusters."""

    count: Floats
    mean: Floats
    variance: Floats

    def squares_about(self, point: Floats | float) -> Floats:
        return self.count * (self.variance + (self.mean - point) ** 2)


@dataclass(frozen=True)
class GroupSample:
    label: str | None
    strata: Strata
    spread: UnivariateMoments
    clusters: int
    """0 without a cluster column."""
    levels: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """For each variable in `DataNeeds.levels`, how many units have each level."""
    mean_weight: float | None = None
    """The sampling weights are divided by this, their mean."""

    @cached_property
    def rows(self) -> int:
        return int(np.dot(self.strata.count, self.strata.size))


class Attrition(Struct, frozen=True, forbid_unknown_fields=True):
    """Counts of the people that the holders have, and of those who are left out on purpose."""

    found: int = 0
    filtered: int = 0
    """They would be usable, but fail the filter."""
    protected: int = 0
    """A custodian has had them left out."""
    blanked: int = 0
    """This counts the cells that a custodian has had blanked, in rows that are used."""


@dataclass(frozen=True)
class SampleSummary:
    """Every query and answer is about (value − centre) / scale."""

    centre: Floats
    scale: Floats
    groups: tuple[GroupSample, ...]
    attrition: Attrition
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """These are the levels that each group counts."""
    unlabelled: int | None = None
    """Where it is known, this counts the people who lack a group or a cluster, or are in no wanted group."""
    is_rationed: bool = False
    """Whether higher moments count against a budget, so that a fit should ask only for what it reports."""

    @property
    def dropped(self) -> int:
        """Count the people who lack something that the analysis needs, or are in no wanted group."""
        left_out = self.attrition.filtered + self.attrition.protected
        return self.attrition.found - left_out - sum(group.rows for group in self.groups)

    def require_variation(self, variables: Sequence[str]) -> None:
        """Refuse a variable that is constant or wholly missing in a group."""
        for group in self.groups:
            spread, where = group.spread, "" if group.label is None else f" of group {group.label!r}"
            is_constant = spread.variance <= (_CONSTANT * (self.centre / self.scale + spread.mean)) ** 2
            for name in compress(variables, spread.count == 0):
                raise DataError("empty-variable", f"{name} is missing in every usable row{where}. Leave it out.", name)
            for name in compress(variables, is_constant):
                message = f"{name} is the same in every usable row{where}. Leave it out."
                raise DataError("constant-variable", message, name)
