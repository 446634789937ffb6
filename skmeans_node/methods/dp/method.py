"""sk-means under differential privacy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from skmeans_node.methods.dp.account import account
from skmeans_node.methods.dp.preview import preview
from skmeans_node.methods.dp.shares import split_in_words
from skmeans_node.methods.method import Method
from skmeans_node.methods.offers import Offers, differences
from skmeans_node.spec.errors import JobError, Refusal
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.policy import Policy, refusal
from skmeans_node.spec.transform import parse_transform
from skmeans_node.tables.names import looks_like_id

if TYPE_CHECKING:
    from skmeans_node.methods.fit import Outcome
    from skmeans_node.rounds.host import Host
    from skmeans_node.rounds.party import Party
    from skmeans_node.tables.column import Column


class DpMethod(Method):
    title = "privacy dp"
    needs_bounds = True
    has_price = True
    hides_each_site = True
    repeats_are_free = False  # its noise is fresh, and a free job would show that the rows are unchanged
    min_rows = 0  # refusing would itself tell of the rows
    account = staticmethod(account)
    preview = staticmethod(preview)

    async def run(self, party: Party, host: Host) -> Outcome:
        from skmeans_node.methods.dp.fit import DpFitting
        from skmeans_node.methods.driver import run_job

        return await run_job(DpFitting(party, host))

    def is_allowed(self, policy: Policy) -> bool:
        return "dp" in policy.privacy

    def _check_own_consents(self, spec: JobSpec, policy: Policy) -> None:
        super()._check_own_consents(spec, policy)
        if policy.epsilon_budget is None:
            raise refusal("epsilon_budget", f"its steward has set no privacy budget for '{spec.dataset}'")

    def check_offers(self, spec: JobSpec, offers: Offers) -> None:
        super().check_offers(spec, offers)
        names = self._columns_of(spec, offers)
        for difference in differences(offers, names, ["bounds"]):
            raise JobError(f"{difference}; privacy dp needs the same bounds in every site.toml")
        for site, offer in offers.items():
            needed = map(offer.column, spec.columns) if spec.columns else offer.columns if offer.is_listed else ()
            for column in filter(None, [*needed, *map(offer.column, spec.profile or ())]):
                if column.levels == [] and column.bounds is None:
                    raise JobError(f"privacy dp needs declared bounds, and '{column.name}' has none at {site}")
            if not (offer.other_bounds or any(column.levels != [] or column.bounds for column in offer.columns)):
                raise JobError(f"privacy dp needs declared bounds, and {site} has none for '{spec.dataset}'")
        for name, transform in map(parse_transform, spec.transform):
            from skmeans_node.methods.dp.declared import require_takes_bounds

            for column in filter(None, (offer.column(name) for offer in offers.values())):
                if column.bounds is not None:
                    require_takes_bounds(transform, name, column.bounds[0])

    def _columns_of(self, spec: JobSpec, offers: Offers) -> Sequence[str]:
        """Those that some site declares. What the rows look like plays no part."""
        declared = (each.name for offer in offers.values() for each in offer.columns if each.levels or each.bounds)
        return spec.columns or [name for name in dict.fromkeys(declared) if not looks_like_id(name)]

    def check_values(self, spec: JobSpec, columns: Sequence[Column]) -> None:
        """Values are cut to their bounds before any transform, and refusing one would tell of a row."""

    def announcement(self, spec: JobSpec) -> str | None:
        return split_in_words(spec)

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
