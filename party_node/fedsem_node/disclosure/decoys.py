"""Secret orders of people, and the decoys that hide from linked peers who was exposed."""

import numpy as np

from fedsem_estimation.arrays import Ints
from fedsem_node.disclosure import fingerprints
from fedsem_node.disclosure.proposal import Proposal

_FOR_EACH = 3


def decoys(proposal: Proposal, rows: Ints) -> Ints:
    """Each exposed person takes along those who follow them in the secret order, and have the same holders.

    So a peer sees all the decoys of anyone whom it has. They are the same under any grouping, and two lists of those
    left out differ by decoys too.
    """
    cohort = proposal.cohort
    segment, rows = cohort.by_row(cohort.exposure.segment), rows[cohort.shared[rows]]
    shared, others = np.unique(segment[rows]), np.setdiff1d(np.flatnonzero(cohort.shared), rows)
    found = (_followers(proposal, rows[segment[rows] == at], others[segment[others] == at]) for at in shared)
    return np.concatenate([rows[:0], *found])


def _followers(proposal: Proposal, rows: Ints, pool: Ints) -> Ints:
    each = max(_FOR_EACH, -(-proposal.rules.min_rows // len(rows)) - 1)
    if each * len(rows) >= len(pool):
        return pool
    keys, taken = secret_order(proposal, pool), each * np.arange(len(rows))
    starts = np.searchsorted(np.sort(keys), np.sort(secret_order(proposal, rows)))
    # Neighbours' decoys are moved along, so that no two people share one.
    starts = np.maximum.accumulate(starts - taken).clip(max=len(pool) - each * len(rows)) + taken
    return pool[keys.argsort()[(starts[:, None] + np.arange(each)).ravel()]]


def secret_order(proposal: Proposal, rows: Ints) -> Ints:
    units = np.column_stack([proposal.numbers[rows], np.zeros(len(rows), int)]).astype(np.uint64)
    return (fingerprints.of_keys(units, proposal.vault.digest("decoys")) >> np.uint64(1)).astype(np.int64)
