"""Turns the nodes' terms of some matrices into terms of their `Summaries`, so that the matrices are never added up.

A variance or a trace is linear in the matrices T, so each node reduces its own term. A square trace f(T, T) is not.
For that each node adds a uniform pad, which all nodes know and the coordinator does not. With R the pads' sum, the
coordinator gets T + R, and the nodes' terms of −f(2T + R, R), which add up with f(T + R, T + R) to what is wanted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedsem_base.errors import UnsupportedError
from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.queries import Answer
from fedsem_estimation.statistics.summaries import Summaries
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.feature_scale import FeatureScale
from fedsem_protocol.aggregation.residues import PRIME_BITS, PRIMES, Residues
from fedsem_protocol.crypto.keys import Stream

_BITS = 34
"""The public matrices are rounded to this many bits."""


@dataclass(frozen=True, repr=False)
class SummaryScale:
    """Every role derives this alike. All steps are powers of two."""

    query: Summaries
    plain: Sequence[FeatureScale]
    """Each part would have this scale if it were asked for whole."""

    @cached_property
    def primes(self) -> int:
        whole, factor = PRIME_BITS * max(each.primes for each in self.plain), _BITS + len(self._steps).bit_length()
        count = -(-(whole * (1 + self.is_padded) + 2 * factor) // PRIME_BITS)
        if count > len(PRIMES):
            raise UnsupportedError("round-too-large", "A query multiplies too many factors to be answered exactly.")
        return count

    @property
    def is_padded(self) -> bool:
        return bool(len(self.query.squared))

    @cached_property
    def parts(self) -> list[FeatureScale]:
        """These round as the plain ones do, in more primes."""
        return [
            replace(each, slack_bits=each.slack_bits + PRIME_BITS * (self.primes - each.primes)) for each in self.plain
        ]

    @property
    def size(self) -> tuple[int, int]:
        return self.primes, self.query.width + self.is_padded * self._entries

    def term(self, of_parts: Sequence[Residues], pads: Sequence[Stream], own: int) -> Residues:
        """Reduce a node's terms of the parts. There is a pad for each node, and the node's is at `own`."""
        flat = np.hstack([each[:, part.query.shape[0] :] for each, part in zip(of_parts, self.parts, strict=True)])
        blocks, combinations = self._blocks(flat), self._combinations[0]
        moved = np.hstack([residues.matmul(each, combinations[place]) for each, place in self._placed(blocks)])
        found = [residues.total(residues.multiply(moved, residues.of_integers(combinations, self.primes)), 1)]
        found += [_inner(blocks, [residues.of_integers(each, self.primes) for each in its]) for its, _ in self._traced]
        if self.is_padded:
            drawn = [residues.uniform(each, *flat.shape) for each in pads]
            padded = residues.reduced(flat + drawn[own])
            together = self._blocks(residues.reduced(np.sum(drawn, axis=0)))
            against = self._blocks(residues.reduced(-flat - padded))
            found += [*(_inner(against, self._between(matrix, together)) for matrix, _ in self._squared), padded]
        return np.hstack(found)

    def read(self, total: Residues) -> Answer:
        sums, padded = np.split(total.copy(), [self.query.width], axis=1)
        blocks = self._blocks(padded) if self.is_padded else []
        for place, (matrix, _) in enumerate(self._squared, self.query.width - len(self._squared)):
            sums[:, place] += _inner(blocks, self._between(matrix, blocks))[:, 0]
        steps = [self._combinations[1] ** 2, *(step for _, step in self._traced), *(s**2 for _, s in self._squared)]
        return Answer(residues.to_floats(residues.reduced(sums)) * np.hstack(steps), np.zeros((0, 0)))

    @cached_property
    def _steps(self) -> Floats:
        """What 1 stands for in each feature."""
        return np.concatenate([each.feature_steps for each in self.plain])

    @property
    def _entries(self) -> int:
        return sum(part.width * (part.width + 1) // 2 for part in self.query.parts)

    @cached_property
    def _combinations(self) -> tuple[Ints, Floats]:
        matrix = self._steps[:, None] * self.query.combinations
        step = _step(np.abs(matrix).max(axis=0))
        return _rounded(matrix, step), step

    @cached_property
    def _traced(self) -> list[tuple[list[Ints], Floats]]:
        found = []
        for blocks in zip(*self.query.traced, strict=True):
            scaled = [each * np.outer(self._steps[at], self._steps[at]) for each, at in self._placed(blocks)]
            step = _step(max(np.abs(each).max() for each in scaled)) / 2**8
            found.append(([_rounded(each, step) for each in scaled], step))
        return found

    @cached_property
    def _squared(self) -> list[tuple[Ints, Floats]]:
        scaled = ((each + each.T) / 2 * np.outer(self._steps, self._steps) for each in self.query.squared)
        return [(_rounded(each, step), step) for each in scaled for step in [_step(np.abs(each).max())]]

    def _placed(self, blocks: Sequence[Ints] | Sequence[Floats]) -> list[tuple[Ints, slice]]:
        return list(zip(blocks, self.query.places, strict=True))  # type: ignore[arg-type]

    def _blocks(self, flat: Residues) -> list[Residues]:
        """Unfold the parts' upper triangles."""
        blocks: list[Residues] = []
        for part in self.query.parts:
            (one, other), block = np.triu_indices(part.width), residues.zeros(self.primes, part.width, part.width)
            block[:, one, other] = block[:, other, one] = flat[:, : len(one)]
            blocks, flat = [*blocks, block], flat[:, len(one) :]
        return blocks

    def _between(self, matrix: Ints, blocks: Sequence[Residues]) -> list[Residues]:
        """Give the diagonal blocks of WXW, for a block-diagonal X."""
        moved = np.hstack([residues.matmul(each, matrix[place]) for each, place in self._placed(blocks)])
        return [residues.matmul(moved[:, :, place].mT, matrix[:, place]) for place in self.query.places]


def _inner(left: Sequence[Residues], right: Sequence[Residues]) -> Residues:
    products = (residues.multiply(*pair).reshape(len(pair[0]), -1) for pair in zip(left, right, strict=True))
    return residues.total(np.hstack(list(products)), 1)[:, None]


def _step(largest: Floats) -> Floats:
    return np.ldexp(1.0, np.frexp(largest)[1] - _BITS)


def _rounded(values: Floats, step: Floats) -> Ints:
    with np.errstate(invalid="raise"):
        return np.rint(values / step).astype(np.int64)
