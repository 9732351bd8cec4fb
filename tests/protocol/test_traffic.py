"""What crosses the wire, judged from a record of every envelope."""

import struct

import numpy as np
import pytest
from scipy import stats

from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.queries import Contribution, LostCurvature, MomentDerivatives, Scatter
from fedsem_protocol.aggregation import secure_sum
from fedsem_protocol.crypto.identity import COORDINATOR
from fedsem_protocol.crypto.pseudonyms import hash_keys
from fedsem_protocol.node.session import NodeSession
from fedsem_protocol.wire.codec import decode
from fedsem_protocol.wire.messages import Ask, Share, Upload
from tests.protocol.harness import Network, dataset, needs_of
from tests.protocol.layouts import factor_data

ROWS = 3000
COLUMNS = factor_data(np.random.default_rng(1), ROWS, 6)
KEYS = [f"patient-{number:06}" for number in range(ROWS)]
NEEDS = needs_of(tuple(COLUMNS))


def site(names, rows):
    return dataset({name: COLUMNS[name][rows] for name in names.split()}, keys=KEYS[rows])


def mixed():
    first, rest = slice(0, 1200), slice(1200, None)
    return Network({"a": site("x1 x2", first), "b": site("x1 x2", rest), "c": site("x3 x4 x5 x6", slice(None))})


def run(network, mode):
    with network.statistics(NEEDS, mode) as federation:
        federation.ask([Scatter(), Contribution(point=Moments(np.zeros(6), np.eye(6) + 0.3))])
    return network


def uploaded(network):
    blocks = (block for envelope in network.sent("upload") for block in decode(envelope.body, Upload).blocks)
    return np.concatenate([block.ravel() for block in blocks if block is not None])


def shares(network):
    return [(envelope.header, decode(envelope.body, Share)) for envelope in network.sent("share")]


def share_bytes(network):
    return b"".join(share.words.tobytes() + share.wide for _, share in shares(network))


def looks_uniform(content):
    # Fresh randomness in each run, so the level is such that a sound run never fails in practice.
    return stats.chisquare(np.bincount(np.frombuffer(content, np.uint8), minlength=256)).pvalue > 1e-9


@pytest.fixture
def terms(monkeypatch):
    """Each node's own terms, by node and round."""
    seen, contribute = {}, NodeSession.contribute

    def record(session, term, split):
        seen[session.name, session.channel.round] = term
        contribute(session, term, split)

    monkeypatch.setattr(NodeSession, "contribute", record)
    return seen


@pytest.mark.parametrize("mode", ["ring", "trusted"])
def test_no_key_or_cell_crosses(mode):
    wire = b"".join(bytes(envelope.body) for envelope in run(mixed(), mode).traffic)
    windows = {wire[start : start + 8] for start in range(len(wire) - 7)}
    cells = np.concatenate(list(COLUMNS.values())).tolist()
    assert b"patient-" not in wire
    assert not windows & {digest.tobytes() for digest in hash_keys("id", KEYS).ravel()}
    assert not windows & {struct.pack(order, cell) for cell in cells for order in ("<d", ">d")}
    assert not windows & {repr(cell).encode()[:8] for cell in cells}


@pytest.mark.parametrize("mode", ["ring", "trusted"])
def test_uploads_and_shares_are_uniform_and_fresh(mode):
    first, second = run(mixed(), mode), run(mixed(), mode)
    assert len(uploaded(first)) > 6 * ROWS
    assert looks_uniform(uploaded(first).tobytes())
    assert looks_uniform(share_bytes(first))
    assert not np.intersect1d(uploaded(first), uploaded(second)).size
    assert all((a.words != b.words).all() for (_, a), (_, b) in zip(shares(first), shares(second), strict=True))


def test_no_hop_shows_a_term_or_a_sum_of_terms(terms):
    hops = shares(run(mixed(), "ring"))
    for round in {header.round for header, _ in hops}:
        ring = [share for header, share in hops if header.round == round]
        own = [terms[node, round].words for node in "abc"]
        secrets = {int(word) for words in (*own, own[0] + own[1], own[1] + own[2], sum(own)) for word in words}
        hops_and_steps = ring + [secure_sum.subtract(ring[j], ring[i]) for i, j in ((0, 1), (1, 2), (0, 2))]
        assert not secrets & {int(word) for share in hops_and_steps for word in share.words}


def test_trusted_mode_masks_corrections_and_sends_nodes_no_share(terms):
    for header, share in shares(run(mixed(), "trusted")):
        assert header.receiver == COORDINATOR
        assert (share.words != terms[header.sender, header.round].words).all()


def test_trusted_mode_shows_the_coordinator_aggregates_of_unsplit_rows():
    names = " ".join(COLUMNS)
    network = run(Network({"a": site(names, slice(0, 1000)), "b": site(names, slice(1000, None))}), "trusted")
    first_round = min(header.round for header, _ in shares(network))
    assert {header.sender: share.words[-1] for header, share in shares(network) if header.round == first_round} == {
        "a": 1000,
        "b": 2000,
    }


def test_only_the_scaling_totals_are_broadcast():
    network = run(mixed(), "ring")
    to_nodes = [envelope for envelope in network.traffic if envelope.header.receiver != COORDINATOR]
    kinds = {(envelope.header.sender == COORDINATOR, envelope.header.kind) for envelope in to_nodes}
    assert {kind for from_coordinator, kind in kinds if from_coordinator} == {
        "open",
        "hellos",
        "segments",
        "clears",
        "count",
        "ask",
    }
    assert {kind for from_coordinator, kind in kinds if not from_coordinator} == {"sealed", "share"}
    scaling = decode(network.sent("ask")[0].body, Ask).scaling
    np.testing.assert_allclose(scaling.scale, [np.std(values) for values in COLUMNS.values()])


@pytest.mark.parametrize("of_covariances", [0, 2])
def test_later_holders_upload_only_the_columns_that_their_values_reach(of_covariances):
    blanked = {**COLUMNS, "x1": np.where(np.arange(ROWS) < 100, np.nan, COLUMNS["x1"])}
    sites = {"a": ("x1", "x2"), "b": ("x3", "x4", "x5", "x6")}
    network = Network({node: dataset({name: blanked[name] for name in sites[node]}, keys=KEYS) for node in sites})
    point, directions = Moments(np.zeros(6), np.eye(6)), MomentDerivatives(*np.ones((3, 5, 6)))
    directions.right[of_covariances:] = 0
    with network.statistics(needs_of(tuple(COLUMNS), "fiml"), "ring") as federation:
        before = len(uploaded(network))
        federation.ask(
            [Contribution(point=point, rows="incomplete"), LostCurvature(point=point, directions=directions)]
        )
    assert len(uploaded(network)) - before == 100 * (6 + 4) + 100 * (5 + of_covariances)
