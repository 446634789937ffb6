"""Masks and noise, expanded from secret keys with AES in counter mode."""

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from skmeans_node.arrays import Floats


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


def normals(random_bytes: memoryview) -> Floats:
    """A standard normal for every 4 bytes (Box-Muller). The number of bytes is a multiple of 8."""
    radius_bits, angle_bits = np.frombuffer(random_bytes, "<u4").reshape(2, -1)
    radius = np.sqrt(-2 * np.log((radius_bits + 0.5) * 2.0**-32))
    angle = angle_bits.astype(np.float32) * np.float32(2 * np.pi * 2.0**-32)  # float32 sines are vectorised
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])
