"""One piece of recovery code gets all that a coalition has. It must succeed wherever docs/privacy.md says it can."""

import secrets
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest

from fedsem_base.errors import FederationError
from fedsem_estimation.statistics.queries import Scatter
from fedsem_protocol.aggregation import residues
from fedsem_protocol.aggregation.assisted import dealt_stream
from fedsem_protocol.crypto import bfv, bfv_schemes, diffie_hellman
from fedsem_protocol.crypto.identity import COORDINATOR
from fedsem_protocol.crypto.keys import Keyring
from fedsem_protocol.crypto.pseudonyms import hash_keys, pseudonymize
from fedsem_protocol.wire.codec import decode
from fedsem_protocol.wire.conversation import Turn
from fedsem_protocol.wire.messages import Dealt, Encrypted, Operands, Report, Upload
from tests.protocol.harness import Network, dataset, needs_of

ROWS, PRIME = 60, residues.PRIMES[0]
VALUES = dict(zip("abc", np.random.default_rng(0).normal(size=(3, ROWS)), strict=True))


@dataclass
class Secrets:
    keyring: Keyring = None
    drawn: tuple = ()
    encrypted: tuple = ()
    """Each BFV key, with the coefficients that it encrypted."""


@pytest.fixture
def run(monkeypatch):
    """Run a job in which each node has the variable of its own name, and record every role's secrets."""
    by_thread, meet, draw, encrypt = defaultdict(Secrets), Keyring.meet, secrets.token_bytes, bfv.SecretKey.encrypt

    def own():
        return by_thread[threading.current_thread()]

    def met(keyring, keys):
        own().keyring = keyring
        meet(keyring, keys)

    def drawn(length):
        secret = draw(length)
        own().drawn += (secret,) * (length == 32)
        return secret

    def encrypted(key, values):
        own().encrypted += ((key, values.copy()),)
        return encrypt(key, values)

    monkeypatch.setattr(Keyring, "meet", met)
    monkeypatch.setattr(secrets, "token_bytes", drawn)
    monkeypatch.setattr(bfv.SecretKey, "encrypt", encrypted)

    def run(linking, nodes, variables=None):
        columns = {node: np.append(VALUES[node], 0) for node in nodes}
        datasets = {node: dataset({node: columns[node]}, keys=[*range(ROWS), f"only {node}"]) for node in nodes}
        network = Network(datasets, linking=linking)
        with network.statistics(needs_of(variables or nodes)) as federation:
            federation.ask([Scatter()])
        return network, {each.keyring.name: each for each in by_thread.values() if each.keyring}

    return run


