"""The queries about clusters that FIML and robust errors need at two levels. The notation is `ClusterPrecision`'s."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.cluster_precision import root_over
from fedsem_estimation.statistics.factors import Term
from fedsem_estimation.statistics.higher_query import CHUNK_ROWS, FeatureQuery, binary_size
from fedsem_estimation.statistics.precision import Moments, StratumPrecision
from fedsem_estimation.statistics.queries import Answer, MomentDerivatives, TrialQuery
from fedsem_estimation.statistics.subclusters import subcluster_chunks
from fedsem_estimation.statistics.summary import UnivariateMoments
from fedsem_estimation.statistics.units import Units


class _OfSubclusters(TrialQuery, frozen=True, kw_only=True):
    def evaluate(self, units: Units) -> Answer:
        """These clusters cannot be condensed, since most are of a kind of their own."""
        empty = np.zeros((self.width(units.width),) * 2)
        return Answer(np.zeros(0), sum((share.T @ share for share in self.shares(units)), empty))

    def distance(self, spread: UnivariateMoments) -> float:
        """Bound the sum of the clusters' squared Mahalanobis distances, and of any one part of it."""
        return (self.squares(spread) + TrialQuery(point=_of_people(self.point)).squares(spread)) * self._spike

    @property
    def _spike(self) -> float:
        """By how much negative variances between clusters can make a cluster's precision exceed its people's."""
        return max(1.0, float(self.point.whitening[1].max()) / self.point.largest)


class SubclusterContribution(_OfSubclusters, frozen=True, kw_only=True, tag="SubclusterContribution"):
    """Σu, and three diagonal blocks: Σuuᵀ, and Σnrrᵀ over subclusters with r = W(d − Bu) and with r = Wd."""

    column_bound: float = np.inf
    """As in `Contribution`, for all columns but the first."""

    def width(self, variables: int) -> int:
        return 1 + 3 * variables

    def shares(self, units: Units) -> Iterator[Floats]:
        between, within = self._roots
        for chunk in subcluster_chunks(self.point, units, 3):
            root = np.sqrt(chunk.count)[:, None]
            of_clusters = np.column_stack([chunk.clusters.constant, chunk.score @ between])
            yield _block_diagonal(of_clusters, root * chunk.residual @ within, root * chunk.alone @ within)

    def bounds(self, spread: UnivariateMoments) -> Floats:
        bound = min(self.distance(spread), self.column_bound)
        return np.append(spread.count.sum(), np.full(3 * len(self.point.mean), bound))

    def bound_from(self, earlier: Moments, answer: Answer, spread: UnivariateMoments) -> float:
        """As in `Contribution`. A change at either level moves the scores at both."""
        points = [(self.point, earlier), *[(_of_people(self.point), _of_people(earlier))] * 2]
        blocks = zip(points, blocks_of(answer, np.arange(len(earlier.mean))), strict=True)
        kept, moved = np.transpose([new.score_lengths(old, each, spread.count.sum()) for (new, old), each in blocks])
        return float(kept.max() + self._spike * moved.sum()) ** 2

    def finish(self, answer: Answer) -> Answer:
        between, within = (np.linalg.inv(root).astype(float) for root in self._roots)
        back = _block_diagonal(between, within, within)
        return Answer(
            answer.products[0, 1 : 1 + len(between)] @ between, back.T @ answer.products[1:, 1:] @ back, answer.noise
        )

    @property
    def _roots(self) -> tuple[Floats, ...]:
        return tuple(np.linalg.cholesky(each.reference).astype(float) for each in (self.point, _of_people(self.point)))


class SubclusterCurvature(_OfSubclusters, frozen=True, kw_only=True, tag="SubclusterCurvature"):
    """What the subclusters' means add to the observed information: ΣvᵀV⁻¹v, where V is a cluster's covariance."""

    directions: MomentDerivatives
    as_independent: bool = False
    """Ask instead what they add, along directions within clusters, if people are taken for independent."""

    def width(self, variables: int) -> int:
        return len(self.directions.left)

    def shares(self, units: Units) -> Iterator[Floats]:
        is_within, width, roots = _is_within(self.directions), self.width(units.width), None
        for chunk in subcluster_chunks(self.point, units, width):
            precision, stratum = chunk.precision, chunk.clusters.stratum
            roots = root_over(precision.within, precision.composition.patterns) if roots is None else roots
            root = roots[chunk.pattern] * np.sqrt(chunk.count)[:, None, None]
            if self.as_independent:
                yield (root @ self._moved(chunk.alone) * is_within).reshape(-1, width)
                continue
            own = self._moved(chunk.residual) * is_within
            common = (
                self._moved(chunk.score) * ~is_within + chunk.clusters.constant[:, None, None] * self.directions.mean.T
            )
            average = precision.averager[stratum] @ chunk.pull(chunk.within @ own, np.zeros(common.shape))
            yield (root @ (own - average[chunk.owner])).reshape(-1, width)
            yield (root_over(precision.weight[stratum], precision.seen[stratum]) @ (common + average)).reshape(
                -1, width
            )

    def bounds(self, spread: UnivariateMoments) -> Floats:
        left, right, mean = _lengths(self.point, self.directions)
        return (
            2 * left * right * np.sqrt(self.distance(spread) * self._spike) + np.sqrt(spread.count.sum()) * mean
        ) ** 2

    def _moved(self, scores: Floats) -> Floats:
        """Multiply each score by each direction's Σₐ, as units by variables by directions."""
        left, right = self.directions.left.T, self.directions.right.T
        return left * (scores @ right)[:, None] + right * (scores @ left)[:, None]


