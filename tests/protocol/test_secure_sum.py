from collections import Counter
from functools import reduce
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsem_base.errors import FedsemError
from fedsem_protocol.aggregation import secure_sum
from fedsem_protocol.coordinator.matching import match, numbered
from fedsem_protocol.crypto.keys import Keyring, Stream
from fedsem_protocol.crypto.pseudonyms import hash_keys, pseudonymize, sort_pseudonyms
from fedsem_protocol.wire.codec import decode
from fedsem_protocol.wire.envelope import Envelope
from fedsem_protocol.wire.messages import Message

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def keyrings(count):
    rings = [Keyring(f"n{number}", bytes(32)) for number in range(count)]
    for ring in rings:
        ring.meet({other.name: other.public for other in rings})
    return rings


@quick
@given(st.lists(st.lists(st.integers(-(2**238), 2**238), min_size=3, max_size=3), min_size=1, max_size=20))
def test_masks_cancel_and_signed_lanes_add(values):
    terms = [
        secure_sum.Summand(np.array([value % 2**64 for value in own], np.uint64), secure_sum.pack_wide(own, 32))
        for own in values
    ]
    total = reduce(
        secure_sum.add,
        (secure_sum.masked(term, ring, (3,)) for term, ring in zip(terms, keyrings(len(terms)), strict=True)),
    )
    sums = [sum(column) for column in zip(*values, strict=True)]
    assert secure_sum.unpack_wide(total.wide, 32) == sums
    assert total.words.tolist() == [value % 2**64 for value in sums]


def test_a_value_out_of_range_is_an_error():
    with pytest.raises(FedsemError, match="too large"):
        secure_sum.pack_wide([-(2**239)], 32)


def test_a_mask_is_never_drawn_twice():
    ring, _ = keyrings(2)
    ring.pair_stream("n1", (3,))
    with pytest.raises(FedsemError, match="twice"):
        ring.pair_stream("n1", (3,))


def test_known_answers():
    """AES-256 of the zero block under the zero key, and SHA-256(SHA-256("ns") ‖ "007") by `sha256sum`."""
    zero_block = "dc95c078a2408989ad48a21492842087"
    assert Stream(bytes(32)).read(16).hex() == zero_block
    assert pseudonymize(np.zeros((1, 2), np.uint64), bytes(32)).tobytes().hex() == zero_block
    assert hash_keys("ns", ["007"]).tobytes().hex() == "03aaebbc682708f4bcc06a980cc045dd"


def test_tokens_that_share_their_first_word_are_still_ordered():
    assert sort_pseudonyms(np.array([[5, 9], [5, 2], [1, 7], [5, 4]], np.uint64))[1].tolist() == [2, 1, 3, 0]


@settings(quick, max_examples=600)
@given(st.sampled_from([Envelope, *Message.__subclasses__()]), st.binary(max_size=60))
def test_any_bytes_decode_or_are_refused_cleanly(kind, body):
    try:
        assert isinstance(decode(body, kind), kind)
    except FedsemError as error:
        assert error.code == "protocol-violation"


def test_many_tokens_match_as_sets_do():
    rng = np.random.default_rng(0)
    everyone, _ = sort_pseudonyms(rng.integers(0, 2**64, (90_000, 2), np.uint64))
    has, usable = rng.random((2, 9, len(everyone))) < 0.97
    ranges = numbered({f"n{node}": np.array_split(everyone[has[node]], 1 + 3 * node) for node in range(9)})
    flags = {f"n{node}": np.packbits(usable[node, has[node]]) for node in range(9)}
    matching = match(ranges, flags, lambda holders: "n8" in holders)
    holders = [tuple(f"n{node}" for node in np.flatnonzero(column)) for column in (has & usable).T]
    assert matching.units == has.any(axis=0).sum()
    assert matching.sizes == Counter(nodes for nodes in holders if "n8" in nodes)
    reply = matching.replies["n0"]
    assert [(*reply.holders, None)[code] for code in reply.codes] == [
        nodes if {"n0", "n8"} <= set(nodes) else None for nodes, held in zip(holders, has[0], strict=True) if held
    ]


@settings(quick, max_examples=200)
@given(st.lists(st.sets(st.tuples(st.integers(0, 20), st.integers(0, 1))), min_size=2, max_size=4), st.integers(1, 9))
def test_pseudonyms_are_numbered_alike_however_they_are_cut(held, blocks):
    arrays = [sort_pseudonyms(np.array(list(own), np.uint64).reshape(-1, 2))[0] for own in held]
    assert [array.tolist() for array in arrays] == [list(map(list, sorted(own))) for own in held]
    with patch("fedsem_protocol.coordinator.matching._RANGE_PSEUDONYMS", 3):
        ranges = numbered({str(node): np.array_split(array, blocks) for node, array in enumerate(arrays)})
    everyone, starts = sorted(set().union(*held)), np.cumsum([0, *(each.units for each in ranges)])
    for node, own in enumerate(held):
        units = np.concatenate([start + each.unit_of[node] for start, each in zip(starts, ranges, strict=False)])
        assert [everyone[unit] for unit in units] == sorted(own)


@pytest.mark.parametrize(
    "blocks", [[[[2, 0]], [[1, 0]]], [[[1, 2], [1, 1]]], [[[1, 1]], [[1, 1]]], [[[1, 1]] * 2**13], [[[1, 2, 3]]]]
)
def test_pseudonyms_that_are_out_of_order_or_repeated_are_refused(blocks):
    with pytest.raises(FedsemError, match="pseudonyms"):
        numbered({"a": [np.array(block, np.uint64) for block in blocks], "b": [np.ones((1, 2), np.uint64)]})
