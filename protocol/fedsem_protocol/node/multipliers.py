"""The provider of products for each segment that a node shares."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from fedsem_protocol.aggregation.assisted import AssistedMultiplier, dealt_stream
from fedsem_protocol.aggregation.column_masks import ColumnMasks
from fedsem_protocol.aggregation.multiplier import Multiplier
from fedsem_protocol.crypto.identity import COORDINATOR
from fedsem_protocol.crypto.keys import Label, Stream
from fedsem_protocol.node.peers import Seeds
from fedsem_protocol.node.segments import Segment
from fedsem_protocol.node.session import NodeSession

if TYPE_CHECKING:
    from fedsem_protocol.aggregation.direct_gram import DirectGramHolder

Multipliers = Callable[[Segment, Sequence[str]], Multiplier]
"""Takes a segment and its sharers. Streams and keys last for the attempt, so no stretch of a stream is drawn twice."""


def multipliers(session: NodeSession, seeds: Seeds) -> Multipliers:
    return _direct(session) if _is_direct(session, seeds) else _assisted(session, seeds)


def direct_gram(session: NodeSession, seeds: Seeds) -> "DirectGramHolder | None":
    """Return what multiplies split words, unless the coordinator helps with that."""
    if not _is_direct(session, seeds):
        return None
    from fedsem_protocol.aggregation.direct_gram import DirectGramHolder

    return DirectGramHolder(session.name, session.swap_turns)


def _is_direct(session: NodeSession, seeds: Seeds) -> bool:
    """Only a node for which this holds loads SEAL."""
    return session.roster.linking == "direct" and bool(seeds)


def _assisted(session: NodeSession, seeds: Seeds) -> Multipliers:
    dealt = dealt_stream(session.keyring, COORDINATOR)

    @cache
    def masks(segment: Segment, label: Label) -> Stream:
        return session.keyring.stream(seeds[segment], ("products", segment.of_clusters, segment.holders, *label))

    return lambda segment, sharers: AssistedMultiplier(
        session.channel, ColumnMasks(session.name, sharers, partial(masks, segment)), dealt
    )


def _direct(session: NodeSession) -> Multipliers:
    from fedsem_protocol.aggregation.direct import DirectMultiplier
    from fedsem_protocol.aggregation.pairs import PairKeys

    keys = defaultdict[str, PairKeys](PairKeys)
    return lambda _, sharers: DirectMultiplier(session.name, sharers, keys, session.swap_turns)
