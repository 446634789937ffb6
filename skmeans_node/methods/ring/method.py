"""sk-means on the ring, with exact or blurred totals."""

from __future__ import annotations

from typing import TYPE_CHECKING

from skmeans_node.methods.method import Method
from skmeans_node.methods.ring.account import account
from skmeans_node.spec.policy import Policy

if TYPE_CHECKING:
    from skmeans_node.methods.ring.skmeans import Outcome
    from skmeans_node.rounds.host import Host
    from skmeans_node.rounds.party import Party


class Ring(Method):
    title = "ring mode"
    takes_dask = True
    account = staticmethod(account)

    async def run(self, party: Party, host: Host) -> Outcome:
        from skmeans_node.methods.ring.skmeans import sk_means

        return await sk_means(party, host, host.load_seconds)

    def is_allowed(self, policy: Policy) -> bool:
        return "ring" in policy.modes and not {"blurred", "exact"}.isdisjoint(policy.privacy)
