"""A holder's shares of a query's terms, multiplied out with the other holders of the same units."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_estimation.statistics.factors import NOTHING, Factor, Term, multiplied
from fedsem_estimation.statistics.units import Units
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.feature_scale import FeatureScale
from fedsem_protocol.aggregation.masked_gram import round_at_random
from fedsem_protocol.aggregation.multiplier import Multiplier, multiply_out
from fedsem_protocol.aggregation.shared_columns import SharedColumns, added, among, holders_of
from fedsem_protocol.node.split_products import CrossTerm

_BATCH_VALUES = 2**21
"""A batch's factors have about this many values at most."""

_Terms = list[list[Factor]]


@dataclass(frozen=True, repr=False)
class SharedTerms:
    scale: FeatureScale
    multiplier: Multiplier
    held: Sequence[Ints]
    """Each sharer's variables."""
    place: int
    """This holder's place among the sharers."""

    def columns(
        self, terms: Callable[[Units], Iterable[list[Term]]], units: Units, crossed: Sequence[CrossTerm] = ()
    ) -> Iterator[SharedColumns]:
        """Yield this holder's share of the sum of the terms, some rows at a time."""
        holders, units = self._holders(units.width), self._with_leads(units)
        readings = (units, *(each for cross in crossed for each in cross))
        for batch in zip(*(_batches(terms(each), self.multiplier.batch_rows) for each in readings), strict=True):
            shared = {
                key: self._columns(holders, factor, *(each.values for each in others))
                for key, (factor, *others) in zip(
                    _distinct(batch[0]), zip(*(_distinct(each).values() for each in batch), strict=True), strict=True
                )
            }
            yield added(self._term(term, shared) for term in batch[0])

    def features_alone(self, units: Units) -> Iterator[Floats] | None:
        """If no feature has more than one holder, return this one's in floating point, with 0 for the others'."""
        query, holders, units = self.scale.query, self._holders(units.width), self._with_leads(units)
        chunks = ([list(map(Factor.of, term)) for term in terms] for terms in query.terms(units))
        if (first := next(chunks, None)) is None:
            return None
        of_factors = (holders_of(each.holders(holders), each.picks).any(axis=2) for term in first for each in term)
        of_columns = reduce(np.logical_or, of_factors)
        of_features = of_columns if self.scale.mixing is None else of_columns @ (self.scale.mixing != 0)
        if (of_features.sum(axis=0) > 1).any():
            return None

        def own(factor: Factor) -> Factor:
            return replace(factor, picks=among(factor.holders(holders)[self.place], factor.picks))

        return (query.mixed(multiplied(tuple(map(own, term)) for term in terms)) for terms in chain([first], chunks))

    def _with_leads(self, units: Units) -> Units:
        """A product across nodes reaches into every column, so then all holders have a share of all."""
        if self.scale.has_products:
            return units
        return replace(units, leads=self._holders(units.width).argmax(axis=0)[:-1] == self.place)

    def _holders(self, variables: int) -> Bools:
        """Return sharers by sources, with `ANY` last. The first sharer stands in for a variable that nobody has."""
        holders = np.array([np.isin(np.arange(variables), held) for held in self.held]) | self.scale.has_products
        holders[0] |= ~holders.any(axis=0)
        return np.column_stack([holders, np.ones(len(holders), bool)])

    def _columns(self, holders: Bools, factor: Factor, *crossed: Floats | Ints) -> SharedColumns:
        """A factor is linear in the variables. So a product ab adds c·a times b to it, where c is what 1 would add."""
        own = self._whole(factor.values)
        if self.scale.has_products and not _is_exact(factor):
            own = residues.shifted(own, self.scale.factor_bits - self.scale.bits)
        columns = SharedColumns(own, factor.holders(holders), self.place)
        for of_left, of_right, of_one in zip(crossed[::3], crossed[1::3], crossed[2::3], strict=True):
            length = np.vecdot(of_one, of_one)
            right = np.vecdot(of_right, of_one) / np.where(length > 1e-24, length, np.inf)
            both = SharedColumns.everyones(self._whole(np.column_stack([right, of_left])), len(holders), self.place)
            left = np.arange(1, both.count)[:, None]
            columns = added([columns, multiply_out(self.multiplier, both, left, 0 * left)])
        return columns

    def _term(self, factors: Sequence[Factor], shared: dict[int, SharedColumns]) -> SharedColumns:
        columns, picks = shared[id(factors[0].values)], factors[0].picks
        for number, factor in enumerate(factors[1:], 2):
            other, its = shared[id(factor.values)], factor.picks
            if other is not columns:
                columns, its = columns.beside(other), np.where(its == NOTHING, NOTHING, its + columns.count)
            pairs = np.stack(np.broadcast_arrays(picks, its))
            if number < len(factors):  # Only the last product is summed, and before it each pair is needed once.
                distinct, places = np.unique(pairs.reshape(2, -1), axis=1, return_inverse=True)
                pairs, picks = distinct[..., None], places.reshape(pairs.shape[1:])
            else:
                picks = np.arange(pairs.shape[1])[:, None]
            columns = multiply_out(self.multiplier, columns, *pairs)
        columns = added(map(columns.take, picks.T)) if picks.shape[1] > 1 else columns.take(picks[:, 0])
        shift = self.scale.term_bits - self.scale.factor_bits * sum(not _is_exact(factor) for factor in factors)
        return replace(columns, own=residues.shifted(columns.own, shift)) if shift else columns

    def _whole(self, values: Floats | Ints) -> Ints:
        """Round all but integers. The same whole numbers stand for their residues modulo every prime."""
        whole = np.empty(values.T.shape, np.int64)
        for band in residues.bands(len(whole), len(values)):
            if values.dtype.kind == "i":
                whole[band] = values.T[band]
            else:
                whole[band] = round_at_random(np.multiply(values.T[band], 2.0**self.scale.bits, order="C"))
        return residues.for_all_primes(whole, self.scale.primes)


def _is_exact(factor: Factor) -> bool:
    return factor.values.dtype.kind == "i"


def _distinct(terms: _Terms) -> dict[int, Factor]:
    """Return one factor for each array of values, by that array's identity."""
    return {id(factor.values): factor for term in terms for factor in term}


def _batches(chunks: Iterable[list[Term]], best_rows: Callable[[int], int]) -> Iterator[_Terms]:
    """Join small chunks and cut large ones, since each batch is an exchange."""
    waiting: list[_Terms] = []
    rows = step = 0
    for chunk in chunks:
        waiting.append(terms := [list(map(Factor.of, term)) for term in chunk])
        rows += len(terms[0][0].values)
        width = sum(len(factor.sources) for factor in _distinct(terms).values())
        step = min(max(_BATCH_VALUES // width, 1), best_rows(width))
        if rows >= step:
            yield from _recut(waiting, rows, step)
            waiting, rows = [], 0
    if rows:
        yield from _recut(waiting, rows, step)


def _recut(chunks: Sequence[_Terms], rows: int, step: int) -> Iterator[_Terms]:
    alike = zip(*([factor.values for factor in _distinct(terms).values()] for terms in chunks), strict=True)
    joined = [each[0] if len(each) == 1 else np.concatenate(each) for each in alike]
    for place in slices(rows, -(-rows // max(rows // step, 1))):
        cut = {key: values[place] for key, values in zip(_distinct(chunks[0]), joined, strict=True)}
        yield [[replace(factor, values=cut[id(factor.values)]) for factor in term] for term in chunks[0]]
