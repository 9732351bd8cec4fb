"""The Gram matrix of rows that several nodes hold additive shares of, mod 2⁶⁴.

Holder k uploads Mₖ = Zₖ + Rₖ. With Cₖ = (2Zₖ + Rₖ)ᵀR, twice ZᵀZ is twice MᵀM less the sum of all Cₖ + Cₖᵀ.
Where no two holders have a column in common, each multiplies out its own, and for j before k the rest follows from
ZⱼᵀZₖ = MⱼᵀMₖ − ZⱼᵀRₖ − RⱼᵀMₖ, which takes a third fewer products of words.
Blocks are stored with a row for each column of Z, so that products run along memory.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, zip_longest

import numpy as np

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.chunks import as_slice, slices
from fedsem_protocol.aggregation.multiplier import Supports
from fedsem_protocol.crypto.keys import Keyring, Label, dither
from fedsem_protocol.crypto.pseudonyms import Words, to_words
from fedsem_protocol.wire.codec import violation
from fedsem_protocol.wire.uploads import UploadReader, UploadWriter

_BAND = 4
"""Rows of the upper triangle that are multiplied at once."""


@dataclass(frozen=True, repr=False)
class MaskedGramHolder:
    keyring: Keyring
    seed: bytes
    """Every holder of the segment has it, and so can draw all the masks Rₖ. The coordinator cannot."""
    uploads: UploadWriter

    def multiply(
        self, label: Label, shares: Iterable[Floats], factors: Floats, supports: Supports
    ) -> tuple[Words, Floats]:
        """Return this holder's term of twice ZᵀZ, and its share of the column sums.

        `label` names the product within the attempt, and `factors` scale the columns to whole numbers.
        """
        name, width, nodes, are_apart = self.keyring.name, len(factors), list(supports), _are_apart(supports)
        streams, own = {node: self.keyring.stream(self.seed, (*label, node)) for node in nodes}, supports[name]
        cross, inner, sums = np.zeros((len(own), width), np.uint64), np.zeros((len(own),) * 2), np.zeros(width)
        for share in shares:
            rounded = round_at_random(np.multiply(share.T, factors[own, None], order="C"))
            # The sums use the rounded values, as the products do, so that their errors cancel when a mean is taken out.
            sums[own] += rounded.view(np.int64).sum(axis=1) / factors[own]
            masks = {node: stream.words(len(supports[node]), len(share)) for node, stream in streams.items()}
            masked = rounded + masks[name]
            self.uploads.write(masked)
            if not are_apart:
                cross += _product(rounded + masked, _added(width, list(supports.values()), list(masks.values())))
                continue
            # Floating point errs far less here than the random rounding has.
            values = rounded.view(np.int64).astype(float)
            inner += values @ values.T
            for node in nodes:
                if node != name:
                    left = masked if nodes.index(node) < nodes.index(name) else rounded
                    cross[:, supports[node]] += 2 * _product(left, masks[node])
        self.uploads.end_run()
        cross[:, own] -= to_words(np.rint(inner))
        correction = np.zeros((width, width), np.uint64)
        correction[own] = cross
        return -(correction + correction.T), sums


@dataclass(frozen=True, repr=False)
class MaskedGramCollector:
    uploads: Mapping[str, UploadReader]

    def collect(self, width: int, supports: Supports) -> Words:
        """Return the coordinator's term, which is right on and above the diagonal. It keeps no uploaded block."""
        products, columns = np.zeros((width, width), np.uint64), list(supports.values())
        are_apart = _are_apart(supports)
        for blocks in zip_longest(*(self.uploads[node].run() for node in supports)):
            for block, support in zip(blocks, columns, strict=True):
                if block is None or block.dtype != np.uint64 or block.shape != (len(support), *blocks[0].shape[-1:]):
                    raise violation("the holders of some rows uploaded blocks of different sizes")
            if are_apart:
                for (rows, left), (others, right) in combinations(zip(columns, blocks, strict=True), 2):
                    products[rows[:, None], others] += _product(left, right)
                continue
            total = _added(width, columns, blocks)
            for band in slices(width, _BAND):
                products[band, band.start :] += _product(total[band], total[band.start :])
        return 2 * (products + products.T if are_apart else products)


def round_at_random(scaled: Floats) -> Words:
    """Add private dither and take the floor. Plain rounding would bias an item that has few distinct values."""
    scaled += dither(*scaled.shape)
    return to_words(np.floor(scaled, out=scaled))


def _are_apart(supports: Supports) -> bool:
    columns = np.concatenate(list(supports.values()))
    return len(np.unique(columns)) == len(columns)


def _added(width: int, supports: Sequence[Ints], blocks: Sequence[Words]) -> Words:
    if all(np.array_equal(support, np.arange(width)) for support in supports):
        return reduce(np.add, blocks)
    total = np.zeros((width, blocks[0].shape[1]), np.uint64)
    for support, block in zip(supports, blocks, strict=True):
        total[as_slice(support)] += block
    return total


def _product(left: Words, right: Words) -> Words:
    """left rightᵀ. On integers, einsum takes half the time of matmul."""
    return np.einsum("ai,bi->ab", left, right)
