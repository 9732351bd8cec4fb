"""Three holders' shares under direct linking add up to the products, however the slots are tiled."""

import queue
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import numpy as np
import pytest

from fedsem_base.errors import FederationError
from fedsem_estimation.statistics.factors import NOTHING
from fedsem_protocol.aggregation import direct_gram, tiling
from fedsem_protocol.aggregation.direct import DirectMultiplier
from fedsem_protocol.aggregation.direct_gram import DirectGramHolder
from fedsem_protocol.aggregation.masked_gram import round_at_random
from fedsem_protocol.aggregation.pairs import PairKeys
from fedsem_protocol.aggregation.residues import PRIMES
from fedsem_protocol.aggregation.shared_columns import SharedColumns, result_holders

NODES, PRIME = "abc", PRIMES[0]


def at_every_holder(work):
    boxes = {pair: queue.SimpleQueue() for pair in permutations(NODES, 2)}

    def run(node):
        def swap(turns):
            peers = [boxes[node, peer].put(turn) or peer for peer, turn in turns]
            return {peer: boxes[peer, node].get(timeout=60) for peer in peers}

        return work(NODES.index(node), DirectMultiplier(node, NODES, defaultdict(PairKeys), swap))

    with ThreadPoolExecutor(len(NODES)) as pool:
        return list(pool.map(run, NODES))


@pytest.mark.parametrize(
    ("rows", "results", "depth"), [(1, 3, 2), (300, 40, 2), (100, 1, 90), (2500, 4, 2), (8000, 3, 3), (8193, 2, 1)]
)
def test_shares_add_up_to_the_products(rows, results, depth):
    rng = np.random.default_rng(rows)
    holders = np.array([[1, 0, 0, 1, 1], [0, 1, 0, 1, 1], [0, 0, 1, 0, 1]], bool)
    values = rng.integers(-(2**20), 2**20, (3, 5, rows)) * holders[..., None]
    left, right = rng.integers(NOTHING, 5, (2, results, depth))

    def share(place, multiplier):
        return multiplier.products(SharedColumns(values[None, place, holders[place]], holders, place), left, right)[0]

    total, whole = np.zeros((results, rows), int), np.vstack([values.sum(axis=0), np.zeros(rows, int)])
    for is_own, own in zip(result_holders(holders, left, right), at_every_holder(share), strict=True):
        total[is_own] += own
    assert np.array_equal(total % PRIME, (whole[left] * whole[right]).sum(axis=1) % PRIME)


def test_no_answer_adds_up_more_products_than_the_noise_margin_allows():
    picks = np.zeros(3 * tiling.MOST_SUMMED, int)
    assert max(map(len, tiling.cheapest_tiling(picks, picks, picks, 8000).tiles)) == tiling.MOST_SUMMED


def test_a_share_that_would_wrap_round_the_plain_modulus_is_never_sent():
    holder, supports = DirectGramHolder("a", swap=None), dict.fromkeys("ab", np.arange(1))
    with pytest.raises(FederationError, match="too far above"):
        holder.multiply([np.array([[1.0], [2.0**44]])], 2, np.ones(1), supports, print)


@pytest.mark.parametrize("is_covered", [True, False])
def test_a_holders_own_rounding_errors_confirm_a_guess_at_its_peers_values_unless_covered(monkeypatch, is_covered):
    """The coordinator sees each answer's error, as where many trial points ask about the same few moments."""
    values, errors = np.random.default_rng(0).normal(size=(30, 4)), []
    supports = {"a": np.arange(1), "b": np.arange(1, 4), "c": np.arange(0)}
    factors = np.sqrt(2.0**61 / (values**2).sum(axis=0))

    def rounded(scaled):
        before, after = scaled.copy(), round_at_random(scaled)
        errors.extend(after.view(np.int64) - before if len(before) == 3 else ())
        return after

    def terms(_, multiplier):
        holder, share = DirectGramHolder(multiplier.node, multiplier.swap), values[:, supports[multiplier.node]]
        return np.array([holder.multiply([share], 30, factors, supports, abs)[0][0, 1:] for _ in range(130)])

    monkeypatch.setattr(direct_gram, "round_at_random", rounded)
    if not is_covered:
        monkeypatch.setattr(direct_gram, "_COVER_BITS", 0)
    answers = sum(at_every_holder(terms)).view(np.int64)
    answers -= answers[0]
    likeness = np.corrcoef(errors @ values[:, 0], (answers - answers.mean(axis=0)).ravel())[0, 1]
    assert (likeness < 0.26) == is_covered
