"""The one interface through which estimation sees data. A local table and a federation both implement it."""

from collections.abc import Sequence
from typing import Protocol

from fedsem_estimation.statistics.cluster_queries import ClusterScores, SubclusterQuery
from fedsem_estimation.statistics.higher_moments import HigherQuery
from fedsem_estimation.statistics.queries import Answer, GramQuery
from fedsem_estimation.statistics.replicates import Replicates
from fedsem_estimation.statistics.summaries import Summaries
from fedsem_estimation.statistics.summary import SampleSummary
from fedsem_estimation.statistics.weighted_queries import Weighted, WeightedGram

LinearQuery = GramQuery | SubclusterQuery
Query = LinearQuery | HigherQuery | ClusterScores | Replicates | Summaries | Weighted | WeightedGram


class StatisticsSource(Protocol):
    @property
    def summary(self) -> SampleSummary: ...

    def ask(self, queries: Sequence[Query]) -> list[Answer]:
        """The answers, in order. In a federation each call is one round, however many queries it carries."""
        ...
