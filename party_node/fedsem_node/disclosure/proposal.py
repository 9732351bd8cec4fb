"""A release that is asked for, beside the earlier ones of its cohort. Every rule is a function of this."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.preparation import offered
from fedsem_node.disclosure import fingerprints
from fedsem_node.disclosure.cohort import Cohort, Stratum
from fedsem_node.disclosure.columns import ScreenedColumn, distinct
from fedsem_node.disclosure.family import Family
from fedsem_node.disclosure.findings import Finding
from fedsem_node.disclosure.ledger import Entry, History, Released
from fedsem_node.disclosure.settings import Rules
from fedsem_node.disclosure.unit_sets import UnitSet
from fedsem_node.disclosure.vault import Vault

FEWEST_DRAWN = 30
"""Of fewer units than this, some draw of a bootstrap may hold just one. With 30, one in 3·10¹¹ draws does."""


@dataclass(frozen=True)
class Doubt:
    units: int
    """The units with a lower number may be in releases that the ledger has forgotten."""
    since: float
    """When the gap was accepted. This tells it from any gap that has itself been forgotten."""


@dataclass(frozen=True, repr=False, eq=False)
class Proposal:
    cohort: Cohort
    history: History
    numbers: Ints
    """The register's number for each row of the cohort's table."""
    rules: Rules
    vault: Vault
    is_study: bool
    is_rationed: bool = False
    """Whether a study's higher moments would leave model by model."""
    links_directly: bool = False
    doubt: Doubt | None = None

    @cached_property
    def small(self) -> list[Stratum]:
        """The strata that are too small. The other rules pass over them, as they expose all that they have."""
        return [stratum for stratum in self.cohort.strata if self._is_small(stratum)]

    @cached_property
    def sound(self) -> list[Stratum]:
        small = set(self.small)
        return [stratum for stratum in self.cohort.strata if stratum not in small]

    @cached_property
    def family(self) -> Family:
        whole = [] if self.cohort.strata[0].rows is self.cohort.all_rows else [[self._whole]]
        return self.history.family.extended([*(list(sets.values()) for sets in self._sets), *whole])

    @cached_property
    def entries(self) -> dict[Stratum, Entry]:
        """The sets that would be released. Under listwise deletion, all the strata together are one too."""
        cohort, sets = self.cohort, {stratum: each for part in self._sets for stratum, each in part.items()}
        if len(cohort.strata) > 1 and cohort.needs.missing == "listwise":
            sets[cohort.joined(cohort.all_rows)] = self._whole
        return {each: Entry(self.family.number(units), each.inputs, each.width) for each, units in sets.items()}

    @cached_property
    def whole(self) -> int:
        return self.family.number(self._whole)

    @cached_property
    def inputs(self) -> frozenset[str]:
        return self.cohort.inputs(self.cohort.variables)

    @cached_property
    def earlier(self) -> list[Released]:
        """The releases that share a column with this one, oldest first."""
        columns = self.inputs | self.cohort.labels
        return [each for each in self.history.releases.values() if columns & (each.inputs | each.labels)]

    @cached_property
    def digest(self) -> bytes:
        cohort, needs = self.cohort, self.cohort.needs
        sets = sorted((entry.set, sorted(entry.inputs)) for entry in self.entries.values())
        columns = sorted(cohort.variables), sorted(cohort.labels), needs.preparation, needs.cluster
        kind = [_kind(needs)] if any(_kind(needs)) else []
        return self.vault.digest(cohort.population.data.version, sets, columns, *kind)

    @cached_property
    def is_repeat(self) -> bool:
        """Whether the same columns have left over each of its sets, with the values that they have now."""
        return bool(self.earlier) and all(
            any(
                entry.inputs <= old.inputs
                and (release.load > 0 or not self.cohort.needs.higher_moments)
                and _kind(release.derived) == _kind(self.cohort.needs)
                and not self.changed(stratum, release, old)
                for release, old in self.released_over(entry.set)
            )
            for stratum, entry in self.entries.items()
        )

    @cached_property
    def fewest_in_drawn_difference(self) -> int:
        """A study's groupings have the same draws, and so may two jobs. The draws can then be subtracted one by one."""
        again = not self.is_study and any(each.derived and each.derived.bootstrap for each in self.earlier)
        return FEWEST_DRAWN if self.cohort.needs.bootstrap and (again or len(self.cohort.partitions) > 1) else 0

    def released_over(self, number: int) -> list[tuple[Released, Entry]]:
        return self._by_set.get(number, [])

    def changed(self, stratum: Stratum, release: Released, entry: Entry) -> dict[str, int]:
        """For each column with other values in these units than at that release, give at least how many."""
        if release.version == self.cohort.population.data.version or not entry.sketch:
            return {}
        before = np.frombuffer(entry.sketch, "<u4").reshape(len(release.sketched), -1)
        now = dict(zip(self._sketched, self._sketches[stratum], strict=True))
        pairs = ((name, old) for name, old in zip(release.sketched, before, strict=True) if name in now)
        return {name: count for name, old in pairs if (count := int(np.count_nonzero(old != now[name])))}

    def finding(self, rule: str, cause: str, rows: Ints, detail: str) -> Finding:
        cause = f"{cause} of clusters" if self.cohort.population.unit == "cluster" else cause
        return Finding(rule, detail, bool(self.cohort.shared[rows].any()), cause, len(rows))

    def record(self, title: str, load: float, is_accepted: bool) -> Released:
        cohort = self.cohort
        is_derived = any(_kind(cohort.needs)) or any(each.kind == "call" for each in cohort.needs.expressions.values())
        entries = tuple(
            Entry(entry.set, entry.inputs, entry.width, self._sketches[stratum].tobytes())
            for stratum, entry in self.entries.items()
        )
        derived, version = cohort.needs if is_derived else None, cohort.population.data.version
        return Released(
            title, version, self.inputs, cohort.labels, self._sketched, derived, entries, self.whole, load, is_accepted
        )

    def marked(self, strata: Iterable[Stratum]) -> Bools:
        flags = np.zeros(len(self.cohort.table), bool)
        flags[np.concatenate([self.cohort.rows[:0], *(each.rows for each in strata)])] = True
        return flags

    def clusters_in(self, stratum: Stratum) -> Ints:
        return np.unique(self._cluster[stratum.rows])

    def _is_small(self, stratum: Stratum) -> bool:
        if len(stratum.rows) < self.rules.fewest(stratum.width):
            return True
        if not self.cohort.cluster_order or self.cohort.exposure.cluster is None:
            return False
        return len(self.clusters_in(stratum)) < self.rules.fewest(self.cohort.cluster_order)

    @cached_property
    def _cluster(self) -> Ints:
        assert self.cohort.exposure.cluster is not None
        return self.cohort.by_row(self.cohort.exposure.cluster)

    @cached_property
    def _whole(self) -> UnitSet:
        return UnitSet.of(self.numbers[self.cohort.all_rows])

    @cached_property
    def _sets(self) -> list[dict[Stratum, UnitSet]]:
        """A grouping's tiny strata may be thousands, so they are entered as one dissolved set."""
        found = []
        for partition in self.cohort.partitions:
            tiny = [each.rows for each in partition if len(each.rows) < self.rules.min_rows and len(partition) > 1]
            kept = (each for each in partition if len(each.rows) >= self.rules.min_rows or not tiny)
            found.append({each: self._set_of(each) for each in kept})
            if tiny:
                joined = self.cohort.joined(np.sort(np.concatenate(tiny)))
                found[-1][joined] = UnitSet.of(self.numbers[joined.rows], is_dissolved=True)
        return found

    def _set_of(self, stratum: Stratum) -> UnitSet:
        return self._whole if stratum.rows is self.cohort.all_rows else UnitSet.of(self.numbers[stratum.rows])

    @cached_property
    def _by_set(self) -> dict[int, list[tuple[Released, Entry]]]:
        found: dict[int, list[tuple[Released, Entry]]] = {}
        for release in self.earlier:
            for entry in release.entries:
                found.setdefault(entry.set, []).append((release, entry))
        return found

    @cached_property
    def _sketched(self) -> tuple[str, ...]:
        inputs = self.inputs.union(*(each.names for each in self.cohort.needs.weight_expressions.values()))
        return tuple(name for name in self.cohort.table.names if name in inputs)

    @cached_property
    def _sketches(self) -> dict[Stratum, Ints]:
        sets = [each.rows for each in self.entries]
        found = fingerprints.sketches(self.cohort.stored, self._sketched, sets, self.numbers, self.vault.secret)
        return dict(zip(self.entries, found, strict=True))

    @cached_property
    def earlier_columns(self) -> list[ScreenedColumn]:
        return self.columns_of(self.earlier)

    def columns_of(self, releases: Sequence[Released]) -> list[ScreenedColumn]:
        """A repeat adds nothing to them."""
        if not releases or (self.is_repeat and self.cohort.needs.is_plain):
            return []
        table = self.cohort.table
        names = set[str]().union(*(each.inputs | each.labels for each in releases))
        columns = [ScreenedColumn.of(name, offered(name)) for name in table.names if name in names]
        for needs in filter(None, (each.derived for each in releases)):
            columns += [ScreenedColumn.of(name, expression) for name, expression in needs.expressions.items()]
        return [column for column in distinct(columns) if column.is_in(table)]


def _kind(needs: DataNeeds | None) -> tuple[str, bool, str]:
    """Sums over the same units and columns are new ones if they are weighted otherwise, resampled or by level."""
    weights = needs.weight_expressions.values() if needs else ()
    weighting = "".join(repr(ScreenedColumn.of("", each).shape) for each in weights)
    given = repr(sorted(map(sorted, filter(None, needs.conditioning)))) if needs and needs.ordered else ""
    return weighting, bool(needs and needs.bootstrap), given
