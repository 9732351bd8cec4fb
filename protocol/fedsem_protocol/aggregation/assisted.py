"""Products with the coordinator's help.

Holder k uploads its share plus a mask Rₖ. Every holder can draw the sum R of the masks, and the coordinator cannot. The
coordinator multiplies the masked totals, and deals the result back as random shares. Each holder then takes off its
part of what the masks added: (X + R)(Y + S) − XY is the sum over k of XₖS + R(Yₖ + Sₖ).
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.multiplier import Supports, in_rows_of
from fedsem_protocol.aggregation.residues import Residues
from fedsem_protocol.aggregation.shared_columns import SharedColumns, result_holders, where
from fedsem_protocol.crypto.identity import COORDINATOR
from fedsem_protocol.crypto.keys import Keyring, Stream
from fedsem_protocol.wire.channel import Channel
from fedsem_protocol.wire.codec import violation
from fedsem_protocol.wire.link import UPLOAD_BYTES
from fedsem_protocol.wire.messages import Dealt, Operands

UPLOAD_RESIDUES = UPLOAD_BYTES // 8
GRAM_ROWS = 1024
"""A Gram takes at least this many rows at a time, however wide it is, so that reducing the result costs little."""


@dataclass(frozen=True, repr=False)
class AssistedMultiplier:
    channel: Channel
    sharers: Sequence[str]
    masks: Callable[[tuple[str, ...], str], Stream]
    """For the columns of these holders, the stream of the sum of their masks up to this one's."""
    dealt: Stream
    """This holder and the coordinator draw its random shares from this."""

    def products(self, columns: SharedColumns, left: Ints, right: Ints) -> Residues:
        holders, primes = result_holders(columns.holders, left, right), len(columns.own)
        picks, is_own = np.stack([left, right]).astype(np.int32), holders[columns.place]
        left, right = left[is_own], right[is_own]
        own_left, own_right = columns.among_own(left), columns.among_own(right)
        shares = residues.zeros(primes, len(left), columns.rows)
        for rows in _even_slices(columns.rows, rows_per_upload(primes, columns.holders, holders)):
            own = columns.own[..., rows]
            masked, mask = self._masked(own, columns.holders)
            self._upload(Operands("products", masked, columns.holders, picks))
            added = residues.paired((own, own_left, mask, right), (mask, left, masked, own_right))
            np.subtract(self._receive(holders, primes, own.shape[2]), added, out=shares[..., rows])
        return residues.reduced(shares)

    def gram(self, blocks: Iterable[Residues], primes: int, width: int, supports: Supports) -> Residues:
        holders = np.array([np.isin(np.arange(width), supports[node]) for node in self.sharers])
        is_own, step, added = holders[self._place], rows_per_upload(primes, holders), None
        for block in in_rows_of(max(step, GRAM_ROWS), blocks):
            masked, mask = self._masked(block.mT, holders)
            for rows in _even_slices(block.shape[1], step):
                self._upload(Operands("rows", masked[..., rows], holders))
            added = residues.matmul(residues.reduced(masked + block.mT), mask.mT, added)
        gram = residues.zeros(primes, width, width)
        if added is None:
            return gram
        self._upload(Operands("gram"))
        gram[:, where(is_own)] = added
        one, other = np.triu_indices(width)
        dealt = self._receive(np.ones((len(holders), len(one)), bool), primes, 1)[..., 0]
        share = residues.reduced(dealt - residues.halved(gram[:, one, other] + gram[:, other, one]))
        gram[:, one, other] = gram[:, other, one] = share
        return gram

    def finish(self) -> None:
        self._upload(Operands("end"))

    @property
    def _place(self) -> int:
        return self.sharers.index(self.channel.identity.name)

    def _upload(self, operands: Operands) -> None:
        self.channel.send(COORDINATOR, operands)
        self.channel.link.flush()

    def _masked(self, own: Residues, holders: Bools) -> tuple[Residues, Residues]:
        """Return this holder's masked shares, and the sum of all holders' masks.

        A holder's mask is the difference of two successive sums, so it draws at most three however many there are.
        """
        (primes, _, rows), node, is_own = own.shape, self.channel.identity.name, holders[self._place]
        masked, total = own.copy(), residues.zeros(primes, holders.shape[1], rows)
        kinds, kind_of = np.unique(holders, axis=1, return_inverse=True)
        for number, flags in enumerate(kinds.T):
            nodes, is_alike = tuple(compress(self.sharers, flags)), kind_of.ravel() == number
            ends = nodes[: nodes.index(node) + 1][-2:] if node in nodes else ()
            sums = {
                end: residues.uniform(self.masks(nodes, end), primes, int(is_alike.sum()), rows)
                for end in {*ends, *nodes[-1:]}
            }
            if nodes:
                total[:, where(is_alike)] = sums[nodes[-1]]
            if ends:
                masked[:, where(is_alike[is_own])] += sums[node] - sums[ends[0]] if len(ends) > 1 else sums[node]
        return residues.reduced(masked), total

    def _receive(self, holders: Bools, primes: int, rows: int) -> Residues:
        """Return this holder's shares of some results: dealt where it is the first, and otherwise drawn."""
        is_first = first_holders(holders)[self._place, holders[self._place]]
        drawn = residues.uniform(self.dealt, primes, int((~is_first).sum()), rows)
        if not is_first.any():
            return drawn
        dealt = self.channel.receive(COORDINATOR, Dealt).share
        if (dealt.shape, dealt.dtype) != ((primes, is_first.sum(), rows), drawn.dtype):
            raise violation("a share of a product has the wrong size")
        if is_first.all():
            return dealt
        share = residues.zeros(primes, len(is_first), rows)
        share[:, where(is_first)], share[:, where(~is_first)] = dealt, drawn
        return share


def rows_per_upload(primes: int, *holders: Bools) -> int:
    """No holder's part of these columns may be much longer than an upload."""
    return max(UPLOAD_RESIDUES // (primes * max(int(each.sum(axis=1).max(initial=1)) for each in holders)), 1)


def first_holders(holders: Bools) -> Bools:
    return holders & (holders.cumsum(axis=0) == 1)


def dealt_stream(keyring: Keyring, peer: str) -> Stream:
    return keyring.pair_stream(peer, ("dealt",))


def _even_slices(rows: int, most: int) -> Iterable[slice]:
    return slices(rows, math.ceil(rows / math.ceil(rows / most)) if rows else 1)
