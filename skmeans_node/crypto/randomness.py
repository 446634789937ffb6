"""Masks and noise, expanded from secret keys with AES in counter mode."""

from dataclasses import dataclass, field

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

DRAW_RANGE = 2**16
_PER_BLOCK = 8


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


@dataclass(frozen=True)
class RowDraws:
    """A secret random number for each of a site's rows, the same however its table is cut into chunks."""

    key: bytes = field(repr=False)

    def of(self, first_row: int, n_rows: int, stream: int = 0) -> NDArray[np.uint16]:
        first_block, skipped = divmod(first_row, _PER_BLOCK)
        blocks = np.full(((skipped + n_rows) // _PER_BLOCK + 1, 2), stream, "<i8")
        blocks[:, 0] = np.arange(first_block, first_block + len(blocks))
        return np.frombuffer(Scrambler(self.key).scramble(blocks.tobytes()), "<u2")[skipped : skipped + n_rows]

    def at(self, positions: NDArray[np.int64], stream: int = 0) -> NDArray[np.uint16]:
        """The same numbers, for some rows here and there."""
        blocks = np.column_stack([positions // _PER_BLOCK, np.full(len(positions), stream)]).astype("<i8")
        numbers = np.frombuffer(Scrambler(self.key).scramble(blocks.tobytes()), "<u2")
        return numbers.take(np.arange(len(positions)) * _PER_BLOCK + positions % _PER_BLOCK)
