"""The two sets of parameters for SEAL's BFV, and how each hides a sum. docs/protocol.md works out their margins."""

import math
from functools import cache

import numpy as np
import seal

from fedsem_estimation.arrays import Ints
from fedsem_protocol.crypto.keys import Stream, fresh_secret
from fedsem_protocol.wire.codec import violation

WORDS = 2**63
"""The one modulus that is not a prime."""
SLOTS = 8192
MOST_SUMMED = 2**10
"""An answer modulo a prime adds up at most this many products, which bounds its noise."""
FINE_BITS = 13
"""Under `WORDS`, both factors have this many fraction bits, and their product has none."""
_LOST_BITS = 5
"""The plain modulus has this many bits fewer than `WORDS`."""
FACTOR_BOUND = WORDS >> _LOST_BITS + 1


class _Scheme:
    def __init__(self, degree: int, plain_modulus: int, prime_bits: list[int]) -> None:
        """SEAL keeps the last of the primes for keys, and refuses parameters that have under 128 bits of security."""
        parameters = seal.EncryptionParameters(seal.scheme_type.bfv)
        parameters.set_poly_modulus_degree(degree)
        parameters.set_coeff_modulus(seal.CoeffModulus.Create(degree, prime_bits))
        parameters.set_plain_modulus(plain_modulus)
        self.context = seal.SEALContext(parameters, True, seal.sec_level_type.tc128)
        self.degree, self.plain_modulus, self.evaluator = degree, plain_modulus, seal.Evaluator(self.context)
        self.primes = [prime.value() for prime in parameters.coeff_modulus()[:-1]]
        self._header = seal.Plaintext(degree).to_bytes(seal.compr_mode_type.none)[: -8 * degree]

    def plaintext(self, coefficients: Ints) -> seal.Plaintext:
        """The binding takes coefficients only in SEAL's stored form, which ends with them."""
        return self.context.from_plain_str(self._header + coefficients.tobytes())

    def coefficients(self, plaintext: seal.Plaintext) -> Ints:
        stored = np.frombuffer(plaintext.to_bytes(seal.compr_mode_type.none), np.int64, offset=len(self._header))
        return np.concatenate([stored, np.zeros(self.degree - len(stored), np.int64)])

    def load(self, ciphertext: bytes) -> seal.Ciphertext:
        try:
            return self.context.from_cipher_str(ciphertext)
        except (RuntimeError, ValueError):
            raise violation("a ciphertext is malformed") from None

    def _uniform(self, bound: int) -> Ints:
        stream, values = Stream(fresh_secret()), np.zeros(0, np.int64)
        while len(values) < self.degree:
            drawn = (stream.words(self.degree - len(values)) >> 64 - (bound - 1).bit_length()).view(np.int64)
            values = np.concatenate([values, drawn[drawn < bound]])
        return values


class PrimeScheme(_Scheme):
    """For any residues of a prime. The shares are exact."""

    def __init__(self, prime: int) -> None:
        super().__init__(SLOTS, prime, [60, 60, 60, 20])
        self._encoder = seal.BatchEncoder(self.context)

    def from_slots(self, residues: Ints) -> Ints:
        """Return the polynomial whose slots start with these residues. Polynomials multiply slot by slot."""
        signed = residues - self.plain_modulus * (residues > self.plain_modulus // 2)
        return self.coefficients(self._encoder.encode(signed))

    def to_slots(self, coefficients: Ints) -> Ints:
        return self._encoder.decode_uint64(self.plaintext(coefficients)).view(np.int64)

    def encrypted(self, encryptor: seal.Encryptor, values: Ints) -> bytes:
        return encryptor.encrypt_symmetric(self.plaintext(values)).to_string(seal.compr_mode_type.none)

    def factor(self, values: Ints) -> seal.Plaintext:
        return self.plaintext(values)

    def masked(self, total: seal.Ciphertext) -> tuple[bytes, Ints]:
        """A uniform plaintext hides the sum, and switching down to one prime hides its noise."""
        mask = self._uniform(self.plain_modulus)
        self.evaluator.add_plain_inplace(total, self.plaintext(mask))
        self._switch_down(total)
        return total.to_string(seal.compr_mode_type.none), mask

    def share(self, decrypted: seal.Plaintext) -> Ints:
        return self.coefficients(decrypted)

    def _switch_down(self, total: seal.Ciphertext) -> None:
        self.evaluator.mod_switch_to_inplace(total, self.context.last_parms_id())


class WordScheme(_Scheme):
    """For numbers with `FINE_BITS` fraction bits, given as whole ones below `FACTOR_BOUND` in size.

    The shares' sum is off by about 2¹⁰, and by noise of about 2⁻²⁷ of the root of the peer's sum of squares as given.
    """

    def __init__(self) -> None:
        super().__init__(4096, WORDS >> _LOST_BITS, [46, 46, 17])
        self._step, self._moduli = math.prod(self.primes) / WORDS / 4**FINE_BITS, np.array(self.primes)[:, None]

    def encrypted(self, encryptor: seal.Encryptor, values: Ints) -> bytes:
        """The lowest bits go in as a fraction of the plaintext's unit, to make room for the factors' fractions."""
        bits = _LOST_BITS + 2 * FINE_BITS
        whole = encryptor.encrypt_symmetric(self.factor(values >> bits))
        return self._plus(whole, np.rint((values & 2**bits - 1) * self._step).astype(np.int64))

    def factor(self, values: Ints) -> seal.Plaintext:
        return self.plaintext(values & self.plain_modulus - 1)

    def masked(self, total: seal.Ciphertext) -> tuple[bytes, Ints]:
        """A mask that is uniform over the whole ciphertext modulus hides both the sum and its noise."""
        first, second = self.primes
        low, high = self._uniform(first), self._uniform(second)  # The mask is low + first · high.
        answer = self._plus(total, np.stack([low, low + (first - second) * high]))
        return answer, ((high + low / first) / second * WORDS).astype(np.uint64).view(np.int64)

    def share(self, decrypted: seal.Plaintext) -> Ints:
        return self.coefficients(decrypted) << _LOST_BITS

    def _plus(self, ciphertext: seal.Ciphertext, addend: Ints) -> bytes:
        """Add to the first of a ciphertext's two polynomials. Its stored form ends with them, prime by prime."""
        stored, size = memoryview(ciphertext.to_string(seal.compr_mode_type.none)), 8 * len(self.primes) * self.degree
        first = np.frombuffer(stored[-2 * size : -size], np.int64).reshape(-1, self.degree) + addend
        first -= first // self._moduli * self._moduli
        return b"".join([stored[: -2 * size], first.data, stored[-size:]])


prime_scheme, _word_scheme = cache(PrimeScheme), cache(WordScheme)


def scheme_of(modulus: int) -> PrimeScheme | WordScheme:
    return _word_scheme() if modulus == WORDS else prime_scheme(modulus)
