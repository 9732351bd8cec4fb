"""The masks under which holders upload their shares of some columns to the coordinator.

A holder's mask is the difference of two successive sums of masks. So it draws at most three arrays, however many
holders there are: its own sum, the one before that, and the last, which is the mask of the whole column.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.residues import Residues
from fedsem_protocol.aggregation.shared_columns import in_bands
from fedsem_protocol.crypto.keys import Label, Stream


@dataclass(frozen=True, repr=False)
class ColumnMasks:
    node: str
    sharers: Sequence[str]
    streams: Callable[[Label], Stream]
    """Every sharer can draw each stream, and the coordinator cannot. A label gives the same one again, further on."""

    def take_off(self, own: Ints, holders: Bools, readers: Bools) -> tuple[Residues, Residues]:
        """Return this holder's shares less its masks, and the whole mask of each column that it reads.

        `holders` and `readers` are sharers by columns. Every holder of a column is among its readers.
        """
        (primes, _, rows), place = own.shape, self.sharers.index(self.node)
        masked, whole = np.empty(own.shape, np.int64), np.empty((primes, int(readers[place].sum()), rows), np.int64)
        is_held = np.asarray(holders.any(axis=0))
        whole[:, ~is_held[readers[place]]] = 0
        for is_alike in _kinds(np.vstack([holders, readers]), readers[place] & is_held):
            nodes, reading = (tuple(compress(self.sharers, each[:, is_alike.argmax()])) for each in (holders, readers))
            ends = nodes[: nodes.index(self.node) + 1][-2:] if self.node in nodes else ()
            streams = {end: self.streams((nodes, reading, end)) for end in {*ends, nodes[-1]}}
            own_bands = in_bands(is_alike[holders[place]], primes * rows)
            for band, columns in in_bands(is_alike[readers[place]], primes * rows):
                shape = primes, band.stop - band.start, rows
                sums = {end: residues.uniform(stream, *shape) for end, stream in streams.items()}
                whole[:, columns] = sums[nodes[-1]]
                if ends:
                    _, columns = next(own_bands)
                    share = np.subtract(own[:, columns], sums[self.node], out=sums[self.node])
                    if ends[1:]:
                        share += sums[ends[0]]
                    masked[:, columns] = residues.reduced(share, share)
        return masked, whole


def _kinds(flags: Bools, is_left: Bools) -> Iterator[Bools]:
    """Sort some columns into those whose flags are alike."""
    while is_left.any():
        is_alike = np.asarray((flags == flags[:, [is_left.argmax()]]).all(axis=0))
        yield is_alike
        is_left = is_left & ~is_alike
