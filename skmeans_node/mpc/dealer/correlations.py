"""Random masks, and shares of functions of them.

Each holder expands its masks from a key that it shares with the dealer. Where a value must fit those
masks, the first holder still expands its share, and the dealer sends the second holder the rest.
The dealer makes the same calls, and gets whole values where the holders get shares. It receives nothing.
"""

from collections.abc import Callable

import numpy as np

from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import KeyStream, Packed, Shape, Shares
from skmeans_node.mpc.streams import Streams


class Correlations:
    def __init__(self, roles: Roles, streams: Streams, key_with: Callable[[int, str], bytes]) -> None:
        self._roles = roles
        self._streams = streams
        self._dealer = roles.role_holders[-1]
        peers = roles.holders if roles.deals else [self._dealer] if roles.holds else []
        self._keys = [KeyStream(key_with(site, "correlations")) for site in peers]

    def numbers(self, shape: Shape) -> Shares:
        """Shares of uniform numbers."""
        return self._joined(shape, np.add)

    def bits(self, shape: Shape) -> Packed:
        """Shares of uniform bits."""
        return self._joined(shape, np.bitwise_xor)

    async def deal_numbers(self, whole: Callable[[], Shares], shape: Shape) -> Shares:
        """Shares of what `whole`, which only the dealer calls, makes of masks that came from here."""
        return await self._deal(whole, shape, np.subtract)

    async def deal_bits(self, whole: Callable[[], Packed], shape: Shape) -> Packed:
        return await self._deal(whole, shape, np.bitwise_xor)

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
            return await self._streams.receive(self._dealer, shape)
        value, rest = whole(), self._keys[0].draw(shape)
        await self._streams.send(roles.holders[1], take_away(value, rest, out=rest))
        return value
