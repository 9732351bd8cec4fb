"""A node's share of each group's number of clusters."""

from collections.abc import Sequence

import numpy as np

from fedsem_estimation.arrays import Ints
from fedsem_estimation.statistics.layout import StratumLayout
from fedsem_estimation.statistics.rows.blocks import HeldRows
from fedsem_estimation.statistics.rows.people import People
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.multiplier import multiply_out
from fedsem_protocol.aggregation.residues import Residues
from fedsem_protocol.aggregation.shared_columns import SharedColumns
from fedsem_protocol.node.features import Holding, clusters_in


def count_clusters(node: str, held: HeldRows, layout: StratumLayout, clusters: Sequence[Holding]) -> Residues:
    """A shared cluster lacks a group if every holder does, which is a product. So no holder learns where one is."""
    present = np.zeros((len(layout.labels), clusters_in(clusters)), int)
    for block in held.blocks:
        if isinstance(block.members, People):
            present[layout.labels.index(block.label), block.members.cluster] = 1
    counts = residues.zeros(1, len(present))
    for part in clusters:
        own = present[:, part.clusters]
        if part.multiplier:
            own = (part.place_of(node) == 0) - _in_all(node, part, 1 - own)
            part.multiplier.finish()
        counts += residues.total(residues.of_integers(own, 1), 2)
    return residues.reduced(counts)


def _in_all(node: str, part: Holding, flags: Ints) -> Ints:
    """Return a share of the product of all holders' flags, modulo the first prime."""
    assert part.multiplier
    count, place, first = len(part.sharers), part.place_of(node), np.zeros((1, 1), int)
    everyones = SharedColumns(residues.of_integers(flags.reshape(1, -1), 1), np.eye(count, dtype=bool), place)
    product = everyones.take(first[0])
    for other in range(1, count):
        product = multiply_out(part.multiplier, product.beside(everyones), first, first + 1 + other)
    return product.own.reshape(flags.shape)
