"""sk-means on the ring, with exact or blurred totals."""

from __future__ import annotations

from typing import TYPE_CHECKING

from skmeans_node.methods.method import Method
from skmeans_node.methods.ring.account import account
from skmeans_node.methods.ring.preview import preview
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.policy import Policy

if TYPE_CHECKING:
    from skmeans_node.methods.fit import Outcome
    from skmeans_node.rounds.host import Host
    from skmeans_node.rounds.party import Party


class RingMethod(Method):
    title = "ring mode"
    takes_dask = True
    account = staticmethod(account)
    preview = staticmethod(preview)

    async def run(self, party: Party, host: Host) -> Outcome:
        from skmeans_node.methods.driver import run_job
        from skmeans_node.methods.ring.skmeans import RingFitting
        from skmeans_node.privacy.levels import level_at

        return await run_job(RingFitting(party, host, level_at(party.spec.privacy, host, party.n_sites)))

    def fewest_selected(self, spec: JobSpec) -> int:
        return self.min_rows if spec.privacy == "blurred" else 0  # exact totals hide no row anyway

    def is_allowed(self, policy: Policy) -> bool:
        return "ring" in policy.modes and not {"blurred", "exact"}.isdisjoint(policy.privacy)
