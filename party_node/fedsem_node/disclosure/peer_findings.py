"""Findings that follow from what linked peers report about the rows that they share with this node.

No node can see whether its columns coincide with a peer's. So each tells the others a few numbers about its own, as
if they were rules that tripped, and every holder of the rows draws the same conclusion from them.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import permutations

import numpy as np

from fedsem_node.disclosure.crossings import slices_of
from fedsem_node.disclosure.findings import Concern, Finding, listed
from fedsem_node.disclosure.proposal import Proposal
from fedsem_node.disclosure.rare_levels import by_level
from fedsem_node.disclosure.reach import Reach
from fedsem_node.disclosure.screening import Screening
from fedsem_node.disclosure.sparse import Sparse, released_columns
from fedsem_node.disclosure.weightings import enough_people, weights_of
from fedsem_protocol.node.custody import Exposure, PeerFinding

_SLICE = "slice"
"""The degree and places of the cheapest slice."""
_SMALLEST = "smallest"
"""Under sampling weights, the fewest people whom one value sets apart."""
_ENOUGH = "enough"
"""From the holder of the weights, how many people are sure to hide each other."""


def signals(screening: Screening) -> list[str]:
    found = (each for pair in zip(screening.proposals, screening.sparse, strict=True) for each in _signals(*pair))
    return [" ".join(map(str, each)) for each in found]


def across_nodes(node: str, screening: Screening, own: Sequence[str], at_peers: Sequence[PeerFinding]) -> list[Finding]:
    told = [(each.node, *each.rule.split()) for each in (*(PeerFinding(node, each) for each in own), *at_peers)]
    crossed, weighted, exposure = set[str](), set[str](), screening.exposure
    # Columns can coincide only at nodes that hold the same people, or the same clusters.
    pairs = [
        (one, other)
        for one, other in permutations(told, 2)
        if exposure.cluster is not None or any({one[0], other[0]} <= set(holders) for holders in exposure.holders)
    ]
    for reach in (Reach(proposal.cohort) for proposal in screening.proposals):
        for (one, kind, *first), (other, its_kind, *second) in pairs:
            if one != other and kind == its_kind == _SLICE:
                degree, places = (int(mine) + int(its) for mine, its in zip(first, second, strict=True))
                crossed |= {one, other} if degree <= reach.most_degree and places <= reach.most_places else set()
            elif one != other and (kind, its_kind) == (_SMALLEST, _ENOUGH) and int(first[0]) < int(second[0]):
                weighted |= {one, other}
    found = []
    if nodes := sorted(crossed):
        detail = (
            f"At each of {listed(nodes)} a column has very few values, or mostly one. The sums multiply them by a "
            "further variable, and no node can see whether they coincide in only a few people."
        )
        found.append(Finding("near-constant", detail, True, f"sparse columns at {'/'.join(nodes)}"))
    if nodes := sorted(weighted):
        detail = (
            f"Of {listed(nodes)}, one has uneven weights and another a value that few people have. No node can see "
            "whether a few of them carry nearly all its weight, in which case the sums show their other values."
        )
        found.append(Finding("near-constant", detail, True, f"weights and rare values at {'/'.join(nodes)}"))
    return found


def concerned(exposure: Exposure, concern: Concern, nodes: Collection[str]) -> Collection[str]:
    """Name the nodes that may hold some of the people whom a finding exposes."""
    finding, rows = concern.finding, concern.rows
    if not finding.shared:
        return ()
    # Only small sets are listed whole. Behind an extreme value, say, the next most extreme may be exposed too.
    is_whole = finding.rule == "small-stratum" and len(rows) == finding.count and not concern.is_about_values
    if exposure.cluster is not None or not is_whole:
        return nodes
    segments = np.unique(exposure.segment[np.isin(exposure.rows, rows) & exposure.shared])
    return {node for segment in segments.tolist() for node in exposure.holders[segment]} or nodes


def reported(at_peers: Sequence[PeerFinding], *, is_approved: bool) -> list[Finding]:
    state = "Its custodian has approved it as it is, so" if is_approved else "Unless its custodian protects them,"
    return [
        Finding(
            each.rule,
            f"This rule trips at {each.node}, on people whom you share. {state} "
            "your values for those people may be exposed too. Ask that custodian before you approve.",
            True,
            f"at {each.node}",
        )
        for each in at_peers
        if each.rule.partition(" ")[0] not in (_SLICE, _SMALLEST, _ENOUGH)
    ]


def _signals(proposal: Proposal, sparse: Sparse) -> Iterator[tuple[object, ...]]:
    cohort, fewest, reach = proposal.cohort, proposal.rules.min_differing, Reach(proposal.cohort)
    if not (cohort.exposure.shared.any() and (reach.most_degree > 1 or cohort.needs.weights)):
        return
    strata = [each for each in proposal.sound if cohort.shared[each.rows].any()]
    if costs := [(each.degree, each.places) for stratum in strata for each in slices_of(reach, stratum, sparse)]:
        yield _SLICE, *min(costs)
    if not cohort.needs.weights:
        return
    if (weights := weights_of(proposal, cohort.needs)) is not None:
        yield _ENOUGH, max((enough_people(weights[each.rows], fewest) for each in strata), default=0)
    sizes = [
        count for _, rows, level in by_level(proposal) if cohort.shared[rows].any() for count in np.bincount(level)
    ]
    for stratum in strata:
        columns = filter(sparse.__contains__, released_columns(stratum))
        sizes += [side[stratum.rows].sum() for column in columns for side in sparse[column].sides]
    if any(sizes):
        yield _SMALLEST, max(fewest, int(min(filter(None, sizes))))
