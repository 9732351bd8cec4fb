"""Secret orders of people, and the decoys that hide from linked peers who was exposed."""

import numpy as np

from fedsem_estimation.arrays import Ints
from fedsem_node.disclosure import fingerprints
from fedsem_node.disclosure.proposal import Proposal

_FOR_EACH = 3


def decoys(proposal: Proposal, rows: Ints) -> Ints:
    """Each exposed person takes along those of their strata who follow them in the secret order.

    So a person has the same decoys each time, and two lists of those left out differ by decoys too.
    """
    strata = [each.rows for each in proposal.cohort.partitions[0] if np.isin(rows, each.rows).any()]
    pool = np.setdiff1d(np.concatenate(strata), rows)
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
