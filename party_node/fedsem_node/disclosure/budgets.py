"""What the fits of a study may still ask for, beyond what it released when it opened."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedsem_estimation.statistics.needs import DataNeeds

Sizes = list[tuple[frozenset[str], int]]
"""A group's strata, each with the offered columns under its variables, and its rows."""


@dataclass(frozen=True)
class Budget:
    cohort: str
    release: bytes
    limit: float
    """The loads of all releases may add up to this."""
    groups: dict[str, list[Sizes]]
    """By grouping. The empty name is for a fit without groups."""
    most_values: float | None = None
    most_at_once: int | None = None
    """Where some clusters are small, these two bound the values and one fit's numbers by the number of clusters."""
    fixed_values: float | None = None
    """If the study had all its higher moments, further numbers are charged at the rate of those."""
    levels: dict[str, int] = field(default_factory=dict)
    """How many each ordinal variable has."""
    tabled: dict[str, list[str]] = field(default_factory=dict)
    """By grouping, the variables whose two-way tables have been charged."""

    def load(self, numbers: int, fit: DataNeeds) -> float:
        inputs = [each.names for each in fit.expressions.values()]
        values = self.fixed_values or least_values(self.groups.get(fit.group or "", []), inputs)
        return numbers / min(values, self.most_values or values)

    def with_tables(self, fit: DataNeeds, study: DataNeeds) -> tuple["Budget", float]:
        """Add an ordinal fit's two-way tables, and give their load. Tables that have left before cost nothing."""
        grouping = fit.group or ""
        before = self.tabled.get(grouping, [])
        after = sorted({*before, *fit.variables})
        loads = [self._of_tables(names, grouping, study) for names in (before, after)]
        return replace(self, tabled=self.tabled | {grouping: after}), max(loads[1] - loads[0], 0)

    def _of_tables(self, names: Sequence[str], grouping: str, study: DataNeeds) -> float:
        """The covariances among them were counted with the second moments."""
        if self.fixed_values or not names:
            return 0
        free = np.array([max(self.levels.get(name, 2) - 1, 1) for name in names])
        numbers = (free.sum() ** 2 - free @ free - len(free) * (len(free) - 1)) / 2
        inputs = [study.expressions[name].names for name in names]
        return float(numbers / least_values(self.groups.get(grouping, []), inputs))


def least_values(groups: Sequence[Sizes], variables: Sequence[Collection[str]]) -> float:
    """Count the values that some variables' higher moments can be aimed at. Each is given by the columns under it.

    These are the values of the rows that have the pair of them that is rarest, in the group with the fewest.
    """
    least, columns = math.inf, set[str]().union(*variables)
    for strata in groups:
        has = np.array([[inputs.issuperset(each) for each in variables] for inputs, _ in strata], float)
        widths = np.minimum(has.sum(axis=1), [len(inputs & columns) for inputs, _ in strata])
        by_pair = (has.T * widths * [rows for _, rows in strata]) @ has
        least = min(least, by_pair.min(where=by_pair > 0, initial=math.inf))
    return float(least)
