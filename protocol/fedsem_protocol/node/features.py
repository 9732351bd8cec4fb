"""A node's term of a feature query's answer, over its whole units and its shares of split ones."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.factors import NOTHING, multiplied
from fedsem_estimation.statistics.higher_query import add_by_cluster
from fedsem_estimation.statistics.queries import Answer
from fedsem_estimation.statistics.replicates import Replicates
from fedsem_estimation.statistics.units import Units
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.feature_scale import FeatureScale
from fedsem_protocol.aggregation.multiplier import Multiplier, multiply_out
from fedsem_protocol.aggregation.residues import Residues
from fedsem_protocol.aggregation.shared_columns import SharedColumns
from fedsem_protocol.node.shared_terms import SharedTerms
from fedsem_protocol.node.split_products import CrossTerm

_ADDED_ROWS = 2**12
"""This many residues add up within a word."""


@dataclass(frozen=True, repr=False)
class Holding:
    """What a node has of one segment's units in one group."""

    units: Units | None
    """There are none if the group has none here, or the segment is of clusters at a single level."""
    multiplier: Multiplier | None
    """There is one if the units are split."""
    sharers: Mapping[str, Ints]
    crossed: Sequence[CrossTerm]
    clusters: Ints
    """The numbers of a segment's clusters, in the order that its holders agree on."""

    def place_of(self, node: str) -> int:
        return list(self.sharers).index(node)


