"""Products between each pair of holders under BFV, with no help from the coordinator.

One of the pair encrypts its share. The other multiplies by its own, adds a uniform mask and answers. What the first
decrypts, and minus the mask, are their shares of the pair's cross terms. A holder multiplies its own terms itself.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.multiplier import Supports, in_rows_of
from fedsem_protocol.aggregation.packing import Packing, cheapest_packing
from fedsem_protocol.aggregation.residues import PRIMES, Residues
from fedsem_protocol.aggregation.shared_columns import SharedColumns, product_holders
from fedsem_protocol.crypto.bfv import MOST_SUMMED, SLOTS, PeerKey, SecretKey, Sum
from fedsem_protocol.crypto.keys import Stream, fresh_secret
from fedsem_protocol.wire.conversation import Role, SwapTurns, converse

_BATCH_RESIDUES = 2**23
"""A Gram takes this many of a holder's residues at a time."""


class PairKeys:
    """A node's BFV keys for one attempt, and its peers'. A public key travels before its first ciphertext."""

    def __init__(self) -> None:
        self._own: dict[tuple[str, int], SecretKey] = {}
        self._theirs: dict[tuple[str, int], PeerKey] = {}

    def own(self, peer: str, primes: int) -> Role[list[SecretKey]]:
        for prime in PRIMES[:primes]:
            if (peer, prime) not in self._own:
                self._own[peer, prime] = SecretKey(prime)
                yield self._own[peer, prime].public
        return [self._own[peer, prime] for prime in PRIMES[:primes]]

    def theirs(self, peer: str, primes: int) -> Role[list[PeerKey]]:
        for prime in PRIMES[:primes]:
            if (peer, prime) not in self._theirs:
                self._theirs[peer, prime] = PeerKey(prime, (yield None))
        return [self._theirs[peer, prime] for prime in PRIMES[:primes]]


