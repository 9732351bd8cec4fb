"""How a source of statistics applies sampling weights. They are scaled to add up to each group's number of rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from fedsem_estimation.statistics.higher_moments import HigherQuery
from fedsem_estimation.statistics.higher_query import binary_size
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.queries import Answer, Contribution, GramQuery, LostCurvature, TrialQuery
from fedsem_estimation.statistics.source import Query, StatisticsSource
from fedsem_estimation.statistics.summaries import Summaries
from fedsem_estimation.statistics.summary import SampleSummary, UnivariateMoments
from fedsem_estimation.statistics.weighted_queries import Weighted, WeightedGram

SPLIT_NOISE = 1e-9
"""Each factor of a split row is rounded to about this."""
_MOST_SLACK = 2**10


def ask_weighted(
    ask: Callable[[Sequence[Query]], list[Answer]], queries: Sequence[Query], summary: SampleSummary, noise: float = 0.0
) -> list[Answer]:
    """Put the queries with the weights, if there are any."""
    sent = [_weighted(query, summary) for query in queries]
    return [
        query.unwrap(answer, noise) if isinstance(query, WeightedGram) else answer
        for query, answer in zip(sent, ask(sent), strict=True)
    ]


def reweighted(source: StatisticsSource) -> SampleSummary:
    """Weight each group's means and variances. The totals cannot, since a weight may be at another holder."""
    summary, unit = source.summary, np.eye(len(source.summary.centre))
    points = (Moments(group.spread.mean, unit) for group in summary.groups)
    answers = source.ask([Contribution(group=index, point=point) for index, point in enumerate(points)])
    groups = []
    for group, answer in zip(summary.groups, answers, strict=True):
        count = group.strata.total @ group.strata.observed
        shift, squares = (total / np.where(count > 0, count, 1) for total in (answer.sums, answer.products.diagonal()))
        varies = (group.spread.variance > 0) & (squares - shift**2 > (1e-13 + 10 * answer.noise) * squares)
        spread = UnivariateMoments(count, group.spread.mean + shift, (squares - shift**2) * varies)
        groups.append(replace(group, spread=spread))
    return replace(summary, groups=tuple(groups))


def is_weighted(query: Query) -> bool:
    return getattr(query, "mean_weight", None) is not None


def unweighted(query: Query) -> Query:
    return query.query if isinstance(query, Weighted | WeightedGram) else query


def _weighted(query: Query, summary: SampleSummary) -> Query:
    if isinstance(query, Summaries):
        return structs.replace(query, parts=tuple(_weighted(part, summary) for part in query.parts))
    group = summary.groups[query.group]
    if group.mean_weight is None or not isinstance(query, GramQuery | HigherQuery):
        return query
    if isinstance(query, HigherQuery):
        return Weighted(group=query.group, query=query, mean_weight=group.mean_weight)
    sizes = np.ones(query.width(len(group.spread.mean)) + query.has_sums)
    if isinstance(query, LostCurvature):
        sizes = binary_size(query.lengths)
    elif isinstance(query, TrialQuery):  # Far from the data, the whitened values are large.
        sizes *= binary_size(np.sqrt(np.maximum(query.squares(group.spread) / group.rows / _MOST_SLACK, 1)))
    return WeightedGram(group=query.group, query=query, mean_weight=group.mean_weight, column_sizes=sizes)
