"""The way in and out: starting an engine, a site's numbers to shares, and shares to the sites that may see them.

A holder's own input is simply its share, since all that it sends later is masked. Shares leave under a
mask that only the holders know: the dealer could read much from a share that is made of its own randomness.
"""

from collections.abc import Callable, Collection

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.mpc.dealer import Correlations, DealerEngine
from skmeans_node.mpc.engine import Engine
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import KeyStream, Shape, Shares, as_words
from skmeans_node.mpc.streams import Streams
from skmeans_node.mpc.transfer.engine import TransferEngine
from skmeans_node.mpc.transfer.extension import Transfers, plant_seeds


async def start_engine(roles: Roles, streams: Streams, key_with: Callable[[int, str], bytes], secret: bytes) -> Engine:
    """The one place that chooses where correlated randomness comes from.

    `secret` and the keys must be fresh for every attempt. A site with no role gets an engine for constants only.
    """
    if roles.dealer is not None or not roles.holds:
        return DealerEngine(roles, streams, Correlations(roles, streams, key_with))
    private, other = KeyStream(secret), roles.other_holder
    seeds = await plant_seeds(streams, other, private)
    transfers = Transfers(roles, streams, seeds, key_with(other, "transfer hash")[:16])
    return TransferEngine(roles, streams, transfers, private)


class Sharing:
    """Every site makes the same calls in the same order."""

    def __init__(self, roles: Roles, streams: Streams, key_with: Callable[[int, str], bytes]) -> None:
        self._roles = roles
        self._streams = streams
        self._key_with = key_with
        self._keys: dict[int, KeyStream] = {}

    def _draw_with(self, site: int, shape: Shape) -> Shares:
        if site not in self._keys:
            self._keys[site] = KeyStream(self._key_with(site, "sharing"))
        return self._keys[site].draw(shape)

    async def add(self, owner: int, own: Callable[[], Ints], total: Shares) -> None:
        """Add the owner's numbers to the holders' shares `total`. Only the owner calls `own`."""
        roles, streams = self._roles, self._streams
        first, second = roles.holders
        if owner in roles.holders:
            if roles.position == owner:
                total += as_words(own())
        elif roles.position == first:
            total += self._draw_with(owner, total.shape)
        elif roles.position == second:
            await streams.send(owner, np.zeros(1, np.uint64))  # one site at a time, or a relay would overflow
            total += await streams.receive(owner, total.shape)
        elif roles.position == owner:
            rest = as_words(own()) - self._draw_with(first, total.shape)
            await streams.receive(second, (1,))
            await streams.send(second, rest)

    async def reveal(self, shares: Shares, to: Collection[int]) -> Ints | None:
        """A site with no role passes any array of the right shape."""
        roles, total = self._roles, np.zeros(shares.shape, np.uint64)
        if roles.holds:
            mask = self._draw_with(roles.other_holder, shares.shape)
            total = shares + mask if roles.is_first else shares - mask
            for site in to:
                if site != roles.position:
                    await self._streams.send(site, total)
        if roles.position not in to:
            return None
        for holder in roles.holders:
            if holder != roles.position:
                total = total + await self._streams.receive(holder, shares.shape)
        return total.view(np.int64)

    async def publish(self, shares: Shares) -> Ints:
        opened = await self.reveal(shares, range(self._roles.n_sites))
        assert opened is not None
        return opened
