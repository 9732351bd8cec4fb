"""A node's people after linkage, with the labels, missingness and filter that their other holders add."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from msgspec import structs

from fedsem_base.errors import DataError, RefusedError
from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.chunks import rows_where
from fedsem_estimation.statistics.labels import Labels
from fedsem_estimation.statistics.needs import SITE
from fedsem_estimation.statistics.patterns import Bits, pack, unpack
from fedsem_estimation.statistics.rows.people import OwnTerms, People, held_labels, observed_cells, usable_rows
from fedsem_protocol.node.custody import Dataset
from fedsem_protocol.node.peers import first_difference, swap_notes
from fedsem_protocol.node.pseudonymizers import Pseudonymizer
from fedsem_protocol.node.segments import Segment, find_segments
from fedsem_protocol.node.session import NodeSession
from fedsem_protocol.wire.messages import Note
from fedsem_protocol.wire.roster import Holders, Roster


@dataclass(frozen=True, repr=False)
class LinkedPeople:
    segment: Segment
    people: People
    cluster_names: tuple[str, ...] = ()
    """`people.cluster` indexes these, until `link_clusters` numbers the clusters."""
    twice: Ints | None = None
    """The rows in which another holder has one of this node's variables too."""
    filtered: int = 0


def assigned(people: People, roster: Roster, holders: Holders, node: str) -> People:
    """Give a holder its variables in a segment."""
    terms = {
        name: OwnTerms(by_node[node], len(by_node), is_first=node == next(iter(by_node)))
        for name, by_node in roster.split_sums(holders).items()
        if node in by_node
    }
    leads = node == next(iter(roster.sharers(holders, False)), node)
    variables, weighs = roster.supplies(holders, False)[node], node == roster.weigher(holders)
    return replace(people, variables=variables, leads=leads, terms=terms, weighs=weighs)


