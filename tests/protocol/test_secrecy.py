"""Each attack uses only what its attacker sees. It must succeed once its guard is taken out, and only then."""

import hashlib

import numpy as np
import pytest

from fedsem_base.errors import FedsemError
from fedsem_estimation.statistics.labels import Labels
from fedsem_estimation.statistics.power_sums import to_fixed
from fedsem_estimation.statistics.queries import Scatter
from fedsem_estimation.statistics.rows.products import CentredProducts
from fedsem_estimation.statistics.rows.totals import power_sums
from fedsem_protocol.aggregation import masked_gram
from fedsem_protocol.crypto.diffie_hellman import multiplied, to_points
from fedsem_protocol.crypto.identity import COORDINATOR
from fedsem_protocol.crypto.keys import Keyring
from fedsem_protocol.node import link_people, peers
from fedsem_protocol.node.session import NodeSession
from fedsem_protocol.wire.codec import decode, encode
from fedsem_protocol.wire.messages import Share, Upload
from tests.protocol.harness import Network, dataset, needs_of

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 500))
ZEROS = bytes(32)


def ask(network):
    with network.statistics(needs_of("xy")) as federation:
        return federation.ask([Scatter()])[0]


def linked(x=X, y=Y):
    return Network({"a": dataset({"x": x}, keys=range(len(x))), "b": dataset({"y": y}, keys=range(len(y)))})


def outsider(network, name):
    """A keyring that anyone could make: it has the job's public digest, and zeros for every secret."""
    keyring = Keyring(name, network.sent("open")[0].header.digest)
    keyring._shared = dict.fromkeys(network.custodians.keys() - {name}, ZEROS)
    return keyring


def opens_the_upload(network):
    envelope = [each for each in network.sent("upload") if each.header.sender == "a"][-1]
    block = decode(envelope.body, Upload).blocks[0]
    mask = outsider(network, "a").stream(ZEROS, ("gram", envelope.header.round, 0, ("a", "b"), "a")).words(*block.shape)
    return np.corrcoef(np.sort((block - mask).view(np.int64)[0]), np.sort(X))[0, 1] > 0.999999


def test_uploads_open_only_with_the_holders_seed(monkeypatch):
    ask(network := linked())
    assert not opens_the_upload(network)
    monkeypatch.setattr("fedsem_protocol.node.peers.fresh_secret", lambda: ZEROS)
    ask(network := linked())
    assert opens_the_upload(network)


SITES = {
    node: dataset({"x": X[rows], "y": Y[rows]})
    for node, rows in {"a": slice(200), "b": slice(200, 323), "c": slice(323, None)}.items()
}


def neighbours_read_a_sites_count(network, secrets):
    """Nodes a and c have the hops into and out of b, and these of b's secrets."""
    before, after = network.sent("share")[:2]
    term = decode(after.body, Share).words - decode(before.body, Share).words
    keyring, request = outsider(network, "b"), (after.header.round, network.sent("count")[0].header.digest)
    keyring._shared = secrets
    masks = {peer: keyring.pair_stream(peer, request).words(len(term)) for peer in secrets}
    return 123 in term + masks["a"] - masks["c"] - masks[COORDINATOR]


@pytest.fixture
def secrets_of_b(monkeypatch):
    found, meet = {}, Keyring.meet

    def recording(keyring, keys):
        meet(keyring, keys)
        if keyring.name == "b":
            found.update(keyring._shared)

    monkeypatch.setattr(Keyring, "meet", recording)
    return found


def test_a_ring_hop_opens_only_with_every_one_of_the_nodes_secrets(secrets_of_b):
    ask(network := Network(SITES))
    assert neighbours_read_a_sites_count(network, secrets_of_b)
    for unknown in (["a", "c"], [COORDINATOR]):
        assert not neighbours_read_a_sites_count(network, secrets_of_b | dict.fromkeys(unknown, ZEROS))


@pytest.mark.parametrize("through_means", [True, False])
def test_the_low_bits_of_a_dummys_sum_do_not_show_each_sites_count(through_means):
    sizes, counts = (211, 157), (67, 31)

    def pooled(ones):
        totals = []
        for size, count in zip(sizes, ones, strict=True):
            column = CentredProducts(1, [(np.arange(size) < count)[:, None] * 1.0])
            totals.append(
                size * to_fixed(count / size) if through_means else power_sums(["x"], column, dither=True)[0].sum
            )
        return sum(totals)

    splits = [(first, sum(counts) - first) for first in range(sum(counts) + 1)]
    consistent = [split for split in splits if pooled(split) == pooled(counts)]
    assert len(consistent) < 5 if through_means else consistent == splits


def test_a_holders_totals_of_decimals_differ_in_their_low_bits_each_time():
    column = CentredProducts(1, [X.round(1)[:, None]])
    (exact,), (first,), (second,) = (power_sums(["x"], column, dither) for dither in (False, True, True))
    assert first.sum % 2**100 != second.sum % 2**100 != exact.sum % 2**100
    assert first.variance == pytest.approx(exact.variance, rel=1e-12)


@pytest.mark.parametrize("dithered", [True, False])
def test_rounding_is_unbiased_only_with_dither(monkeypatch, dithered):
    """Without dither, equal values round alike, so the sums show the exact counts on the rounding grid."""
    if not dithered:
        monkeypatch.setattr(
            masked_gram, "round_at_random", lambda scaled: np.floor(scaled).astype(np.int64).view(np.uint64)
        )
    x = np.arange(40_000) % 2.0
    answer = ask(linked(x, x * (np.arange(len(x)) % 4 < 2)))
    step = np.sqrt(len(x) / 2.0**61)
    assert (np.abs(answer.sums).max() < 5 * step * np.sqrt(len(x))) == dithered


@pytest.mark.parametrize("is_blinded", [False, True])
def test_a_peer_cannot_find_the_row_in_which_a_label_differs(monkeypatch, is_blinded):
    labels, heard, kept, hear = ["u", "v"] * 15, [], {}, NodeSession.hear
    theirs = ["v", *labels[1:]]

    def recording_hear(session, peer, purpose, kind):
        content = hear(session, peer, purpose, kind)
        heard.extend(content if session.name == "a" and purpose.startswith("labels") else [])
        return content

    def recording_comparison(session, purpose, own):
        kept[session.name] = own
        return peers.first_difference(session, purpose, own)

    def recording_product(scalar, point):
        kept[point] = scalar
        return multiplied(scalar, point) if is_blinded else point

    monkeypatch.setattr(NodeSession, "hear", recording_hear)
    monkeypatch.setattr(link_people, "first_difference", recording_comparison)
    monkeypatch.setattr(peers, "multiplied", recording_product)
    sites = {"a": ({"x": X[:30]}, labels), "b": ({"y": Y[:30]}, theirs)}
    network = Network({node: dataset(values, {"g": own}, keys=range(30)) for node, (values, own) in sites.items()})
    with pytest.raises(FedsemError, match="g") as raised, network.statistics(needs_of("xy", group="g")):
        pass
    assert raised.value.code == "labels-disagree"

    def point(guess):
        return to_points(hashlib.sha256(encode(("g", [guess]))).digest()[:16])

    (own,) = kept["a"]["b"]["g"]
    found = []
    for row in range(30):
        guess = point(Labels(own.codes ^ (np.arange(30) == row).astype(own.codes.dtype), own.names))
        found += [row] * bool({guess, multiplied(kept[point(own)], guess)} & set(heard))
    assert len(found) == (0 if is_blinded else 1)
