"""A source of statistics that asks the rows only for what released moments do not determine."""

from collections.abc import Sequence

from msgspec import structs

from fedsem_estimation.statistics.higher_query import FeatureQuery
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.queries import Answer
from fedsem_estimation.statistics.source import Query, StatisticsSource
from fedsem_estimation.statistics.stored import StoredMoments, StoredStatistics


class PartlyStored:
    """For a single level. No trial point reaches the rows, so it takes no round and shows nothing more of them."""

    def __init__(self, rows: StatisticsSource, stored: StoredMoments, needs: DataNeeds) -> None:
        self._rows, self.summary = rows, rows.summary
        labels = tuple(group.label for group in self.summary.groups if group.label is not None)
        restated = stored.restated(needs.variables, self.summary.centre, self.summary.scale)
        self._stored = StoredStatistics(restated, structs.replace(needs, groups=labels or None))

    def ask(self, queries: Sequence[Query]) -> list[Answer]:
        higher = [query for query in queries if isinstance(query, FeatureQuery)]
        asked = iter(self._rows.ask(higher) if higher else ())
        return [next(asked) if isinstance(query, FeatureQuery) else self._stored.ask([query])[0] for query in queries]