@dataclass(frozen=True, repr=False)
class DirectMultiplier:
    node: str
    sharers: Sequence[str]
    keys: PairKeys
    swap: SwapTurns

    def products(self, columns: SharedColumns, left: Ints, right: Ints) -> Residues:
        holders, shares = product_holders(columns.holders, left, right), columns.dense().mT
        is_used = holders.any(axis=0)
        entries = residues.zeros(len(shares), *left.shape, columns.rows)
        entries[:, is_used] = self._entrywise(shares[:, left[is_used]], shares[:, right[is_used]], holders[:, is_used])
        return residues.total(entries[:, holders[columns.place].any(axis=1)], 2)

    def _entrywise(self, left: Residues, right: Residues, holders: Bools) -> Residues:
        """Multiply columns row by row. Each pair of holders works only on those in which both have a part."""
        has, roles = dict(zip(self.sharers, holders, strict=True)), {}
        for peer in self._peers:
            flat = (each[:, has[self.node] & has[peer]].reshape(len(left), -1) for each in (left, right))
            roles[peer] = (self._encrypt_entries if self._goes_first(peer) else self._answer_entries)(peer, *flat)
        shares = residues.multiply(left, right)
        for peer, share in converse(self.swap, roles).items():
            shares[:, has[self.node] & has[peer]] += share.reshape(len(left), -1, left.shape[2])
        return residues.reduced(shares)

    def gram(self, blocks: Iterable[Residues], primes: int, width: int, supports: Supports) -> Residues:
        gram, own = residues.zeros(primes, width, width), supports[self.node]
        step = min(_BATCH_RESIDUES // (primes * max(map(len, supports.values()))), SLOTS * MOST_SUMMED)
        for block in in_rows_of(step, blocks):
            gram[:, own[:, None], own] += residues.matmul(block.mT, block)
            crosses = {peer: self._cross(peer, block, len(supports[peer])) for peer in self._peers}
            for peer, cross in converse(self.swap, crosses).items():
                gram[:, own[:, None], supports[peer]] += cross
                gram[:, supports[peer][:, None], own] += cross.mT
            gram = residues.reduced(gram)
        return gram

    def finish(self) -> None:
        pass

    @property
    def _peers(self) -> list[str]:
        return [peer for peer in self.sharers if peer != self.node]

    def _goes_first(self, peer: str) -> bool:
        """Say whether this holder is the one that encrypts. Each does so for about half of its peers."""
        distance = self.sharers.index(peer) - self.sharers.index(self.node)
        return (distance % 2 == 1) == (distance > 0)

    def _encrypt_entries(self, peer: str, left: Residues, right: Residues) -> Role[Residues]:
        keys, share = (yield from self.keys.own(peer, len(left))), np.empty_like(left)
        pieces = list(product(range(len(left)), slices(left.shape[1], SLOTS)))
        for index, place in pieces:
            yield keys[index].encrypt(left[index, place])
            yield keys[index].encrypt(right[index, place])
        for index, place in pieces:
            share[index, place] = keys[index].decrypt((yield None))[: place.stop - place.start]
        return share

    def _answer_entries(self, peer: str, left: Residues, right: Residues) -> Role[Residues]:
        keys = yield from self.keys.theirs(peer, len(left))
        masks = residues.uniform(Stream(fresh_secret()), *left.shape)
        for (index, key), place in product(enumerate(keys), slices(left.shape[1], SLOTS)):
            total = key.add_product(None, key.theirs((yield None)), key.own(right[index, place]))
            total = key.add_product(total, key.theirs((yield None)), key.own(left[index, place]))
            yield key.answer(total, masks[index, place])
        return -masks

    def _cross(self, peer: str, block: Residues, theirs: int) -> Role[Residues]:
        """Get a share of this holder's columns times the peer's. The one with fewer columns encrypts."""
        primes, rows, own = block.shape
        if not (own and theirs):
            return residues.zeros(primes, own, theirs)
        packing = cheapest_packing(min(own, theirs), max(own, theirs), rows, SLOTS, MOST_SUMMED)
        if own < theirs or (own == theirs and self._goes_first(peer)):
            return (yield from self._encrypt_columns(peer, block, theirs, packing))
        return (yield from self._answer_columns(peer, block, theirs, packing)).mT

    def _encrypt_columns(self, peer: str, block: Residues, theirs: int, packing: Packing) -> Role[Residues]:
        primes, rows, own = block.shape
        keys, downs = (yield from self.keys.own(peer, primes)), list(slices(own, packing.encrypted))
        for index, place, down in product(range(primes), slices(rows, packing.rows), downs):
            yield keys[index].encrypt(packing.spread(block[index, place, down], is_encrypted=True))
        cross = residues.zeros(primes, own, theirs)
        for index, down, across in product(range(primes), downs, slices(theirs, packing.plain)):
            _add_rows(cross[index, down, across], keys[index].decrypt((yield None)), packing)
        return residues.reduced(cross)

    def _answer_columns(self, peer: str, block: Residues, theirs: int, packing: Packing) -> Role[Residues]:
        primes, rows, own = block.shape
        keys, stream = (yield from self.keys.theirs(peer, primes)), Stream(fresh_secret())
        downs, acrosses = list(slices(theirs, packing.encrypted)), list(slices(own, packing.plain))
        cross = residues.zeros(primes, theirs, own)
        for index, key in enumerate(keys):
            totals: dict[tuple[int, int], Sum] = {}
            for place in slices(rows, packing.rows):
                factors = [key.own(packing.spread(block[index, place, each], is_encrypted=False)) for each in acrosses]
                for down in range(len(downs)):
                    encrypted = key.theirs((yield None))
                    for across, factor in enumerate(factors):
                        totals[down, across] = key.add_product(totals.get((down, across)), encrypted, factor)
            for (down, across), total in totals.items():
                mask = residues.uniform(stream, index + 1, SLOTS)[index]
                _add_rows(cross[index, downs[down], acrosses[across]], mask, packing)
                yield key.answer(total, mask)
        return residues.reduced(-cross)


def _add_rows(target: Ints, slots: Ints, packing: Packing) -> None:
    """Add up the slots of each pair of columns. There are fewer than 2¹³, so the sum stays within a word."""
    sums = slots[: np.prod(packing)].reshape(packing).sum(axis=2)
    target[:] = sums[: target.shape[0], : target.shape[1]]
