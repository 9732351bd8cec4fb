"""A holder and one peer under BFV: their keys, and their shares of the cross-products of their columns."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from fedsem_estimation.arrays import Ints
from fedsem_estimation.statistics.chunks import slices
from fedsem_protocol.aggregation.packing import cheapest_packing
from fedsem_protocol.crypto.bfv import PeerKey, SecretKey, Sum
from fedsem_protocol.crypto.bfv_schemes import scheme_of
from fedsem_protocol.wire.conversation import Role


class PairKeys:
    """A node's keys with one peer for one attempt. A public key travels before its first ciphertext."""

    def __init__(self) -> None:
        self._own: dict[int, SecretKey] = {}
        self._theirs: dict[int, PeerKey] = {}

    def own(self, modulus: int) -> Role[SecretKey]:
        if modulus not in self._own:
            self._own[modulus] = SecretKey(modulus)
            yield self._own[modulus].public
        return self._own[modulus]

    def theirs(self, modulus: int) -> Role[PeerKey]:
        if modulus not in self._theirs:
            self._theirs[modulus] = PeerKey(modulus, (yield None))
        return self._theirs[modulus]


def goes_first(sharers: Sequence[str], node: str, peer: str) -> bool:
    """Say whether the node encrypts, other things being equal. Each does so for about half of its peers."""
    distance = sharers.index(peer) - sharers.index(node)
    return (distance % 2 == 1) == (distance > 0)


class _Side:
    """Both holders `add` the same rows, with a row of the array for each column, and then take their `share`.

    A share has a row for each of the holder's own columns. It is not reduced by the modulus.
    """

    def __init__(self, keys: PairKeys, modulus: int, encrypted: int, plain: int, rows: int) -> None:
        self._keys, self._modulus, self._shape = keys, modulus, (encrypted, plain)
        self._packing = cheapest_packing(encrypted, plain, rows, scheme_of(modulus).degree)
        self._downs = list(slices(encrypted, self._packing.encrypted))
        self._acrosses = list(slices(plain, self._packing.plain))

    def _joined(self, answers: Sequence[Ints]) -> Ints:
        tiles = np.reshape(answers, (len(self._downs), len(self._acrosses), *answers[0].shape)).swapaxes(1, 2)
        return tiles.reshape(len(self._downs) * self._packing.encrypted, -1)[: self._shape[0], : self._shape[1]]


class EncryptingSide(_Side):
    def add(self, columns: Ints) -> Role[None]:
        key = yield from self._keys.own(self._modulus)
        for place, down in product(slices(columns.shape[1], self._packing.rows), self._downs):
            yield key.encrypt(self._packing.of_encrypted(columns[down, place]))

    def share(self) -> Role[Ints]:
        key, answers = (yield from self._keys.own(self._modulus)), []
        for _ in product(self._downs, self._acrosses):
            answers.append(self._packing.cross_products(key.decrypt((yield None))).copy())
        return self._joined(answers)


class AnsweringSide(_Side):
    def __init__(self, keys: PairKeys, modulus: int, encrypted: int, plain: int, rows: int) -> None:
        super().__init__(keys, modulus, encrypted, plain, rows)
        self._totals: list[list[Sum | None]] = [[None] * len(self._acrosses) for _ in self._downs]

    def add(self, columns: Ints) -> Role[None]:
        key = yield from self._keys.theirs(self._modulus)
        for place in slices(columns.shape[1], self._packing.rows):
            factors = [key.own(self._packing.of_plain(columns[across, place])) for across in self._acrosses]
            for totals in self._totals:
                encrypted = key.theirs((yield None))
                totals[:] = (key.add_product(total, encrypted, own) for total, own in zip(totals, factors, strict=True))

    def share(self) -> Role[Ints]:
        key, masks = (yield from self._keys.theirs(self._modulus)), []
        while self._totals:
            for total in self._totals.pop(0):
                answer, mask = key.answer(total)
                masks.append(-self._packing.cross_products(mask))
                yield answer
        return self._joined(masks).T


def side_of(
    keys: PairKeys, modulus: int, own: int, theirs: int, rows: int, is_first: bool
) -> EncryptingSide | AnsweringSide:
    """Take the two holders' numbers of columns, and about how many rows will come. The one with fewer encrypts."""
    if own < theirs or (own == theirs and is_first):
        return EncryptingSide(keys, modulus, own, theirs, rows)
    return AnsweringSide(keys, modulus, theirs, own, rows)
