"""Shares under BFV add up to the cross-products, and an answer's noise does not show the sender's values."""

import math

import numpy as np
import pytest
import seal

from fedsem_base.errors import FederationError
from fedsem_protocol.aggregation.pairs import PairKeys, side_of
from fedsem_protocol.aggregation.residues import PRIMES
from fedsem_protocol.crypto import bfv_schemes
from fedsem_protocol.crypto.bfv import PeerKey, SecretKey
from fedsem_protocol.crypto.bfv_schemes import FINE_BITS, SLOTS, WORDS

PRIME = PRIMES[0]


def played(first, second):
    """Run a role that only sends, and then one that only listens."""
    sent, results = [], []
    for role in (first, second):
        try:
            piece = next(role)
            while True:
                piece = role.send(sent.pop(0) if piece is None else sent.append(piece))
        except StopIteration as stop:
            results.append(stop.value)
    assert not sent
    return results


@pytest.mark.parametrize("modulus", [WORDS, PRIME])
@pytest.mark.parametrize(("own", "theirs", "rows"), [(1, 1, 1), (1, 2, 9000), (7, 11, 500), (95, 97, 3)])
def test_shares_add_up_to_the_cross_products(modulus, own, theirs, rows):
    rng, (low, high) = np.random.default_rng(rows), (-(2**40), 2**40) if modulus == WORDS else (0, PRIME)
    left, right = (rng.integers(low, high, (count, rows)) for count in (own, theirs))
    right[1::2] = 0
    one, other = (
        side_of(PairKeys(), modulus, own, theirs, rows, True),
        side_of(PairKeys(), modulus, theirs, own, rows, False),
    )
    for place in np.array_split(np.arange(rows), 2):
        played(one.add(left[:, place]), other.add(right[:, place]))
    answering, encrypting = played(other.share(), one.share())
    exact = left.astype(object) @ right.T.astype(object) >> 2 * FINE_BITS * (modulus == WORDS)
    error = encrypting.astype(object) + answering.T - exact
    assert np.abs((error + modulus // 2) % modulus - modulus // 2).max() <= (2**21 if modulus == WORDS else 0)


@pytest.mark.parametrize("modulus", [WORDS, PRIME])
def test_malformed_keys_and_ciphertexts_are_refused(modulus):
    key = SecretKey(modulus)
    with pytest.raises(FederationError, match="public key is malformed"):
        PeerKey(modulus, key.public[:-1])
    with pytest.raises(FederationError, match="ciphertext is malformed"):
        key.decrypt(SecretKey(PRIMES[1]).encrypt(np.zeros(SLOTS, int)))


def noise_of(key, ciphertext):
    """Multiply a ciphertext until its noise spills into the plaintext, and read it in the plaintext's units."""
    scheme, plain = key._scheme, key._decryptor.decrypt(ciphertext)
    ciphertext = scheme.evaluator.sub_plain(ciphertext, plain)
    bits = key._decryptor.invariant_noise_budget(ciphertext) + 20
    for step in (bits // 3, bits // 3, bits - 2 * (bits // 3)):
        ciphertext = scheme.evaluator.multiply_plain(ciphertext, seal.Plaintext(f"{2**step:X}"))
    spilled, half = scheme.coefficients(key._decryptor.decrypt(ciphertext)), scheme.plain_modulus // 2
    return np.ldexp((spilled + half) % scheme.plain_modulus - half, -bits)


def noises(key, question, values):
    """The noise that the key's owner would predict from a right guess at the values, and that of the answer."""
    peer = PeerKey(WORDS if key._scheme.degree < SLOTS else PRIME, key.public)
    guess, total = (peer.add_product(None, peer.theirs(question), peer.own(values)) for _ in range(2))
    key._scheme.evaluator.transform_from_ntt_inplace(guess)
    return noise_of(key, guess), noise_of(key, key._scheme.load(peer.answer(total)[0]))


@pytest.mark.parametrize("is_hidden", [True, False])
@pytest.mark.parametrize("modulus", [WORDS, PRIME])
def test_an_answers_noise_shows_the_senders_values_unless_it_is_hidden(monkeypatch, modulus, is_hidden):
    if not is_hidden:
        monkeypatch.setattr(bfv_schemes.PrimeScheme, "_switch_down", lambda scheme, total: None)
        monkeypatch.setattr(bfv_schemes.WordScheme, "_uniform", lambda scheme, bound: np.zeros(scheme.degree, int))
    key = SecretKey(modulus)
    zeros, rng = np.zeros(key._scheme.degree, int), np.random.default_rng(0)
    question = key.encrypt(zeros)
    _, of_small = noises(key, question, zeros + 1)
    guess, of_large = noises(key, question, rng.integers(0, 2**30 if modulus == WORDS else PRIME, len(zeros)))
    likeness = abs(np.corrcoef(guess, of_large)[0, 1])
    if is_hidden:
        assert likeness < 0.09 and of_small.std() == pytest.approx(of_large.std(), rel=0.08)
    else:
        assert likeness > 0.999 and of_large.std() > 1e5 * of_small.std()


def test_the_noise_is_as_small_as_the_stated_margin_needs():
    """One product's noise has the stated size. After switching down, a decryption fails beyond ½."""
    key, values = SecretKey(PRIME), np.random.default_rng(0).integers(0, PRIME, SLOTS)
    before, after = noises(key, key.encrypt(0 * values), values)
    assert before.std() * math.prod(key._scheme.primes) / PRIME < 1.1 * 3.2 * math.sqrt(SLOTS / 12) * PRIME
    assert 20 * after.std() < 0.5
