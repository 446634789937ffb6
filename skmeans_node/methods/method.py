"""A way to run a job. The node, the commands and the report ask a `Method`, and never which method it is.

Each `method.py` imports its protocol only when it runs it, which spares a command the compiler.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from skmeans_node.analyses.registry import analyses_of
from skmeans_node.content.view import Disclosure
from skmeans_node.crypto.signed import JobBody
from skmeans_node.features.agreement import columns_read
from skmeans_node.features.plan import require_defined
from skmeans_node.methods.driver import Outcome
from skmeans_node.methods.offers import (
    Aspect,
    Offers,
    check_modelled,
    check_preparing,
    default_columns,
    differences,
    may_filter,
    unoffered,
)
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.party import Party
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, Refusal
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Model
from skmeans_node.spec.policy import Policy
from skmeans_node.spec.transform import parse_transform
from skmeans_node.spec.where import parse_where
from skmeans_node.tables.column import Column, require_no_suspects
from skmeans_node.tables.names import key_of

# The traffic and time in a sentence, from this site's rows and columns, and the rows and features of any collection.
Forecaster = Callable[[int, Sequence[Column], tuple[int, int] | None], str]


@dataclass(frozen=True)
class Circumstances:
    """What decides, beside its policy, whether a dataset can take part."""

    is_on_dask: bool = False
    is_collection: bool = False
    is_exposed: bool = False  # the roster's cohorts show its totals alone, or with one other site's
    has_unverified_model: bool = False  # the job applies one whose signatures fit no roster that the site knows


class Method(ABC):
    has_transcript = True  # it stores every round that it opens

    @abstractmethod
    async def run(self, party: Party, host: Host) -> Outcome:
        """One site's side of one attempt."""

    @abstractmethod
    def reveals(
        self, spec: JobSpec, sites: Sequence[str], of_analyses: Sequence[str], model: Model | None
    ) -> dict[str, str]:
        """What a job reveals, under a few headings. Once it has run, its model may tell who did what."""

    @abstractmethod
    def disclosure(self, model: Model) -> Disclosure: ...

    def check(self, job: JobBody, policy: Policy, circumstances: Circumstances) -> None:
        """Raises unless the job can be done here, and the steward has given every consent that it needs."""
        if circumstances.is_collection:
            raise JobError("a collection is held as shares, so a job on it needs --mode sealed", option="mode")
        if policy.dealer:
            raise Refusal("it has no data and only deals, so the job needs --mode sealed", rule="dealer")
        policy.check_job(job.spec, len(job.sites))
        if circumstances.has_unverified_model and not policy.allows_chosen_centers:
            cause = (
                "it cannot verify the model's signatures against any roster that it knows, and centres that someone "
                "has chosen can probe the rows"
            )
            raise Refusal(cause, rule="allow_init", option="apply")
        for condition in parse_where(job.spec.where):
            if not may_filter(policy.filters, condition.column):
                allowed = f"only {', '.join(policy.filters)}" if policy.filters else "nor any other column"
                raise Refusal(
                    f"--where may not name '{condition.column}' on '{job.spec.dataset}', {allowed}", rule="filters"
                )

    def check_offers(self, spec: JobSpec, offers: Offers) -> None:
        """Raises if the sites' settings already show that the job cannot run."""
        check_modelled(spec, offers)
        for error in unoffered(spec, offers):
            raise error
        aspects: list[Aspect] = ["offered", "levels", "unit"] if spec.split == "rows" else ["levels", "unit"]
        for difference in differences(offers, [*self._columns_of(spec, offers), *spec.further_columns], aspects):
            option = spec.option_naming(difference.column)
            otherwise = "" if spec.model_texts else f", or leave the column out with --{option}"
            raise JobError(f"{difference}; mend that in site.toml{otherwise}", option=option)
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

    def check_table(self, spec: JobSpec, n_rows: int | None, columns: Sequence[Column]) -> None:
        """Raises if the site's whole table cannot take part. `n_rows` is None at a site that brings none."""
        if n_rows is not None and n_rows < limits.MIN_ROWS:
            raise Refusal(f"it has fewer than {limits.MIN_ROWS} rows, too few to hide in a sum")
        require_no_suspects(columns_read(spec, columns))
        require_defined(map(parse_transform, spec.transform), columns, spec.where)
        for analysis in analyses_of(spec):
            analysis.check_table(columns)

    def forecaster(self, spec: JobSpec, n_sites: int) -> Forecaster | None:
        """For a job that is so costly that people should be told beforehand."""
        return None

    def problems(
        self, name: str, policy: Policy, on_dask: bool, n_rows: int, columns: Sequence[Column], are_listed: bool
    ) -> list[str]:
        """Why a dataset that allows this method would refuse every job of it."""
        if n_rows < limits.MIN_ROWS:
            return [f"{name} has fewer than {limits.MIN_ROWS} rows, so this site will refuse every job on it"]
        return []


def require_unexposed(policy: Policy, circumstances: Circumstances) -> None:
    if circumstances.is_exposed and policy.min_sites > 2:
        raise Refusal("the roster's cohorts show its totals alone or with one other site's", rule="min_sites")


def require_no_dask(title: str, spec: JobSpec, circumstances: Circumstances) -> None:
    if circumstances.is_on_dask:
        raise Refusal(f"{title} does not work on '{spec.dataset}', which is held on a Dask cluster", rule="dask")
