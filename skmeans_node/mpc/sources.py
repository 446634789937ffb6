"""The one place that chooses where correlated randomness comes from."""

from collections.abc import Callable

from skmeans_node.mpc.dealer.correlations import Correlations
from skmeans_node.mpc.dealer.engine import DealerEngine
from skmeans_node.mpc.engine import Engine
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import KeyStream
from skmeans_node.mpc.streams import Streams
from skmeans_node.mpc.transfer.engine import TransferEngine
from skmeans_node.mpc.transfer.extension import Transfers
from skmeans_node.mpc.transfer.seeds import plant_seeds


async def start_engine(roles: Roles, streams: Streams, key_with: Callable[[int, str], bytes], secret: bytes) -> Engine:
    """`secret` and the keys must be fresh for every attempt. A site with no role gets an engine for constants only."""
    if roles.dealer is not None or not roles.holds:
        return DealerEngine(roles, streams, Correlations(roles, streams, key_with))
    private, other = KeyStream(secret), roles.other_holder
    seeds = await plant_seeds(streams, other, private)
    transfers = Transfers(roles, streams, seeds, key_with(other, "transfer hash")[:16])
    return TransferEngine(roles, streams, transfers, private)
