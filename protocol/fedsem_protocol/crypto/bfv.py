"""BFV from Microsoft SEAL, for one purpose: a key's owner learns Σ aᵢbᵢ plus a mask, and nothing else of the bᵢ.

The aᵢ are the owner's polynomials and the bᵢ a peer's, each given by its coefficients.
"""

from typing import TypeAlias

import seal

from fedsem_estimation.arrays import Ints
from fedsem_protocol.crypto.bfv_schemes import scheme_of
from fedsem_protocol.wire.codec import violation

Sum: TypeAlias = seal.Ciphertext


class SecretKey:
    """A fresh key for polynomials under one modulus: `WORDS`, or a prime whose residues they then hold."""

    def __init__(self, modulus: int) -> None:
        self._scheme = scheme_of(modulus)
        generator = seal.KeyGenerator(self._scheme.context)
        self.public = generator.create_public_key().to_string()
        self._encryptor = seal.Encryptor(self._scheme.context, generator.secret_key())
        self._decryptor = seal.Decryptor(self._scheme.context, generator.secret_key())

    def encrypt(self, values: Ints) -> bytes:
        return self._scheme.encrypted(self._encryptor, values)

    def decrypt(self, answer: bytes) -> Ints:
        """Return the sum plus the peer's mask."""
        return self._scheme.share(self._decryptor.decrypt(self._scheme.load(answer)))


class PeerKey:
    """Works on what a peer has encrypted. Factors and sums stay in NTT form, where they multiply entry by entry.

    None stands for a factor or a sum that is 0, since SEAL refuses to multiply by that.
    """

    def __init__(self, modulus: int, public: bytes) -> None:
        self._scheme = scheme_of(modulus)
        self._evaluator = self._scheme.evaluator
        try:
            self._encryptor = seal.Encryptor(self._scheme.context, self._scheme.context.from_public_str(public))
        except (RuntimeError, ValueError):
            raise violation("a public key is malformed") from None

    def theirs(self, ciphertext: bytes) -> seal.Ciphertext:
        factor = self._scheme.load(ciphertext)
        self._evaluator.transform_to_ntt_inplace(factor)
        return factor

    def own(self, values: Ints) -> seal.Plaintext | None:
        factor = self._scheme.factor(values)
        self._evaluator.transform_to_ntt_inplace(factor, self._scheme.context.first_parms_id())
        return None if factor.is_zero() else factor

    def add_product(self, total: Sum | None, theirs: seal.Ciphertext, own: seal.Plaintext | None) -> Sum | None:
        if own is None:
            return total
        product = self._evaluator.multiply_plain(theirs, own)
        if total is None:
            return product
        self._evaluator.add_inplace(total, product)
        return total

    def answer(self, total: Sum | None) -> tuple[bytes, Ints]:
        """Return the masked sum, and the mask. A fresh encryption of 0 hides how the ciphertext was made."""
        fresh = self._encryptor.encrypt_zero()
        if total is not None:
            self._evaluator.transform_from_ntt_inplace(total)
            self._evaluator.add_inplace(fresh, total)
        return self._scheme.masked(fresh)
