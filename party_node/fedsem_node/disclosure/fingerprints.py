"""Keyed digests of keys, rows and columns: what the ledger keeps in place of the data."""

import zlib
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.chunks import CHUNK_ROWS, INDEX_ROWS, is_ascending, row_numbers, slices
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_protocol.crypto.pseudonyms import Digests, hash_keys, pseudonymize

Marks = NDArray[np.uint64]

BUCKETS = 64
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def of_keys(digests: Digests, secret: bytes) -> Marks:
    marks = np.empty(len(digests), np.uint64)
    for place in slices(len(digests), INDEX_ROWS):
        marks[place] = pseudonymize(digests[place], secret)[:, 0]
    return marks


def of_rows(table: DataTable, numbers: Sequence[str], labels: Sequence[str], secret: bytes) -> Marks:
    """Equal for rows that are equal in these columns."""
    marks = np.empty(len(table), np.uint64)
    weights = hash_keys("column", numbers) | np.uint64(1)
    for place, block in table.chunks(numbers, row_numbers(len(table))):
        cells = _cells(block)
        cells *= weights[:, 0]
        cells ^= cells >> np.uint64(29)
        marks[place] = np.einsum("np,p->n", cells, weights[:, 1])
    hashed = {name: np.append(hash_keys(name, table.labels[name].names)[:, 0], np.uint64(0)) for name in labels}
    for place in slices(len(table), INDEX_ROWS):
        content = np.zeros((place.stop - place.start, 2), np.uint64)
        content[:, 0] = marks[place]
        for name in labels:
            content[:, 1] += hashed[name][table.labels[name].codes[place]]
        marks[place] = of_keys(content, secret)
    return marks


def sketches(
    table: DataTable, variables: Sequence[str], sets: Sequence[Ints], numbers: Ints, secret: bytes
) -> list[NDArray[np.uint32]]:
    """For each set of rows and each variable, give digests of its values, dealt into buckets in the order of `numbers`.

    Between two sketches of the same people, no more buckets differ than values have changed.
    """
    bounds = list(accumulate((min(BUCKETS, len(rows)) for rows in sets), initial=0))
    sums = np.zeros((len(variables), bounds[-1], 2), np.uint64)
    short: list[tuple[Ints, Ints, Ints]] = []
    for rows, start in zip(sets, bounds, strict=False):
        ranks = _ranks(numbers[rows])
        if len(rows) < CHUNK_ROWS:
            short.append((rows, ranks, start + ranks % BUCKETS))
        else:
            _deal_long(sums[:, start : start + BUCKETS, 0], table, variables, rows, ranks)
    if short:
        rows, ranks, buckets = map(np.concatenate, zip(*short, strict=True))
        for place, block in table.chunks(variables, rows):
            _deal(sums[..., 0], block, ranks[place], buckets[place])
    sums[..., 1] = np.array([zlib.crc32(name.encode()) for name in variables])[:, None]
    digests = of_keys(sums.reshape(-1, 2), secret).astype("<u4").reshape(sums.shape[:2])
    return [digests[:, start:stop] for start, stop in pairwise(bounds)]


def _deal_long(sums: Marks, table: DataTable, variables: Sequence[str], rows: Ints, ranks: Ints) -> None:
    """A mapped table is read from front to back. If that is the order of the ranks, whole rounds are dealt at once."""
    is_in_order = is_ascending(ranks)
    for place, block in table.chunks(variables, rows):
        if is_in_order and not len(block) % BUCKETS:
            rounds = _cells(block).reshape(len(block) // BUCKETS, BUCKETS, len(variables))
            sums += np.einsum("rbp,rb->pb", rounds, _weights(ranks[place]).reshape(-1, BUCKETS))
        else:
            _deal(sums, block, ranks[place], ranks[place] % BUCKETS)


def _deal(sums: Marks, block: Floats, ranks: Ints, buckets: Ints) -> None:
    weights, buckets = _weights(ranks), buckets.astype(np.intp)
    for total, column in zip(sums, _cells(block).T, strict=True):
        np.add.at(total, buckets, column * weights)


def _weights(ranks: Ints) -> Marks:
    return (2 * ranks.astype(np.uint64) + np.uint64(1)) * _GOLDEN


def _ranks(numbers: Ints) -> Ints:
    """Give each one's place among them in ascending order."""
    ranks = row_numbers(len(numbers))
    if not is_ascending(numbers):
        ranks[np.argsort(numbers, kind="stable")] = ranks.copy()
    return ranks


def _cells(block: Floats) -> Marks:
    """The values' bits, with one form of zero and of NaN, and with the bits that vary in whole numbers moved low."""
    block = block + 0.0
    np.copyto(block, np.nan, where=np.isnan(block))
    cells = block.view(np.uint64)
    cells ^= cells >> np.uint64(32)
    return cells
