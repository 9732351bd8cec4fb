"""Each round's answers bound the next round's, so that split rows can be rounded more finely.

The totals bound only the sum over all columns. Rounded to that, many variables would miss the chi-square's precision.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from msgspec import structs

from fedsem_estimation.statistics.cluster_queries import SubclusterContribution
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.queries import Answer, Contribution
from fedsem_protocol.aggregation.fixed_point import GramScale

_Bounded = Contribution | SubclusterContribution

_SHARPEST = 2**14
"""A bound that comes from a rounded answer is trusted to be at most this many times smaller than the totals'."""


class ColumnBounds:
    def __init__(self, is_direct: bool) -> None:
        self._is_direct = is_direct
        self._last: dict[Hashable, list[tuple[Moments, Answer]]] = {}
        """This holds the last points and answers of each kind of query."""

    def sharpened(self, scale: GramScale) -> GramScale:
        query, spread = scale.query, scale.spread
        if not isinstance(query, _Bounded) or not (earlier := self._last.get(_kind(query))):
            return scale
        # The cover of direct products is made for shares no longer than the totals allow an average column to be.
        least = query.bounds(spread)[-1] / (len(query.point.mean) if self._is_direct else _SHARPEST)
        bound = min(query.bound_from(point, answer, spread) for point, answer in earlier)
        # Every node reads it, so it must say next to nothing about the answers, which may cover only a few rows.
        coarse = 2.0 ** math.ceil(math.log2(max(bound, least, spread.count.max())))
        return replace(scale, query=structs.replace(query, column_bound=coarse))

    def note(self, answered: Iterable[tuple[GramScale, Answer]]) -> None:
        latest = defaultdict(list)
        for scale, answer in answered:
            if isinstance(scale.query, _Bounded):
                latest[_kind(scale.query)].append((scale.query.point, answer))
        self._last |= latest


def _kind(query: _Bounded) -> Hashable:
    return type(query), query.group, query.of_clusters, query.skips_complete
