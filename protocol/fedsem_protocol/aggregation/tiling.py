"""How two holders' columns are laid out in slots, so that they multiply row by row."""

from dataclasses import dataclass

import numpy as np

from fedsem_estimation.arrays import Ints
from fedsem_estimation.statistics.factors import NOTHING
from fedsem_protocol.aggregation.packing import ANSWERING, ENCODING, ENCRYPTING, MULTIPLYING
from fedsem_protocol.crypto.bfv_schemes import MOST_SUMMED, SLOTS


@dataclass(frozen=True, repr=False)
class Tiling:
    """The slots are cut into lanes, each with some rows of one column. Every array has a column for each lane.

    A step multiplies a ciphertext by a plaintext, and a tile of steps adds up to one answer.
    """

    encrypted: Ints
    """For each ciphertext, in order of first use, the columns of the holder that encrypts."""
    plain: Ints
    """For each step, the other holder's columns."""
    results: Ints
    """For each tile, the columns that its answer adds to."""
    ciphertexts: list[int]
    """The ciphertext of each step."""
    tiles: list[range]
    """The steps of each tile."""

    @property
    def rows(self) -> int:
        return SLOTS // int(self.results.shape[1])

    def slots(self, columns: Ints, picks: Ints) -> Ints:
        lanes, is_used = np.zeros((len(picks), self.rows), np.int64), picks != NOTHING
        lanes[is_used, : columns.shape[1]] = columns[picks[is_used]]
        return lanes.ravel()

    def add(self, sums: Ints, picks: Ints, slots: Ints) -> None:
        lanes, is_used = slots[: len(picks) * self.rows].reshape(-1, self.rows), picks != NOTHING
        np.add.at(sums, picks[is_used], lanes[is_used, : sums.shape[1]])


def cheapest_tiling(results: Ints, encrypted: Ints, plain: Ints, rows: int) -> Tiling:
    """Take each product's result, in ascending order, and its two factors. Both holders choose alike."""

    def cost(tiling: Tiling) -> int:
        each = len(tiling.encrypted) * ENCRYPTING + len(tiling.plain) * (ENCODING + MULTIPLYING)
        return -(-rows // tiling.rows) * (each + len(tiling.tiles) * ANSWERING)

    choices = [SLOTS // rows] if 8 * rows <= SLOTS else [1, 2, 3, 5, 8]
    return min((_tiling(results, encrypted, plain, lanes) for lanes in choices), key=cost)


def _tiling(results: Ints, encrypted: Ints, plain: Ints, lanes: int) -> Tiling:
    """Cut each result's products into runs that are short enough to fill the lanes, and tile the longest first."""
    depth = (np.arange(len(results)) - np.searchsorted(results, results)) % min(-(-len(results) // lanes), MOST_SUMMED)
    run = np.cumsum(depth == 0) - 1
    order = np.argsort(-(lengths := np.bincount(run)), kind="stable")
    tile, lane = np.divmod(np.argsort(order)[run], lanes)
    starts = np.append(0, lengths[order][::lanes].cumsum()).tolist()
    factors, of_tiles = np.full((2, starts[-1], lanes), NOTHING), np.full((len(starts) - 1, lanes), NOTHING)
    factors[:, np.take(starts, tile) + depth, lane], of_tiles[tile, lane] = (encrypted, plain), results
    tiles = list(map(range, starts, starts[1:]))
    if lanes > 1:
        return Tiling(factors[0], factors[1], of_tiles, list(range(starts[-1])), tiles)
    numbers: dict[int, int] = {}  # A column that fills a ciphertext is encrypted only once.
    ciphertexts = [numbers.setdefault(column, len(numbers)) for column in factors[0, :, 0].tolist()]
    return Tiling(np.array(list(numbers))[:, None], factors[1], of_tiles, ciphertexts, tiles)
