"""The way in and the way out: a site's numbers to shares, and shares to the sites that may see them.

A holder's own input is simply its share, since all that it sends later is masked. Shares leave under a
mask that only the holders know: the dealer could read much from a share that is made of its own randomness.
"""

from collections.abc import Callable, Collection

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.methods.sealed.cast import Cast
from skmeans_node.methods.sealed.link import Link
from skmeans_node.methods.sealed.shares import KeyStream, Shape, Shares, as_words


class Sharing:
    """Every site makes the same calls in the same order."""

    def __init__(self, cast: Cast, link: Link, key_with: Callable[[int, str], bytes]) -> None:
        self._cast = cast
        self._link = link
        self._key_with = key_with
        self._streams: dict[int, KeyStream] = {}

    def _draw_with(self, site: int, shape: Shape) -> Shares:
        if site not in self._streams:
            self._streams[site] = KeyStream(self._key_with(site, "sharing"))
        return self._streams[site].draw(shape)

    async def add(self, owner: int, own: Callable[[], Ints], total: Shares) -> None:
        """Add the owner's numbers to the holders' shares `total`. Only the owner calls `own`."""
        cast, link = self._cast, self._link
        first, second = cast.holders
        if owner in cast.holders:
            if cast.position == owner:
                total += as_words(own())
        elif cast.position == first:
            total += self._draw_with(owner, total.shape)
        elif cast.position == second:
            await link.send(owner, np.zeros(1, np.uint64))  # one site at a time, or a relay would overflow
            total += await link.receive(owner, total.shape)
        elif cast.position == owner:
            rest = as_words(own()) - self._draw_with(first, total.shape)
            await link.receive(second, (1,))
            await link.send(second, rest)

    async def reveal(self, shares: Shares, to: Collection[int]) -> Ints | None:
        """A site with no role passes any array of the right shape."""
        cast, total = self._cast, np.zeros(shares.shape, np.uint64)
        if cast.holds:
            mask = self._draw_with(cast.holders[cast.is_first], shares.shape)
            total = shares + mask if cast.is_first else shares - mask
            for site in to:
                if site != cast.position:
                    await self._link.send(site, total)
        if cast.position not in to:
            return None
        for holder in cast.holders:
            if holder != cast.position:
                total = total + await self._link.receive(holder, shares.shape)
        return total.view(np.int64)

    async def publish(self, shares: Shares) -> Ints:
        opened = await self.reveal(shares, range(self._cast.n_sites))
        assert opened is not None
        return opened
