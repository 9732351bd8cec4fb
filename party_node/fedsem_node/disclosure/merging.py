"""Merges rare strata. The result depends only on what all the holders of the rows know, so they all get the same."""

from collections.abc import Callable

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics import patterns
from fedsem_estimation.statistics.patterns import Bits

SHARED_ROOM = 1.5
"""Shared strata are made this many times as large as they must be, since an exposed person leaves with decoys."""
_NEARNESS = np.array([0, 256, 64, 16, 4, 1], float)
"""How much a pattern counts towards blanking a column, by how many more must be blanked before it can join.

Whole numbers keep the sums exact, so that all holders choose alike.
"""
_MOST_AT_ONCE = 8192
"""The time goes with the square of the rare patterns that are merged together. Those that sort together are alike."""


def merged_patterns(observed: Bits, width: int, fewest: Callable[[int], int], may_drop: bool = True) -> Bits:
    """Blank cells until each pattern has `fewest` rows for its width. A row that is left out gets no cells.

    The fullest rare pattern loses one column after another, each time the one that other rare patterns lack most, until
    enough of them fit it. It takes the emptiest of those, since the others fit more patterns.
    """
    kinds, kind = patterns.distinct(observed, width)
    counts, widths = np.bincount(kind), kinds.sum(axis=1)
    needed = np.array([0, *map(fewest, range(1, width + 1))])
    # Each merged pattern takes the place of one of its members.
    merged, target, is_made = kinds.copy(), np.arange(len(kinds)), counts >= needed[widths]
    common, rare = np.flatnonzero(is_made), np.flatnonzero(~is_made)
    weights, left = counts * (1 + width - widths), rare[:0]
    for block in np.array_split(rare[np.lexsort(kinds[rare].T[::-1])], 1 + len(rare) // _MOST_AT_ONCE):
        made, left = common, np.append(left, block)
        left = left[np.argsort(widths[left], kind="stable")]
        while len(left) and (grown := _grown((~kinds[left]).astype(float), counts[left], weights[left], needed)):
            pattern, members = grown
            fits = _widths_that_fit(kinds[left[members]], merged[made])
            if (joins := fits.max(axis=1, initial=-1) >= pattern.sum()).any():
                members = members[joins]
                target[left[members]] = made[fits[joins].argmax(axis=1)]
            else:
                first = left[members[0]]
                target[left[members]], merged[first], is_made[first] = first, pattern, True
                made = np.sort(np.append(made, first))
            left = np.delete(left, members)
    for at in left.tolist():
        made = np.flatnonzero(is_made)
        sizes, shared = np.bincount(target, counts, len(kinds))[made], (merged[made] & kinds[at]).sum(axis=1)
        kept = counts[at] * shared - sizes * (merged[made].sum(axis=1) - shared)
        if len(made) and (kept.max() > 0 or not may_drop):
            target[at] = made[kept.argmax()]
            merged[target[at]] &= kinds[at]
        else:
            merged[at] = False
    return patterns.pack(merged)[target[kind]]


def _grown(lacks: Floats, counts: Ints, weights: Ints, needed: Ints) -> tuple[Bools, Ints] | None:
    """Blank columns of the last pattern until enough rows fit it. Return it with the first patterns that suffice."""
    pattern = lacks[-1] == 0
    apart = (lacks @ pattern).astype(int)
    while counts @ (apart == 0) < needed[pattern.sum()]:
        votes = (weights * _NEARNESS.take(apart, mode="clip")) @ lacks * pattern
        if not votes.any():
            return None
        pattern[column := votes.argmax()] = False
        apart -= lacks[:, column] > 0
    members = np.flatnonzero(apart == 0)
    return (
        (pattern, members[: np.searchsorted(counts[members].cumsum(), needed[pattern.sum()]) + 1])
        if pattern.any()
        else None
    )


def _widths_that_fit(kinds: Bools, others: Bools) -> Ints:
    """For each pattern and each of the others, give the other's width if blanking can lead to it, or else -1."""
    return np.where((~kinds).astype(np.float32) @ others.T.astype(np.float32) == 0, others.sum(axis=1), -1)


def loss_when_linked(observed: Bits, is_own: Bools, groups: Ints, fewest: Callable[[int], int]) -> float:
    """Estimate the share of the cells that merging loses, if the peers' columns are blank as often as one's own."""
    width, rng = len(is_own), np.random.default_rng(0)
    own = patterns.unpack(observed, width)[:, is_own]
    supposed = np.hstack([own, *(rng.permutation(own) for _ in range((width - 1) // own.shape[1]))])[:, :width]
    kept = 0
    for rows in patterns.runs(groups, int(groups.max()) + 1):
        if len(rows):
            merged = merged_patterns(
                patterns.pack(supposed[rows]), width, lambda order: int(SHARED_ROOM * fewest(order))
            )
            kept += int(np.bitwise_count(merged).sum())
    return 1 - kept / max(1, int(supposed.sum()))


def trimmed_clusters(cluster: Ints, order: Ints, fewest_people: float, fewest_clusters: float) -> Bools:
    """Choose people to leave out, the last in `order` first, so that each cluster size that remains is common enough.

    Neighbouring sizes are cut down to the least of them, in the way that loses the fewest people.
    """
    _, place, size = np.unique(cluster, return_inverse=True, return_counts=True)
    sizes, kind, counts = np.unique(size, return_inverse=True, return_counts=True)
    below = np.append(0, counts.cumsum()).tolist()
    best: list[tuple[int, list[int]]] = [(0, [])]
    for stop in range(1, len(sizes) + 1):
        choice = (best[-1][0], stop - 1, 0)
        for start, least in enumerate(sizes[:stop].tolist()):
            clusters = below[stop] - below[start]
            if clusters >= fewest_clusters and clusters * least >= fewest_people:
                choice = max(choice, (best[start][0] + clusters * least, start, least))
        kept, start, least = choice
        best.append((kept, best[start][1] + [least] * (stop - start)))
    by_cluster = np.lexsort((order, place))
    rank = np.empty(len(cluster), int)
    rank[by_cluster] = np.arange(len(cluster)) - (size.cumsum() - size)[place[by_cluster]]
    return np.greater_equal(rank, np.array(best[-1][1])[kind[place]])
