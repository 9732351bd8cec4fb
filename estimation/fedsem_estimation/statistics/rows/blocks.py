"""Everything that one holder has for an analysis, arranged into blocks of units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.layout import StratumKey, StratumLayout, Totals, check_group_count, complete_stratum
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.patterns import distinct, pack, runs
from fedsem_estimation.statistics.power_sums import PowerSums
from fedsem_estimation.statistics.rows.census import subcluster_means
from fedsem_estimation.statistics.rows.clusters import Clusters
from fedsem_estimation.statistics.rows.people import People
from fedsem_estimation.statistics.rows.products import CentredProducts
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_estimation.statistics.rows.totals import level_counts, power_sums
from fedsem_estimation.statistics.summary import Strata
from fedsem_estimation.statistics.units import Summed, Units


@dataclass(frozen=True, repr=False)
class RowBlock:
    """The members of one part that are in one group, sorted by stratum."""

    part: int
    label: str | None
    strata: Strata
    members: People | Clusters

    @property
    def of_clusters(self) -> bool:
        return isinstance(self.members, Clusters)

    @cached_property
    def kinds(self) -> list[StratumKey]:
        strata, kinds = self.strata, self.members.kinds if isinstance(self.members, Clusters) else None
        made = kinds.subclusters[strata.count.cumsum() - 1] if kinds else [b""] * len(strata.count)
        return [
            StratumKey(self.label, bits.tobytes(), size, subclusters)
            for bits, size, subclusters in zip(pack(strata.observed), strata.size.tolist(), made, strict=True)
        ]


class HeldRows:
    def __init__(
        self, table: DataTable, needs: DataNeeds, people: Sequence[People], clusters: Sequence[Clusters] = ()
    ) -> None:
        self.table, self.needs = table, needs
        self.blocks = [block for part, members in enumerate(people) for block in self._by_group(part, members)]
        self.blocks += [block for part, members in enumerate(clusters) for block in self._by_kind(part, members)]
        self.unit_blocks = [block for block in self.blocks if block.of_clusters == needs.two_level]
        """The blocks whose units the likelihood is over."""
        plain = [complete_stratum(needs)] if needs.is_one_stratum else []
        self.kinds = list(dict.fromkeys([*plain, *(kind for block in self.unit_blocks for kind in block.kinds)]))

    def tally(self, layout: StratumLayout, *, dither: bool = False) -> Totals:
        """Total this holder's rows. `dither` is for totals that will be added to other holders'."""
        units, clusters = [0] * len(layout.kinds), [0] * len(layout.labels)
        for block in self.unit_blocks:
            if block.members.leads:
                for kind, count in zip(block.kinds, block.strata.count.tolist(), strict=True):
                    units[layout.places[kind]] += count
                numbers = block.members.number if isinstance(block.members, Clusters) else block.members.cluster
                clusters[layout.labels.index(block.label)] += 0 if numbers is None else len(np.unique(numbers))
        totals = [[PowerSums()] * len(self.needs.variables) for _ in layout.labels]
        levels = np.zeros((len(layout.labels), layout.level_count), np.int64)
        for block in self.blocks:
            members, group = block.members, layout.labels.index(block.label)
            levels[group] += level_counts(self.needs, members.variables, self._chunks(members))
            sums = power_sums(members.variables, self._products(members), dither)
            split = members.terms if isinstance(members, People) else {}
            for name, total in zip(members.variables, sums, strict=True):
                totals[group][self.needs.variables.index(name)] += split[name].bound(total) if name in split else total
        return Totals(units, clusters, totals, levels.ravel().tolist(), self._weight_totals(layout, dither))

    def units(self, layout: StratumLayout, centre: Floats, scale: Floats) -> dict[tuple[bool, int, int], Units]:
        """The standardized blocks, by whether they are of clusters, by part and by group."""
        group_of = {label: group for group, label in enumerate(layout.labels)}
        found = {
            (False, block.part, group_of[block.label]): self._people_units(block.strata, block.members, centre, scale)
            for block in self.blocks
            if isinstance(block.members, People)
        }
        people = list(found.values())
        sums = self._cluster_sums(people) if self.needs.two_level else np.zeros(0)
        for block in self.blocks:
            if isinstance(block.members, Clusters):
                units = self._cluster_units(block.strata, block.members, sums, centre, scale)
                if block.strata.composition:
                    personal = np.flatnonzero(self.needs.is_personal)
                    means = subcluster_means(people, block.members, block.strata, personal, len(sums))
                    units = replace(units, subclusters=means)
                found[True, block.part, group_of[block.label]] = units
        return found

    def _weight_totals(self, layout: StratumLayout, dither: bool) -> list[int]:
        totals = [0] * len(layout.kinds) if self.needs.weights else []
        for block in self.blocks if self.needs.weights else ():
            assert isinstance(block.members, People) and self.needs.weights
            weights = block.members.weights(self.table, self.needs)
            if weights is not None and block.members.weighs:
                for kind, own in zip(block.kinds, np.split(weights, block.strata.count.cumsum()[:-1]), strict=True):
                    (sums,) = power_sums([self.needs.weights], CentredProducts(1, [own[:, None]]), dither)
                    totals[layout.places[kind]] += sums.sum
        return totals

    def _by_group(self, part: int, people: People) -> Iterator[RowBlock]:
        if self.needs.group is None:
            if len(people.rows):
                yield self._by_pattern(part, None, people)
            return
        labels = people.groups[self.needs.group].compact()
        check_group_count(self.needs, len(labels.names))
        for label, index in zip(labels.names, runs(labels.codes, len(labels.names)), strict=True):
            yield self._by_pattern(part, label, people.take(index))

    def _by_pattern(self, part: int, label: str | None, people: People) -> RowBlock:
        if people.observed is None:
            observed, count = np.ones((1, len(self.needs.variables)), bool), np.array([len(people.rows)])
        else:
            observed, pattern = distinct(people.observed | pack(~self.needs.is_personal), len(self.needs.variables))
            count, people = np.bincount(pattern), people.take(np.argsort(pattern, kind="stable"))
        return RowBlock(part, label, Strata(observed, np.ones(len(count), int), count), people)

    def _by_kind(self, part: int, clusters: Clusters) -> Iterator[RowBlock]:
        needs, by_label = self.needs, dict[str | None, Clusters]({None: clusters})
        if needs.group and clusters.group:
            labels = clusters.group.compact()
            by_label = dict(zip(labels.names, map(clusters.take, runs(labels.codes, len(labels.names))), strict=True))
        for label, own in by_label.items():
            if len(own.rows) and label in (needs.groups or [label]):
                yield RowBlock(part, label, *own.stratified(len(needs.variables)))

    def _read(self, members: People | Clusters, place: slice) -> Floats:
        if isinstance(members, People):
            return members.read(self.table, self.needs, place)
        return members.kinds.values[place] if members.kinds else self.table.read(members.variables, members.rows[place])

    def _chunks(self, members: People | Clusters) -> Iterator[Floats]:
        return (self._read(members, place) for place in slices(len(members.rows)))

    def _products(self, members: People | Clusters) -> CentredProducts:
        if isinstance(members, People) and members.ceded is None:
            return self.table.products(members.expressions(self.table), members.rows)
        return CentredProducts(len(members.variables), self._chunks(members))

    def _people_units(self, strata: Strata, people: People, centre: Floats, scale: Floats) -> Units:
        held = np.array(self.needs.positions(people.variables), int)
        own_centre = centre[held] * [
            name not in people.terms or people.terms[name].is_first for name in people.variables
        ]

        def read(place: slice) -> Floats:
            values = np.subtract(self._read(people, place), own_centre, order="F")  # Columns are scaled and masked.
            values *= 1 / scale[held]
            if people.observed is not None:
                values[np.isnan(values)] = 0
            return values

        constant = np.broadcast_to(float(people.leads), len(people.rows))
        units = Units(strata, held, read, constant, weight=people.weights(self.table, self.needs), tokens=people.tokens)
        if people.observed is None and people.leads:
            units = replace(units, read=Summed(read, self._products(people).standardized(own_centre, scale[held])))
        return units if people.cluster is None else replace(units, cluster=people.cluster)

    def _cluster_sums(self, people: Sequence[Units]) -> Floats:
        """For each cluster, the sums of the standardized cells that this holder supplies."""
        count = max(
            (int(block.members.number.max()) + 1 for block in self.blocks if isinstance(block.members, Clusters)),
            default=0,
        )
        sums = np.zeros((len(self.needs.variables), count))
        for units in people:
            for chunk in units.chunks("all", 2**16):
                for position, column in zip(units.held, chunk.values.T, strict=True):
                    sums[position] += np.bincount(units.cluster[chunk.place], column, count)
        return sums.T

    def _cluster_units(self, strata: Strata, clusters: Clusters, sums: Floats, centre: Floats, scale: Floats) -> Units:
        means = sums[clusters.number] / clusters.size[:, None]
        own = self.needs.positions(clusters.variables)
        means[:, own] = np.nan_to_num((self._read(clusters, slice(None)) - centre[own]) / scale[own])
        held: Ints = np.flatnonzero([self.table.holds(name) for name in self.needs.variables])
        constant = np.full(len(means), float(clusters.leads))
        return Units(strata, held, means[:, held].__getitem__, constant, clusters.number)
