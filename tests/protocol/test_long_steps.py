"""Long steps between nodes go in bounded turns, show progress and stop when the job does."""

from collections import Counter

import numpy as np
import pytest

from fedsem_base.errors import FedsemError
from fedsem_estimation.statistics.queries import Scatter
from fedsem_protocol.aggregation import direct_gram
from fedsem_protocol.node import pseudonymizers, session
from fedsem_protocol.wire import conversation
from fedsem_protocol.wire.link import SessionEnded
from tests.protocol.harness import MemoryLink, Network, Silent, dataset, needs_of

VALUES = np.random.default_rng(0).normal(size=(2, 400))


class Watching(Silent):
    def __init__(self):
        self.seen = []

    def started(self, round, purpose):
        self.purpose = purpose

    def advanced(self, percent):
        self.seen.append((self.purpose, percent))


@pytest.fixture
def network(monkeypatch):
    monkeypatch.setattr(session, "_REPORT_SECONDS", -1)
    monkeypatch.setattr(pseudonymizers, "_PIECE_KEYS", 32)
    monkeypatch.setattr(conversation, "UPLOAD_BYTES", 2**11)
    monkeypatch.setattr(direct_gram, "_BATCH_VALUES", 0)
    monkeypatch.setattr(direct_gram, "SLOTS", 32)
    nodes = {"a": dataset({"x": VALUES[0]}, keys=range(400)), "b": dataset({"y": VALUES[1, :300]}, keys=range(300))}
    return Network(nodes, linking="direct")


def test_many_turns_give_the_same_sums_and_neither_node_runs_ahead(network):
    with network.statistics(needs_of("xy"), progress=(progress := Watching())) as federation:
        products = federation.ask([Scatter()])[0].products
    assert products[0, 1] / 300 == pytest.approx(np.corrcoef(VALUES[:, :300])[0, 1], abs=1e-9)
    sent = Counter()
    for envelope in network.sent("sealed"):
        sent[envelope.header.sender] += 1
        assert abs(sent["a"] - sent["b"]) <= 1
    assert sent["a"] > 20
    assert {purpose for purpose, _ in progress.seen} == {"linkage", "contributions"}
    assert max(percent for _, percent in progress.seen) > 90


@pytest.mark.parametrize(("purpose", "most_turns"), [("linkage", 0), ("contributions", 4)])
def test_a_node_stops_within_a_long_step_once_the_job_has_ended(network, monkeypatch, purpose, most_turns):
    ended_at = []

    def flush(link):
        if ended_at:
            raise SessionEnded

    def advanced(watching, percent):
        if watching.purpose == purpose:
            ended_at.append(len(network.sent("sealed")) if most_turns else 0)
            flush(None)

    monkeypatch.setattr(MemoryLink, "flush", flush)
    monkeypatch.setattr(Watching, "advanced", advanced)
    with pytest.raises(SessionEnded), network.statistics(needs_of("xy"), progress=Watching()) as federation:
        federation.ask([Scatter()])
    assert len(network.sent("sealed")) - ended_at[0] <= most_turns and not network.errors


def test_a_node_without_seal_says_so_before_it_links(network, monkeypatch):
    monkeypatch.setattr(pseudonymizers, "find_spec", lambda name: None)
    with pytest.raises(FedsemError, match=r"seal-python.*`assisted`") as raised, network.statistics(needs_of("xy")):
        pass
    assert raised.value.code == "direct-unavailable" and not network.sent("sealed")
