"""What a steward allows with a dataset. The site applies it to the signed job, whatever P1 says."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from skmeans_node import limits
from skmeans_node.errors import Refusal
from skmeans_node.protocol.dp.bounds import check_range
from skmeans_node.protocol.job import DEFAULT_DELTA, Delta, Job, Mode, Privacy
from skmeans_node.tables.names import column_key


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    submitters: list[str] | None = None  # None: every site of the roster
    privacy: list[Privacy] = ["blurred"]
    modes: list[Mode] = ["ring"]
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
        if spec.mode not in self.modes:
            raise refusal("modes", f"mode {spec.mode} is not allowed on '{spec.dataset}'")
        if spec.privacy not in self.privacy:
            allowed = ", ".join(self.privacy) or "none"
            raise refusal("privacy", f"privacy {spec.privacy} is not allowed on '{spec.dataset}', only {allowed}")
        if spec.privacy == "dp" and self.epsilon_budget is None:
            raise refusal("epsilon_budget", f"its steward has set no privacy budget for '{spec.dataset}'")
        if spec.init is not None and not (self.allow_init or "exact" in self.privacy):
            raise refusal("allow_init", "--init is not allowed, since chosen centres can probe the rows")
        if n_sites < self.min_sites:
            raise refusal("min_sites", f"the job has {n_sites} sites, and it asks for at least {self.min_sites}")
        if spec.k_max > self.max_k:
            raise refusal("max_k", f"k={spec.k_max} is over its limit of {self.max_k}")
        if spec.max_rounds > self.max_rounds:
            fitting = spec.max_iter - (spec.max_rounds - self.max_rounds)
            hint = f"; --max-iter {fitting} would fit" if fitting > 0 and spec.privacy != "dp" else ""
            cause = f"the job may take {spec.max_rounds} rounds, and it allows {self.max_rounds}{hint}"
            raise refusal("max_rounds", cause)


def refusal(rule: str, cause: str) -> Refusal:
    return Refusal(f"{cause} (rule: {rule})")
