"""The Gram matrix of rows that several nodes hold additive shares of, mod 2⁶⁴, with no help from the coordinator."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from fedsem_base.errors import FederationError
from fedsem_estimation.arrays import Floats, Ints
from fedsem_protocol.aggregation.masked_gram import round_at_random
from fedsem_protocol.aggregation.multiplier import Supports, in_rows_of
from fedsem_protocol.aggregation.pairs import AnsweringSide, EncryptingSide, PairKeys, goes_first, side_of
from fedsem_protocol.crypto.bfv_schemes import FACTOR_BOUND, FINE_BITS, SLOTS, WORDS
from fedsem_protocol.crypto.keys import dither
from fedsem_protocol.crypto.pseudonyms import Words
from fedsem_protocol.wire.conversation import SwapTurns, converse

_BATCH_VALUES = 2**19
_COVER_BITS = 22
"""A cross-product is off by a holder's own errors, which it knows, times the peer's values. That is about 2¹⁶, and
over many queries it would give the values away. So each holder adds four uniform numbers of this many bits."""


class DirectGramHolder:
    """One node's side, for one attempt."""

    def __init__(self, node: str, swap: SwapTurns) -> None:
        self._node, self._swap, self._keys = node, swap, defaultdict[str, PairKeys](PairKeys)

    def multiply(
        self, shares: Iterable[Floats], units: int, factors: Floats, supports: Supports, report: Callable[[float], None]
    ) -> tuple[Words, Floats]:
        """Return this holder's term of twice ZᵀZ, and its share of the column sums.

        The shares are of so many `units`, and `factors` scale the columns to the unit of the result.
        """
        width, own, done = len(factors), supports[self._node], 0
        half, sums = np.zeros((width, width), np.uint64), np.zeros(width)
        sides: dict[str, EncryptingSide | AnsweringSide] = {}
        step = SLOTS * max(_BATCH_VALUES // SLOTS // max(1, *map(len, supports.values())), 1)
        for (share,) in in_rows_of(step, (share[None] for share in shares)):
            scaled = np.multiply(share.T, factors[own, None] * 2**FINE_BITS, order="C")
            if max(scaled.max(initial=0), -scaled.min(initial=0)) >= FACTOR_BOUND:
                raise FederationError("extreme-trial-point", "A share is too far above its sum to multiply directly.")
            rounded = round_at_random(scaled).view(np.int64)
            sums[own] += rounded.sum(axis=1, dtype=float) / factors[own] / 2**FINE_BITS
            half[own[:, None], own] += _own_products(rounded)
            sides = sides or self._sides(supports, len(share) if len(share) < step else max(units, step))
            converse(self._swap, {peer: side.add(rounded) for peer, side in sides.items()})
            done += len(share)
            report(done / max(units, done))
        for peer, cross in converse(self._swap, {peer: side.share() for peer, side in sides.items()}).items():
            half[own[:, None], supports[peer]] += 2 * (cross + _cover(*cross.shape)).view(np.uint64)
        return half + half.T, sums

    def _sides(self, supports: Supports, rows: int) -> dict[str, EncryptingSide | AnsweringSide]:
        node, own = self._node, len(supports[self._node])
        return {
            peer: side_of(self._keys[peer], WORDS, own, len(theirs), rows, goes_first(list(supports), node, peer))
            for peer, theirs in supports.items()
            if peer != node and own and len(theirs)
        }


def _own_products(fine: Ints) -> Words:
    """Multiply columns that have fraction bits. The result is right once it is added to its transpose."""
    whole, fraction = fine >> FINE_BITS, (fine & 2**FINE_BITS - 1) / 2**FINE_BITS
    rest = np.rint((2 * whole + fraction) @ fraction.T).astype(np.int64)
    return np.asarray(np.einsum("ai,bi->ab", whole, whole) + rest).view(np.uint64)


def _cover(*shape: int) -> Ints:
    return ((dither(4, *shape) - 0.5) * 2**_COVER_BITS).sum(axis=0).astype(np.int64)
