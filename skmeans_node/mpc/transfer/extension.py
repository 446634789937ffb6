"""Any number of transfers from 128 base transfers in each direction, for parties that follow the protocol.

Base transfers follow Chou and Orlandi (2015) on ristretto255. As in SoftSpokenOT (Roy, 2022) with k = 4, each four of
them become a tree of 16 seeds, of which one holder knows all and the other all but one. Seeds are never stored.

The chooser ends with a 128-bit row t for each transfer, and the offerer with q = t ⊕ choice · Δ. The pads are
hashes of q and of q ⊕ Δ. Seeds' streams and transfers' numbers only ever advance, so neither is used twice.
tests/mpc/plain_transfer.py says the same in plain integers.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from skmeans_node.arrays import Ints
from skmeans_node.crypto import curve
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import Bits, KeyStream, Packed, Shares, pack, spans, unpack
from skmeans_node.mpc.streams import Streams, turn
from skmeans_node.mpc.transfer import kernels

N_TREES = 32
DEPTH = 4
N_BASE = N_TREES * DEPTH

LONG_PAD_WORDS = 512  # from here on, a key stream is cheaper than a hash for each block
CACHE_WORDS = 2**15  # arrays of this size stay in a core's cache
_LEAVES = 2**DEPTH


@dataclass(frozen=True)
class Seeds:
    """A seed is two words."""

    own: Shares  # (trees, 16, 2), for transfers in which this holder chooses
    theirs: Shares  # (trees, 16, 2), for those in which it offers; zeros where it lacks the seed
    delta: Bits  # (trees, 4): the place of the seed that it lacks, low bit first


async def plant_seeds(streams: Streams, other: int, private: KeyStream) -> Seeds:
    """It takes three exchanges."""

    async def swap(data: bytes) -> bytes:
        await streams.send(other, np.frombuffer(data, np.uint8))
        await turn()
        return (await streams.receive(other, (len(data),), np.uint8)).tobytes()

    delta = unpack(private.draw((2,)), (N_TREES, DEPTH))
    y, *xs = (curve.scalar_from(words.tobytes()) for words in private.draw((1 + N_BASE, 8)))
    own_s = curve.times_base(y)
    their_s = await swap(own_s)
    shared = [curve.blind(x, their_s) for x in xs]  # first, since this refuses what is not a point
    own_rs = [_answer(their_s, x, 1 - bit) for x, bit in zip(xs, delta.ravel().tolist(), strict=True)]
    their_rs = await swap(b"".join(own_rs))

    chosen = [_key(at, their_s, *points) for at, points in enumerate(zip(own_rs, shared, strict=True))]
    offered = _offered_keys(y, own_s, their_rs)
    own, sums = zip(*map(_grow, offered.reshape(N_TREES, DEPTH, 2, 2)), strict=True)
    their_sums = np.frombuffer(await swap(np.stack(sums).tobytes()), "<u8").reshape(N_TREES, DEPTH - 1, 2, 2)
    theirs = map(_regrow, np.reshape(chosen, (N_TREES, DEPTH, 2)), their_sums, delta)
    return Seeds(np.stack(own), np.stack(list(theirs)), delta)


def _answer(s: bytes, x: bytes, choice: int) -> bytes:
    """R = cS + xB. Both candidates are computed, so the time does not tell the choice."""
    blind = curve.times_base(x)
    return (blind, curve.add(s, blind))[choice]


def _offered_keys(y: bytes, s: bytes, rs: bytes) -> Shares:
    """(transfers, 2, 2): H(S, R, yR − cyS) for c = 0 and 1."""
    keys, t = [], curve.blind(y, s)
    for at in range(N_BASE):
        r = rs[at * curve.POINT_BYTES : (at + 1) * curve.POINT_BYTES]
        shared = curve.blind(y, r)
        keys.append([_key(at, s, r, shared), _key(at, s, r, curve.subtract(shared, t))])
    return np.array(keys)


def _key(index: int, s: bytes, r: bytes, shared: bytes) -> Shares:
    return np.frombuffer(hashlib.sha256(b"skmeans base transfer" + bytes([index]) + s + r + shared).digest(), "<u8", 2)


def _children(nodes: Shares) -> Shares:
    """(side, node, 2)."""
    return np.stack([KeyStream(node.tobytes()).draw((2, 2)) for node in nodes], axis=1)


def _grow(keys: Shares) -> tuple[Shares, Shares]:
    """The leaves, and for each later level the XOR of its left nodes and of its right, each under a key."""
    nodes, sums = keys[0], []
    for pair in keys[1:]:
        children = _children(nodes)
        sums.append(np.bitwise_xor.reduce(children, axis=1) ^ pair)
        nodes = children.reshape(-1, 2)
    return nodes, np.stack(sums)


def _regrow(keys: Shares, sums: Shares, delta: Bits) -> Shares:
    """At each level the key opens the sum of the side that is off the path, which gives the path's sibling."""
    nodes, lacking = np.zeros((2, 2), np.uint64), int(delta[0])
    nodes[1 - lacking] = keys[0]
    for key, pair, side in zip(keys[1:], sums, delta[1:].tolist(), strict=True):
        children = _children(nodes)
        children[:, lacking] = 0
        children[1 - side, lacking] = np.bitwise_xor.reduce(children[1 - side]) ^ pair[1 - side] ^ key
        nodes, lacking = children.reshape(-1, 2), lacking + side * len(nodes)
    return nodes


