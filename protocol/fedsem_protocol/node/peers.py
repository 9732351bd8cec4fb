"""What linking nodes tell each other, encrypted. A note on a segment confirms that they have the same units."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedsem_base.errors import FederationError
from fedsem_protocol.crypto.diffie_hellman import DIGEST_BYTES, multiplied, to_points
from fedsem_protocol.crypto.keys import fresh_secret
from fedsem_protocol.node.custody import PeerFinding, Screened
from fedsem_protocol.node.segments import Segment
from fedsem_protocol.node.session import NodeSession
from fedsem_protocol.wire.codec import encode, violation
from fedsem_protocol.wire.messages import Note, Report, SegmentConfirmation
from fedsem_protocol.wire.roster import Holders

Seeds = dict[Segment, bytes]
"""The seed of the masks, for each segment whose values this node shares."""


@dataclass(frozen=True, repr=False)
class Reports:
    seeds: Seeds
    findings: list[PeerFinding]
    all_clear: bool
    any_protects: bool


def swap_notes(
    session: NodeSession, purpose: str, segments: Sequence[Segment], write: Callable[[Segment, str], Note]
) -> dict[Holders, dict[str, Note]]:
    """The other holders' notes on each of one level's segments."""
    common = _by_peer(session, segments)
    outgoing = {peer: [write(segment, peer) for segment in ours] for peer, ours in common.items()}
    notes: dict[Holders, dict[str, Note]] = {segment.holders: {} for segment in segments}
    for peer, theirs in session.swap(purpose, outgoing, list[Note]).items():
        _confirm(peer, common[peer], theirs)
        for note in theirs:
            notes[note.holders][peer] = note
    return notes


def first_difference(
    session: NodeSession, purpose: str, own: Mapping[str, Mapping[str, object]]
) -> tuple[str, str] | None:
    """Compare some named things with each of these peers' own. Return a peer and a name on which they differ, if any.

    Both multiply both digests by a secret, so neither learns more than that, and neither can test a guess.
    """
    scalars, blinded = {peer: fresh_secret() for peer in own}, {}
    for peer, things in own.items():
        digests = (hashlib.sha256(encode(each)).digest()[:DIGEST_BYTES] for each in things.items())
        blinded[peer] = [multiplied(scalars[peer], to_points(digest)) for digest in digests]
    theirs = {
        peer: [multiplied(scalars[peer], point) for point in points]
        for peer, points in session.swap(f"{purpose} once", blinded, list[bytes]).items()
    }
    ours = session.swap(f"{purpose} twice", theirs, list[bytes])
    for peer, things in own.items():
        if not len(things) == len(ours[peer]) == len(theirs[peer]):
            raise violation(f"{peer} compared other things")
        for name, one, other in zip(things, ours[peer], theirs[peer], strict=True):
            if one != other:
                return peer, name
    return None


def swap_flags(session: NodeSession, purpose: str, flag: bool) -> bool:
    """Return whether the flag is set at this node or any that it links with."""
    return any([flag, *session.swap(purpose, dict.fromkeys(_other_linkers(session), flag), bool).values()])


def swap_reports(session: NodeSession, segments: Sequence[Segment], turn: int, own: Screened) -> Reports:
    """The first turn also confirms the segments, and hands each one's seed from its first sharer to the others."""
    common, confirmed = _by_peer(session, segments), () if turn else segments
    sharers = {segment: list(session.roster.sharers(segment.holders, segment.of_clusters)) for segment in confirmed}
    split = {segment: nodes for segment, nodes in sharers.items() if len(nodes) > 1 and session.name in nodes}
    seeds = {segment: fresh_secret() for segment, nodes in split.items() if nodes[0] == session.name}
    ours = {peer: [each for each in confirmed if peer in each.holders] for peer in _other_linkers(session)}

    def report(peer: str) -> Report:
        confirmations = [
            SegmentConfirmation(each.holders, each.digest, seeds.get(each) if peer in sharers[each] else None)
            for each in ours[peer]
        ]
        rules = {rule for rule, peers in own.tripped if peer in peers and peer in common}
        return Report(sorted(rules), not own.tripped, own.protects, confirmations)

    reports: dict[str, Report] = session.swap(f"report {turn}", {peer: report(peer) for peer in ours}, Report)
    for peer, theirs in reports.items():
        _confirm(peer, ours[peer], theirs.segments)
        for segment, confirmation in zip(ours[peer], theirs.segments, strict=True):
            if segment in split and split[segment][0] == peer:
                if confirmation.seed is None:
                    raise violation(f"{peer} gave no seed for shared rows")
                seeds[segment] = confirmation.seed
    findings = [PeerFinding(peer, rule) for peer, theirs in reports.items() for rule in theirs.rules]
    all_clear = not own.tripped and all(theirs.is_clear for theirs in reports.values())
    return Reports(seeds, findings, all_clear, any(each.protects for each in reports.values()))


def _other_linkers(session: NodeSession) -> list[str]:
    linkers = session.roster.all_linkers
    return [node for node in linkers if node != session.name] if session.name in linkers else []


def _by_peer(session: NodeSession, segments: Iterable[Segment]) -> dict[str, list[Segment]]:
    common: dict[str, list[Segment]] = {}
    for segment in segments:
        for peer in segment.holders:
            if peer != session.name:
                common.setdefault(peer, []).append(segment)
    return common


def _confirm(peer: str, ours: Sequence[Segment], theirs: Sequence[Note | SegmentConfirmation]) -> None:
    if [(each.holders, each.pseudonyms) for each in theirs] != [(segment.holders, segment.digest) for segment in ours]:
        raise FederationError("rows-disagree", f"{peer} was not given the same linked rows.", peer)
