"""What an analyst asks for: whether its options fit together, and what follows from them."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cache, cached_property
from importlib import import_module
from typing import Any, ClassVar, Protocol, Self

from pydantic import model_validator

from skmeans_node.spec import limits
from skmeans_node.spec.errors import OptionConflict
from skmeans_node.spec.fields import Centers, JobFields
from skmeans_node.spec.model import Model, digest_of_json, parsed_model
from skmeans_node.spec.option import Option, declared_options
from skmeans_node.spec.transform import parse_transform
from skmeans_node.spec.wire import Message, digest, pack

START_ROUNDS = 60  # the most that the split-and-merge start may take
CLOSING_ROUNDS = 10  # to measure the last centres, again if one is withheld
MEASURING_ROUNDS = 4  # for the sites that fill each column, its limits, its moments, and whether it is two-valued
FENCE_ROUNDS = 12  # enough for values a million times the usual ones
QUANTILE_ROUNDS = 12  # nearly all columns need two to four; values a million times the usual ones need these
DP_ROUNDS = 32  # the most that a job with privacy dp takes to find its clusters
DEFAULT_DELTA = 1e-6
MODELS_PER_JOB = 8  # this many side by side count as one job against an allowance
FILTER_COST = 2  # further jobs under blurring, where every filter draws new noise that could be averaged
FINE_COST = 4  # further jobs for the fine noise, of which few looks at one row may be averaged
SEALED_ITERATIONS = 30  # the default from --init, where all of them are run
SEALED_ITERATIONS_AFTER_START = 10  # the secret start has run ten of its own

K_FIELDS = ("k_min", "k_max", "k_values")  # users give them as one option, k


class Demands(Protocol):
    """What a job must know of an analysis to be checked and priced. `analyses/analysis.py` has the rest."""

    Options: ClassVar[type[Message]]

    def __init__(self, spec: "JobSpec") -> None: ...

    def is_asked(self) -> bool: ...

    def check(self) -> None: ...

    def columns(self) -> Sequence[str]: ...

    def held_out(self) -> Sequence[str]: ...

    def needs_fine_noise(self) -> bool: ...

    def cost(self) -> int: ...

    def max_rounds(self) -> int: ...


def _analyses() -> Sequence[type[Demands]]:
    """The one import that points upwards: a job cannot be read without the options that the analyses declare."""
    registered: Sequence[type[Demands]] = import_module("skmeans_node.analyses.registry").ANALYSES
    return registered


class JobSpec(JobFields, extra="allow"):
    """The extra fields are the options of analyses."""

    @model_validator(mode="before")
    @classmethod
    def _read_options_of_analyses(cls, given: Any) -> Any:
        """Each analysis checks its own. One that is left at its default stays out of the job."""
        if not isinstance(given, dict):
            return given
        own = {name: value for name, value in given.items() if name in cls.model_fields}
        rest = {name: value for name, value in given.items() if name not in own}
        for analysis in _analyses():
            taken = {name: rest.pop(name) for name in analysis.Options.model_fields if name in rest}
            own |= analysis.Options.model_validate(taken, strict=False).model_dump(exclude_defaults=True)
        Message.model_validate(rest)  # it refuses whatever is left
        return own

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_preparing()
        self._check_privacy()
        self._check_starts()
        self._check_sites()
        self._check_sealed()
        for analysis in self._asked:
            analysis.check()
        return self

    def _check_preparing(self) -> None:
        if self.where is not None and self.mode == "sealed":
            raise OptionConflict(
                "where",
                "--where does not work in sealed mode, which tells each site's number of rows: two filters would show "
                "exactly who meets one of them. A steward can offer those rows as a dataset of their own",
            )
        if self.privacy == "dp" and self.clips:
            raise OptionConflict(
                "transform", "--transform with clip does not work under --privacy dp, whose bounds clip already"
            )
        if self.privacy == "dp" and self.scale == "robust":
            raise OptionConflict(
                "scale",
                "--scale robust does not work under --privacy dp, where quartiles would take too much of the budget; "
                "narrow the bounds, or take a logarithm",
            )

    def _check_privacy(self) -> None:
        if self.privacy != "dp" and (self.epsilon, self.delta) != (None, None):
            raise OptionConflict("epsilon", "--epsilon and --delta go with --privacy dp")
        if self.privacy == "dp" and self.mode != "ring":
            raise OptionConflict(
                "privacy", "--privacy dp works in ring mode only; in sealed mode, use blurred or exact"
            )
        if self.privacy == "dp" and self.epsilon is None:
            raise OptionConflict("epsilon", "--privacy dp needs --epsilon, such as --epsilon 1")

    def _check_starts(self) -> None:
        if self.k_min > self.k_max:
            raise OptionConflict("k", "write a range of k from low to high, such as 2..10")
        if (ks := self.k_values) and (ks != sorted(set(ks)) or (ks[0], ks[-1]) != (self.k_min, self.k_max)):
            raise OptionConflict("k", "a list of k rises from the lowest to the highest")
        if self.init is not None:
            if self.k_min != self.k_max or self.starts not in (None, 1):
                raise OptionConflict("init", "--init is one start for one k, so it goes with no range and no --starts")
            n_given = len(self.init.values) / (8 * len(self.init.columns))
            if n_given != self.k_max:
                raise OptionConflict("init", f"--init holds {n_given:g} centres, but k is {self.k_max}")
        if self.n_models > limits.MAX_MODELS:
            raise OptionConflict(
                "starts" if self.starts else "k",
                f"that is {self.n_models:,} models side by side, and the limit is {limits.MAX_MODELS}; "
                "narrow the range of k or lower --starts",
            )

    def _check_sites(self) -> None:
        if self.sites is None:
            return
        if self.cohort is not None:
            raise OptionConflict("cohort", "give --cohort or --sites, not both")
        if self.privacy != "dp":
            raise OptionConflict(
                "privacy",
                "--sites needs --privacy dp: at other levels, two jobs on overlapping sites would give a site's "
                "totals away; use --cohort",
            )
        if len(set(self.sites)) < len(self.sites):
            raise OptionConflict("sites", "--sites names a site twice")

    def _check_sealed(self) -> None:
        if self.mode != "sealed":
            if self.split != "rows" or self.roles is not None:
                raise OptionConflict("mode", "--split columns, --split cells and --roles need --mode sealed")
            if self.sizes or self.inertia:
                name = "sizes" if self.sizes else "inertia"
                raise OptionConflict(name, f"--{name} goes with --mode sealed; ring mode always gives the {name}")
        elif self.k_max > limits.MAX_SEALED_K or self.n_starts > limits.MAX_SEALED_STARTS:
            cause = f"sealed mode takes k up to {limits.MAX_SEALED_K}, and {limits.MAX_SEALED_STARTS} starts"
            raise OptionConflict("k" if self.k_max > limits.MAX_SEALED_K else "starts", cause)
        elif self.roles is not None and len(set(self.roles)) < len(self.roles):
            raise OptionConflict("roles", "--roles needs different sites: two holders, then the dealer if there is one")

    @property
    def _asked(self) -> list[Demands]:
        return [analysis for kind in _analyses() if (analysis := kind(self)).is_asked()]

    @property
    def model_texts(self) -> list[str]:
        """The model that the job applies, and any that it is compared with, as JSON."""
        given = self.model_extra or {}
        return [given[name] for name in ("apply", "against") if name in given and "apply" in given]

    @property
    def applied_model(self) -> Model | None:
        return parsed_model(texts[0]) if (texts := self.model_texts) else None

    @property
    def finds_clusters(self) -> bool:
        return bool(dict(self).get("refit")) if self.model_texts else not self.describe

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
        options = {"dataset": self.dataset} | ({} if self.describe else {"k": self.k_text}) | options | centers
        decided = {name for name, each in job_options().items() if self.model_texts and each.with_model == "refused"}
        return {name: value for name, value in options.items() if name not in decided}

    @property
    def filled_in(self) -> list[str]:
        """The options that nobody chose. Only the submitter's own copy of the job can tell."""
        return [name for name in self.as_options() if name not in {"k", *self.model_fields_set}]

    def in_brief(self) -> dict[str, Any]:
        """For a steward and the audit log: every option, but of a file only whether one was given, or its digest."""
        options = job_options().values()
        files: dict[str, Any] = {each.name: bool(dict(self).get(each.name)) for each in options if each.names_file}
        files |= zip(("apply", "against"), map(digest_of_json, self.model_texts), strict=False)
        unset = {option.name: option.default for option in options if option.name not in {"k", *dict(self)}}
        preparing = model.preparing_options if (model := self.applied_model) else {}
        return self.model_dump(exclude=set(files)) | unset | files | preparing

    @property
    def is_paid_from_budget(self) -> bool:
        return self.privacy == "dp"

    @property
    def is_sealed(self) -> bool:
        return self.mode == "sealed"

    @property
    def fewest_selected(self) -> int:
        """A site where --where leaves fewer rows takes part with none. Exact totals hide no row, and dp hides all."""
        return limits.MIN_ROWS if self.privacy == "blurred" else 0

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
    def further_columns(self) -> list[str]:
        """Those that the analyses read, beside the clustered ones."""
        return list(dict.fromkeys(name for analysis in self._asked for name in analysis.columns()))

    @property
    def held_out_columns(self) -> list[str]:
        """Those of them that are not clustered on by default."""
        return [name for analysis in self._asked for name in analysis.held_out()]

    @property
    def has_fine_noise(self) -> bool:
        """Whether the sites share the noise on some totals of the recommended model."""
        is_possible = self.privacy == "blurred" and self.mode == "ring"
        return is_possible and any(analysis.needs_fine_noise() for analysis in self._asked)

    @property
    def named_columns(self) -> list[str]:
        return list(dict.fromkeys([*(self.columns or ()), *self.further_columns]))

    def option_naming(self, column: str) -> str:
        """The one through which the job reads that column."""
        given = {"columns": self.columns, "profile": self.profile} | (self.model_extra or {})
        naming = (name for name, value in given.items() if column in (value if isinstance(value, list) else [value]))
        return next(naming, "columns")

    @property
    def clips(self) -> set[tuple[float, ...]]:
        """The pairs of percentiles at which columns are clipped."""
        return {tuple(parse_transform(text)[1].percentiles or ()) for text in self.transform} - {()}

    @property
    def cost(self) -> int:
        """How many jobs of a dataset's allowance this one uses."""
        cost = 1 if self.mode == "sealed" else math.ceil(self.n_models / MODELS_PER_JOB)
        if self.where is not None and self.privacy == "blurred":
            cost += FILTER_COST
        if self.has_fine_noise:
            cost += FINE_COST
        return cost + sum(analysis.cost() for analysis in self._asked)

    @property
    def unverified_cost(self) -> int:
        """At a site that cannot verify the job's models. Each such model gets new noise, as each filter does."""
        if self.privacy != "blurred":
            return self.cost
        return self.cost + (FILTER_COST if self.where is None else 0) + (FINE_COST if self.has_fine_noise else 0)

    @property
    def max_rounds(self) -> int:
        """All rounds of totals: before the clustering, in it, and for its analyses."""
        of_analyses = sum(analysis.max_rounds() for analysis in self._asked)
        if self.privacy == "dp":
            return DP_ROUNDS + of_analyses
        n_searches = len(self.clips) + (self.scale == "robust")
        # Transformed columns are measured as the table holds them too, if their quantiles are needed.
        planning = (
            2 if (self.transform or self.model_texts) and n_searches else 1
        ) * self.measuring_rounds + n_searches * QUANTILE_ROUNDS
        return planning + (self.fitting_rounds if self.finds_clusters else 0) + of_analyses

    @property
    def measuring_rounds(self) -> int:
        return MEASURING_ROUNDS + (FENCE_ROUNDS if self.privacy == "blurred" else 0)

    @property
    def fitting_rounds(self) -> int:
        if self.privacy == "dp":
            return DP_ROUNDS
        return 1 + (START_ROUNDS if self.init is None else 0) + self.max_iter + CLOSING_ROUNDS

    @cached_property
    def request_digest(self) -> bytes:
        """Equal for jobs that ask the same of the data.

        Stored repeats and the noise of sealed jobs depend on it, so an option that came later counts only when set.
        """
        names = list(type(self).model_fields)
        first = set(names[: names.index("title")])
        asked = self.model_dump(include=first) | {"wait": 1.0, "like": None}
        later = self.model_dump(exclude={*first, "title", "purpose"}, exclude_defaults=True)
        return digest(pack(asked | dict.fromkeys(["stability", "title", "purpose"]) | later))


