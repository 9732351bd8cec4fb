"""Rows of bits, packed eight to a byte: which variables a person has, or which nodes have a person."""

import numpy as np
from numpy.typing import NDArray

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.chunks import row_numbers

Bits = NDArray[np.uint8]


def pack(flags: Bools) -> Bits:
    return np.packbits(flags, axis=-1)


def unpack(bits: Bits, width: int) -> Bools:
    return np.unpackbits(bits, axis=-1, count=width).view(np.bool_)


def distinct(bits: Bits, width: int) -> tuple[Bools, Ints]:
    """The different rows, fullest first and in an order that depends on nothing else, and each row's place there."""
    code, kinds = np.zeros(len(bits), np.intp), 1
    for byte in bits.T:
        code = code * 256 + byte
        if 256 * kinds > max(len(bits), 2**16):  # A table of all codes would be larger than the rows.
            codes, code = np.unique(code, return_inverse=True)
            kinds = len(codes)
        else:
            occurs = np.bincount(code, minlength=1) > 0
            code, kinds = (occurs.cumsum() - 1)[code], int(occurs.sum())
    example = np.zeros(kinds, np.intp)
    example[code] = np.arange(len(code))
    rows = unpack(bits[example], width)
    order = np.argsort(-rows.sum(axis=1), kind="stable")
    return rows[order], np.argsort(order)[code]


def runs(code: Ints, kinds: int) -> list[Ints]:
    """For each code from 0, the positions that have it, in order."""
    if kinds == 1:
        return [row_numbers(len(code))]
    order = np.argsort(code.astype(np.min_scalar_type(kinds)), kind="stable")  # narrow integers sort in linear time
    return np.split(order, np.bincount(code, minlength=kinds).cumsum()[:-1]) if kinds else []
