"""Which queries a node answers in one attempt: those that the job declared, and that its rows were cleared for."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fedsem_base.errors import RefusedError, UnsupportedError
from fedsem_estimation.statistics.cluster_queries import SubclusterContribution, SubclusterQuery
from fedsem_estimation.statistics.higher_moments import FourthMoments
from fedsem_estimation.statistics.higher_query import FeatureQuery
from fedsem_estimation.statistics.layout import StratumLayout
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.ordinal.queries import LevelCounts, LevelProducts, OrdinalQuery
from fedsem_estimation.statistics.queries import Contribution, StratumScatter
from fedsem_estimation.statistics.replicates import Replicates
from fedsem_estimation.statistics.source import Query
from fedsem_estimation.statistics.summaries import Summaries
from fedsem_estimation.statistics.weights import is_weighted, unweighted
from fedsem_protocol.node.custody import Review
from fedsem_protocol.wire.job import Job
from fedsem_protocol.wire.messages import Clearance

MAX_PRODUCTS = 2**25
MAX_TRIAL_POINTS = 250
"""Where strata are too small to release, a node answers this many for each model and group. Three honest
optimizations (saturated, baseline and model) stop before that."""


class Allowance:
    """Groups are counted by their labels, since the coordinator chooses their numbers."""

    def __init__(self, job: Job, review: Review, clearance: Clearance) -> None:
        self._job, self._review, self._clearance = job, review, clearance
        self._opens_study = bool(job.study and not job.analysis)
        self._declared, self._charged = Counter[str | None](), Counter[str | None]()
        self._trial_points = Counter[tuple[str | None, bool]]()

    def require(self, queries: Sequence[Query], layout: StratumLayout) -> None:
        needs, job, spent = layout.needs, self._job, max(self._charged.values(), default=0)
        asked, width = list(_parts(queries)), len(needs.variables)
        sizes = (each.numbers if isinstance(each, FeatureQuery) else each.width(width) ** 2 for each, _ in asked)
        if sum(sizes) > MAX_PRODUCTS:
            raise UnsupportedError("round-too-large", f"One round asks for more than {MAX_PRODUCTS:,} products.")
        for sent, summarized in asked:
            query = unweighted(sent)
            is_allowed = self._allows(query, needs, layout.labels[query.group], summarized)
            if not is_allowed or is_weighted(sent) != bool(needs.weights) or sent.group != query.group:
                message = "The job asked for more than it declared, or was cleared for."
                raise UnsupportedError("undeclared-query", message)
        if (
            not self._clearance.by_stratum
            and max(self._trial_points.values(), default=0) > MAX_TRIAL_POINTS * job.models
        ):
            raise RefusedError("round-limit", f"The job tried more than {MAX_TRIAL_POINTS} points for each model.")
        if job.analysis and (further := max(self._charged.values(), default=0) - spent):
            self._review.spend(further)

    def _allows(self, query: Query, needs: DataNeeds, label: str | None, summarized: int | None) -> bool:
        clearance = self._clearance
        if summarized is not None and not (self._job.analysis and isinstance(query, FeatureQuery)):
            return False
        if isinstance(query, Replicates):
            if not clearance.all_higher_moments:
                raise RefusedError("bootstrap-withheld", "The bootstrap needs all the higher moments.")
            return not self._opens_study and query.is_among(needs.bootstrap)
        if isinstance(query, FourthMoments):
            return bool(self._opens_study and needs.higher_moments and clearance.all_higher_moments)
        if isinstance(query, FeatureQuery):
            # What a fit in a study declares was never agreed, so the study's budget bounds it instead.
            self._declared[label] += 0 if self._job.analysis else query.numbers
            # The tables are charged once, before the fit begins.
            if not isinstance(query, LevelCounts | LevelProducts):
                self._charged[label] += query.numbers if summarized is None else summarized
            is_declared = 0 < needs.higher_moments >= self._declared[label]
            if isinstance(query, OrdinalQuery):
                return (
                    is_declared and query.is_within(needs) and (clearance.all_higher_moments or not self._opens_study)
                )
            return is_declared and not self._opens_study
        self._trial_points[label, query.of_clusters] += type(query) in (Contribution, SubclusterContribution)
        return (
            (needs.two_level or not query.of_clusters)
            and (needs.has_subclusters or not isinstance(query, SubclusterQuery))
            and (clearance.by_stratum or not isinstance(query, StratumScatter))
        )


def _parts(queries: Sequence[Query]) -> Iterator[tuple[Query, int | None]]:
    """Yield each query that is evaluated on rows. If only summaries of its answer leave, say how many."""
    for query in queries:
        if isinstance(query, Summaries):
            yield from zip(query.parts, query.numbers_by_part, strict=True)
        else:
            yield query, None
