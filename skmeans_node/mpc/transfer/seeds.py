"""The seeds of all later transfers, from 128 base transfers in each direction. They are never stored.

Base transfers follow Chou and Orlandi (2015) on ristretto255. As in SoftSpokenOT (Roy, 2022), each four of
them become a tree of 16 seeds, of which one holder knows all and the other all but one.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from skmeans_node.crypto import curve
from skmeans_node.mpc.shares import Bits, KeyStream, Shares, unpack
from skmeans_node.mpc.streams import Streams, turn

N_TREES = 32
DEPTH = 4
N_BASE = N_TREES * DEPTH


@dataclass(frozen=True)
class Seeds:
    """A seed is two words."""

    own: Shares  # (trees, 16, 2), for transfers in which this holder chooses
    theirs: Shares  # (trees, 16, 2), for those in which it offers; zeros where it lacks the seed
    delta: Bits  # (trees, 4): the place of the seed that it lacks, low bit first


async def plant_seeds(streams: Streams, other: int, private: KeyStream) -> Seeds:
    """In three exchanges."""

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
