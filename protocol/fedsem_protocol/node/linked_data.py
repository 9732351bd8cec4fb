"""A node's rows after linkage, grouped by which nodes hold the same people."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from msgspec import structs

from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.patterns import pack, unpack
from fedsem_estimation.statistics.rows.blocks import HeldRows
from fedsem_estimation.statistics.rows.census import surveyed
from fedsem_estimation.statistics.rows.clusters import require_constant
from fedsem_estimation.statistics.summary import Attrition
from fedsem_protocol.node.cluster_notes import swap_censuses
from fedsem_protocol.node.custody import Dataset, Exposure, Protection
from fedsem_protocol.node.exposure import exposure_of
from fedsem_protocol.node.link_clusters import LinkedClusters, link_clusters, recount
from fedsem_protocol.node.link_people import LinkedPeople, PersonLinker, assigned
from fedsem_protocol.node.peers import swap_notes
from fedsem_protocol.node.pseudonymizers import pseudonymizer
from fedsem_protocol.node.resampling import with_tokens
from fedsem_protocol.node.segments import Segment, sit_out
from fedsem_protocol.node.session import NodeSession
from fedsem_protocol.wire.messages import Note
from fedsem_protocol.wire.roster import Roster


@dataclass(frozen=True, repr=False)
class LinkedData:
    node: str
    roster: Roster
    dataset: Dataset
    people: Sequence[LinkedPeople]
    clusters: Sequence[LinkedClusters]
    attrition: Attrition
    """This node's term of the counts."""
    is_final: bool = True

    @classmethod
    def alone(cls, session: NodeSession, dataset: Dataset, linker: PersonLinker) -> "LinkedData":
        """Take this node's rows as if it shared none. Nothing is sent."""
        parts = linker.alone()
        levels = link_clusters(session, dataset, parts, None) if session.needs.cluster else (parts, [])
        return replace(cls._of(session, dataset, *levels), is_final=session.name not in session.roster.all_linkers)

    @classmethod
    def link(
        cls, session: NodeSession, dataset: Dataset, linker: PersonLinker, alone: Callable[[], "LinkedData"]
    ) -> "LinkedData":
        """Take a round for each level at which any nodes link. A node that links at neither keeps its rows `alone`."""
        roster = session.roster
        pseudonyms_of = pseudonymizer(session) if session.name in roster.all_linkers else None
        if session.name not in roster.person_linkers:
            sit_out(session, of_clusters=False)
        if pseudonyms_of is None:
            sit_out(session, of_clusters=True)
            return alone()
        parts = linker.linked(pseudonyms_of) if session.name in roster.person_linkers else linker.alone()
        levels = link_clusters(session, dataset, parts, pseudonyms_of) if session.needs.cluster else (parts, [])
        return cls._of(session, dataset, *levels)

    @classmethod
    def _of(
        cls, session: NodeSession, dataset: Dataset, people: list[LinkedPeople], clusters: list[LinkedClusters]
    ) -> "LinkedData":
        name, roster = session.name, session.roster
        is_counted_by_pseudonyms = name in roster.person_linkers or roster.offers[name].per_cluster
        filtered = sum(part.filtered for part in people if part.people.leads)
        attrition = Attrition(0 if is_counted_by_pseudonyms else len(dataset.table), filtered)
        return cls(name, roster, dataset, people, clusters, attrition)

    def parts(self, of_clusters: bool) -> Sequence[LinkedPeople | LinkedClusters]:
        return self.clusters if of_clusters else self.people

    @property
    def segments(self) -> list[Segment]:
        return [part.segment for of_clusters in (False, True) for part in self.parts(of_clusters)]

    @cached_property
    def exposure(self) -> Exposure:
        variables = self.roster.variables(self.node)
        return exposure_of(self.dataset, variables, self.people, self.clusters, self.is_final, self.roster.needs.group)

    def supplied(self) -> tuple[str, ...]:
        """The variables of which this node supplies any value."""
        names, found = self.roster.needs.variables, set[str]()
        for people in (part.people for part in self.people if len(part.people.rows)):
            seen = True if people.observed is None else unpack(np.bitwise_or.reduce(people.observed), len(names))
            found.update(np.array(names)[np.isin(names, people.variables) & seen].tolist())
        found.update(name for part in self.clusters if len(part.clusters.rows) for name in part.clusters.variables)
        return tuple(name for name in names if name in found)

    def held_rows(self, session: NodeSession, needs: DataNeeds) -> HeldRows:
        """Arrange the rows for an analysis: the job's own, one of a study's groupings, or a fit in a study."""
        whole, roster = self.roster.needs, Roster(needs, self.roster.members)
        people = [part.people for part in self.people]
        if needs.bootstrap:
            people = with_tokens(session, self.people, self.clusters if needs.cluster else ())
        people = [
            assigned(own.narrowed(whole, needs), roster, part.segment.holders, self.node)
            for own, part in zip(people, self.people, strict=True)
        ]
        clusters = [
            replace(part.clusters, variables=roster.supplies(part.segment.holders, True)[self.node])
            for part in (self.clusters if needs.two_level else ())
        ]
        if needs.has_subclusters:
            swap = partial(swap_censuses, session, [part.segment for part in self.clusters])
            people, clusters = surveyed(self.dataset.table, needs, people, clusters, swap)
        return HeldRows(self.dataset.table, needs, people, clusters)

    def protected(self, session: NodeSession, turn: int, protection: Protection | None) -> "LinkedData":
        """Leave out and blank what this node's custodian asks for, and what the other holders' custodians do."""
        exposure, notes = self.exposure, {}
        own = protection or Protection(np.zeros(len(exposure.rows), bool))
        for place, segment in enumerate(part.segment for part in self.people):
            within = exposure.segment == place
            observed = None if own.observed is None else own.observed[within]
            notes[segment] = Note(segment.holders, segment.digest, observed, left_out=pack(own.left_out[within]))
        theirs = swap_notes(session, f"protection {turn}", list(notes), lambda segment, _: notes[segment])
        people = [
            self._less(part, [notes[part.segment], *theirs[part.segment.holders].values()]) for part in self.people
        ]
        if not self.clusters:
            return replace(self, people=people)
        left_out = np.zeros(1 + max(int(part.clusters.number.max(initial=0)) for part in self.clusters), bool)
        if not self.people:
            left_out[exposure.rows[own.left_out]] = True
        people, clusters = recount(session, f"clusters {turn}", people, self.clusters, left_out)
        return replace(self, people=people, clusters=clusters)

    def counting_losses(self, unprotected: "LinkedData") -> "LinkedData":
        rows = cells = 0
        for old, new in zip(unprotected.people, self.people, strict=True):
            before, after = old.people, new.people
            if after.leads and after is not before:
                rows += len(before.rows) - len(after.rows)
                if before.observed is not None and after.observed is not None:
                    lost = before.observed[np.isin(before.rows, after.rows)] & ~after.observed
                    cells += int(np.bitwise_count(lost).sum())
        return replace(self, attrition=structs.replace(self.attrition, protected=rows, blanked=cells))

    def require_constant_within_clusters(self) -> None:
        held = [name for name in self.roster.needs.cluster_level if name in self.roster.variables(self.node)]
        if held and self.people and self.clusters:
            chosen = np.zeros(1 + max(int(part.clusters.number.max(initial=0)) for part in self.clusters), np.intp)
            for part in self.clusters:
                chosen[part.clusters.number] = part.clusters.rows
            require_constant(self.dataset.table, held, [part.people for part in self.people], chosen)

    def _less(self, part: LinkedPeople, notes: Sequence[Note]) -> LinkedPeople:
        people, kept = part.people, np.ones(len(part.people.rows), bool)
        for note in notes:
            if note.left_out is not None:
                kept &= ~unpack(note.left_out, len(kept))
            if note.observed is not None and people.observed is not None:
                people = people.blanked(people.observed & note.observed)
        return replace(part, people=people.take(kept).analysable(self.roster.needs))
