"""Any query with sampling weights. A row's weight is one more factor of its features, so one holder alone needs it."""

from collections.abc import Iterator

import numpy as np

from fedsem_estimation.arrays import Floats
from fedsem_estimation.statistics.factors import Factor, Term
from fedsem_estimation.statistics.higher_moments import HigherQuery
from fedsem_estimation.statistics.higher_query import FeatureQuery
from fedsem_estimation.statistics.queries import Answer, GramQuery
from fedsem_estimation.statistics.summary import UnivariateMoments
from fedsem_estimation.statistics.units import Units


class Weighted(FeatureQuery, frozen=True, kw_only=True, tag="Weighted"):
    """The features of a higher query, each times a power of its row's weight."""

    query: HigherQuery
    mean_weight: float

    @property
    def width(self) -> int:
        return self.query.width

    @property
    def degree(self) -> int:
        return self.query.degree + 1

    @property
    def conditioning(self) -> float:
        return self.query.conditioning

    def excess(self, spread: UnivariateMoments) -> float:
        return self.query.excess(spread)

    @property
    def sizes(self) -> Floats | None:
        return self.query.sizes

    @property
    def mixing(self) -> Floats | None:
        return self.query.mixing

    @property
    def of_clusters(self) -> bool:
        return self.query.of_clusters

    @property
    def signs(self) -> Floats | None:
        return self.query.signs

    @property
    def shape(self) -> tuple[int, int]:
        return self.query.shape if self.query.weight_power == 1 else (0, self.width)

    def terms(self, units: Units) -> Iterator[list[Term]]:
        assert units.weight is not None
        factor, done = (units.weight / self.mean_weight) ** self.query.weight_power, 0
        for terms in self.query.terms(units):
            own = factor[done : done + len(Factor.of(terms[0][0]).values), None]
            done += len(own)
            yield [(own, *term) for term in terms]

    def features(self, units: Units) -> Iterator[Floats]:
        assert units.weight is not None
        factor = (units.weight[:, None] / self.mean_weight) ** self.query.weight_power
        for features in self.query.features(units):
            own, factor = np.split(factor, [len(features)])
            yield own * features


class WeightedGram(FeatureQuery, frozen=True, kw_only=True, tag="WeightedGram"):
    """ZᵀWZ for a Gram query's Z. If that has sums, Z gains a last column of ones, whose products they are."""

    query: GramQuery
    mean_weight: float
    column_sizes: Floats

    @property
    def width(self) -> int:
        return len(self.column_sizes)

    @property
    def conditioning(self) -> float:
        """Second moments are inverted, so they need finer rounding than other features."""
        return 2**13

    @property
    def sizes(self) -> Floats:
        return self.column_sizes

    @property
    def shape(self) -> tuple[int, int]:
        return 0, self.width

    def terms(self, units: Units) -> Iterator[list[Term]]:
        query, units = self.query, self.query.select(units)
        assert units.weight is not None
        origins, support = query.origins(units), query.support(units.held, query.width(units.width))
        for share in query.shares(units):
            own, origins = origins[: len(share)], origins[len(share) :]
            columns = np.zeros((len(share), self.width))
            columns[:, support] = share
            if query.has_sums:
                columns[:, -1] = units.constant[own]
            yield [(np.sqrt(units.weight[own, None] / self.mean_weight), columns / self.column_sizes)]

    def evaluate(self, units: Units, clusters: Units | None = None) -> Answer:
        """Whole rows are condensed, so they are read once however many steps a fit takes."""
        answer = self.query.evaluate(units.weighted)
        products = np.pad(answer.products, (0, int(self.query.has_sums)))
        if self.query.has_sums:
            products[-1, :-1] = products[:-1, -1] = answer.sums
        return Answer(np.zeros(0), products / self.mean_weight)

    def unwrap(self, answer: Answer, noise: float) -> Answer:
        """Return the answer to the Gram query itself."""
        width = self.width - self.query.has_sums
        return self.query.finish(
            Answer(answer.products[width:, :width].ravel(), answer.products[:width, :width], noise * self.sizes[0])
        )
