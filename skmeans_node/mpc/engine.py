"""The operations on shares that take a message: products, ANDs and carries, by Beaver's method.

`_open` is the only place where the holders talk to each other, and all that passes it is under a fresh
uniform mask. The dealer runs the same calls for their shapes alone: what they return to it means nothing.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from skmeans_node.mpc.correlations import Bilinear, Correlations
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import Bits, Packed, Shares, as_words, bit_planes, pack, unpack
from skmeans_node.mpc.streams import Streams

_BRIEF_WORDS = 2**16


@dataclass(frozen=True)
class Masked:
    """A value that was opened once under a mask, and so can enter any number of products."""

    share: Shares  # at the dealer, the mask
    opened: Shares  # the value less the mask


def contraction(subscripts: str) -> Bilinear:
    return partial(np.einsum, subscripts)


class Engine:
    def __init__(self, roles: Roles, streams: Streams, source: Correlations) -> None:
        self._streams = streams
        self._source = source
        self._deals = roles.deals
        self._is_first = roles.is_first
        self._other = roles.holders[roles.is_first]
        self.n_rounds = 0

    def constant(self, integers: ArrayLike) -> Shares:
        """Shares of public numbers."""
        return as_words(integers) * np.uint64(self._is_first)

    def negated(self, bits: Bits) -> Bits:
        return bits ^ np.uint8(self._is_first)

    async def _open(self, *masked: Shares) -> list[Shares]:
        """Swap masked words with the other holder, in one round."""
        self.n_rounds += 1
        for words in masked:
            await self._streams.send(self._other, words)
        return [await self._streams.receive(self._other, words.shape) for words in masked]

    async def mask(self, *values: Shares) -> list[Masked]:
        masks = [self._source.numbers(value.shape) for value in values]
        if self._deals:
            return [Masked(mask, mask) for mask in masks]
        own = [np.subtract(value, mask, out=mask) for value, mask in zip(values, masks, strict=True)]
        theirs = await self._open(*own)
        return [Masked(value, np.add(a, b, out=b)) for value, a, b in zip(values, own, theirs, strict=True)]

    async def product(self, times: Bilinear, x: Masked, y: Masked) -> Shares:
        """With x = e + a and y = f + b, xy = ey + af + ab. It takes no round. Put the larger array second."""
        if self._deals:
            return await self._source.product(times, x.share, y.share, ())
        a = x.share - x.opened if self._is_first else x.share
        result = times(x.opened, y.share)
        result += times(a, y.opened)
        result += await self._source.product(times, a, y.share, result.shape)
        return result

    async def multiply(self, x: Shares, y: Shares, times: Bilinear = np.multiply) -> Shares:
        return await self.product(times, *await self.mask(x, y))

    async def numbers(self, bits: Bits) -> Shares:
        """Shared bits as shared numbers. With b = e ⊕ r, b is r or 1 − r."""
        r_bits, r = await self._source.twice_shared_bits(bits.shape)
        if self._deals:
            return r
        own = pack(bits) ^ r_bits
        (theirs,) = await self._open(own)
        e = unpack(own ^ theirs, bits.shape).astype(np.uint64)
        r *= 1 - 2 * e
        return r + e if self._is_first else r

    async def keep(self, bits: Bits, values: Shares) -> Shares:
        """The values where the bits are set, and zero elsewhere. The shapes broadcast."""
        shape = np.broadcast_shapes(bits.shape, values.shape)
        r_bits, r = await self._source.twice_shared_bits(bits.shape)
        a = self._source.numbers(values.shape)
        r_values = await self._source.product(np.multiply, r, a, shape)
        if self._deals:
            return r_values
        own_e, own_f = pack(bits) ^ r_bits, values - a
        their_e, their_f = await self._open(own_e, own_f)
        e = unpack(own_e ^ their_e, bits.shape).astype(np.uint64)
        r_values += r * (own_f + their_f)
        r_values *= 1 - 2 * e
        r_values += e * values
        return r_values

    async def both(self, x: Bits, y: Bits) -> Bits:
        return unpack(await self._and(pack(x), pack(y)), x.shape)

    async def _and(self, x: Packed, y: Packed) -> Packed:
        a, b = self._source.bits(x.shape), self._source.bits(y.shape)
        result = await self._source.conjunction(a, b)
        if not self._deals:
            own_e, own_f = x ^ a, y ^ b
            e, f = await self._open(own_e, own_f)
            e ^= own_e
            f ^= own_f
            result ^= e & y
            result ^= a & f
        return result

    async def carry(self, words: Shares) -> Bits:
        """Whether adding the two holders' words overflows 64 bits: a carry-lookahead tree, in 7 rounds."""
        mask, generates = await self._source.private_conjunction((64, -(-words.size // 64)))
        propagates = mask
        is_brief = words.size <= _BRIEF_WORDS and not self._deals
        if not self._deals:
            propagates = bit_planes(words)
            self._streams.next_step_is_brief = is_brief
            (theirs,) = await self._open(propagates ^ mask)
            # With planes x and y under masks a and b, xy = x(y ⊕ b) ⊕ (x ⊕ a)b ⊕ ab.
            generates ^= theirs & (propagates if self._is_first else mask)
        while len(generates) > 1:
            self._streams.next_step_is_brief = is_brief and len(generates) > 2  # anything may follow the last level
            passed, propagates = await self._and(propagates[1::2], np.stack([generates[::2], propagates[::2]]))
            generates = generates[1::2] ^ passed
        return unpack(generates[0], words.shape)
