"""Keys as digests, digests as a job's pseudonyms, and the order that all holders give them."""

import hashlib
from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedsem_estimation.arrays import Floats, Ints

Words = NDArray[np.uint64]
Digests = Words
"""128-bit values, as rows of two little-endian words."""


def hash_keys(namespace: str, keys: Iterable[str]) -> Digests:
    """Done once, when a dataset is loaded. Digests never leave the node: anyone could test a guess against them."""
    prefix = hashlib.sha256(namespace.encode()).digest()
    digests = (hashlib.sha256(prefix + key.encode()).digest()[:16] for key in keys)
    return np.fromiter(digests, "V16").view("<u8").reshape(-1, 2)


def pseudonymize(digests: Digests, key: bytes) -> Digests:
    """Each digest under AES, as a keyed permutation of single blocks."""
    pseudonyms = np.empty((len(digests) + 1, 2), "<u8")  # update_into wants a spare block
    Cipher(algorithms.AES(key), modes.ECB()).encryptor().update_into(as_bytes(digests), as_bytes(pseudonyms))
    return pseudonyms[:-1]


def sort_pseudonyms(pseudonyms: Digests) -> tuple[Digests, Ints]:
    """Return them sorted by the first word and then the second, with the order.

    Sorting words is several times as fast as finding their order, so each one's place rides in its last bits.
    """
    bits, keys = len(pseudonyms).bit_length(), pseudonyms[:, 0].copy()
    keys >>= bits
    keys <<= bits
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    order = keys.astype(np.int32)
    order &= 2**bits - 1
    keys >>= bits
    ties = np.flatnonzero(keys[1:] == keys[:-1])
    tied = np.union1d(ties, ties + 1)
    order[tied] = order[tied][np.lexsort(pseudonyms[order[tied]].T[::-1])]
    del keys
    return pseudonyms.take(order, axis=0), order


def to_words(whole: Floats) -> Words:
    with np.errstate(invalid="raise"):  # A number out of range is an error, never a wrapped value.
        return whole.astype(np.int64).view(np.uint64)


def as_bytes(array: NDArray[np.generic]) -> memoryview:
    """An array's bytes in row-major order, without a copy if it already has that order."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
