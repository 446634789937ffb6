"""sk-means under differential privacy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from skmeans_node.methods.dp.account import account
from skmeans_node.methods.dp.preview import preview
from skmeans_node.methods.method import Method
from skmeans_node.spec.errors import Refusal
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.policy import Policy, refusal

if TYPE_CHECKING:
    from skmeans_node.methods.fit import Outcome
    from skmeans_node.rounds.host import Host
    from skmeans_node.rounds.party import Party
    from skmeans_node.tables.table import Column


class Private(Method):
    title = "privacy dp"
    needs_bounds = True
    has_price = True
    hides_each_site = True
    repeats_are_free = False  # its noise is fresh, and a free job would show that the rows are unchanged
    min_rows = 0  # refusing would itself tell of the rows
    account = staticmethod(account)
    preview = staticmethod(preview)

    async def run(self, party: Party, host: Host) -> Outcome:
        from skmeans_node.methods.dp.fit import PrivateFitting
        from skmeans_node.methods.driver import run_job

        return await run_job(PrivateFitting(party, host))

    def is_allowed(self, policy: Policy) -> bool:
        return "dp" in policy.privacy

    def _check_own_consents(self, spec: JobSpec, policy: Policy) -> None:
        super()._check_own_consents(spec, policy)
        if policy.epsilon_budget is None:
            raise refusal("epsilon_budget", f"its steward has set no privacy budget for '{spec.dataset}'")

    def price(self, spec: JobSpec) -> float:
        from skmeans_node.methods.dp.accounting import rho_of

        return rho_of(*spec.epsilon_delta)

    def problems(self, name: str, policy: Policy, columns: Sequence[Column], are_listed: bool) -> list[str]:
        from skmeans_node.methods.dp.accounting import rho_of
        from skmeans_node.methods.dp.declared import declare

        found = [] if policy.epsilon_budget else [f"{name} allows privacy dp, so it needs an epsilon_budget"]
        try:
            declare(columns, are_listed, policy.bounds, None, rho_of(1.0, policy.delta_budget))
        except Refusal as error:
            found.append(f"this site would refuse privacy dp on {name}: {error}")
        return found
