"""What a steward allows with a dataset. The site applies it to the signed job, whatever P1 says."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from skmeans_node.spec import limits
from skmeans_node.spec.errors import Refusal
from skmeans_node.spec.fields import Delta, Mode, Privacy, Split
from skmeans_node.spec.job import DEFAULT_DELTA, JobSpec
from skmeans_node.spec.model import parsed_model

Bounds = Mapping[str, tuple[float, float]]
EVERY_COLUMN = "*"


def check_range(low: float, high: float) -> None:
    if not -limits.MAX_MAGNITUDE <= low < high <= limits.MAX_MAGNITUDE:
        raise ValueError(f"bounds go from a low to a higher number, within ±{limits.MAX_MAGNITUDE:g}")
    if high - low < max(limits.MIN_SPREAD, 1e-12 * abs(high)):
        raise ValueError("bounds are too close together to tell values apart")


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    dealer: bool = False  # a node with no data, which takes part in sealed jobs only to deal
    submitters: list[str] | None = None  # None: every site of the roster
    privacy: list[Privacy] = ["blurred"]
    modes: list[Mode] = ["ring"]
    splits: list[Split] = ["rows"]  # the other two show the other sites which ids they share with this one
    role_holders: list[str] = []  # the other sites that may hold shares or deal; "*" is any site of the roster
    max_traffic_gb: float = Field(default=100, ge=0)  # of a sealed job with no dealer, in both directions together
    allow_joint_labels: bool = False
    allow_init: bool = False
    filters: list[str] = []  # the columns that --where may name; "*" is all
    min_sites: int = Field(default=3, ge=2)
    max_k: int = Field(default=limits.MAX_K, ge=1)
    max_rounds: int = Field(default=1_000, ge=1)
    max_jobs: int = Field(default=40, ge=0)
    approval: Literal["automatic", "manual"] = "automatic"
    confirmed_units: list[str] = []  # columns that may lie far from the other sites' without holding a job; "*" is all
    fence_extremes: bool = True
    bounds: dict[str, tuple[float, float]] = {}  # public ranges, for privacy dp
    epsilon_budget: float | None = Field(default=None, ge=0.01, le=1_000)  # for all its dp jobs together
    delta_budget: Delta = DEFAULT_DELTA

    @field_validator("bounds")
    @classmethod
    def _are_ranges(cls, bounds: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for name, pair in bounds.items():
            try:
                check_range(*pair)
            except ValueError as error:
                raise ValueError(f"{name!r}: {error}") from None
        return bounds

    @property
    def allows_dp(self) -> bool:
        return "dp" in self.privacy

    @property
    def allows_chosen_centers(self) -> bool:
        return self.allow_init or "exact" in self.privacy

    def check_submitter(self, submitter: str, dataset: str) -> None:
        if self.submitters is not None and submitter not in self.submitters:
            raise Refusal(f"{submitter} may not submit jobs on '{dataset}'", rule="submitters")

    def check_job(self, spec: JobSpec, n_sites: int) -> None:
        """The rules that hold for every method, but for `filters`, which needs the rules for columns' names."""
        if spec.mode not in self.modes:
            raise Refusal(f"mode {spec.mode} is not allowed on '{spec.dataset}'", rule="modes")
        if spec.privacy not in self.privacy:
            allowed = ", ".join(self.privacy) or "none"
            raise Refusal(f"privacy {spec.privacy} is not allowed on '{spec.dataset}', only {allowed}", rule="privacy")
        if spec.init is not None and not self.allows_chosen_centers:
            raise Refusal("--init is not allowed, since chosen centres can probe the rows", rule="allow_init")
        if spec.split not in self.splits:
            raise Refusal(f"--split {spec.split} is not allowed on '{spec.dataset}'", rule="splits")
        self.check_sites(n_sites)
        if (k := max([spec.k_max, *(len(parsed_model(text).centers) for text in spec.model_texts)])) > self.max_k:
            raise Refusal(f"k={k} is over its limit of {self.max_k}", rule="max_k")
        if spec.max_rounds > self.max_rounds:
            fewer = spec.model_copy(update={"max_iter": spec.max_iter - (spec.max_rounds - self.max_rounds)})
            fits = fewer.max_iter > 0 and fewer.max_rounds <= self.max_rounds
            cause = f"the job may take {spec.max_rounds} rounds, and it allows {self.max_rounds}"
            raise Refusal(f"{cause}; --max-iter {fewer.max_iter} would fit" if fits else cause, rule="max_rounds")

    def check_roles(self, own: str, role_holders: Sequence[str], n_data_sites: int) -> None:
        """Any two of a sealed job's role holders could together recover every row."""
        if self.dealer:
            return
        self.check_sites(n_data_sites)
        unaccepted = [name for name in role_holders if name != own and name not in self.role_holders]
        if unaccepted and "*" not in self.role_holders:
            raise Refusal(f"it does not accept {' or '.join(unaccepted)} as a role holder", rule="role_holders")

    def check_traffic(self, n_bytes: float) -> None:
        if n_bytes > self.max_traffic_gb * 1e9:
            cause = f"with no dealer the job sends about {n_bytes / 1e9:,.3g} GB, and it allows {self.max_traffic_gb:g}"
            raise Refusal(f"{cause}; add a dealer, or lower k, --starts or --max-iter", rule="max_traffic_gb")

    def check_sites(self, n_sites: int) -> None:
        if n_sites < self.min_sites:
            cause = f"the job has {n_sites} sites with data, and it asks for at least {self.min_sites}"
            raise Refusal(cause, rule="min_sites")
