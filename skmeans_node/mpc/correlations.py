"""The source of correlated randomness. To do without a dealer, replace this module.

Each holder expands its masks from a key that it shares with the dealer. Where a value must fit those
masks, the first holder still expands its share, and the dealer sends the second holder the rest.
The dealer makes the same calls, and gets whole values where the holders get shares. It receives nothing.
"""

from collections.abc import Callable

import numpy as np

from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import KeyStream, Packed, Shape, Shares, unpack
from skmeans_node.mpc.streams import Streams

Bilinear = Callable[[Shares, Shares], Shares]


class Correlations:
    def __init__(self, roles: Roles, streams: Streams, key_with: Callable[[int, str], bytes]) -> None:
        self._roles = roles
        self._streams = streams
        peers = roles.holders if roles.deals else [roles.dealer] if roles.holds else []
        self._keys = [KeyStream(key_with(site, "correlations")) for site in peers]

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
        own = [stream.draw(shape) for stream in self._keys]
        return own[0], await self._deal(lambda: own[0] & own[1], shape, np.bitwise_xor)

    async def twice_shared_bits(self, shape: Shape) -> tuple[Packed, Shares]:
        """The same uniform bits, shared as bits and as numbers."""
        bits = self.bits((-(-int(np.prod(shape)) // 64),))
        return bits, await self._deal(lambda: unpack(bits, shape).astype(np.uint64), shape, np.subtract)

    def _joined(self, shape: Shape, join: np.ufunc) -> Shares:
        words = self._keys[0].draw(shape)
        if self._roles.deals:
            join(words, self._keys[1].draw(shape), out=words)
        return words

    async def _deal(self, whole: Callable[[], Shares], shape: Shape, take_away: np.ufunc) -> Shares:
        roles = self._roles
        if roles.is_first:
            return self._keys[0].draw(shape)
        if roles.holds:
            return await self._streams.receive(roles.dealer, shape)
        value = whole()
        rest = self._keys[0].draw(value.shape)
        await self._streams.send(roles.holders[1], take_away(value, rest, out=rest))
        return value