class ClusterScores(FeatureQuery, frozen=True, kw_only=True, dict=True, tag="ClusterScores"):
    """As `ScoreProducts`, for the two-level log-likelihood of each cluster."""

    point: Moments
    directions: MomentDerivatives
    combine: Floats
    trace_only: bool = False

    @property
    def width(self) -> int:
        return int(self.combine.shape[1])

    @cached_property
    def sizes(self) -> Floats:
        left, right, mean = _lengths(self.point, self.directions)
        return binary_size(left * right + mean)

    @property
    def mixing(self) -> Floats:
        return self.combine

    @property
    def of_clusters(self) -> bool:
        return True

    @property
    def signs(self) -> Floats | None:
        return np.ones(self.width) if self.trace_only else None

    def excess(self, spread: UnivariateMoments) -> float:
        """A model that fits badly may put a variance far too low, or a mean far off."""
        assert self.point.within is not None
        variances = (self.point.covariance + self.point.within).diagonal()
        return float((spread.squares_about(self.point.mean) / spread.count.clip(1) / variances).max()) ** 2

    def terms(self, units: Units) -> Iterator[list[Term]]:
        """The scores of independent people, which `cluster_terms` corrects."""
        point, is_within = _of_people(self.point), _is_within(self.directions)
        weights, (left, right, _) = StratumPrecision(point, units.strata), self._scaled
        for chunk in units.chunks("all", CHUNK_ROWS):
            score = weights.apply(units.deviations(chunk, point.mean), chunk.stratum) @ point.whitening[0]
            yield [(score @ left * is_within, score @ right * is_within)]

    def cluster_terms(self, clusters: Units) -> Iterator[list[Term]]:
        (left, right, mean), is_within = self._scaled, _is_within(self.directions)
        for chunk in subcluster_chunks(self.point, clusters, len(is_within)):
            precision, stratum, root = chunk.precision, chunk.clusters.stratum, np.sqrt(chunk.count)[:, None]
            each = chunk.within - chunk.within @ precision.posterior[stratum[chunk.owner]] @ chunk.within
            of_people = np.add.reduceat(each * chunk.count[:, None, None], chunk.starts)
            within, between = (
                (matrices @ left * right).sum(axis=1) for matrices in (of_people, precision.weight[stratum])
            )
            expected = np.where(is_within, within, between) * chunk.clusters.constant[:, None]

            def along(scores: Floats, side: Floats) -> Floats:
                return chunk.padded(root * scores @ side * is_within)  # noqa: B023

            yield [
                (chunk.score @ left * ~is_within, chunk.score @ right * ~is_within),
                (along(chunk.residual, left), along(chunk.residual, right)),
                (along(chunk.alone, -left), along(chunk.alone, right)),
                (chunk.score @ mean - expected,),
            ]

    @cached_property
    def _scaled(self) -> tuple[Floats, Floats, Floats]:
        """The directions as columns, scaled so that every factor is of order one."""
        left, right, mean = self.directions.left.T, self.directions.right.T, self.directions.mean.T
        length = _lengths(self.point, self.directions)[0]
        return left / np.where(length > 0, length, 1), right * length / self.sizes, mean / self.sizes


SubclusterQuery = SubclusterContribution | SubclusterCurvature


def blocks_of(answer: Answer, chosen: Ints) -> list[Floats]:
    """Take the answer to a `SubclusterContribution` apart."""
    return [answer.products[np.ix_(*[chosen + block * len(answer.sums)] * 2)] for block in range(3)]


def _of_people(point: Moments) -> Moments:
    """The moments of independent people. In their rows a cluster-level variable is 0, and has no part."""
    assert point.within is not None
    is_personal = point.within.diagonal() > 0
    return Moments(point.mean * is_personal, point.within + np.diag(~is_personal))


def _block_diagonal(*blocks: Floats) -> Floats:
    return np.block(
        [
            [own if row == column else np.zeros((len(own), its.shape[1])) for column, its in enumerate(blocks)]
            for row, own in enumerate(blocks)
        ]
    )


def _is_within(directions: MomentDerivatives) -> Bools:
    assert directions.within is not None
    return directions.within


def _lengths(point: Moments, directions: MomentDerivatives) -> list[Floats]:
    """Measure the left, right and mean vectors, each by the largest precision that its level can have."""
    between, within = point.whitening[0].T, _of_people(point).whitening[0].T
    sides = [
        np.where(_is_within(directions)[:, None], each @ within, each @ between)
        for each in (directions.left, directions.right)
    ]
    return [np.linalg.norm(each, axis=1) for each in (*sides, directions.mean @ between)]
