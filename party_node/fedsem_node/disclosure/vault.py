"""The ledger's secret, which lives in a file apart from it, and what is done with it."""

import hmac
import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedsem_base.errors import ConfigError, newer_format
from fedsem_base.files import require_private, write_private

FORMAT = 1
_NONCE_BYTES = 12


class _SecretFile(msgspec.Struct):
    format: int
    secret: bytes = b""


@dataclass(frozen=True, repr=False)
class Vault:
    secret: bytes

    @classmethod
    def read(cls, path: Path) -> "Vault":
        try:
            require_private(path)
            stored = msgspec.json.decode(path.read_bytes(), type=_SecretFile)
        except (OSError, msgspec.DecodeError):
            message = f"The ledger's secret {path} is missing or unreadable. Restore it from a backup."
            raise ConfigError("unusable-ledger", message) from None
        if stored.format > FORMAT:
            raise newer_format(path, stored.format, FORMAT)
        return cls(stored.secret)

    def write(self, path: Path) -> None:
        write_private(path, msgspec.json.encode(_SecretFile(FORMAT, self.secret)))

    def digest(self, *parts: object) -> bytes:
        return hmac.digest(self.secret, msgspec.msgpack.encode(parts), "sha256")

    def seal(self, content: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, content, None)

    def unseal(self, sealed: bytes) -> bytes:
        return self._cipher.decrypt(sealed[:_NONCE_BYTES], memoryview(sealed)[_NONCE_BYTES:], None)

    @cached_property
    def _cipher(self) -> AESGCM:
        return AESGCM(self.digest("seal"))
