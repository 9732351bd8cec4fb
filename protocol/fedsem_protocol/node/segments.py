"""A node's part of linkage, alike for people and clusters: pseudonyms out, segments in."""

import hashlib
from dataclasses import dataclass

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.patterns import pack, runs
from fedsem_protocol.crypto.pseudonyms import Digests, as_bytes, sort_pseudonyms
from fedsem_protocol.node.pseudonymizers import Pseudonymizer
from fedsem_protocol.node.session import NodeSession
from fedsem_protocol.wire.codec import violation
from fedsem_protocol.wire.messages import Segments, UsableFlags
from fedsem_protocol.wire.roster import Holders
from fedsem_protocol.wire.uploads import UploadWriter

_BLOCK_PSEUDONYMS = 2**14


@dataclass(frozen=True, repr=False, eq=False)
class Segment:
    of_clusters: bool
    holders: Holders
    units: Ints
    """This node's rows or clusters, in the order of their pseudonyms."""
    digest: bytes = b""


def sit_out(session: NodeSession, of_clusters: bool) -> None:
    """Keep step with a round in which only other nodes link."""
    if session.roster.linkers(of_clusters):
        session.answer(UsableFlags(np.zeros(0, np.uint8)))
        session.next_request(Segments)


def find_segments(
    session: NodeSession, of_clusters: bool, pseudonyms_of: Pseudonymizer, digests: Digests, usable: Bools
) -> list[Segment]:
    """Take a round to sort this node's usable units by who holds them."""
    pseudonyms, order = sort_pseudonyms(pseudonyms_of(digests, of_clusters))
    writer = UploadWriter(session.channel)
    for place in slices(len(pseudonyms), _BLOCK_PSEUDONYMS):
        writer.write(pseudonyms[place])
    writer.end_run()
    writer.flush()
    session.answer(UsableFlags(pack(usable[order])))
    reply, roster = session.next_request(Segments), session.roster
    if reply.codes.shape != order.shape or len(set(reply.holders)) < len(reply.holders):
        raise violation("the segments do not fit the pseudonyms")
    segments = {}
    digests_of, units_of = [hashlib.sha256() for _ in reply.holders], [[order[:0]] for _ in reply.holders]
    for block in slices(len(order), _BLOCK_PSEUDONYMS):
        for digest, units, places in zip(
            digests_of, units_of, runs(reply.codes[block], len(reply.holders) + 1), strict=False
        ):
            digest.update(as_bytes(pseudonyms[block].take(places, axis=0)))
            units.append(order[block][places])
    for holders, digest, parts in zip(reply.holders, digests_of, units_of, strict=True):
        known, rows = (
            tuple(node for node in roster.linkers(of_clusters) if node in holders) == holders,
            np.concatenate(parts),
        )
        if not (known and session.name in holders and roster.is_usable(holders, of_clusters) and usable[rows].all()):
            raise violation("a segment has units or holders that it cannot have")
        segments[holders] = Segment(of_clusters, holders, rows, digest.digest())
    return [segments[holders] for holders in roster.in_order(segments)]