class Coalition:
    def __init__(self, network, everyones, members):
        self.nodes, self.members = tuple(network.custodians), {name: everyones[name] for name in members}
        parties = ({each.header.sender, each.header.receiver} for each in network.traffic)
        self.view = [
            e for e, ends in zip(network.traffic, parties, strict=True) if ends & {*members} or COORDINATOR in members
        ]
        self.secrets, self.pieces = [secret for each in self.members.values() for secret in each.drawn], []
        for envelope in self.view:
            if envelope.header.kind == Encrypted.kind and envelope.header.receiver in members:
                self._unseal(envelope)

    def keyring(self, member=None):
        keyring = self.members[member or next(iter(self.members))].keyring
        keyring._used.clear()
        return keyring

    def sent(self, sender, kind):
        for envelope in (each for each in self.view if (each.header.sender, each.header.kind) == (sender, kind.kind)):
            with suppress(FederationError):
                yield envelope.header.round, decode(envelope.body, kind)

    def opens_the_rows(self, victim):
        found = [*self._unmasked(victim), *self._divided(), *self._dealt(victim)]
        columns = (
            np.sort(column[:ROWS].real.astype(float)) for column in found if len(column) >= ROWS and column.any()
        )
        return any(
            np.corrcoef(column, np.sort(VALUES[victim]))[0, 1] > 0.999999 for column in columns if np.ptp(column)
        )

    def confirms_a_guess(self, victim):
        """Look for the victim's own person in all that it sent, under every secret and every pair of them."""
        digest = hash_keys("id", [f"only {victim}"])
        points = [diffie_hellman.to_points(digest.tobytes())]
        for _ in range(2):
            points += [diffie_hellman.multiplied(secret, point) for secret, point in product(self.secrets, points)]
        guesses = [point[:16] for point in points] + [pseudonymize(digest, key).tobytes() for key in self.secrets]
        seen = b"".join([*(bytes(each.body) for each in self.view if each.header.kind == Upload.kind), *self.pieces])
        return any(guess in seen[: 2**16] for guess in guesses)

    def _unseal(self, envelope):
        header, sealed = envelope.header, decode(envelope.body, Encrypted).ciphertext
        for purpose, kind in {"token key": bytes, "report 0": Report, **{f"turn {n}": Turn for n in range(9)}}.items():
            with suppress(FederationError):
                content = decode(self.keyring(header.receiver).decrypt(header.sender, (purpose,), sealed), kind)
                self.secrets += [content] if kind is bytes else []
                self.secrets += [each.seed for each in getattr(content, "segments", ()) if each.seed]
                self.pieces += getattr(content, "pieces", [])

    def _unmasked(self, victim):
        for (round, upload), seed in product(self.sent(victim, Upload), self.secrets):
            mask = self.keyring().stream(seed, ("gram", round, 0, self.nodes, victim)).words(*upload.blocks[0].shape)
            yield (upload.blocks[0] - mask).view(np.int64)[0]

    def _divided(self):
        """Decrypt whatever will, and divide it by what was encrypted first."""
        for member, piece in product(self.members.values(), self.pieces):
            for key, values in member.encrypted[:2]:
                with suppress(FederationError):
                    decrypted, scheme = key.decrypt(piece), key._scheme
                    if isinstance(scheme, bfv_schemes.WordScheme):
                        yield np.fft.ifft(spectrum(decrypted * 2) / spectrum(values))[::-1] * twist(values)[::-1].conj()
                    else:
                        slots, by = scheme.to_slots(decrypted), scheme.to_slots(values)
                        yield divided(slots[by > 0], by[by > 0])

    def _dealt(self, victim):
        """Put the first dealt product together, and divide it by its left factor, of which the victim has no share."""
        known = self.members.keys() & self.nodes
        for (_, dealt), seed in product(list(self.sent(COORDINATOR, Dealt))[:1], self.secrets):
            primes, count, rows = dealt.share.low.shape
            drawn = [dealt_stream(self.keyring(node), COORDINATOR) for node in known - {self.nodes[0]}]
            whole = sum((residues.uniform(stream, primes, count, rows) for stream in drawn), unpacked(dealt.share))
            streams = (self.keyring().stream(seed, ("products", False, *[self.nodes] * 3, node)) for node in self.nodes)
            sums = [0, *(residues.uniform(stream, primes, count + 1, rows) for stream in streams)]
            mask = sums[self.nodes.index(victim)] - sums[self.nodes.index(victim) + 1]
            left = sum((unpacked(next(self.sent(node, Operands))[1].masked) for node in known - {victim}), mask)
            yield (divided(whole[0, 0], left[0, 1]) + sums[-1][0, 0] + PRIME // 2) % PRIME - PRIME // 2


def twist(polynomial):
    return np.exp(1j * np.pi * np.arange(len(polynomial)) / len(polynomial))


def spectrum(polynomial):
    """The values at the roots of Xⁿ + 1, where polynomials divide one by one."""
    return np.fft.fft(polynomial * twist(polynomial))


def unpacked(packed):
    return packed.unpacked()


def divided(values, by, count=ROWS):
    pairs = zip(values[:count].tolist(), by[:count].tolist(), strict=True)
    return np.array([(value * pow(each or 1, -1, PRIME) + PRIME // 2) % PRIME - PRIME // 2 for value, each in pairs])


@pytest.mark.parametrize("linking", ["assisted", "direct"])
def test_the_coordinator_and_a_node_succeed_only_under_assisted_linking(run, linking):
    job = run(linking, "ab")
    for ally, victim in ("ab", "ba"):
        coalition = Coalition(*job, [ally, COORDINATOR])
        assert coalition.opens_the_rows(victim) == (linking == "assisted")
        assert coalition.confirms_a_guess(victim) == (linking == "assisted")


def test_direct_linking_holds_only_by_its_masks_and_scalars(run, monkeypatch):
    network, everyones = run("direct", "ab")
    coalition = Coalition(network, everyones, ["a", COORDINATOR])
    coalition.secrets += everyones["b"].drawn
    assert coalition.confirms_a_guess("b")
    monkeypatch.setattr(bfv_schemes._Scheme, "_uniform", lambda scheme, bound: np.zeros(scheme.degree, int))
    assert Coalition(*run("direct", "ab"), ["a", COORDINATOR]).opens_the_rows("b")


def test_a_product_across_nodes_holds_only_by_its_masks(run, monkeypatch):
    assert not Coalition(*run("direct", "ab", ["a", "a:b"]), ["a", COORDINATOR]).opens_the_rows("b")
    monkeypatch.setattr(bfv_schemes._Scheme, "_uniform", lambda scheme, bound: np.zeros(scheme.degree, int))
    assert Coalition(*run("direct", "ab", ["a", "a:b"]), ["a", COORDINATOR]).opens_the_rows("b")


@pytest.mark.parametrize("linking", ["assisted", "direct"])
def test_nodes_alone_open_nothing(run, linking):
    network, everyones = run(linking, "abc", ["a", "b", "a:c"])
    coalition = Coalition(network, everyones, ["a", "b"])
    assert not coalition.opens_the_rows("c")
    assert not coalition.confirms_a_guess("c")
    if linking == "assisted":  # The victim's secret with the coordinator is all that they lack.
        coalition.members["c"] = Secrets(everyones["c"].keyring)
        assert coalition.opens_the_rows("c")
