"""What an analyst asks for."""

import math
import struct
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from skmeans_node.spec import limits
from skmeans_node.spec.earlier import EarlierModel
from skmeans_node.spec.transform import Transform, as_assignments, parse_transform, parse_weight
from skmeans_node.spec.where import parse_where
from skmeans_node.spec.wire import Message, Name, Text, digest, encode

START_ROUNDS = 60  # the most that the split-and-merge start may take
CLOSING_ROUNDS = 10  # to measure the last centres, again if one is withheld
MEASURING_ROUNDS = 4  # for the sites that fill each column, its limits, its moments, and whether it is two-valued
FENCE_ROUNDS = 12  # enough for values a million times the usual ones
QUANTILE_ROUNDS = 12  # nearly all columns need two to four; values a million times the usual ones need these
STUDY_ROUNDS = QUANTILE_ROUNDS + 3  # also the checks, the correlations, and the sums of further columns
DP_ROUNDS = 32  # the most that a job with privacy dp takes to find its clusters
DP_STUDY_ROUNDS = 4
DEFAULT_DELTA = 1e-6
MODELS_PER_JOB = 8  # this many side by side count as one job against an allowance
RESAMPLES_PER_JOB = 200  # and so do this many resamples, over all values of k
FILTER_COST = 2  # further jobs under blurring, where every filter draws new noise that could be averaged
RESAMPLE_STEPS = 30  # the most iterations in a resample
SEALED_ITERATIONS = 30  # the default from --init, where all of them are run
SEALED_ITERATIONS_AFTER_START = 10  # the secret start has run ten of its own

K_FIELDS = ("k_min", "k_max", "k_values")  # users give them as one option, k
FILE_OPTIONS = ("init", "like")  # users name a file, and the job carries what it held
CLUSTERING_OPTIONS = ("profile", "transform", "weight", "init", "like", "starts", "stability")

Privacy = Literal["blurred", "exact", "dp"]
Mode = Literal["ring", "sealed"]
Split = Literal["rows", "columns", "cells"]
Fill = Literal["none", "mean"]
Scale = Literal["balanced", "standard", "robust", "none"]
JobId = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
Delta = Annotated[float, Field(ge=1e-15, le=1e-3)]
ColumnNames = Annotated[list[Text], Field(min_length=1, max_length=limits.MAX_FEATURES)]
Assignments = Annotated[list[Text], Field(max_length=limits.MAX_FEATURES), BeforeValidator(as_assignments)]


class Centers(Message):
    """Starting centres in the data's units, as little-endian float64, row by row."""

    columns: ColumnNames
    values: bytes

    def plain(self) -> dict[str, Any]:
        rows = struct.iter_unpack(f"<{len(self.columns)}d", self.values)
        return {"columns": self.columns, "centers": list(map(list, rows))}


