"""Which queries go through the residues, and a Gram query as one that can."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from fedsem_estimation.arrays import Floats
from fedsem_estimation.statistics.factors import ANY, Factor, Term, is_own
from fedsem_estimation.statistics.higher_query import FeatureQuery
from fedsem_estimation.statistics.queries import MAX_SQUARES, Answer, TrialQuery
from fedsem_estimation.statistics.source import LinearQuery, Query
from fedsem_estimation.statistics.summaries import Summaries
from fedsem_estimation.statistics.summary import UnivariateMoments
from fedsem_estimation.statistics.units import Units
from fedsem_protocol.aggregation.feature_scale import FeatureScale, bits_above
from fedsem_protocol.aggregation.fixed_point import GramScale
from fedsem_protocol.aggregation.summary_scale import SummaryScale
from fedsem_protocol.wire.messages import Scaling
from fedsem_protocol.wire.roster import Roster

_MOST_SLACK = 300.7


class GramFeatures(FeatureQuery, frozen=True, kw_only=True):
    """The features are the rows of Z. This never travels: each role makes it from the Gram query."""

    query: LinearQuery
    column_sizes: Floats

    @property
    def width(self) -> int:
        return len(self.column_sizes)

    @property
    def degree(self) -> int:
        return 1

    @property
    def conditioning(self) -> float:
        """Second moments are inverted, so they need finer rounding than other features."""
        return 2**14

    @property
    def sizes(self) -> Floats:
        return self.column_sizes

    @property
    def shape(self) -> tuple[int, int]:
        return self.width * self.query.has_sums, self.width

    def terms(self, units: Units) -> Iterator[list[Term]]:
        support = self.query.support(units.held, self.width)
        is_by_variable = not len(self.query.support(units.held[:0], self.width))
        sources = np.arange(self.width) if is_by_variable else np.full(self.width, ANY)
        own = np.flatnonzero(is_own(units, sources))
        for share in self.query.shares(self.query.select(units)):
            columns = np.zeros((len(share), len(own)))
            columns[:, np.searchsorted(own, support)] = share / self.column_sizes[support]
            yield [(Factor.in_order(columns, sources),)]

    def evaluate(self, units: Units, clusters: Units | None = None) -> Answer:
        return self.query.evaluate(units)


def scales_of(
    queries: Sequence[Query], scaling: Scaling, roster: Roster, split: bool
) -> list[GramScale | FeatureScale | SummaryScale]:
    """Words are the faster, but hold only second moments of columns whose shares the holders have from the start."""
    has_products = split and bool(roster.products)

    def scale(query: Query) -> GramScale | FeatureScale:
        spread = scaling.spreads[query.group]
        fewest = int(spread.count.min())
        if isinstance(query, FeatureQuery):
            return FeatureScale(query, scaling.rows, has_products, bits_above(query.excess(spread)), fewest)
        slack = _slack_bits(query, spread)
        if not (has_products or slack):
            return GramScale(query, spread)
        bounds = query.bounds(spread)
        sizes = np.sqrt(np.ldexp(np.where(bounds > 1e-200, bounds, 1) / scaling.rows, -slack))
        features = GramFeatures(group=query.group, query=query, column_sizes=sizes)
        return FeatureScale(features, scaling.rows, has_products, slack, fewest)

    return [
        SummaryScale(query, [cast(FeatureScale, scale(part)) for part in query.parts])
        if isinstance(query, Summaries)
        else scale(query)
        for query in queries
    ]


def levels_of(query: FeatureQuery) -> tuple[bool, ...]:
    """List the levels whose segments a query works through, by whether they are of clusters."""
    if isinstance(query, GramFeatures):
        return (query.query.of_clusters,)
    return (False, True) if query.of_clusters else (False,)


def _slack_bits(query: LinearQuery, spread: UnivariateMoments) -> int:
    """Say how far a trial point's bound lies above the usual value, if so far that a word would round coarsely.

    That happens where variables are nearly collinear, as a product is with a factor whose mean is far from 0.
    """
    if not isinstance(query, TrialQuery):
        return 0
    slack = min(query.squares(spread), MAX_SQUARES) / max(spread.count.sum(), 1)
    return bits_above(slack) if slack > _MOST_SLACK else 0
