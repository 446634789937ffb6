"""The source of correlated randomness. To do without a dealer, replace this module.

Each holder expands its masks from a key that it shares with the dealer. Where a value must fit those
masks, the first holder still expands its share, and the dealer sends the second holder the rest.
The dealer makes the same calls, and gets whole values where the holders get shares. It receives nothing.
"""

from collections.abc import Callable

import numpy as np

from skmeans_node.methods.sealed.cast import Cast
from skmeans_node.methods.sealed.link import Link
from skmeans_node.methods.sealed.shares import KeyStream, Packed, Shape, Shares, unpack

Bilinear = Callable[[Shares, Shares], Shares]


class Correlations:
    def __init__(self, cast: Cast, link: Link, key_with: Callable[[int, str], bytes]) -> None:
        self._cast = cast
        self._link = link
        peers = cast.holders if cast.deals else [cast.dealer] if cast.holds else []
        self._streams = [KeyStream(key_with(site, "correlations")) for site in peers]

    def numbers(self, shape: Shape) -> Shares:
        """Shares of uniform numbers."""
        return self._joined(shape, np.add)

    def bits(self, shape: Shape) -> Packed:
        """Shares of uniform bits."""
        return self._joined(shape, np.bitwise_xor)

    async def product(self, times: Bilinear, a: Shares, b: Shares, shape: Shape) -> Shares:
        """Shares of times(a, b), for numbers that came from here. Only the holders need to know `shape`."""
        return await self._deal(lambda: times(a, b), shape, np.subtract)

    async def conjunction(self, a: Packed, b: Packed) -> Packed:
        """Shares of a & b, for bits that came from here."""
        return await self._deal(lambda: a & b, np.broadcast_shapes(a.shape, b.shape), np.bitwise_xor)

    async def private_conjunction(self, shape: Shape) -> tuple[Packed, Packed]:
        """Bits that this holder alone knows, and shares of their AND with the other holder's."""
        own = [stream.draw(shape) for stream in self._streams]
        return own[0], await self._deal(lambda: own[0] & own[1], shape, np.bitwise_xor)

    async def twice_shared_bits(self, shape: Shape) -> tuple[Packed, Shares]:
        """The same uniform bits, shared as bits and as numbers."""
        bits = self.bits((-(-int(np.prod(shape)) // 64),))
        return bits, await self._deal(lambda: unpack(bits, shape).astype(np.uint64), shape, np.subtract)

    def _joined(self, shape: Shape, join: np.ufunc) -> Shares:
        words = self._streams[0].draw(shape)
        if self._cast.deals:
            join(words, self._streams[1].draw(shape), out=words)
        return words

    async def _deal(self, whole: Callable[[], Shares], shape: Shape, take_away: np.ufunc) -> Shares:
        cast = self._cast
        if cast.is_first:
            return self._streams[0].draw(shape)
        if cast.holds:
            return await self._link.receive(cast.dealer, shape)
        value = whole()
        rest = self._streams[0].draw(value.shape)
        await self._link.send(cast.holders[1], take_away(value, rest, out=rest))
        return value
