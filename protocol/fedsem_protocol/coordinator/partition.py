"""How the data turned out to be spread over the nodes, and what a job can do with that."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from msgspec import Struct

from fedsem_base.errors import UnsupportedError
from fedsem_estimation.arrays import Ints
from fedsem_estimation.statistics.layout import no_rows
from fedsem_estimation.statistics.needs import SITE
from fedsem_protocol.wire.roster import Holders, Roster


@dataclass(frozen=True)
class Segmentation:
    """The usable segments of one level."""

    roster: Roster
    of_clusters: bool
    linked: Mapping[Holders, int]
    """Those found by linkage, with their sizes."""
    pseudonyms: int = 0

    @cached_property
    def segments(self) -> list[Holders]:
        alone = [(node,) for node in self.roster.nodes if node not in self.roster.linkers(self.of_clusters)]
        usable = [holders for holders in alone if self.roster.is_usable(holders, self.of_clusters)]
        return self.roster.in_order([*self.linked, *usable])

    @cached_property
    def split(self) -> list[dict[str, Ints]]:
        """The sharers of each segment that has several."""
        sharers = (self.roster.sharers(holders, self.of_clusters) for holders in self.segments)
        return [nodes for nodes in sharers if len(nodes) > 1]

    def check(self) -> None:
        """Refuse what cannot work on these segments, before the rules are applied."""
        needs = self.roster.needs
        if not self.segments:
            raise no_rows(needs, self._why_empty())
        if needs.cluster and not self.of_clusters:
            for holders in self.segments:
                self.roster.cluster_scope(holders)
        if self.split and SITE in needs.groupings:
            nodes = " and ".join(self.split[0])
            raise UnsupportedError("site-groups-split", f"Sites cannot be the groups, since {nodes} share rows.")
        self.check_ordinal()

    def check_ordinal(self) -> None:
        """An ordinal statistic's scores are not polynomials, so each variable and all covariates need one holder."""
        needs, roster = self.roster.needs, self.roster
        if not (needs.ordered and self.split):
            return
        nodes = " and ".join(self.split[0])
        roster.require_no_covariates(self.split[0])
        for name in (*roster.products, *(name for holders in self.linked for name in roster.split_sums(holders))):
            message = (
                f"With ordinal variables, {name} must be made from the columns of one node, and {nodes} hold parts."
            )
            raise UnsupportedError("definition-across-nodes", f"{message} Leave it out.", name)

    def _why_empty(self) -> str:
        unit, linkers = "cluster" if self.of_clusters else "key", self.roster.linkers(self.of_clusters)
        return (
            f"Linking {', '.join(linkers)} found no {unit} that is complete at enough of them to give every "
            f"variable. Check that they write their {unit}s alike."
        )


class Linkage(Struct, frozen=True):
    """The segments that linkage found at each level, with their sizes."""

    people: tuple[tuple[Holders, int], ...]
    clusters: tuple[tuple[Holders, int], ...]
    pseudonyms: int
    """This counts the different people whom the linking nodes have."""

    @classmethod
    def of(cls, people: Segmentation, clusters: Segmentation | None) -> "Linkage":
        return cls(tuple(people.linked.items()), tuple(clusters.linked.items() if clusters else ()), people.pseudonyms)


@dataclass(frozen=True)
class Partition:
    people: Segmentation
    clusters: Segmentation | None

    @classmethod
    def of(cls, roster: Roster, linkage: Linkage) -> "Partition":
        clusters = Segmentation(roster, True, dict(linkage.clusters)) if roster.needs.cluster else None
        return cls(Segmentation(roster, False, dict(linkage.people)), clusters)

    def is_shared(self, node: str) -> bool:
        return any(node in holders and len(holders) > 1 for holders in self.level(True).linked)

    def lacking(self, node: str) -> list[str]:
        """Name the fixed x that FIML requires, and for want of which all of the node's people are dropped."""
        roster = self.people.roster
        required = [name for name in roster.needs.required if name in roster.needs.person_level]
        segments = (roster.supplies(holders, False).values() for holders in self.people.segments if node in holders)
        absent = [[name for name in required if not any(name in its for its in each)] for each in segments]
        return min(absent, key=len, default=[])

    def level(self, of_clusters: bool) -> Segmentation:
        return self.clusters if of_clusters and self.clusters else self.people

    @property
    def is_split(self) -> bool:
        return bool(self.people.split or self.level(True).split)

    @property
    def rows_linked(self) -> int:
        return sum(size for holders, size in self.people.linked.items() if len(holders) > 1)

    @property
    def name(self) -> Literal["horizontal", "vertical", "mixed"]:
        roster = self.people.roster
        held = [frozenset(roster.variables(node)) for node in self._suppliers() if roster.variables(node)]
        if not self.people.split and not (self.is_split and len(set(held)) > 1):
            return "horizontal"
        layouts = {holders for holders in self.level(True).segments if len(holders) > 1}
        disjoint = sum(map(len, held)) == len(frozenset().union(*held))
        return (
            "vertical"
            if disjoint or (self.people.split and len(layouts) == len(self.people.segments) == 1)
            else "mixed"
        )

    def warnings(self) -> Iterator[tuple[str, str]]:
        roster = self.people.roster
        twice: dict[Holders, set[str]] = {}
        for level in (self.people, self.clusters) if self.clusters else (self.people,):
            for holders in level.linked:
                for name in roster.needs.cluster_level if level.of_clusters else roster.needs.person_level:
                    if len(having := roster.having(holders, roster.needs.expressions[name])) > 1:
                        twice.setdefault(having, set()).add(name)
        for having, names in twice.items():
            yield (
                "held-twice",
                f"{' and '.join(having)} each hold {', '.join(sorted(names))} for the same rows. "
                f"The first in the job's list that has a value, {having[0]}, supplies it.",
            )

    def _suppliers(self) -> set[str]:
        return {node for holders in self.level(True).segments for node in holders}
