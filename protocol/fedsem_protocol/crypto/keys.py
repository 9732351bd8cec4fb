"""Secrets for one attempt, and the masks drawn from them. No label is ever used twice."""

import math
import secrets
from collections.abc import Mapping

import msgspec
import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from nacl.bindings import crypto_scalarmult
from nacl.public import PrivateKey, PublicKey

from fedsem_estimation.arrays import Floats
from fedsem_protocol.crypto.pseudonyms import Words
from fedsem_protocol.wire.codec import violation

Label = tuple[object, ...]

_NONCE = bytes(12)  # each encryption key is used once
_ZEROS = memoryview(bytes(2**17))


def fresh_secret() -> bytes:
    return secrets.token_bytes(32)


def exchange_key() -> PrivateKey:
    """Make an X25519 key."""
    return PrivateKey.generate()


class Stream:
    """Uniformly random bytes: the AES-256-CTR key stream from counter 0."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def read(self, length: int) -> bytes:
        return self._cipher.update(bytes(length))

    def words(self, *shape: int) -> Words:
        length = 8 * math.prod(shape)
        drawn = np.empty(length + 16, np.uint8)  # The cipher wants room for one block more.
        for start in range(0, length, len(_ZEROS)):
            self._cipher.update_into(_ZEROS[: length - start], drawn[start:].data)
        return drawn[:length].view("<u8").reshape(shape)


def dither(*shape: int) -> Floats:
    """Draw private numbers that are uniform between 0 and 1."""
    count = math.prod(shape)
    return (Stream(fresh_secret()).words(-(-count // 2)).view("<u4")[:count] * 2.0**-32).reshape(shape)


class Keyring:
    def __init__(self, name: str, job_digest: bytes, private: PrivateKey | None = None) -> None:
        self.name = name
        self._job_digest = job_digest
        self._private = private or exchange_key()
        self._shared: dict[str, bytes] = {}
        self._used: set[Label] = set()

    @property
    def public(self) -> bytes:
        return bytes(self._private.public_key)

    @property
    def peers(self) -> list[str]:
        return list(self._shared)

    def meet(self, keys: Mapping[str, bytes]) -> None:
        for peer, key in keys.items():
            if peer != self.name:
                self._shared[peer] = crypto_scalarmult(bytes(self._private), bytes(PublicKey(key)))

    def stream(self, seed: bytes, label: Label) -> Stream:
        return Stream(self._derive(seed, label))

    def pair_stream(self, peer: str, request: Label) -> Stream:
        return self.stream(self._shared[peer], ("sum", *request, *sorted([self.name, peer])))

    def encrypt(self, peer: str, label: Label, content: bytes) -> bytes:
        return AESGCM(self._derive(self._shared[peer], (*label, self.name, peer))).encrypt(_NONCE, content, None)

    def decrypt(self, peer: str, label: Label, ciphertext: bytes) -> bytes:
        try:
            return AESGCM(self._derive(self._shared[peer], (*label, peer, self.name))).decrypt(_NONCE, ciphertext, None)
        except InvalidTag:
            raise violation(f"an encrypted message from {peer} does not open") from None

    def _derive(self, secret: bytes, label: Label) -> bytes:
        if label in self._used:
            raise violation("a mask would be used twice")
        self._used.add(label)
        return HKDF(SHA256(), 32, salt=self._job_digest, info=msgspec.msgpack.encode(label)).derive(secret)
