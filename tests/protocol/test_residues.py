"""The arithmetic under products, against Python's own integers and libsodium's own conversion."""

import hashlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nacl import bindings

from fedsem_estimation.statistics.higher_moments import FourthMoments
from fedsem_estimation.statistics.queries import Answer
from fedsem_protocol.aggregation import feature_scale, residues
from fedsem_protocol.aggregation.multiplier import in_rows_of
from fedsem_protocol.crypto import diffie_hellman
from fedsem_protocol.crypto.keys import Stream

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
MODULI = np.array(residues.PRIMES[:3], object)[:, None, None]


@quick
@given(st.binary(min_size=32, max_size=32), st.sampled_from([1, 7, 512, 1100]), st.booleans())
def test_products_are_exact(seed, rows, is_extreme):
    left, right = (residues.uniform(Stream(seed), 3, rows, 4)[:, :, columns] for columns in (slice(2), slice(2, 4)))
    if is_extreme:
        left, right = (residues.reduced(-1 - each % 3) for each in (left, right))
    exact_left, exact_right, small = left.astype(object), right.astype(object), right[0] % 2**41 - 2**40
    assert (residues.multiply(left, right) == exact_left * exact_right % MODULI).all()
    assert (residues.matmul(left.mT, right) == exact_left.mT @ exact_right % MODULI).all()
    assert (residues.matmul(left.mT, small) == exact_left.mT @ small.astype(object) % MODULI).all()
    assert (residues.gram(left) == exact_left.mT @ exact_left % MODULI).all()
    for bits in (0, 21, 22, 23, 100):
        assert (residues.shifted(np.stack([small] * 3), bits) == small.astype(object) * 2**bits % MODULI).all()
    assert (residues.total(left, 1) == exact_left.sum(axis=1) % MODULI[:, 0]).all()


def test_a_sum_of_more_products_than_a_word_holds_is_exact():
    block = residues.reduced(np.full((3, 2, 70_000), -1) << np.array([0, 22])[:, None])
    exact = np.array([[1, 2**22], [2**22, 2**44]], object) * 9 * 70_000 % MODULI
    assert (residues.sum_of_matmuls([(block, None)] * 4 + [(block, block.mT)] * 5) == exact).all()


@quick
@given(st.integers(0, 2**32), st.sampled_from([1, 3, 300]))
def test_picked_products_are_exact_though_one_side_is_not_reduced(seed, depth):
    rng = np.random.default_rng(seed)
    left, right = rng.integers(-(2**50), 2**50, (3, 5, 4)), residues.uniform(Stream(rng.bytes(32)), 3, 6, 4)
    picks = rng.integers(-1, 5, (2, 7, depth))
    one, other = left.astype(object)[:, picks[0]], right.astype(object)[:, picks[1]]
    exact = (one * other * (picks >= 0).all(axis=0)[..., None]).sum(axis=2) % MODULI
    sums = residues.add_products(residues.zeros(3, 7, 4), (left, picks[0], right, picks[1]))
    assert (residues.reduced(sums) == exact).all()


@quick
@given(st.lists(st.floats(-(2.0**130), 2.0**130), min_size=1, max_size=8))
def test_floats_come_back(values):
    whole = np.rint(values)
    assert residues.to_floats(residues.of_floats(np.array(values), 3)) == pytest.approx(whole, rel=1e-15, abs=0)


@quick
@given(st.lists(st.integers(0, 9), max_size=8), st.integers(1, 12))
def test_rows_are_regrouped_in_order(lengths, step):
    rows = np.arange(sum(lengths))[None, :, None]
    blocks = list(in_rows_of(step, np.split(rows, np.cumsum(lengths[:-1], dtype=int), axis=1)))
    assert [row for block in blocks for row in block.ravel()] == rows.ravel().tolist()
    assert all(block.shape[1] == step for block in blocks[:-1])


@pytest.mark.parametrize("dithered", [True, False])
def test_a_small_term_shows_below_a_large_one_only_without_dither(monkeypatch, dithered):
    if not dithered:
        monkeypatch.setattr(residues, "noise", lambda stream, bits, primes: 0)
    scale = feature_scale.FeatureScale(FourthMoments(variables=0), 1000)
    large, small = (scale.whole(Answer(np.zeros(1), np.array([[value]]))) for value in (math.pi * 1e3, math.e))
    primes = residues.PRIMES[: scale.primes]
    modulus, total = math.prod(primes), (large + small)[:, 1].tolist()
    number = sum(r * (modulus // p) * pow(modulus // p, -1, p) for r, p in zip(total, primes, strict=True)) % modulus
    unit = 2 ** (2 * scale.term_bits)
    assert number / unit == pytest.approx(math.pi * 1e3 + math.e, rel=1e-13)
    assert (number % (unit >> 41) == int(math.e * unit) % (unit >> 41)) != dithered


def test_points_are_libsodiums_and_do_not_depend_on_the_nodes_order():
    digests = [bytes([number]) * 16 for number in range(5)]
    mapped = (
        bindings.crypto_core_ed25519_from_uniform(hashlib.sha256(b"fedsem pseudonym\0" + d).digest()) for d in digests
    )
    points = diffie_hellman.to_points(b"".join(digests))
    assert points == b"".join(map(bindings.crypto_sign_ed25519_pk_to_curve25519, mapped))
    one, other = b"1" * 32, b"2" * 32
    assert diffie_hellman.multiplied(one, diffie_hellman.multiplied(other, points)) == diffie_hellman.multiplied(
        other, diffie_hellman.multiplied(one, points)
    )
