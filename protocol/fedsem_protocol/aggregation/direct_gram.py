"""The Gram matrix of rows that several nodes hold additive shares of, mod 2⁶⁴, with no help from the coordinator."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from fedsem_base.errors import FederationError
from fedsem_estimation.arrays import Floats
from fedsem_protocol.aggregation.masked_gram import round_at_random
from fedsem_protocol.aggregation.multiplier import Supports, in_rows_of
from fedsem_protocol.aggregation.pairs import AnsweringSide, EncryptingSide, PairKeys, goes_first, side_of
from fedsem_protocol.crypto.bfv_schemes import FACTOR_BOUND, SLOTS, WORDS
from fedsem_protocol.crypto.pseudonyms import Words
from fedsem_protocol.wire.conversation import SwapTurns, converse

_BATCH_VALUES = 2**19


class DirectGramHolder:
    """One node's side, for one attempt."""

    def __init__(self, node: str, swap: SwapTurns) -> None:
        self._node, self._swap, self._keys = node, swap, defaultdict[str, PairKeys](PairKeys)

    def multiply(
        self, shares: Iterable[Floats], units: int, factors: Floats, supports: Supports, report: Callable[[float], None]
    ) -> tuple[Words, Floats]:
        """Return this holder's term of twice ZᵀZ, and its share of the column sums.

        The shares are of so many `units`, and `factors` scale the columns to whole numbers.
        """
        width, own, done = len(factors), supports[self._node], 0
        half, sums = np.zeros((width, width), np.uint64), np.zeros(width)
        sides: dict[str, EncryptingSide | AnsweringSide] = {}
        step = SLOTS * max(_BATCH_VALUES // SLOTS // max(1, *map(len, supports.values())), 1)
        for (share,) in in_rows_of(step, (share[None] for share in shares)):
            rounded = round_at_random(np.multiply(share.T, factors[own, None], order="C"))
            if np.abs(rounded.view(np.int64)).max(initial=0) >= FACTOR_BOUND:
                raise FederationError("extreme-trial-point", "A share is too far above its sum to multiply directly.")
            # The sums use the rounded values, as the products do, so that their errors cancel when a mean is taken out.
            sums[own] += rounded.view(np.int64).sum(axis=1) / factors[own]
            half[own[:, None], own] += np.einsum("ai,bi->ab", rounded, rounded)
            sides = sides or self._sides(supports, len(share) if len(share) < step else max(units, step))
            converse(self._swap, {peer: side.add(rounded.view(np.int64)) for peer, side in sides.items()})
            done += len(share)
            report(done / max(units, done))
        for peer, cross in converse(self._swap, {peer: side.share() for peer, side in sides.items()}).items():
            half[own[:, None], supports[peer]] += 2 * cross.view(np.uint64)
        return half + half.T, sums

    def _sides(self, supports: Supports, rows: int) -> dict[str, EncryptingSide | AnsweringSide]:
        node, own = self._node, len(supports[self._node])
        return {
            peer: side_of(self._keys[peer], WORDS, own, len(theirs), rows, goes_first(list(supports), node, peer))
            for peer, theirs in supports.items()
            if peer != node and own and len(theirs)
        }
