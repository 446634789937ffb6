"""A way to run a job. The node, the commands and the report ask a `Method`, and never which method it is.

This file and each `method.py` load with every command, so they import the protocol only when they run it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from skmeans_node.content.view import Disclosure
from skmeans_node.crypto.signed import JobBody
from skmeans_node.methods.offers import Aspect, Offers, default_columns, differences, may_filter
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model
from skmeans_node.spec.policy import Policy, refusal
from skmeans_node.spec.transform import parse_transform
from skmeans_node.spec.where import parse_where
from skmeans_node.tables.names import key_of

if TYPE_CHECKING:
    from skmeans_node.methods.driver import Outcome
    from skmeans_node.rounds.host import Host
    from skmeans_node.rounds.party import Party
    from skmeans_node.tables.column import Column


class Method(ABC):
    title: str  # as a message names it
    takes_dealer = False  # whether a node with no data has a part
    takes_dask = False
    needs_bounds = False
    has_price = False  # in a dataset's privacy budget
    hides_each_site = False  # even if its totals are subtracted out
    repeats_are_free = True
    stores_rounds = True
    min_rows = limits.MIN_ROWS

    @abstractmethod
    async def run(self, party: Party, host: Host) -> Outcome:
        """One site's side of one attempt."""

    @abstractmethod
    def is_allowed(self, policy: Policy) -> bool:
        """For some job."""

    @abstractmethod
    def reveals(
        self, spec: JobSpec, sites: Sequence[str], of_analyses: Sequence[str], model: Model | None
    ) -> dict[str, str]:
        """What a job reveals, under a few headings. Once it has run, its model may tell who did what."""

    @abstractmethod
    def disclosure(self, model: Model) -> Disclosure: ...

    def check(self, job: JobBody, policy: Policy) -> None:
        """Raises unless the steward has given every consent that the job needs."""
        spec = job.spec
        if policy.submitters is not None and job.submitter not in policy.submitters:
            raise refusal("submitters", f"{job.submitter} may not submit jobs on '{spec.dataset}'")
        if policy.dealer:
            if not self.takes_dealer:
                raise refusal("dealer", "it has no data and only deals, so the job needs --mode sealed")
            return
        if spec.mode not in policy.modes:
            raise refusal("modes", f"mode {spec.mode} is not allowed on '{spec.dataset}'")
        if spec.privacy not in policy.privacy:
            allowed = ", ".join(policy.privacy) or "none"
            raise refusal("privacy", f"privacy {spec.privacy} is not allowed on '{spec.dataset}', only {allowed}")
        if spec.init is not None and not (policy.allow_init or "exact" in policy.privacy):
            raise refusal("allow_init", "--init is not allowed, since chosen centres can probe the rows")
        for condition in parse_where(spec.where):
            if not may_filter(policy.filters, condition.column):
                allowed = f"only {', '.join(policy.filters)}" if policy.filters else "nor any other column"
                raise refusal("filters", f"--where may not name '{condition.column}' on '{spec.dataset}', {allowed}")
        self._check_own_consents(spec, policy)
        policy.check_sites(len(job.sites))
        if spec.k_max > policy.max_k:
            raise refusal("max_k", f"k={spec.k_max} is over its limit of {policy.max_k}")
        if spec.max_rounds > policy.max_rounds:
            fewer = spec.model_copy(update={"max_iter": spec.max_iter - (spec.max_rounds - policy.max_rounds)})
            fits = fewer.max_iter > 0 and fewer.max_rounds <= policy.max_rounds
            cause = f"the job may take {spec.max_rounds} rounds, and it allows {policy.max_rounds}"
            raise refusal("max_rounds", cause + f"; --max-iter {fewer.max_iter} would fit" * fits)

    def _check_own_consents(self, spec: JobSpec, policy: Policy) -> None:
        if spec.split not in policy.splits:
            raise refusal("splits", f"--split {spec.split} is not allowed on '{spec.dataset}'")

    def check_offers(self, spec: JobSpec, offers: Offers) -> None:
        """Raises if the sites' settings already show that the job cannot run."""
        for name in [*(spec.columns or ()), *(spec.profile or ())]:
            if not any(offer.column(name) for offer in offers.values()):
                raise JobError(f"no site offers the column '{name}'; `skmeans datasets` shows what they do")
        aspects: list[Aspect] = ["offered", "levels", "unit"] if spec.split == "rows" else ["levels", "unit"]
        for difference in differences(offers, [*self._columns_of(spec, offers), *(spec.profile or ())], aspects):
            raise JobError(f"{difference}; mend that in site.toml, or leave the column out with --columns")
        if spec.where or spec.transform or spec.weight:
            from skmeans_node.methods.offers import check_preparing

            check_preparing(spec, offers)

    def _columns_of(self, spec: JobSpec, offers: Offers) -> Sequence[str]:
        """An unread table may hold a column as text, and then the job leaves it out."""
        is_known = all(offer.is_complete for offer in offers.values())
        return spec.columns or [
            name
            for name in default_columns(offers)
            if is_known or all(key_of(name) in each.by_key for each in offers.values())
        ]

    def check_roles(
        self,
        spec: JobSpec,
        policy: Policy,
        own: str,
        sites: Sequence[str],
        dealers: Collection[str],
        holders: Collection[str],
    ) -> None:
        """Raises unless the steward accepts who would do what. `dealers` have no data, and `holders` a collection."""
        return

    def check_collection(self, spec: JobSpec) -> None:
        """Raises unless the job can be done on rows that no site can read."""
        raise JobError("a collection is held as shares, so a job on it needs --mode sealed")

    def collection_forecast(self, spec: JobSpec, n_contributed: int, n_features: int, n_own_rows: int) -> str:
        """As `forecast`, at a collection's holder."""
        raise NotImplementedError

    def check_values(self, spec: JobSpec, columns: Sequence[Column]) -> None:
        """Raises if the site's whole table holds a value that the job cannot take."""
        from skmeans_node.features.agreement import columns_read
        from skmeans_node.features.plan import require_defined
        from skmeans_node.tables.column import require_no_suspects

        require_no_suspects(columns_read(spec, columns))
        require_defined(map(parse_transform, spec.transform), columns, spec.where)

    def fewest_selected(self, spec: JobSpec) -> int:
        """A site where --where leaves fewer rows takes part with none."""
        return 0

    def has_forecast(self, spec: JobSpec, n_sites: int) -> bool:
        """Whether the job is so costly that people should be told beforehand."""
        return False

    def forecast(self, spec: JobSpec, n_sites: int, n_rows: int, columns: Sequence[Column]) -> str:
        """Its traffic and time in a sentence, as far as this site's own table tells."""
        raise NotImplementedError

    def announcement(self, spec: JobSpec) -> str | None:
        """What the analyst should read before the job runs."""
        return None

    def price(self, spec: JobSpec) -> float:
        """ρ, in a dataset's privacy budget. It blocks."""
        return 0.0

    def problems(self, name: str, policy: Policy, columns: Sequence[Column], are_listed: bool) -> list[str]:
        """Why a dataset that allows this method would refuse every job of it."""
        return []