class JobSpec(Message):
    dataset: Name
    k_min: Annotated[int, Field(ge=1, le=limits.MAX_K)]
    k_max: Annotated[int, Field(ge=1, le=limits.MAX_K)]
    k_values: Annotated[list[int], Field(min_length=2)] | None = None  # where not every k between those is fitted
    cohort: Name | None = None
    sites: Annotated[list[Name], Field(min_length=2, max_length=limits.MAX_SITES)] | None = (
        None  # the first coordinates
    )
    columns: ColumnNames | None = None
    profile: ColumnNames | None = None  # summarised by cluster, and not clustered
    describe: bool = False  # it summarises the pooled columns, and finds no clusters
    where: Text | None = None
    transform: Assignments = Field(default_factory=list)  # each COLUMN=TRANSFORM
    weight: Assignments = Field(default_factory=list)
    scale: Scale = "balanced"
    fill: Fill = "none"  # what a missing cell counts as
    privacy: Privacy = "blurred"
    epsilon: Annotated[float, Field(ge=0.01, le=100)] | None = None
    delta: Delta | None = None
    mode: Mode = "ring"
    split: Split = "rows"
    roles: Annotated[list[Name], Field(min_length=2, max_length=3)] | None = None  # two holders, then any dealer
    sizes: bool = False  # whether a sealed job opens them; the ring always does
    inertia: bool = False  # likewise
    init: Centers | None = None
    starts: Annotated[int, Field(ge=1, le=limits.MAX_MODELS)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    max_iter: Annotated[int, Field(ge=1, le=limits.MAX_ITER)] = 300
    tol: Annotated[float, Field(ge=0)] = 1e-4
    wait: Annotated[float, Field(gt=0, le=limits.MAX_WAIT_SECONDS)] = 600.0
    like: EarlierModel | None = None
    stability: Annotated[int, Field(ge=2, le=limits.MAX_RESAMPLES)] | None = None  # resamples
    title: Annotated[Text, Field(max_length=200)] | None = None
    purpose: Annotated[Text, Field(max_length=2_000)] | None = None

    @field_validator("where", "transform", "weight")
    @classmethod
    def _is_readable(cls, given: Any, info: ValidationInfo) -> Any:
        if info.field_name == "where":
            parse_where(given)
        elif info.field_name == "weight":
            list(map(parse_weight, given))
        else:  # `none` undoes a transform that a model has brought
            return [text for text in given if parse_transform(text)[1] != Transform()]
        return given

    @model_validator(mode="after")
    def _check_preparing(self) -> Self:
        if self.where is not None and self.mode == "sealed":
            raise ValueError(
                "--where does not work in sealed mode, which tells each site's number of rows: two filters would show "
                "exactly who meets one of them. A steward can offer those rows as a dataset of their own"
            )
        if self.privacy == "dp" and any(parse_transform(text)[1].percentiles for text in self.transform):
            raise ValueError("--transform with clip does not work under --privacy dp, whose bounds clip already")
        if self.privacy == "dp" and self.scale == "robust":
            raise ValueError(
                "--scale robust does not work under --privacy dp, where quartiles would take too much of the budget; "
                "narrow the bounds, or take a logarithm"
            )
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.k_min > self.k_max:
            raise ValueError("write a range of k from low to high, such as 2..10")
        if (ks := self.k_values) and (ks != sorted(set(ks)) or (ks[0], ks[-1]) != (self.k_min, self.k_max)):
            raise ValueError("a list of k rises from the lowest to the highest")
        if self.privacy != "dp" and (self.epsilon, self.delta) != (None, None):
            raise ValueError("--epsilon and --delta go with --privacy dp")
        if self.privacy == "dp" and self.mode != "ring":
            raise ValueError("--privacy dp works in ring mode only; in sealed mode, use blurred or exact")
        if self.privacy == "dp" and self.epsilon is None:
            raise ValueError("--privacy dp needs --epsilon, such as --epsilon 1")
        if self.init is not None:
            if self.k_min != self.k_max or self.starts not in (None, 1):
                raise ValueError("--init is one start for one k, so it goes with no range and no --starts")
            n_given = len(self.init.values) / (8 * len(self.init.columns))
            if n_given != self.k_max:
                raise ValueError(f"--init holds {n_given:g} centres, but k is {self.k_max}")
        if self.n_models > limits.MAX_MODELS:
            raise ValueError(
                f"that is {self.n_models:,} models side by side, and the limit is {limits.MAX_MODELS}; "
                "narrow the range of k or lower --starts"
            )
        return self

    @model_validator(mode="after")
    def _check_describing(self) -> Self:
        if not self.describe:
            return self
        if self.mode == "sealed":
            raise ValueError("--describe does not work in sealed mode, which opens only clusters; use ring mode")
        given = ["-k"] * (self.k_max > 1) + [f"--{name}" for name in CLUSTERING_OPTIONS if getattr(self, name, None)]
        if given:
            raise ValueError(f"--describe shows the columns as they are, and finds no clusters; leave out {given[0]}")
        return self

    @model_validator(mode="after")
    def _check_stability(self) -> Self:
        if self.stability is None:
            return self
        if self.privacy == "dp":
            raise ValueError(
                "--stability does not work under --privacy dp: each resample is a whole further clustering, and with "
                "the budget split among them it would measure the noise and not the clusters"
            )
        if self.mode == "sealed":
            raise ValueError("--stability does not work in sealed mode, which opens no totals to compare resamples by")
        if self.k_max < 2:
            raise ValueError("--stability needs a k of 2 or more")
        if self.n_resamples > limits.MAX_RESAMPLES:
            raise ValueError(
                f"that is {self.n_resamples:,} resamples over all values of k, and the limit is "
                f"{limits.MAX_RESAMPLES:,}; narrow the range of k or lower --stability"
            )
        return self

    @model_validator(mode="after")
    def _check_sites(self) -> Self:
        if self.sites is None:
            return self
        if self.cohort is not None:
            raise ValueError("give --cohort or --sites, not both")
        if self.privacy != "dp":
            raise ValueError(
                "--sites needs --privacy dp: at other levels, two jobs on overlapping sites would give a site's "
                "totals away; use --cohort"
            )
        if len(set(self.sites)) < len(self.sites):
            raise ValueError("--sites names a site twice")
        return self

    @model_validator(mode="after")
    def _check_sealed(self) -> Self:
        if self.mode != "sealed":
            if self.split != "rows" or self.roles is not None:
                raise ValueError("--split columns, --split cells and --roles need --mode sealed")
            if self.sizes or self.inertia:
                name = "sizes" if self.sizes else "inertia"
                raise ValueError(f"--{name} goes with --mode sealed; ring mode always gives the {name}")
        elif self.k_max > limits.MAX_SEALED_K or self.n_starts > limits.MAX_SEALED_STARTS:
            raise ValueError(f"sealed mode takes k up to {limits.MAX_SEALED_K}, and {limits.MAX_SEALED_STARTS} starts")
        elif self.roles is not None and len(set(self.roles)) < len(self.roles):
            raise ValueError("--roles needs different sites: two holders, then the dealer if there is one")
        return self

    @property
    def ks(self) -> Sequence[int]:
        return self.k_values or range(self.k_min, self.k_max + 1)

    @property
    def k_text(self) -> str:
        """As -k takes it."""
        if self.k_values or self.k_min == self.k_max:
            return ",".join(map(str, self.ks))
        return f"{self.k_min}..{self.k_max}"

    def as_options(self, *, only_given: bool = False) -> dict[str, Any]:
        """As plain data, under the names that users give them. An option that is not set is left out."""
        centers = {name: value.plain() for name, value in self if isinstance(value, Centers)}
        hidden = {*K_FIELDS, *centers}
        options = self.model_dump(mode="json", exclude=hidden, exclude_none=True, exclude_unset=only_given)
        return {"dataset": self.dataset} | ({} if self.describe else {"k": self.k_text}) | options | centers

    @property
    def filled_in(self) -> list[str]:
        """The options that nobody chose. Only the submitter's own copy of the job can tell."""
        return [name for name in self.as_options() if name not in {"k", *self.model_fields_set}]

    def in_brief(self) -> dict[str, Any]:
        """For a steward and the audit log: every field, but of a file only whether one was given."""
        return self.model_dump(exclude=set(FILE_OPTIONS)) | {name: bool(getattr(self, name)) for name in FILE_OPTIONS}

    @property
    def epsilon_delta(self) -> tuple[float, float]:
        assert self.epsilon is not None
        return self.epsilon, self.delta or DEFAULT_DELTA

    @property
    def opens_sizes(self) -> bool:
        """Of a sealed job. A profile counts each cluster's rows."""
        return self.sizes or bool(self.profile)

    @property
    def n_starts(self) -> int:
        if self.init is not None:
            return 1
        if self.privacy == "dp":
            return self.starts or 1  # each start takes its share of the budget
        return self.starts or max(2, MODELS_PER_JOB // len(self.ks))

    @property
    def n_models(self) -> int:
        return self.n_starts * len(self.ks)

    @property
    def cost(self) -> int:
        """How many jobs of a dataset's allowance this one uses."""
        if self.mode == "sealed":
            return 1
        for_filter = FILTER_COST * (self.where is not None and self.privacy == "blurred")
        return math.ceil(self.n_models / MODELS_PER_JOB) + math.ceil(self.n_resamples / RESAMPLES_PER_JOB) + for_filter

    @property
    def n_resamples(self) -> int:
        return (self.stability or 0) * len(self.ks)

    @property
    def resample_steps(self) -> int:
        return min(self.max_iter, RESAMPLE_STEPS) if self.stability else 0

    @property
    def max_rounds(self) -> int:
        """All rounds of totals: before the clustering, in it, and for the study of its clusters."""
        if self.privacy == "dp":
            return DP_ROUNDS + DP_STUDY_ROUNDS
        clips = {tuple(parse_transform(text)[1].percentiles or ()) for text in self.transform} - {()}
        n_searches = len(clips) + (self.scale == "robust")
        # The columns are measured as they are clustered and, where those differ, as stored and as profiled.
        n_measured = 1 + bool(self.transform and n_searches) + bool(self.transform or self.profile)
        fences = FENCE_ROUNDS if self.privacy == "blurred" else 0
        planning = n_measured * (MEASURING_ROUNDS + fences) + n_searches * QUANTILE_ROUNDS
        resampling = RESAMPLE_STEPS + 1 if self.stability else 0
        return planning + (0 if self.describe else self.fitting_rounds) + STUDY_ROUNDS + resampling

    @property
    def fitting_rounds(self) -> int:
        if self.privacy == "dp":
            return DP_ROUNDS
        return 1 + (START_ROUNDS if self.init is None else 0) + self.max_iter + CLOSING_ROUNDS

    @cached_property
    def request_digest(self) -> bytes:
        """Equal for jobs that ask the same of the data."""
        return digest(encode(self.model_copy(update={"wait": 1.0, "like": None, "title": None, "purpose": None})))


OPTION_NAMES = frozenset({"k", *JobSpec.model_fields}) - set(K_FIELDS)


def implied_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that depend on other options, for those that are not given."""
    implied: dict[str, Any] = {}
    if given.get("split", "rows") != "rows":
        implied["mode"] = "sealed"
    if given.get("mode", implied.get("mode")) == "sealed":
        implied["max_iter"] = SEALED_ITERATIONS if "init" in given else SEALED_ITERATIONS_AFTER_START
    return {name: value for name, value in implied.items() if name not in given}


def inapplicable_options(given: Mapping[str, Any]) -> set[str]:
    """Those that mean nothing under the privacy level or the mode that is given."""
    privacy, mode = given.get("privacy"), given.get("mode", implied_options(given).get("mode"))
    names: set[str] = set()
    if privacy not in (None, "dp"):
        names |= {"epsilon", "delta"}
    if mode == "ring":
        names |= {"roles", "sizes", "inertia"}
    if privacy == "dp" or mode == "sealed":
        names.add("stability")
    return names


def chosen_options(options: Mapping[str, Any], filled_in: Collection[str] | None) -> dict[str, Any]:
    """Of an earlier job's options, those that a new job must be given to do the same.

    A value that was filled in counts as chosen once it differs from the default, because someone has edited it or
    the default has changed. Before 0.3.0, jobs did not say what was filled in, and `filled_in` is None.
    """
    defaults = {name: field.get_default(call_default_factory=True) for name, field in JobSpec.model_fields.items()}
    defaults |= implied_options({name: value for name, value in options.items() if name != "max_iter"})
    return {
        name: value
        for name, value in options.items()
        if value != defaults.get(name) or (filled_in is not None and name not in filled_in)
    }
