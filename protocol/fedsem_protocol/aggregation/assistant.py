"""The coordinator's side of assisted products. It does what the uploads say, and keeps none of them."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.factors import NOTHING
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.assisted import add_packed, dealt_stream, drawn_shares, first_holders, rows_per_upload
from fedsem_protocol.aggregation.multiplier import in_rows_of
from fedsem_protocol.aggregation.residues import EXACT_SUM, PRIMES, Residues
from fedsem_protocol.aggregation.shared_columns import result_holders, where
from fedsem_protocol.crypto.keys import Keyring
from fedsem_protocol.wire.channel import Channel
from fedsem_protocol.wire.codec import violation
from fedsem_protocol.wire.messages import Dealt, Operands
from fedsem_protocol.wire.packed import PackedResidues

_WIDEST_GRAM = 2**13
"""No round may have as many products as a wider one."""


class Assistant:
    def __init__(self, channel: Channel, keyring: Keyring) -> None:
        self._channel = channel
        self._dealt = {node: dealt_stream(keyring, node) for node in keyring.peers}

    def serve(self, sharers: Sequence[str]) -> None:
        """Help one segment's holders until they have finished a query."""
        while True:
            blocks = in_rows_of(EXACT_SUM, self._rows(sharers))
            gram = residues.sum_of_matmuls((block.mT, None) for block in blocks)
            if gram is None:
                return
            upper = residues.upper_triangle(gram)[..., None]
            self._deal(sharers, upper, np.ones((len(sharers), upper.shape[1]), bool))

    def _rows(self, sharers: Sequence[str]) -> Iterator[Residues]:
        """Yield the masked rows of the next Gram, if there is one, and deal the products that come between them."""
        shape = None
        while True:
            uploads = [self._channel.receive(node, Operands) for node in sharers]
            operation, holders, picks = uploads[0].operation, uploads[0].holders, uploads[0].picks
            if any(each.operation != operation for each in uploads):
                raise _out_of_turn()
            if operation == ("gram" if shape else "end"):
                return
            if holders is None or operation not in ("products", "rows"):
                raise _out_of_turn()
            total = _total(uploads, holders)
            if operation == "products":
                self._multiply(sharers, total, holders, picks)
            elif total.shape[:2] == (shape := shape or total.shape[:2]) and shape[1] <= _WIDEST_GRAM:
                yield residues.reduced(total, total).mT
            else:
                raise _misshapen()

    def _multiply(self, sharers: Sequence[str], total: Residues, holders: Bools, picks: Ints | None) -> None:
        primes, count, rows = total.shape
        if picks is None or picks.ndim != 3 or len(picks) != 2 or picks.dtype != np.int32:
            raise _misshapen()
        if not (picks.size and NOTHING <= picks.min() <= picks.max() < count):
            raise _misshapen()
        holders = result_holders(holders, *picks)
        if rows > rows_per_upload(primes, holders) or not holders.any(axis=0).all():
            raise _misshapen()
        products = residues.zeros(primes, holders.shape[1], rows)
        self._deal(sharers, residues.add_products(products, (total, picks[0], total, picks[1])), holders)

    def _deal(self, sharers: Sequence[str], values: Residues, holders: Bools) -> None:
        """A column's first holder gets what is left of it once the others' random shares are taken off."""
        (primes, _, rows), firsts = values.shape, first_holders(holders)
        for node, draws in zip(sharers, holders & ~firsts, strict=True):
            for columns, drawn in drawn_shares(self._dealt[node], draws, primes, rows):
                values[:, columns] -= drawn
        residues.reduced(values, values)
        for node, is_first in zip(sharers, firsts, strict=True):
            if is_first.any():
                self._channel.send(node, Dealt(PackedResidues.of(values[:, where(is_first)])))
        self._channel.link.flush()


def _total(uploads: Sequence[Operands], holders: Bools) -> Residues:
    """Add up the holders' masked shares, without reducing them."""
    shape = uploads[0].masked.low.shape if uploads[0].masked else ()
    if len(shape) != 3 or not 0 < shape[0] <= len(PRIMES) or not shape[2]:
        raise _misshapen()
    if holders.ndim != 2 or len(holders) != len(uploads) or holders.dtype != bool:
        raise _misshapen()
    primes, _, rows = shape
    if rows > rows_per_upload(primes, holders):
        raise _misshapen()
    total = residues.zeros(primes, holders.shape[1], rows)
    for upload, is_own in zip(uploads, holders, strict=True):
        if upload.masked is None or upload.holders is None or not np.array_equal(upload.holders, holders):
            raise _misshapen()
        add_packed(total, is_own, upload.masked)
    return total


def _out_of_turn() -> Exception:
    return violation("the holders of some rows asked for a product out of turn")


def _misshapen() -> Exception:
    return violation("the holders of some rows uploaded blocks of the wrong sizes")
