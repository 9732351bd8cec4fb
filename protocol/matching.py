"""The coordinator's part of linkage: tokens in, segments out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from estimation.arrays import Bools, Ints
from estimation.data.patterns import distinct
from protocol.codec import violation
from protocol.messages import Holders, Segments
from protocol.tokens import Digests, token_order


@dataclass(frozen=True)
class Matching:
    sizes: dict[Holders, int]
    """The usable segments."""
    units: int
    """How many different tokens there were."""
    replies: dict[str, Segments]


def match(offered: Mapping[str, tuple[Digests, Bools]], is_usable: Callable[[Holders], bool]) -> Matching:
    """`offered` has each node's sorted tokens, and which of them it can use."""
    nodes = list(offered)
    units, unit_of = _number_units([tokens for tokens, _ in offered.values()])
    holding = np.zeros((units, -(-len(nodes) // 8)), np.uint8)
    for position, ((_, usable), unit) in enumerate(zip(offered.values(), unit_of, strict=True)):
        if len(usable) != len(unit) or (unit[1:] <= unit[:-1]).any():
            raise violation(f"the tokens of {nodes[position]} are not sorted and distinct")
        holding[unit[usable], position // 8] |= 128 >> position % 8
    flags, segment = distinct(holding, len(nodes))
    found = [tuple(node for node, holds in zip(nodes, row, strict=True) if holds) for row in flags]
    kept = {code: holders for code, holders in enumerate(found) if holders and is_usable(holders)}
    replies = {}
    for node, unit in zip(nodes, unit_of, strict=True):
        own = [code for code, holders in kept.items() if node in holders]
        renumber = np.full(len(found), len(own), np.min_scalar_type(len(own)))
        renumber[own] = np.arange(len(own))
        replies[node] = Segments(tuple(kept[code] for code in own), renumber[segment[unit]])
    counts = np.bincount(segment, minlength=len(found))
    return Matching({holders: int(counts[code]) for code, holders in kept.items()}, units, replies)


def _number_units(runs: list[Digests]) -> tuple[int, list[Ints]]:
    """Number the different tokens in sorted order."""
    tokens = np.concatenate(runs)
    order = token_order(tokens, "stable")
    tokens = tokens.take(order, axis=0)
    is_new = np.ones(len(tokens), bool)
    is_new[1:] = (tokens[1:, 0] != tokens[:-1, 0]) | (tokens[1:, 1] != tokens[:-1, 1])
    unit = np.empty(len(tokens), np.intp)
    unit[order] = is_new.cumsum() - 1
    return int(is_new.sum()), np.split(unit, np.cumsum([len(run) for run in runs[:-1]]))
