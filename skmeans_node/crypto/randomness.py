"""Masks and noise, expanded from secret keys with AES in counter mode."""

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF


def derive_key(secret: bytes, *, salt: bytes, purpose: str) -> bytes:
    return HKDF(hashes.SHA256(), length=32, salt=salt, info=f"skmeans {purpose}".encode()).derive(secret)


class Expander:
    """One key, and an independent stream of bytes for each label.

    GCM is counter mode with a tag. Encrypting zeros and dropping the tag gives the key stream, for a
    tenth of the set-up time of a CTR context, which counts when 250 sites mask every round.
    """

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    def expand(self, label: bytes, n_bytes: int) -> memoryview:
        return memoryview(self._cipher.encrypt(label, bytes(n_bytes), None))[:n_bytes]


class Scrambler:
    """A secret function from 16 bytes to 16 bytes, for many inputs at once: the AES block cipher itself."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()

    def scramble(self, blocks: bytes) -> bytes:
        return self._cipher.update(blocks)
