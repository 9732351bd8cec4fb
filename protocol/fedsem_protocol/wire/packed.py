"""Residues in the six bytes that each needs."""

import numpy as np
from msgspec import Struct

from fedsem_estimation.arrays import Ints
from fedsem_protocol.wire.codec import violation

RESIDUE_BYTES = 6


class PackedResidues(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    low: Ints
    """Each value's lowest 32 bits."""
    high: Ints
    """Its next 16."""

    @classmethod
    def of(cls, values: Ints) -> "PackedResidues":
        high = np.right_shift(values, 32, out=np.empty(values.shape, "<u2"), casting="unsafe")
        return cls(values.astype("<u4", order="C"), high)

    def require(self, *shape: int) -> None:
        if [(each.shape, each.dtype.str) for each in (self.low, self.high)] != [(shape, "<u4"), (shape, "<u2")]:
            raise violation("some shares have the wrong size")

    def unpacked(self, columns: slice = slice(None)) -> Ints:
        values = np.left_shift(self.high[:, columns], 32, dtype=np.int64)
        values += self.low[:, columns]
        return values