class PersonLinker:
    def __init__(self, session: NodeSession, dataset: Dataset) -> None:
        self._session, self._dataset, self._table = session, dataset, dataset.table
        self._roster, self._needs, self._name = session.roster, session.needs, session.name

    def alone(self) -> list[LinkedPeople]:
        """This node's people as if it shared none. At a node that links, they are only a preview."""
        holders, is_preview = (self._name,), self._name in self._roster.person_linkers
        if not (is_preview or self._roster.is_usable(holders, False)):
            return []
        segment = Segment(False, holders, rows_where(self._usable))
        people = assigned(People(segment.units, ()), self._roster, holders, self._name)
        if is_preview:
            people = replace(people, variables=self._roster.variables(self._name))
        return [self._joined(segment, people, {self._name: self._own_note(segment, people)}, is_preview)]

    def linked(self, pseudonyms_of: Pseudonymizer) -> list[LinkedPeople]:
        session, needs = self._session, self._needs
        assert self._dataset.keys
        segments = find_segments(session, False, pseudonyms_of, self._dataset.keys.digests, self._offered_rows())
        if needs.missing == "fiml" and any(len(segment.holders) > 1 for segment in segments):
            session.custodian.require("missingness")
        people = {each: assigned(People(each.units, ()), self._roster, each.holders, self._name) for each in segments}
        own = {each: self._own_note(each, people[each]) for each in segments}
        notes: dict[Holders, dict[str, Note]] = {}
        if needs.label_columns or needs.missing == "fiml" or needs.preparation.where:
            notes = swap_notes(session, "people", segments, lambda each, peer: self._note_for(own[each], peer))
            self._require_same_labels(own.values())
        return [self._joined(each, people[each], notes.get(each.holders, {}) | {self._name: own[each]}) for each in own]

    @cached_property
    def _labels(self) -> dict[str, Labels]:
        return held_labels(self._table, self._needs)

    @cached_property
    def _usable(self) -> Bools:
        return usable_rows(self._table, self._needs, self._labels.values())

    def _offered_rows(self) -> Bools:
        """Under FIML, a row with values but no label is offered too: to leave it out would pass them off as missing."""
        usable = self._usable.copy()
        if self._needs.missing == "fiml":
            unlabelled = People(np.flatnonzero(~usable), self._roster.variables(self._name))
            usable[unlabelled.rows] = observed_cells(self._table, self._needs, unlabelled).any(axis=1)
        return usable

    def _own_note(self, segment: Segment, people: People) -> Note:
        """All that this node knows of a segment besides its values. A missing label is the empty text."""
        taken = {column: labels.take(segment.units) for column, labels in self._labels.items()}
        clauses = self._roster.clauses(segment.holders, self._name)
        return Note(
            segment.holders,
            segment.digest,
            observed_cells(self._table, self._needs, people) if self._needs.missing == "fiml" else None,
            {column: Labels(labels.codes + 1, ("", *labels.names)).compact() for column, labels in taken.items()},
            passes=pack(self._table.passes(clauses, segment.units)) if clauses else None,
        )

    def _note_for(self, own: Note, peer: str) -> Note:
        """A peer gets only the labels that it lacks."""
        labels = {}
        for column in own.labels:
            having = self._roster.label_holders(own.holders, column)
            if peer not in having and self._name == having[0]:
                if not self._roster.may_share(self._name, column):
                    raise RefusedError(
                        "not-shareable", f"{peer} lacks {column}, which is not marked shareable.", column
                    )
                labels[column] = own.labels[column]
        return structs.replace(own, labels=labels)

    def _require_same_labels(self, notes: Collection[Note]) -> None:
        common: dict[str, dict[str, list[Labels]]] = {}
        for note, column in product(notes, self._roster.person_labels):
            having = self._roster.label_holders(note.holders, column)
            for peer in (each for each in having if each != self._name and self._name in having):
                common.setdefault(peer, {}).setdefault(column, []).append(note.labels[column])
        if found := first_difference(self._session, "labels", common):
            peer, column = found
            raise DataError("labels-disagree", f"{peer} gives some linked people another {column}.", column)

    def _joined(
        self, segment: Segment, people: People, notes: Mapping[str, Note], is_preview: bool = False
    ) -> LinkedPeople:
        needs, holders, count = self._needs, segment.holders, len(segment.units)
        labels = {name: self._label(holders, notes, name) for name in self._roster.person_labels if not is_preview}
        labels = dict(notes[self._name].labels) if is_preview else labels
        if SITE in needs.groupings:
            labels[SITE] = Labels(np.zeros(count, np.uint8), (next(iter(self._roster.sharers(holders, False)), ""),))
        cluster = labels.get(needs.cluster or "")
        groups = {column: labels[column] for column in needs.groupings if column in labels}
        people = replace(people, groups=groups, cluster=cluster.codes if cluster else None)
        mine = set(self._roster.variables(self._name)) - people.terms.keys()
        is_twice = any(mine.intersection(self._roster.variables(peer)) for peer in holders if peer != self._name)
        twice = people.rows if is_twice else None
        if needs.missing == "fiml":
            people, twice = self._with_cells(people, holders, notes, is_preview)
        usable = people.is_analysable(needs)
        for column in labels.values():
            if column.names[:1] == ("",):
                usable &= column.codes > 0
        kept = usable.copy()
        for note in notes.values():
            if note.passes is not None:
                kept &= unpack(note.passes, count)
        filtered = int(np.count_nonzero(usable) - np.count_nonzero(kept))
        people = people if kept.all() else people.take(kept)
        if cluster and needs.group in groups and self._nests_clusters:
            cluster = cluster.take(kept).within(people.groups[needs.group])
            people = replace(people, cluster=cluster.codes)
        return LinkedPeople(segment, people, cluster.names if cluster else (), twice, filtered)

    @property
    def _nests_clusters(self) -> bool:
        """Whether a cluster with people in two groups counts as two. A study could then not be fitted ungrouped."""
        has_list = any(offer.per_cluster for offer in self._roster.offers.values())
        return self._needs.two_level and not (has_list or self._session.job.study)

    def _label(self, holders: Holders, notes: Mapping[str, Note], column: str) -> Labels:
        having = self._roster.label_holders(holders, column)
        return notes[self._name if self._name in having else having[0]].labels[column]

    def _with_cells(
        self, people: People, holders: Holders, notes: Mapping[str, Note], is_preview: bool
    ) -> tuple[People, Ints]:
        """A cell is observed if any holder has it or, for a split sum, if all its holders have their terms."""
        needs, place, split = self._needs, holders.index(self._name), self._roster.split_sums(holders)
        cells: Bits = np.array([notes[node].observed for node in holders])
        whole = cells & ~pack(np.isin(needs.variables, list(split)))
        observed = np.bitwise_or.reduce(whole)
        for name, terms in split.items():
            of_terms = cells[[holders.index(node) for node in terms]]
            observed |= np.bitwise_and.reduce(of_terms) & pack(np.isin(needs.variables, name))
        elsewhere = [name for name in needs.cluster_level if not self._roster.having(holders, needs.expressions[name])]
        observed |= pack(np.isin(needs.variables, elsewhere))
        if is_preview:
            observed |= pack(~np.isin(needs.variables, people.variables))
        earlier, later = np.bitwise_or.reduce(whole[:place]), np.bitwise_or.reduce(whole[place + 1 :])
        ceded = cells[place] & (earlier | ~observed)
        twice = people.rows[(whole[place] & (earlier | later)).any(axis=1)]
        return replace(people, observed=observed, ceded=ceded if ceded.any() else None), twice
