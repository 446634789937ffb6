"""What a steward allows with a dataset. The site applies it to the signed job, whatever P1 says."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from skmeans_node.crypto.signed import Job
from skmeans_node.spec import limits
from skmeans_node.spec.bounds import check_range
from skmeans_node.spec.errors import Refusal
from skmeans_node.spec.job import DEFAULT_DELTA, Delta, Mode, Privacy, Split
from skmeans_node.tables.names import column_key


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    dealer: bool = False  # a node with no data, which takes part in sealed jobs only to deal
    submitters: list[str] | None = None  # None: every site of the roster
    privacy: list[Privacy] = ["blurred"]
    modes: list[Mode] = ["ring"]
    splits: list[Split] = ["rows"]  # the other two show the other sites which ids they share with this one
    role_holders: list[str] = []  # the other sites that may hold shares or deal; "*" is any site of the roster
    allow_joint_labels: bool = False
    allow_init: bool = False
    min_sites: int = Field(default=3, ge=2)
    max_k: int = Field(default=limits.MAX_K, ge=1)
    max_rounds: int = Field(default=1_000, ge=1)
    max_jobs: int = Field(default=40, ge=0)
    approval: Literal["automatic", "manual"] = "automatic"
    fence_extremes: bool = True
    bounds: dict[str, tuple[float, float]] = {}  # public ranges, for privacy dp
    epsilon_budget: float | None = Field(default=None, ge=0.01, le=1_000)  # for all its dp jobs together
    delta_budget: Delta = DEFAULT_DELTA

    @field_validator("bounds")
    @classmethod
    def _are_ranges(cls, bounds: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        if len(set(map(column_key, bounds))) < len(bounds):
            raise ValueError("a column is named twice")
        for name, pair in bounds.items():
            try:
                check_range(*pair)
            except ValueError as error:
                raise ValueError(f"{name!r}: {error}") from None
        return bounds

    def check(self, job: Job) -> None:
        spec, n_sites = job.spec, len(job.roster.names)
        if self.submitters is not None and job.submitter not in self.submitters:
            raise refusal("submitters", f"{job.submitter} may not submit jobs on '{spec.dataset}'")
        if self.dealer:
            if spec.mode != "sealed":
                raise refusal("dealer", "it has no data and only deals, so the job needs --mode sealed")
            return
        if spec.mode not in self.modes:
            raise refusal("modes", f"mode {spec.mode} is not allowed on '{spec.dataset}'")
        if spec.privacy not in self.privacy:
            allowed = ", ".join(self.privacy) or "none"
            raise refusal("privacy", f"privacy {spec.privacy} is not allowed on '{spec.dataset}', only {allowed}")
        if spec.privacy == "dp" and self.epsilon_budget is None:
            raise refusal("epsilon_budget", f"its steward has set no privacy budget for '{spec.dataset}'")
        if spec.init is not None and not (self.allow_init or "exact" in self.privacy):
            raise refusal("allow_init", "--init is not allowed, since chosen centres can probe the rows")
        if spec.split not in self.splits:
            raise refusal("splits", f"--split {spec.split} is not allowed on '{spec.dataset}'")
        if spec.init is not None and spec.split != "rows" and not self.allow_init:
            raise refusal("allow_init", "--init is not allowed, since labels against chosen centres show its columns")
        self._check_sites(n_sites)
        if spec.k_max > self.max_k:
            raise refusal("max_k", f"k={spec.k_max} is over its limit of {self.max_k}")
        if spec.max_rounds > self.max_rounds:
            fitting = spec.max_iter - (spec.max_rounds - self.max_rounds)
            hint = f"; --max-iter {fitting} would fit" if fitting > 0 and spec.privacy != "dp" else ""
            cause = f"the job may take {spec.max_rounds} rounds, and it allows {self.max_rounds}{hint}"
            raise refusal("max_rounds", cause)

    def check_roles(self, own: str, role_holders: Sequence[str], n_data_sites: int) -> None:
        """Any two of a sealed job's three role holders could together recover every row."""
        if self.dealer:
            return
        self._check_sites(n_data_sites)
        unaccepted = [name for name in role_holders if name != own and name not in self.role_holders]
        if unaccepted and "*" not in self.role_holders:
            raise refusal("role_holders", f"it does not accept {' or '.join(unaccepted)} as a role holder")

    def _check_sites(self, n_sites: int) -> None:
        if n_sites < self.min_sites:
            cause = f"the job has {n_sites} sites with data, and it asks for at least {self.min_sites}"
            raise refusal("min_sites", cause)


def refusal(rule: str, cause: str) -> Refusal:
    return Refusal(f"{cause} (rule: {rule})")
