"""Products with the coordinator's help.

Holder k uploads its share less a mask Rₖ. Every holder can draw the sum R of the masks, and the coordinator cannot. The
coordinator multiplies the masked totals, and deals the result back as random shares. Each holder then adds its
part of what the masks took off: XY − (X − R)(Y − S) is the sum over k of XₖS + R(Yₖ − Sₖ).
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
GRAM_ROWS = 2048
"""A Gram takes this many rows at a time, however wide it is, so that reducing the result costs little."""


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
        shares = np.empty((primes, len(left), columns.rows), np.int64)
        for rows in _even_slices(columns.rows, rows_per_upload(primes, columns.holders, holders)):
            own = columns.own[..., rows]
            masked, mask = self._masked(own, columns.holders)
            self._upload(Operands("products", masked, columns.holders, picks))
            self._receive(holders, shares[..., rows])
            residues.add_products(shares[..., rows], (own, own_left, mask, right), (mask, left, masked, own_right))
        return shares

    def gram(self, blocks: Iterable[Residues], primes: int, width: int, supports: Supports) -> Residues:
        holders = np.array([np.isin(np.arange(width), supports[node]) for node in self.sharers])
        is_own, step, added = holders[self._place], rows_per_upload(primes, holders), None
        for block in in_rows_of(GRAM_ROWS, blocks):
            masked, mask = self._masked(block.mT, holders)
            for rows in _even_slices(block.shape[1], step):
                self._upload(Operands("rows", masked[..., rows], holders))
            masked += block.mT
            added = residues.matmul(residues.reduced(masked, masked), mask.mT, added)
        gram = residues.zeros(primes, width, width)
        if added is None:
            return gram
        self._upload(Operands("gram"))
        gram[:, where(is_own)] = added
        one, other = np.triu_indices(width)
        share = residues.halved(gram[:, one, other] + gram[:, other, one])
        dealt = np.empty_like(share)
        self._receive(np.ones((len(holders), len(one)), bool), dealt[..., None])
        gram[:, one, other] = gram[:, other, one] = residues.reduced(dealt + share)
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
        masked, totals = np.empty(own.shape, np.int64), []
        for flags, is_alike in _kinds(holders):
            nodes, count = tuple(compress(self.sharers, flags)), int(is_alike.sum())
            ends = nodes[: nodes.index(node) + 1][-2:] if node in nodes else ()
            sums = {end: residues.uniform(self.masks(nodes, end), primes, count, rows) for end in {*ends, *nodes[-1:]}}
            totals.append((is_alike, sums[nodes[-1]] if nodes else residues.zeros(primes, count, rows)))
            if ends:
                place = where(is_alike[is_own])
                before = np.add(sums[ends[0]], own[:, place], out=sums[ends[0]]) if len(ends) > 1 else own[:, place]
                masked[:, place] = before - sums[node]
        return residues.reduced(masked, masked), _assembled(totals)

    def _receive(self, holders: Bools, shares: Residues) -> None:
        """Fill in this holder's shares of some results: dealt where it is the first, and otherwise drawn."""
        (primes, _, rows), is_first = shares.shape, first_holders(holders)[self._place, holders[self._place]]
        shares[:, where(~is_first)] = residues.uniform(self.dealt, primes, int((~is_first).sum()), rows)
        if is_first.any():
            dealt = self.channel.receive(COORDINATOR, Dealt).share
            if (dealt.shape, dealt.dtype) != ((primes, is_first.sum(), rows), shares.dtype):
                raise violation("a share of a product has the wrong size")
            shares[:, where(is_first)] = dealt


def rows_per_upload(primes: int, *holders: Bools) -> int:
    """No holder's part of these columns may be much longer than an upload."""
    return max(UPLOAD_RESIDUES // (primes * max(int(each.sum(axis=1).max(initial=1)) for each in holders)), 1)


def first_holders(holders: Bools) -> Bools:
    return holders & (holders.cumsum(axis=0) == 1)


def dealt_stream(keyring: Keyring, peer: str) -> Stream:
    return keyring.pair_stream(peer, ("dealt",))


def _kinds(holders: Bools) -> list[tuple[Bools, Bools]]:
    """List each set of holders that some columns have, and those columns."""
    columns: dict[bytes, list[int]] = {}
    for column, flags in enumerate(holders.T):
        columns.setdefault(flags.tobytes(), []).append(column)
    return [(holders[:, each[0]], np.isin(np.arange(holders.shape[1]), each)) for each in columns.values()]


def _assembled(parts: Sequence[tuple[Bools, Residues]]) -> Residues:
    is_placed, first = parts[0]
    if len(parts) == 1:
        return first
    whole = np.empty((len(first), len(is_placed), first.shape[2]), np.int64)
    for is_placed, part in parts:
        whole[:, where(is_placed)] = part
    return whole


def _even_slices(rows: int, most: int) -> Iterable[slice]:
    return slices(rows, math.ceil(rows / math.ceil(rows / most)) if rows else 1)