class FeatureTerm:
    def __init__(self, node: str, scale: FeatureScale, report: Callable[[float], None]) -> None:
        """`report` is told the share of a split segment's rows that have been read."""
        self._report = report
        self._node, self._scale, self._query = node, scale, scale.query
        self._whole: Answer | None = None
        self._shares = residues.zeros(*scale.size)
        self._sums, self._products = np.split(self._shares, [scale.query.shape[0]], axis=1)

    def of(self, parts: Sequence[Holding], clusters: Sequence[Holding] = ()) -> Residues:
        """Work through the segments of the query's `levels_of`, and return the term for the secure sum."""
        query = self._query
        if query.of_clusters:
            self._by_cluster(parts, clusters)
        else:
            for part in parts:
                if part.multiplier and (own := self._features_alone(part)):
                    self._add_whole(query.total(own))
                    part.multiplier.finish()
                elif part.multiplier:
                    self._add_split(part, self._columns(part))
                elif part.units is not None and len(part.units.held):
                    self._add_whole(query.evaluate(part.units))
        return residues.reduced(self._shares + self._scale.whole(self._whole) if self._whole else self._shares)

    def _by_cluster(self, people: Sequence[Holding], clusters: Sequence[Holding]) -> None:
        """Add up each cluster's columns: whole rows' in floating point, and split rows' as shares."""
        query, scale = self._query, self._scale
        count = clusters_in(clusters)
        whole = np.zeros((count, query.columns))
        shared = residues.zeros(scale.primes, count * any(part.multiplier for part in clusters), query.columns)
        for part in people:
            if part.multiplier:
                _add_shares(shared, part.units, self._columns(part))
                part.multiplier.finish()
            elif part.units is not None and len(part.units.held):
                add_by_cluster(whole, part.units, map(multiplied, query.terms(part.units)))
        for part in clusters:
            numbers = part.clusters
            if not part.multiplier:
                if part.units is not None:
                    add_by_cluster(whole, part.units, map(multiplied, query.cluster_terms(part.units)))
                self._add_whole(query.total([query.mixed(whole[numbers])]))
                continue
            if part.units is not None:
                own = self._shared(part).columns(query.cluster_terms, part.units)
                _add_shares(shared, part.units, own)
            blocks = (
                shared[:, some] + residues.of_floats(np.ldexp(whole[some], scale.term_bits), scale.primes)
                for some in (numbers[place] for place in slices(len(numbers)))
            )
            place = part.place_of(self._node)
            columns = (SharedColumns.everyones(residues.reduced(each.mT), len(part.sharers), place) for each in blocks)
            self._add_split(part, columns)

    def _shared(self, part: Holding) -> SharedTerms:
        assert part.multiplier
        return SharedTerms(self._scale, part.multiplier, list(part.sharers.values()), part.place_of(self._node))

    def _features_alone(self, part: Holding) -> Iterator[Floats] | None:
        """Sums and squares of features need no other holder, if each feature has only one."""
        if part.units is None or self._query.shape[1] or isinstance(self._query, Replicates):
            return None
        return self._shared(part).features_alone(part.units)

    def _columns(self, part: Holding) -> Iterator[SharedColumns]:
        if part.units is not None:
            done = 0
            for block in self._shared(part).columns(self._query.terms, part.units, part.crossed):
                self._report(done / len(part.units.constant))
                done += block.rows
                yield block

    def _add_whole(self, answer: Answer) -> None:
        before = self._whole or Answer(np.zeros(1), np.zeros(1))
        self._whole = Answer(before.sums + answer.sums, before.products + answer.products)

    def _add_split(self, part: Holding, columns: Iterable[SharedColumns]) -> None:
        assert part.multiplier
        query, mixing = self._query, self._scale.mixing
        features = (block if mixing is None else block.mixed(mixing) for block in columns)
        if query.signs is not None:
            self._add_squares(part.multiplier, features, query.signs.astype(int))
        elif isinstance(query, Replicates):
            self._add_draws(part, features, query)
        elif not query.shape[1]:
            deque(map(self._summed, features), 0)
        elif first := next(features, None):
            supports = dict(zip(part.sharers, map(np.flatnonzero, first.holders), strict=True))
            blocks = map(self._summed, chain([first], features))
            self._products += part.multiplier.gram(blocks, self._scale.primes, query.width, supports)
        part.multiplier.finish()

    def _summed(self, features: SharedColumns) -> Residues:
        """Add up the features if their sums are asked for, and return them as a Gram takes them."""
        if self._query.shape[0]:
            self._sums[:, features.is_own] += residues.total(features.own, 2)
            self._sums[:] = residues.reduced(self._sums)
        return features.own.mT

    def _add_draws(self, part: Holding, features: Iterable[SharedColumns], query: Replicates) -> None:
        """All holders know the multiplicities, so each resamples its own shares."""
        done = 0
        for block in features:
            assert part.units is not None
            times = query.multiplicities(part.units, slice(done, done + block.rows))
            sums = replace(block, own=residues.matmul(block.own, times.T.astype(np.int64))).dense()
            self._sums[:] = residues.reduced(self._sums + sums.reshape(len(sums), -1))
            done += block.rows

    def _add_squares(self, multiplier: Multiplier, features: Iterable[SharedColumns], signs: Ints) -> None:
        """The squares of each sign are added up in one column."""
        distinct = np.unique(signs)
        picks = np.where(signs == distinct[:, None], np.arange(len(signs)), NOTHING)
        for block in features:
            squares = multiply_out(multiplier, block, picks, picks)
            signed = residues.total(squares.own, 2) * distinct[squares.is_own]
            self._sums[:] = residues.reduced(self._sums + signed.sum(axis=1, keepdims=True))


def clusters_in(clusters: Sequence[Holding]) -> int:
    return 1 + max((int(part.clusters.max(initial=0)) for part in clusters), default=0)


def _add_shares(totals: Residues, units: Units | None, blocks: Iterable[SharedColumns]) -> None:
    done = 0
    for block in map(SharedColumns.dense, blocks):
        assert units is not None
        for place in slices(block.shape[1], _ADDED_ROWS):
            numbers = units.cluster[done + place.start : done + place.stop]
            np.add.at(totals.swapaxes(0, 1), numbers, block[:, place].swapaxes(0, 1))
            totals[:, numbers] = residues.reduced(totals[:, numbers])
        done += block.shape[1]
