"""Known answers from the released version. A node of another version gets other masks or signatures if one fails."""

import json

import msgspec
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from nacl.public import PrivateKey

from fedsem import FederationError
from fedsem_protocol.aggregation.secure_sum import Summand, add, masked, pack_wide, unpack_wide
from fedsem_protocol.audit.chain import Entry, Head, entry_hash, envelope_event
from fedsem_protocol.crypto.identity import Identity, fingerprint
from fedsem_protocol.crypto.keys import Keyring, Stream
from fedsem_protocol.crypto.pseudonyms import hash_keys, pseudonymize, sort_pseudonyms
from fedsem_protocol.wire.codec import decode, encode
from fedsem_protocol.wire.envelope import Envelope, sign_envelope
from fedsem_protocol.wire.messages import Share
from tests.formats.support import NODES, RELEASED

VECTORS = json.loads((RELEASED / "vectors.json").read_bytes())
SUM, ENVELOPE = VECTORS["secure_sum"], VECTORS["envelope"]
unhex = bytes.fromhex
SIGNER = Identity(VECTORS["signer"]["name"], Ed25519PrivateKey.from_private_bytes(unhex(VECTORS["signer"]["private"])))


def keyring(node):
    """The node's, with its recorded exchange key in place of a random one."""
    keys = VECTORS["exchange_keys"]
    ring = Keyring(node, unhex(VECTORS["job_digest"]))
    ring._private = PrivateKey(unhex(keys[node]["private"]))
    assert ring.public.hex() == keys[node]["public"]
    ring.meet({peer: unhex(pair["public"]) for peer, pair in keys.items()})
    return ring


def term(node):
    values = SUM["values"][node]
    return Summand(np.array(values["words"], np.uint64), pack_wide(values["wide"], SUM["lane"]))


def in_hex(share):
    return {"words": share.words.tobytes().hex(), "wide": share.wide.hex()}


@pytest.mark.parametrize("vector", VECTORS["derivation"], ids=lambda vector: vector["label"][0])
def test_key_derivation_and_mask_streams(vector):
    label = tuple(tuple(part) if isinstance(part, list) else part for part in vector["label"])
    assert Stream(unhex(vector["key"])).read(72).hex() == vector["stream"]
    stream = keyring("north").stream(unhex(vector["secret"]), label)
    assert (stream.words(2, 3).tobytes() + stream.read(24)).hex() == vector["stream"]


def test_encryption_between_nodes():
    vector = VECTORS["encryption"]
    sender, receiver, label = vector["sender"], vector["receiver"], (vector["purpose"],)
    assert keyring(sender).encrypt(receiver, label, unhex(vector["plaintext"])).hex() == vector["ciphertext"]
    assert keyring(receiver).decrypt(sender, label, unhex(vector["ciphertext"])).hex() == vector["plaintext"]


def test_pairwise_masks_hide_each_term_and_cancel():
    shares = {node: masked(term(node), keyring(node), (SUM["round"],)) for node in NODES}
    assert {node: in_hex(term(node)) for node in NODES} == SUM["terms"]
    assert {node: in_hex(share) for node, share in shares.items()} == SUM["masked"]
    total = add(add(shares["north"], shares["south"]), shares["clinic"])
    assert (total.words.tolist(), unpack_wide(total.wide, SUM["lane"])) == ([11, 22, 30], [-44, 64])


def test_key_digests_and_linkage_tokens():
    vector = VECTORS["linkage"]
    digests = hash_keys(vector["namespace"], vector["keys"])
    assert digests.tobytes().hex() == vector["digests"]
    tokens = pseudonymize(digests, unhex(vector["token_key"]))
    assert tokens.tobytes().hex() == vector["tokens"]
    assert sort_pseudonyms(tokens)[1].tolist() == vector["order"]


def test_a_fingerprint():
    assert SIGNER.public.hex() == VECTORS["signer"]["public"]
    assert fingerprint(SIGNER.public) == VECTORS["signer"]["fingerprint"]


@pytest.fixture
def protocol_one(monkeypatch):
    """Only the number has changed in an envelope's header, so the recorded bytes still pin its layout."""
    monkeypatch.setattr("fedsem_protocol.wire.envelope.VERSION", 1)


def test_an_envelope_of_the_released_protocol_is_refused_as_such():
    with pytest.raises(FederationError, match="speaks protocol 1"):
        decode(unhex(ENVELOPE["bytes"]), Envelope).verify(SIGNER.public)


def test_an_envelopes_bytes_and_signature(protocol_one):
    body = unhex(ENVELOPE["body"])
    envelope = sign_envelope(SIGNER, **ENVELOPE["fields"], body=body)
    assert envelope.signature.hex() == ENVELOPE["signature"]
    assert encode(envelope).hex() == ENVELOPE["bytes"]


def test_a_recorded_envelope_verifies_under_its_senders_key_only(protocol_one):
    envelope = decode(unhex(ENVELOPE["bytes"]), Envelope)
    envelope.verify(SIGNER.public)
    assert in_hex(decode(envelope.body, Share)) == SUM["terms"]["north"]
    with pytest.raises(FederationError) as raised:
        envelope.verify(Identity("north").public)
    assert raised.value.code == "bad-signature"


def test_an_envelope_with_any_bit_changed_is_rejected(protocol_one):
    original, codes = unhex(ENVELOPE["bytes"]), set()
    for bit in range(8 * len(original)):
        changed = bytearray(original)
        changed[bit // 8] ^= 1 << bit % 8
        with pytest.raises(FederationError) as raised:
            decode(bytes(changed), Envelope).verify(SIGNER.public)
        codes.add(raised.value.code)
    assert codes == {"bad-signature", "protocol-version", "protocol-violation"}


def test_audit_hashes_and_head_signatures():
    entries = msgspec.convert(VECTORS["audit"], list[Entry])
    assert msgspec.to_builtins(entries) == VECTORS["audit"]
    hashes = [entry_hash(previous, entry) for previous, entry in zip([None, *entries], entries, strict=False)]
    assert hashes == [entry["hash"] for entry in VECTORS["audit"]]
    assert [Head.of(entry).is_signed(SIGNER.public) for entry in entries] == [False, True, True]
    last = VECTORS["audit"][-1]
    assert SIGNER.sign("head", f"{last['index']} {last['hash']}".encode()).hex() == last["seal"]
    assert not Head.of(msgspec.structs.replace(entries[-1], hash=hashes[0])).is_signed(SIGNER.public)


def test_an_envelopes_audit_entry():
    event = msgspec.to_builtins(envelope_event(decode(unhex(ENVELOPE["bytes"]), Envelope), "researcher"))
    assert event.items() <= VECTORS["audit"][-1].items()
