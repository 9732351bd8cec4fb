"""Products with the coordinator's help.

Holder k uploads its share less a mask Rₖ. Every holder can draw the sum R of the masks, and the coordinator cannot. The
coordinator multiplies the masked totals, and deals the result back as random shares. Each holder then adds its
part of what the masks took off: XY − (X − R)(Y − S) is the sum over k of XₖS + R(Yₖ − Sₖ).
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.column_masks import ColumnMasks
from fedsem_protocol.aggregation.multiplier import Supports, in_rows_of
from fedsem_protocol.aggregation.residues import EXACT_SUM, Residues
from fedsem_protocol.aggregation.shared_columns import SharedColumns, among, in_bands, result_holders
from fedsem_protocol.crypto.identity import COORDINATOR
from fedsem_protocol.crypto.keys import Keyring, Stream
from fedsem_protocol.wire.channel import Channel
from fedsem_protocol.wire.link import UPLOAD_BYTES
from fedsem_protocol.wire.messages import Dealt, Operands
from fedsem_protocol.wire.packed import RESIDUE_BYTES, PackedResidues

UPLOAD_RESIDUES = UPLOAD_BYTES // RESIDUE_BYTES
_BATCH_VALUES = 2**17
"""Smaller batches would take more exchanges, and larger ones more memory."""


@dataclass(frozen=True, repr=False)
class AssistedMultiplier:
    channel: Channel
    masks: ColumnMasks
    dealt: Stream
    """This holder and the coordinator draw its random shares from this."""

    def batch_rows(self, width: int) -> int:
        return max(_BATCH_VALUES // width, EXACT_SUM)

    def products(self, columns: SharedColumns, left: Ints, right: Ints) -> Residues:
        holders, primes = result_holders(columns.holders, left, right), len(columns.own)
        picks, is_own = np.stack([left, right]).astype(np.int32), holders[columns.place]
        readers = columns.holders | [np.isin(np.arange(columns.count), picks[:, results]) for results in holders]
        own_left, own_right = columns.among_own(picks[:, is_own])
        left, right = among(readers[columns.place], picks[:, is_own])
        shares = residues.zeros(primes, len(left), columns.rows)
        for rows in _even_slices(columns.rows, rows_per_upload(primes, columns.holders, holders)):
            own = columns.own[..., rows]
            masked, mask = self.masks.take_off(own, columns.holders, readers)
            self._upload(Operands("products", PackedResidues.of(masked), columns.holders, picks))
            residues.add_products(shares[..., rows], (own, own_left, mask, right), (mask, left, masked, own_right))
            self._add_dealt(holders, shares[..., rows])
        return shares

    def gram(self, blocks: Iterable[Residues], primes: int, width: int, supports: Supports) -> Residues:
        holders = np.array([np.isin(np.arange(width), supports[node]) for node in self.masks.sharers])
        upper = residues.zeros(primes, math.comb(width + 1, 2), 1)
        if (own := residues.sum_of_matmuls(self._upload_rows(blocks, primes, holders))) is None:
            return upper[..., 0]
        self._upload(Operands("gram"))
        for index, rows in enumerate(own):
            square = residues.zeros(1, width, width)
            square[0, holders[self._place]] = rows
            upper[index, :, 0] = residues.upper_triangle(square + square.mT)
        upper = residues.halved(upper)
        self._add_dealt(np.ones((len(holders), upper.shape[1]), bool), upper)
        return upper[..., 0]

    def finish(self) -> None:
        self._upload(Operands("end"))

    @property
    def _place(self) -> int:
        return self.masks.sharers.index(self.masks.node)

    def _upload_rows(
        self, blocks: Iterable[Residues], primes: int, holders: Bools
    ) -> Iterator[tuple[Residues, Residues]]:
        """Yield 2Zₖ − Rₖ and R for each block, whose products are this holder's part of what the masks took off."""
        most = rows_per_upload(primes, holders)
        for block in in_rows_of(max(2 ** (most.bit_length() - 1), EXACT_SUM), blocks):
            masked, mask = self.masks.take_off(block.mT, holders, np.ones_like(holders))
            for rows in _even_slices(block.shape[1], most):
                self._upload(Operands("rows", PackedResidues.of(masked[..., rows]), holders))
            masked += block.mT
            yield residues.reduced(masked, masked), mask.mT

    def _upload(self, operands: Operands) -> None:
        self.channel.send(COORDINATOR, operands)
        self.channel.link.flush()

    def _add_dealt(self, holders: Bools, shares: Residues) -> None:
        """Add this holder's shares of some results: dealt where it is the first, and otherwise drawn."""
        (primes, _, rows), is_first = shares.shape, first_holders(holders)[self._place, holders[self._place]]
        for columns, drawn in drawn_shares(self.dealt, ~is_first, primes, rows):
            shares[:, columns] += drawn
        if is_first.any():
            add_packed(shares, is_first, self.channel.receive(COORDINATOR, Dealt).share)
        residues.reduced(shares, shares)


def rows_per_upload(primes: int, *holders: Bools) -> int:
    """No holder's part of these columns may be much longer than an upload."""
    return max(UPLOAD_RESIDUES // (primes * max(int(each.sum(axis=1).max(initial=1)) for each in holders)), 1)


def first_holders(holders: Bools) -> Bools:
    return holders & (holders.cumsum(axis=0) == 1)


def drawn_shares(stream: Stream, flags: Bools, primes: int, rows: int) -> Iterator[tuple[Ints | slice, Residues]]:
    """Yield bands of the flagged columns, each with a holder's random shares of it."""
    for band, columns in in_bands(flags, primes * rows):
        yield columns, residues.uniform(stream, primes, band.stop - band.start, rows)


def add_packed(sums: Ints, flags: Bools, packed: PackedResidues) -> None:
    """Add to the flagged columns, in place."""
    primes, _, rows = sums.shape
    packed.require(primes, int(flags.sum()), rows)
    for band, columns in in_bands(flags, primes * rows):
        sums[:, columns] += packed.unpacked(band)


def dealt_stream(keyring: Keyring, peer: str) -> Stream:
    return keyring.pair_stream(peer, ("dealt",))


def _even_slices(rows: int, most: int) -> Iterable[slice]:
    return slices(rows, math.ceil(rows / math.ceil(rows / most)) if rows else 1)
