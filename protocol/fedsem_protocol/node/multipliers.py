"""The provider of products for each segment that a node shares."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from fedsem_protocol.aggregation.assisted import AssistedMultiplier, dealt_stream
from fedsem_protocol.aggregation.multiplier import Multiplier
from fedsem_protocol.crypto.identity import COORDINATOR
from fedsem_protocol.crypto.keys import Stream
from fedsem_protocol.node.peers import Seeds
from fedsem_protocol.node.segments import Segment
from fedsem_protocol.node.session import NodeSession

Multipliers = Callable[[Segment, Sequence[str]], Multiplier]
"""Takes a segment and its sharers. Streams and keys last for the attempt, so no stretch of a stream is drawn twice."""


def multipliers(session: NodeSession, seeds: Seeds) -> Multipliers:
    return _direct(session) if session.roster.linking == "direct" and seeds else _assisted(session, seeds)


def _assisted(session: NodeSession, seeds: Seeds) -> Multipliers:
    dealt = dealt_stream(session.keyring, COORDINATOR)

    @cache
    def masks(segment: Segment, nodes: tuple[str, ...], node: str) -> Stream:
        return session.keyring.stream(seeds[segment], ("products", segment.of_clusters, segment.holders, nodes, node))

    return lambda segment, sharers: AssistedMultiplier(session.channel, sharers, partial(masks, segment), dealt)


def _direct(session: NodeSession) -> Multipliers:
    from fedsem_protocol.aggregation.direct import DirectMultiplier, PairKeys  # Only a node that needs SEAL loads it.

    keys = PairKeys()
    return lambda _, sharers: DirectMultiplier(session.name, sharers, keys, session.swap_turns)