@cache
def job_options() -> dict[str, Option]:
    """Every option but the dataset, by name."""
    return declared_options([JobSpec, *(analysis.Options for analysis in _analyses())])


def implied_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that depend on other options, for those that are not given."""
    implied: dict[str, Any] = {}
    if given.get("split", "rows") != "rows":
        implied["mode"] = "sealed"
    if given.get("mode", implied.get("mode")) == "sealed":
        implied["max_iter"] = SEALED_ITERATIONS if "init" in given else SEALED_ITERATIONS_AFTER_START
    return {name: value for name, value in implied.items() if name not in given}


def options_from(model: Model, *, is_refitted: bool) -> dict[str, Any]:
    """Those that a model decides for a job that applies it. Its transforms and weights come with its columns."""
    decided = {"k": len(model.centers), "columns": [column.name for column in model.inputs], "fill": model.fill}
    return decided | {"scale": model.scaled_as if is_refitted else "standard"}


def chosen_options(options: Mapping[str, Any], filled_in: Collection[str] | None) -> dict[str, Any]:
    """Of an earlier job's options, those that a new job must be given to do the same.

    A value that was filled in counts as chosen once it differs from the default, because someone has edited it or
    the default has changed. Before 0.3.0, jobs did not say what was filled in, and `filled_in` is None.
    """
    defaults = {name: option.default for name, option in job_options().items()}
    defaults |= implied_options({name: value for name, value in options.items() if name != "max_iter"})
    return {
        name: value
        for name, value in options.items()
        if value != defaults.get(name) or (filled_in is not None and name not in filled_in)
    }
