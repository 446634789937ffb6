"""Oblivious transfer in plain integers, one bit and one block at a time. The fast path is tested against it.

It computes both holders' sides in one place, so it is for reading and testing only. A block is a
little-endian integer of 128 bits.
"""

from collections.abc import Sequence

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

Tree = Sequence[int]  # 16 seeds


def _aes(key: bytes, block: bytes) -> int:
    return int.from_bytes(Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(block), "little")


def stream(seed: int, n_bits: int) -> int:
    """AES in counter mode, from zero."""
    blocks = (_aes(seed.to_bytes(16, "little"), at.to_bytes(16, "big")) for at in range(-(-n_bits // 128)))
    return sum(block << 128 * at for at, block in enumerate(blocks)) % (1 << n_bits)


def leaves(left: int, right: int) -> list[int]:
    """A tree from the two nodes of its first level. The side taken at level i is bit i of a leaf's place."""
    nodes = [left, right]
    while len(nodes) < 16:
        nodes = [stream(node, 256) >> 128 * side & 2**128 - 1 for side in (0, 1) for node in nodes]
    return nodes


def choose(trees: Sequence[Tree], choices: Sequence[int]) -> tuple[list[list[int]], list[int]]:
    """The chooser's message, as a bit for each tree and transfer, and its row t for each transfer."""
    message, rows = [], [0] * len(choices)
    for number, tree in enumerate(trees):
        streams, corrections = [stream(seed, len(choices)) for seed in tree], []
        for transfer, choice in enumerate(choices):
            u = v = 0
            for place, bits in enumerate(streams):
                u ^= bits >> transfer & 1
                v ^= (bits >> transfer & 1) * place
            corrections.append(u ^ choice)
            rows[transfer] |= v << 4 * number
        message.append(corrections)
    return message, rows


def offer(trees: Sequence[Tree], delta: int, message: Sequence[Sequence[int]]) -> list[int]:
    """The offerer's row q for each transfer. Four bits of Δ name the seed that it lacks in each tree."""
    rows = [0] * len(message[0])
    for number, (tree, corrections) in enumerate(zip(trees, message, strict=True)):
        lacking = delta >> 4 * number & 15
        streams = {place: stream(seed, len(rows)) for place, seed in enumerate(tree) if place != lacking}
        for transfer, correction in enumerate(corrections):
            w = correction * lacking
            for place, bits in streams.items():
                w ^= (bits >> transfer & 1) * (place ^ lacking)
            rows[transfer] |= w << 4 * number
    return rows


def pad(hash_key: bytes, row: int, number: int, n_words: int, long_pad_words: int) -> list[int]:
    """The pad of the transfer with that number, in words of 64 bits."""
    once = _aes(hash_key, row.to_bytes(16, "little"))

    def hashed(block: int) -> int:
        return _aes(hash_key, (once ^ number ^ block << 64).to_bytes(16, "little")) ^ once

    if n_words >= long_pad_words:
        bits = stream(hashed(0), 64 * n_words)
    else:
        bits = sum(hashed(block) << 128 * block for block in range(-(-n_words // 2)))
    return [bits >> 64 * at & 2**64 - 1 for at in range(n_words)]
