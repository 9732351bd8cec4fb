"""A node's people after linkage, with the labels and missingness that their other holders add."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from estimation.data.needs import SITE
from estimation.data.patterns import Bits
from estimation.data.people import People, observed_cells, usable_rows
from estimation.data.table import Labels
from estimation.errors import DataError, RefusedError
from protocol.codec import encode
from protocol.messages import Holders, Note
from protocol.segments import Agreement, Segment, agree, find_segments
from protocol.session import Session


@dataclass(frozen=True, repr=False)
class LinkedPeople:
    holders: Holders
    seed: bytes | None
    people: People
    cluster: Labels | None
    """Until `link_clusters` numbers them."""


def link_people(session: Session, token_key: bytes) -> list[LinkedPeople]:
    keys, usable = session.dataset.keys, usable_rows(session.dataset.table, session.needs)
    segments = find_segments(
        session, False, token_key, lambda: keys.digests if keys else np.zeros((0, 2), np.uint64), usable
    )
    observed = {segment.holders: _own_cells(session, segment) for segment in segments}
    agreements = agree(session, False, segments, partial(_note, session, observed))
    return [_people(session, agreement, observed[agreement.segment.holders]) for agreement in agreements]


def _own_cells(session: Session, segment: Segment) -> Bits | None:
    if session.needs.missing != "fiml":
        return None
    if len(segment.holders) > 1:
        session.custodian.require("missingness")
    return observed_cells(session.dataset.table, session.needs, session.roster.variables(session.name), segment.units)


def _own_labels(session: Session, segment: Segment, column: str) -> Labels:
    return session.dataset.table.labels[column].take(segment.units).compact()


def _digest(labels: Labels) -> bytes:
    return hashlib.sha256(encode(labels)).digest()


def _note(session: Session, observed: dict[Holders, Bits | None], segment: Segment, peer: str) -> Note:
    labels, digests = {}, {}
    for column in session.needs.label_columns:
        having = session.roster.label_holders(segment.holders, column)
        if session.name in having and peer in having:
            digests[column] = _digest(_own_labels(session, segment, column))
        elif session.name == having[0]:
            if column not in session.dataset.shareable:
                raise RefusedError("not-shareable", f"{peer} lacks {column}, which is not marked shareable.", column)
            labels[column] = _own_labels(session, segment, column)
    return Note(segment.holders, segment.digest, None, observed[segment.holders], labels, digests)


def _labels(session: Session, agreement: Agreement, column: str | None) -> Labels | None:
    segment = agreement.segment
    if column is None:
        return None
    if column == SITE:
        return Labels(
            np.zeros(len(segment.units), np.uint8), (next(iter(session.roster.sharers(segment.holders, False))),)
        )
    having = session.roster.label_holders(segment.holders, column)
    if session.name not in having:
        return agreement.notes[having[0]].labels[column]
    labels = _own_labels(session, segment, column)
    for peer in having:
        if peer != session.name and agreement.notes[peer].label_digests[column] != _digest(labels):
            raise DataError("labels-disagree", f"{peer} gives some linked people another {column}.", column)
    return labels


def _people(session: Session, agreement: Agreement, own: Bits | None) -> LinkedPeople:
    holders, needs = agreement.segment.holders, session.needs
    cluster = _labels(session, agreement, needs.cluster)
    people = People(
        agreement.segment.units,
        session.roster.supplies(holders, False)[session.name],
        leads=session.name == next(iter(session.roster.sharers(holders, False))),
        group=_labels(session, agreement, needs.group),
        cluster=cluster.codes if cluster else None,
    )
    if own is not None:
        cells = np.array([own if node == session.name else agreement.notes[node].observed for node in holders])
        ceded = own & np.bitwise_or.reduce(cells[: holders.index(session.name)])
        people = replace(people, observed=np.bitwise_or.reduce(cells), ceded=ceded if ceded.any() else None)
    people = people.analysable(needs)
    if cluster is not None and people.cluster is not None:
        cluster = Labels(people.cluster, cluster.names).compact()
    return LinkedPeople(holders, agreement.seed, people, cluster)
