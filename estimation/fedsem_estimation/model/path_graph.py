"""Which variables of a block affect which, and along what chains of paths."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.limits import MAX_EFFECTS, require_at_most
from fedsem_estimation.model.table import ParameterTable


@dataclass(frozen=True)
class PathGraph:
    """The graph has the variables that are in a regression, and any others on the way between two of them."""

    block: int
    variables: Ints
    """These index the block's variables."""
    is_end: Bools
    """An end is a variable that is in a regression."""
    edge: Ints
    """Targets by sources: the table's row for that path, or -1."""

    @classmethod
    def of(cls, table: ParameterTable, block: int) -> "PathGraph":
        place = {name: index for index, name in enumerate(table.blocks[block].variables)}
        edge, is_end = np.full((len(place),) * 2, -1), np.zeros(len(place), bool)
        for index, row in enumerate(table.rows):
            if (
                row.block == block
                and row.op in ("~", "=~")
                and row.value != 0
                and not table.blocks[block].is_about_part(row)
            ):
                target, source = place[row.cell[0]], place[row.cell[1]]
                edge[target, source] = index
                is_end[[target, source]] |= row.op == "~"
        reachable = _closure(edge >= 0)
        kept = np.flatnonzero(is_end | (reachable[is_end].any(axis=0) & reachable[:, is_end].any(axis=1)))
        return cls(block, kept, is_end[kept], edge[np.ix_(kept, kept)])

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """Return the target and source of every effect."""
        affects = _closure(self.edge >= 0) & np.outer(self.is_end, self.is_end) & ~np.eye(len(self.edge), dtype=bool)
        targets, sources = affects.nonzero()
        require_at_most(len(targets), MAX_EFFECTS, "effects")
        return targets, sources

    @cached_property
    def is_mediated(self) -> Bools:
        """For each pair, whether there is a route of more than one path."""
        return (_closure(self.edge >= 0) @ (self.edge >= 0))[self.pairs]

    @cached_property
    def chains(self) -> list[list[int]]:
        """Every route of more than one path that visits no variable twice."""
        found: list[list[int]] = []
        for count, chain in enumerate(self._walk()):
            require_at_most(max(len(found), count // 10), MAX_EFFECTS, "specific paths")
            if len(chain) > 2 and self.is_end[chain[-1]]:
                found.append(chain)
        return found

    def _walk(self) -> Iterator[list[int]]:
        waiting = [[source] for source in np.flatnonzero(self.is_end)[::-1].tolist()]
        while waiting:
            chain = waiting.pop()
            yield chain
            targets = np.flatnonzero(self.edge[:, chain[-1]] >= 0)[::-1].tolist()
            waiting += [[*chain, target] for target in targets if target not in chain]


def _closure(adjacent: Bools) -> Bools:
    """Targets by sources: whether one or more paths lead from the source to the target."""
    reachable = adjacent.copy()
    for middle in np.flatnonzero(adjacent.any(axis=0) & adjacent.any(axis=1)):
        reachable |= np.outer(reachable[:, middle], reachable[middle])
    return reachable
