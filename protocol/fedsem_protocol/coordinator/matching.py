"""The coordinator's part of linkage: pseudonyms in, segments out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from fedsem_base.errors import FederationError
from fedsem_estimation.arrays import Ints
from fedsem_estimation.statistics.patterns import Bits, distinct, unpack
from fedsem_protocol.crypto.pseudonyms import Digests, Words
from fedsem_protocol.wire.codec import violation
from fedsem_protocol.wire.messages import Segments
from fedsem_protocol.wire.roster import Holders

_RANGE_PSEUDONYMS = 2**13
"""At least this many of each node's are merged at once. Many more would not fit the processor's cache."""


@dataclass(frozen=True)
class Matching:
    sizes: dict[Holders, int]
    """The usable segments."""
    units: int
    """How many different pseudonyms there were."""
    replies: dict[str, Segments]


@dataclass(frozen=True, repr=False)
class Numbered:
    """The pseudonyms in one range of values, as units that are numbered from 0."""

    units: int
    unit_of: Sequence[Ints]
    """For each node, the units of its pseudonyms in the range."""


def numbered(uploads: Mapping[str, Iterable[Words]]) -> list[Numbered]:
    """Merge the nodes' sorted pseudonyms as they arrive, and keep none of them."""
    unread, ranges = {node: _checked(node, blocks) for node, blocks in uploads.items()}, []
    waiting = dict.fromkeys(uploads, np.zeros((0, 2), np.uint64))
    while unread:
        for node in list(unread):
            while len(waiting[node]) < _RANGE_PSEUDONYMS and (block := next(unread[node], None)) is not None:
                waiting[node] = np.concatenate([waiting[node], block])
            if len(waiting[node]) < _RANGE_PSEUDONYMS:
                del unread[node]
        # No pseudonym that is still to come lies below this.
        bound = min((waiting[node][-1, 0] for node in unread), default=None)
        cuts = {node: len(own) if bound is None else np.searchsorted(own[:, 0], bound) for node, own in waiting.items()}
        if unread and not any(cuts.values()):
            raise violation("the pseudonyms are not distinct")
        ranges.append(_number_units({node: waiting[node][:cut] for node, cut in cuts.items()}))
        waiting = {node: waiting[node][cut:] for node, cut in cuts.items()}
    return ranges


def match(ranges: Sequence[Numbered], usable: Mapping[str, Bits], is_usable: Callable[[Holders], bool]) -> Matching:
    """`usable` says which of its pseudonyms each node can use."""
    nodes, code_of, sizes = list(usable), dict[Holders, int](), Counter[Holders]()
    lengths = np.array([[len(unit) for unit in each.unit_of] for each in ranges])
    flags = [unpack(usable[node], count) for node, count in zip(nodes, lengths.sum(axis=0).tolist(), strict=True)]
    codes = {node: np.zeros(len(own), np.int32) for node, own in zip(nodes, flags, strict=True)}
    for each, starts in zip(ranges, (lengths.cumsum(axis=0) - lengths).tolist(), strict=True):
        places = [slice(start, start + len(unit)) for start, unit in zip(starts, each.unit_of, strict=True)]
        holding = np.zeros((each.units, -(-len(nodes) // 8)), np.uint8)
        for position, (can_use, at, unit) in enumerate(zip(flags, places, each.unit_of, strict=True)):
            holding[:, position // 8][unit[can_use[at]]] |= 128 >> position % 8
        kinds, segment = distinct(holding, len(nodes))
        found = [tuple(compress(nodes, kind)) for kind in kinds.tolist()]
        sizes.update(dict(zip(found, np.bincount(segment).tolist(), strict=True)))
        code = np.array([code_of.setdefault(holders, len(code_of)) for holders in found], np.int32)[segment]
        for node, at, unit in zip(nodes, places, each.unit_of, strict=True):
            codes[node][at] = code.take(unit)
    kept = {holders: size for holders, size in sizes.items() if holders and is_usable(holders)}
    replies = {}
    for node in nodes:
        own = tuple(holders for holders in kept if node in holders)
        renumber = np.full(len(code_of), len(own), np.min_scalar_type(len(own)))
        renumber[[code_of[holders] for holders in own]] = np.arange(len(own))
        replies[node] = Segments(own, renumber[codes.pop(node)])
    return Matching(kept, sizes.total(), replies)


def _checked(node: str, blocks: Iterable[Words]) -> Iterator[Digests]:
    last = np.zeros(1, np.uint64)
    for block in blocks:
        if block.shape[1:] != (2,) or block.dtype != np.uint64:
            raise violation(f"the pseudonyms of {node} are malformed")
        first_words = np.concatenate([last, block[:, 0]])
        if (first_words[1:] < first_words[:-1]).any():
            raise _unsorted(node)
        last = first_words[-1:]
        yield block


def _number_units(runs: Mapping[str, Digests]) -> Numbered:
    """Number the different pseudonyms in sorted order. A stable sort is quick on a few sorted runs."""
    first, second = (np.concatenate([run[:, word] for run in runs.values()]) for word in (0, 1))
    order = first.argsort(kind="stable")
    same_first, ordered = np.diff(first[order]) == 0, second[order]
    if (same_first & (ordered[1:] < ordered[:-1])).any():
        order = np.lexsort((second, first))
        ordered = second[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = ~same_first | (ordered[1:] != ordered[:-1])
    units, unit = int(is_new.sum()), np.empty(len(order), np.int32)
    unit[order] = is_new.cumsum() - 1
    unit_of = np.split(unit, np.cumsum([len(run) for run in runs.values()])[:-1])
    for node, own in zip(runs, unit_of, strict=True):
        if (own[1:] <= own[:-1]).any():
            raise _unsorted(node)
    return Numbered(units, unit_of)


def _unsorted(node: str) -> FederationError:
    return violation(f"the pseudonyms of {node} are not sorted and distinct")