class Permutation:
    """π: AES under a key that both holders know."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()

    def __call__(self, blocks: Shares) -> Shares:
        out = np.empty(blocks.size + 2, "<u8")  # `update_into` may ask for a block to spare
        self._cipher.update_into(blocks.reshape(-1).view(np.uint8).data, out.view(np.uint8).data)
        return out[:-2].reshape(blocks.shape)


@dataclass(frozen=True)
class Pads:
    """One pad for each transfer of a batch. Each must be read only once."""

    permutation: Permutation
    rows: Shares  # (transfers, 2)
    offset: Shares | None  # (2,): Δ, for an offerer's second pads
    first_number: int

    def read(self, which: slice | Ints, n_words: int) -> Shares:
        """(transfers, n_words)."""
        numbers = np.arange(which.start, which.stop) if isinstance(which, slice) else which
        rows, is_long = self.rows[which], n_words >= LONG_PAD_WORDS
        n_blocks = 1 if is_long else -(-n_words // 2)
        hashes = np.empty((len(rows), 2 * n_blocks), np.uint64)
        for span in spans(len(rows), 2 * n_blocks, CACHE_WORDS):
            self._hash(rows[span], numbers[span] + self.first_number, hashes[span])
        return _expanded([KeyStream(key.tobytes()) for key in hashes], n_words) if is_long else hashes[:, :n_words]

    def _hash(self, rows: Shares, numbers: Ints, out: Shares) -> None:
        """π(π(x) ⊕ tweak) ⊕ π(x), of Guo, Katz, Wang and Yu (2020). The tweak numbers transfer and block."""
        once = self.permutation(rows if self.offset is None else kernels.xor_block(rows, *self.offset))
        kernels.xor_tweaks(once, numbers, out)
        kernels.xor_rows(self.permutation(out), once, out)


@dataclass(frozen=True)
class PadBatch:
    chosen: Pads  # of the transfers in which this holder chose
    offered: tuple[Pads, Pads]  # of those in which the other did


class Transfers:
    def __init__(self, roles: Roles, streams: Streams, seeds: Seeds, hash_key: bytes) -> None:
        self._streams = streams
        self._other = roles.other_holder
        self._permutation = Permutation(hash_key)
        self._own = [[KeyStream(seed.tobytes()) for seed in tree] for tree in seeds.own]
        # Counted from the seed that it lacks, the offerer's sums are the chooser's, and never need that seed.
        self._theirs = [
            [KeyStream(tree[leaf ^ int(lacking)].tobytes()) for leaf in range(_LEAVES)]
            for tree, (lacking,) in zip(seeds.theirs, pack(seeds.delta), strict=True)
        ]
        self._delta = pack(seeds.delta.ravel())
        self._delta_planes = -seeds.delta.astype(np.uint64)[..., None]
        # The two directions number their transfers apart.
        self._n_chosen, self._n_offered = (0, 2**62) if roles.is_first else (2**62, 0)

    async def extend(self, choices: Bits, n_offered: int) -> PadBatch:
        """One exchange, in which each holder sends 32 bits for each of its choices."""
        first_chosen, first_offered = self._n_chosen, self._n_offered
        self._n_chosen, self._n_offered = first_chosen + choices.size, first_offered + n_offered
        packed = pack(choices.ravel())
        t = np.empty((len(packed), 64, 2), np.uint64)
        for span in spans(len(packed), _LEAVES, 2 * CACHE_WORDS):
            u, v = _sums(self._own, span.stop - span.start)
            await self._streams.send(self._other, u ^ packed[span])
            kernels.transpose(v.reshape(N_BASE, -1), t[span])
        await turn()
        q = np.empty((-(-n_offered // 64), 64, 2), np.uint64)
        for span in spans(len(q), _LEAVES, 2 * CACHE_WORDS):
            _, w = _sums(self._theirs, span.stop - span.start)
            corrections = await self._streams.receive(self._other, (N_TREES, 1, span.stop - span.start))
            w ^= corrections & self._delta_planes
            kernels.transpose(w.reshape(N_BASE, -1), q[span])
        pi, rows = self._permutation, q.reshape(-1, 2)
        offered = Pads(pi, rows, None, first_offered), Pads(pi, rows, self._delta, first_offered)
        return PadBatch(Pads(pi, t.reshape(-1, 2), None, first_chosen), offered)


def _expanded(streams: Sequence[KeyStream], n_words: int) -> Shares:
    words = np.empty(len(streams) * n_words + 2, "<u8")
    out = words.data.cast("B")
    for at, stream in enumerate(streams):
        stream.draw_into(out[8 * at * n_words :], 8 * n_words)
    return words[:-2].reshape(len(streams), n_words)


def _sums(trees: Sequence[Sequence[KeyStream]], n_words: int) -> tuple[Packed, Packed]:
    """For each tree, the XOR of all its leaves' streams, and for each bit, of the leaves whose place has it."""
    totals, by_bit = np.empty((N_TREES, n_words), np.uint64), np.empty((N_TREES, DEPTH, n_words), np.uint64)
    for span in spans(N_TREES, _LEAVES * n_words, 2 * CACHE_WORDS):
        words = _expanded([leaf for tree in trees[span] for leaf in tree], n_words).reshape(-1, _LEAVES, n_words)
        for bit in reversed(range(DEPTH)):
            upper = words[:, 2**bit : 2 ** (bit + 1)]
            np.bitwise_xor.reduce(upper, axis=1, out=by_bit[span, bit])
            words[:, : 2**bit] ^= upper
        totals[span] = words[:, 0]
    return totals, by_bit
