"""Products between each pair of holders under BFV, with no help from the coordinator.

One of the pair encrypts its share. The other multiplies by its own, adds a uniform mask and answers. What the first
decrypts, and minus the mask, are their shares of the pair's cross terms. A holder multiplies its own terms itself.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from fedsem_estimation.arrays import Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.multiplier import Supports, in_rows_of
from fedsem_protocol.aggregation.pairs import EncryptingSide, PairKeys, goes_first, side_of
from fedsem_protocol.aggregation.residues import PRIMES, Residues
from fedsem_protocol.aggregation.shared_columns import SharedColumns, among, holders_of, result_holders
from fedsem_protocol.aggregation.tiling import Tiling, cheapest_tiling
from fedsem_protocol.crypto.bfv_schemes import MOST_SUMMED, SLOTS, prime_scheme
from fedsem_protocol.wire.conversation import Role, SwapTurns, converse

_BATCH_RESIDUES = 2**22
"""A Gram takes this many of a holder's residues at a time."""


@dataclass(frozen=True, repr=False)
class DirectMultiplier:
    node: str
    sharers: Sequence[str]
    keys: Mapping[str, PairKeys]
    swap: SwapTurns

    def batch_rows(self, width: int) -> int:
        return SLOTS // 2

    def products(self, columns: SharedColumns, left: Ints, right: Ints) -> Residues:
        is_own = result_holders(columns.holders, left, right)[columns.place]
        own, shares = residues.reduced(columns.own), residues.zeros(len(columns.own), int(is_own.sum()), columns.rows)
        residues.add_products(shares, (own, columns.among_own(left)[is_own], own, columns.among_own(right)[is_own]))
        ones, others, roles = np.hstack([left, right]), np.hstack([right, left]), {}
        has_one, has_other = holders_of(columns.holders, ones), holders_of(columns.holders, others)
        for peer in self._peers if columns.rows else ():
            pair = (self.node, peer) if self._goes_first(peer) else (peer, self.node)
            is_crossed = has_one[self.sharers.index(pair[0])] & has_other[self.sharers.index(pair[1])]
            if is_crossed.any():
                results = among(is_own, is_crossed.nonzero()[0])
                tiling = cheapest_tiling(results, ones[is_crossed], others[is_crossed], columns.rows)
                role = self._encrypt_rows if self._goes_first(peer) else self._answer_rows
                roles[peer] = role(self.keys[peer], tiling, replace(columns, own=own), shares)
        converse(self.swap, roles)
        return residues.reduced(shares, shares)

    def gram(self, blocks: Iterable[Residues], primes: int, width: int, supports: Supports) -> Residues:
        gram, own = residues.zeros(primes, width, width), supports[self.node]
        step = min(_BATCH_RESIDUES // (primes * max(1, *map(len, supports.values()))), SLOTS * MOST_SUMMED)
        peers = [peer for peer in self._peers if len(own) and len(supports[peer])]
        for block in in_rows_of(step, blocks):
            gram[:, own[:, None], own] += residues.gram(block)
            crosses = {peer: self._cross(peer, block, len(supports[peer])) for peer in peers}
            for peer, cross in converse(self.swap, crosses).items():
                gram[:, own[:, None], supports[peer]] += cross
                gram[:, supports[peer][:, None], own] += cross.mT
            gram = residues.reduced(gram)
        return residues.upper_triangle(gram)

    def finish(self) -> None:
        pass

    @property
    def _peers(self) -> list[str]:
        return [peer for peer in self.sharers if peer != self.node]

    def _goes_first(self, peer: str) -> bool:
        return goes_first(self.sharers, self.node, peer)

    def _encrypt_rows(self, keys: PairKeys, tiling: Tiling, columns: SharedColumns, shares: Residues) -> Role[None]:
        pieces = list(product(enumerate(PRIMES[: len(shares)]), slices(columns.rows, tiling.rows)))
        for (index, prime), place in pieces:
            key, scheme = (yield from keys.own(prime)), prime_scheme(prime)
            for picks in columns.among_own(tiling.encrypted):
                yield key.encrypt(scheme.from_slots(tiling.slots(columns.own[index, :, place], picks)))
        for (index, prime), place in pieces:
            key, scheme = (yield from keys.own(prime)), prime_scheme(prime)
            for results in tiling.results:
                tiling.add(shares[index, :, place], results, scheme.to_slots(key.decrypt((yield None))))

    def _answer_rows(self, keys: PairKeys, tiling: Tiling, columns: SharedColumns, shares: Residues) -> Role[None]:
        plain, last_use = columns.among_own(tiling.plain), {each: step for step, each in enumerate(tiling.ciphertexts)}
        for (index, prime), place in product(enumerate(PRIMES[: len(shares)]), slices(columns.rows, tiling.rows)):
            key, scheme, kept = (yield from keys.theirs(prime)), prime_scheme(prime), {}
            for steps, results in zip(tiling.tiles, tiling.results, strict=True):
                total = None
                for step in steps:
                    if (number := tiling.ciphertexts[step]) not in kept:
                        kept[number] = key.theirs((yield None))
                    factor = key.own(scheme.from_slots(tiling.slots(columns.own[index, :, place], plain[step])))
                    total = key.add_product(
                        total, kept[number] if step < last_use[number] else kept.pop(number), factor
                    )
                answer, mask = key.answer(total)
                tiling.add(shares[index, :, place], results, -scheme.to_slots(mask))
                yield answer

    def _cross(self, peer: str, block: Residues, theirs: int) -> Role[Residues]:
        """Get a share of this holder's columns times the peer's.

        The side that answers does so prime by prime, so that it keeps few sums open. The other need not wait for that.
        """
        (primes, rows, own), is_first = block.shape, self._goes_first(peer)
        sides, shares = [side_of(self.keys[peer], prime, own, theirs, rows, is_first) for prime in PRIMES[:primes]], []
        for side, columns in zip(sides, block.mT, strict=True):
            yield from side.add(columns)
            if not isinstance(side, EncryptingSide):
                shares.append((yield from side.share()))
        for side in sides[len(shares) :]:
            shares.append((yield from side.share()))
        return np.stack(shares)
