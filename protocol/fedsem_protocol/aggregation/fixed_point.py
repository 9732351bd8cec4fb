"""Tallies and answers as terms of a secure sum, and back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import structs

from fedsem_base.errors import FederationError
from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.layout import StratumLayout, Totals
from fedsem_estimation.statistics.power_sums import PowerSums
from fedsem_estimation.statistics.queries import Answer
from fedsem_estimation.statistics.source import LinearQuery
from fedsem_estimation.statistics.summary import Attrition, UnivariateMoments
from fedsem_protocol.aggregation.residues import Residues
from fedsem_protocol.aggregation.secure_sum import Size, Summand, pack_wide, unpack_wide
from fedsem_protocol.crypto.keys import dither
from fedsem_protocol.crypto.pseudonyms import Words, to_words
from fedsem_protocol.wire.messages import Share

_ATTRITION = len(Attrition.__struct_fields__)
_SUM_STEPS = 2**8
"""Sums are this much finer than values, since taking a mean out of the products multiplies their error by it."""
_PRODUCT_DITHER, _SUM_DITHER = 2**12, 2 * _SUM_STEPS
TOTAL_LANE = 128
_SQUARES = 2.0**61
"""What a column's bound is scaled to. Twice the products is then still a signed word, with room for the dither."""


def tally_size(layout: StratumLayout, sides: int, shares_clusters: bool) -> Size:
    groups = len(layout.labels)
    words = _ATTRITION + groups * (1 + layout.level_count) + len(layout.kinds)
    lanes = 3 * (groups * len(layout.needs.variables) + sides) + _weighted_kinds(layout)
    return Size(words, lanes * TOTAL_LANE, ((1, groups),) * shares_clusters)


def _weighted_kinds(layout: StratumLayout) -> int:
    return len(layout.kinds) if layout.needs.weights else 0


def tally_term(tally: Totals, attrition: Attrition, sides: Sequence[PowerSums], clusters: Residues | None) -> Summand:
    """`sides` are the totals of the products' sides. `clusters` is a share that replaces the tally's counts."""
    totals = [*(total for group in tally.totals for total in group), *sides]
    values = [*tally.weights, *(value for total in totals for value in (total.count, total.sum, total.squares))]
    whole = [count * (clusters is None) for count in tally.clusters]
    counts = np.array([*structs.astuple(attrition), *whole, *tally.units, *tally.levels], np.uint64)
    return Summand(counts, pack_wide(values, TOTAL_LANE), () if clusters is None else (clusters,))


def read_tally(total: Share, layout: StratumLayout) -> tuple[Totals, Attrition, list[PowerSums]]:
    ends = np.cumsum([_ATTRITION, len(layout.labels), len(layout.kinds)])
    attrition, clusters, units, levels = (part.tolist() for part in np.split(total.words, ends))
    values, width = unpack_wide(total.wide, TOTAL_LANE), len(layout.needs.variables)
    weights = values[: _weighted_kinds(layout)]
    totals = [PowerSums(*values[start : start + 3]) for start in range(len(weights), len(values), 3)]
    if max(units, default=0) >= 2**48:
        raise bad_sum()
    end = len(layout.labels) * width
    by_group = [totals[start : start + width] for start in range(0, end, width)]
    clusters = total.residues[0][0].tolist() if total.residues else clusters
    return Totals(units, clusters, by_group, levels, weights), Attrition(*attrition), totals[end:]


@dataclass(frozen=True)
class GramScale:
    """A Gram query's answer as words: twice the upper triangle of the scaled products, then the scaled sums."""

    query: LinearQuery
    spread: UnivariateMoments

    @cached_property
    def factors(self) -> Floats:
        bounds = self.query.bounds(self.spread)
        return np.sqrt(_SQUARES / np.where(bounds > 1e-200, bounds, 1))

    @cached_property
    def _upper(self) -> tuple[Ints, ...]:
        return np.triu_indices(len(self.factors))

    @property
    def size(self) -> int:
        return len(self._upper[0]) + len(self.factors) * self.query.has_sums

    def supports(self, sharers: Mapping[str, Ints]) -> dict[str, Ints]:
        """From the variables of a segment's holders, the columns of Z that each multiplies out."""
        query, width = self.query, len(self.factors)
        return {
            node: query.later_support(held, width) if place else query.support(held, width)
            for place, (node, held) in enumerate(sharers.items())
        }

    def words(self, doubled_products: Words, sums: Floats) -> Words:
        scaled_sums = sums * self.factors * _SUM_STEPS if self.query.has_sums else np.zeros(0)
        scaled_sums -= 2.0**64 * np.rint(scaled_sums / 2.0**64)  # A share of a sum may lie far above the sum.
        return np.concatenate([doubled_products[self._upper], _rounded(scaled_sums)])

    def whole(self, answer: Answer) -> Words:
        """A holder's term for its unsplit units. Dither covers its rounding errors, which depend on its own values."""
        words = self.words(_rounded(2 * answer.products * np.outer(self.factors, self.factors)), answer.sums)
        most = np.where(np.arange(len(words)) < len(self._upper[0]), _PRODUCT_DITHER, _SUM_DITHER)
        return words + _rounded((dither(len(words)) - 0.5) * (2 * most + 1))

    def read(self, words: Words, sharers: int) -> Answer:
        values = words.view(np.int64).astype(float)
        products = np.zeros((len(self.factors),) * 2)
        products[self._upper] = products.T[self._upper] = values[: len(self._upper[0])] / 2
        if products.diagonal().min() < -(2.0**32) or products.diagonal().max() > 1.5 * _SQUARES:
            raise bad_sum()
        sums = values[len(self._upper[0]) :] / self.factors / _SUM_STEPS if self.query.has_sums else np.zeros(0)
        noise = math.sqrt(max(sharers, 1) / 3) / float(self.factors.min()) if sharers else 0.0
        return self.query.finish(Answer(sums, products / np.outer(self.factors, self.factors), noise))


def bad_sum() -> FederationError:
    return FederationError("bad-sum", "The nodes' answers do not add up to a possible value.")


def _rounded(values: Floats) -> Words:
    return to_words(np.rint(values))
