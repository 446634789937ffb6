"""sk-means under differential privacy."""

import math
from collections.abc import Sequence

from skmeans_node.content.view import Disclosure
from skmeans_node.crypto.signed import JobBody
from skmeans_node.methods.disclosure import PI_SUM, revealed_by_totals
from skmeans_node.methods.dp.declared import declare, require_takes_bounds
from skmeans_node.methods.driver import Outcome, run_job
from skmeans_node.methods.method import Circumstances, Method, require_no_dask
from skmeans_node.methods.offers import Offers, differences
from skmeans_node.privacy.accounting import rho_of
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.party import Party
from skmeans_node.spec.errors import JobError, Refusal
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model
from skmeans_node.spec.policy import Policy
from skmeans_node.spec.transform import parse_transform
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import looks_like_id

_LIKELY, _CLEARLY = 2.0, 3.0  # standard deviations of noise
_PROTECTION = "Each site limits what any one row can add to the totals, and adds the full noise to them by itself."


class DpMethod(Method):
    async def run(self, party: Party, host: Host) -> Outcome:
        from skmeans_node.methods.dp.fit import DpFitting

        return await run_job(DpFitting(party, host))

    def check(self, job: JobBody, policy: Policy, circumstances: Circumstances) -> None:
        """Exposure does no harm, since the guarantee holds even if the other sites' totals are subtracted."""
        super().check(job, policy, circumstances)
        if policy.epsilon_budget is None:
            raise Refusal(f"its steward has set no privacy budget for '{job.spec.dataset}'", rule="epsilon_budget")
        require_no_dask("privacy dp", job.spec, circumstances)

    def check_offers(self, spec: JobSpec, offers: Offers) -> None:
        super().check_offers(spec, offers)
        names = self._columns_of(spec, offers)
        for difference in differences(offers, names, ["bounds"]):
            raise JobError(f"{difference}; privacy dp needs the same bounds in every site.toml", option="columns")
        for site, offer in offers.items():
            needed = map(offer.column, spec.columns) if spec.columns else offer.columns if offer.is_listed else ()
            for column in filter(None, [*needed, *map(offer.column, spec.further_columns)]):
                if column.levels == [] and column.bounds is None:
                    raise JobError(
                        f"privacy dp needs declared bounds, and '{column.name}' has none at {site}", option="columns"
                    )
            if not (offer.other_bounds or any(column.levels != [] or column.bounds for column in offer.columns)):
                raise JobError(
                    f"privacy dp needs declared bounds, and {site} has none for '{spec.dataset}'", option="columns"
                )
        for name, transform in map(parse_transform, spec.transform):
            for column in filter(None, (offer.column(name) for offer in offers.values())):
                if column.bounds is not None:
                    require_takes_bounds(transform, name, column.bounds[0])

    def _columns_of(self, spec: JobSpec, offers: Offers) -> Sequence[str]:
        """Those that some site declares. What the rows look like plays no part."""
        declared = (each.name for offer in offers.values() for each in offer.columns if each.levels or each.bounds)
        return spec.columns or [name for name in dict.fromkeys(declared) if not looks_like_id(name)]

    def check_table(self, spec: JobSpec, n_rows: int | None, columns: Sequence[Column]) -> None:
        """Values are cut to their bounds before any transform, and refusing a table would tell of its rows."""

    def problems(
        self, name: str, policy: Policy, on_dask: bool, n_rows: int, columns: Sequence[Column], are_listed: bool
    ) -> list[str]:
        if on_dask:
            return [f"{name} allows privacy dp, which does not work on a Dask cluster"]
        found = [] if policy.epsilon_budget else [f"{name} allows privacy dp, so it needs an epsilon_budget"]
        try:
            declare(columns, are_listed, policy.bounds, None, rho_of(1.0, policy.delta_budget))
        except Refusal as error:
            found.append(f"this site would refuse privacy dp on {name}: {error}")
        return found

    def reveals(
        self, spec: JobSpec, sites: Sequence[str], of_analyses: Sequence[str], model: Model | None
    ) -> dict[str, str]:
        epsilon, delta = spec.epsilon_delta
        guarantee = (
            f"{_promise(epsilon, delta)} Whatever anyone knows already, and whatever the other sites do, all that this "
            f"job releases would be nearly as likely with any one row left out: within a factor of "
            f"{math.exp(epsilon):,.3g}, give or take a chance of {delta:g}. It covers this job alone, and one row: "
            "further jobs, or several rows of one person, add to it. It does not cover how long the job takes."
        )
        return {"The guarantee": guarantee} | revealed_by_totals(spec, sites, of_analyses, _PROTECTION)

    def disclosure(self, model: Model) -> Disclosure:
        if (guarantee := model.guarantee) is None:  # it only describes
            return Disclosure(setting="privacy dp", procedure=PI_SUM, counts_rows_exactly=False)
        noise = (
            f"The noise is about ±{guarantee.size_noise:,.0f} rows in each size, and a group of under about "
            f"{_CLEARLY * guarantee.size_noise:,.0f} rows can be missed."
        )
        if model.applied is None:
            noise += " The inertia counts far rows as nearer than they are."
        bounds = ", ".join(f"{name} {low:g} to {high:g}" for name, (low, high) in guarantee.bounds.items())
        return Disclosure(
            setting="privacy dp",
            procedure=(
                f"{PI_SUM} Values were clipped to declared bounds, and each site added discrete Gaussian noise to its "
                f"totals, which makes the analysis differentially private for each row with epsilon "
                f"{guarantee.epsilon:g} and delta {guarantee.delta:g}."
            ),
            counts_rows_exactly=False,
            remarks=[f"{_promise(guarantee.epsilon, guarantee.delta)} {noise}"],
            size_noise=noise,
            faint_size=_LIKELY * guarantee.size_noise,
            less_noise="Raise --epsilon, or lower k.",
            has_fixed_iterations=True,
            column_terms={"Declared bounds": bounds} if bounds else {},
            has_rough_means=True,  # they get far less of the budget than the centres, and can lie outside them all
        )


def _promise(epsilon: float, delta: float) -> str:
    return f"Differential privacy for every row, with epsilon {epsilon:g} and delta {delta:g}."
