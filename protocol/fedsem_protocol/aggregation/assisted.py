"""Products with the coordinator's help.

Holder k uploads its share less a mask Rₖ. Every holder can draw the sum R of the masks, and the coordinator cannot. The
coordinator multiplies the masked totals, and deals the result back as random shares. Each holder then adds its
part of what the masks took off: XY − (X − R)(Y − S) is the sum over k of XₖS + R(Yₖ − Sₖ).
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.column_masks import ColumnMasks
from fedsem_protocol.aggregation.multiplier import Supports, in_rows_of
from fedsem_protocol.aggregation.residues import Residues
from fedsem_protocol.aggregation.shared_columns import SharedColumns, among, result_holders, where
from fedsem_protocol.crypto.identity import COORDINATOR
from fedsem_protocol.crypto.keys import Keyring, Stream
from fedsem_protocol.wire.channel import Channel
from fedsem_protocol.wire.link import UPLOAD_BYTES
from fedsem_protocol.wire.messages import Dealt, Operands
from fedsem_protocol.wire.packed import RESIDUE_BYTES, PackedResidues

UPLOAD_RESIDUES = UPLOAD_BYTES // RESIDUE_BYTES
GRAM_ROWS = 2048
"""A Gram takes this many rows at a time, however wide it is, so that reducing the result costs little."""


@dataclass(frozen=True, repr=False)
class AssistedMultiplier:
    channel: Channel
    masks: ColumnMasks
    dealt: Stream
    """This holder and the coordinator draw its random shares from this."""

    def products(self, columns: SharedColumns, left: Ints, right: Ints) -> Residues:
        holders, primes = result_holders(columns.holders, left, right), len(columns.own)
        picks, is_own = np.stack([left, right]).astype(np.int32), holders[columns.place]
        readers = columns.holders | [np.isin(np.arange(columns.count), picks[:, results]) for results in holders]
        own_left, own_right = columns.among_own(picks[:, is_own])
        left, right = among(readers[columns.place], picks[:, is_own])
        shares = np.empty((primes, len(left), columns.rows), np.int64)
        for rows in _even_slices(columns.rows, rows_per_upload(primes, columns.holders, holders)):
            own = columns.own[..., rows]
            masked, mask = self.masks.take_off(own, columns.holders, readers)
            self._upload(Operands("products", PackedResidues.of(masked), columns.holders, picks))
            self._receive(holders, shares[..., rows])
            residues.add_products(shares[..., rows], (own, own_left, mask, right), (mask, left, masked, own_right))
        return shares

    def gram(self, blocks: Iterable[Residues], primes: int, width: int, supports: Supports) -> Residues:
        holders = np.array([np.isin(np.arange(width), supports[node]) for node in self.masks.sharers])
        is_own, step, added = holders[self._place], rows_per_upload(primes, holders), None
        for block in in_rows_of(GRAM_ROWS, blocks):
            masked, mask = self.masks.take_off(block.mT, holders, np.ones_like(holders))
            for rows in _even_slices(block.shape[1], step):
                self._upload(Operands("rows", PackedResidues.of(masked[..., rows]), holders))
            masked += block.mT
            added = residues.matmul(residues.reduced(masked, masked), mask.mT, added)
        gram = residues.zeros(primes, width, width)
        if added is None:
            return gram
        self._upload(Operands("gram"))
        gram[:, where(is_own)] = added
        gram = residues.halved(gram + gram.mT)
        dealt = np.empty((primes, math.comb(width + 1, 2), 1), np.int64)
        self._receive(np.ones((len(holders), dealt.shape[1]), bool), dealt)
        for matrix, upper in zip(gram, dealt[..., 0], strict=True):
            matrix[np.tri(width, dtype=bool).T] += upper
        return residues.reduced(gram, gram)

    def finish(self) -> None:
        self._upload(Operands("end"))

    @property
    def _place(self) -> int:
        return self.masks.sharers.index(self.masks.node)

    def _upload(self, operands: Operands) -> None:
        self.channel.send(COORDINATOR, operands)
        self.channel.link.flush()

    def _receive(self, holders: Bools, shares: Residues) -> None:
        """Fill in this holder's shares of some results: dealt where it is the first, and otherwise drawn."""
        (primes, _, rows), is_first = shares.shape, first_holders(holders)[self._place, holders[self._place]]
        shares[:, where(~is_first)] = residues.uniform(self.dealt, primes, int((~is_first).sum()), rows)
        if is_first.any():
            dealt = self.channel.receive(COORDINATOR, Dealt).share
            shares[:, where(is_first)] = dealt.unpacked(primes, int(is_first.sum()), rows)


def rows_per_upload(primes: int, *holders: Bools) -> int:
    """No holder's part of these columns may be much longer than an upload."""
    return max(UPLOAD_RESIDUES // (primes * max(int(each.sum(axis=1).max(initial=1)) for each in holders)), 1)


def first_holders(holders: Bools) -> Bools:
    return holders & (holders.cumsum(axis=0) == 1)


def dealt_stream(keyring: Keyring, peer: str) -> Stream:
    return keyring.pair_stream(peer, ("dealt",))


def _even_slices(rows: int, most: int) -> Iterable[slice]:
    return slices(rows, math.ceil(rows / math.ceil(rows / most)) if rows else 1)
