"""--survival, --outcome, --adjust and --by. Only the recommended model of a job gets its outcomes."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from skmeans_node.analyses.analysis import Analysis, OutputFile
from skmeans_node.analyses.context import Fit, JobContext
from skmeans_node.analyses.outcomes import display, figures, files
from skmeans_node.analyses.outcomes.cases import CaseRows
from skmeans_node.analyses.outcomes.coding import require_no_stray_code, require_times, require_two_values
from skmeans_node.analyses.outcomes.newton import MOST_STEPS
from skmeans_node.analyses.outcomes.procedure import Formula, OutcomeProcedure
from skmeans_node.analyses.outcomes.result import NAME, outcomes_in
from skmeans_node.content.blocks import Note, Section
from skmeans_node.content.numbers import in_words
from skmeans_node.content.view import ModelView
from skmeans_node.features.columns import Layout
from skmeans_node.features.where import conditions_on
from skmeans_node.planning.plan import open_own_rows
from skmeans_node.privacy.shared import FINE_NOISE_IN_WORDS
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, OptionConflict
from skmeans_node.spec.fields import ColumnNames
from skmeans_node.spec.model import Model
from skmeans_node.spec.option import DP, OUTCOMES, SEALED, option
from skmeans_node.spec.wire import Message, Text
from skmeans_node.tables.column import Column, by_key
from skmeans_node.tables.names import column_key

_NEVER_WITH = DP, SEALED


def _time_and_event(given: Any) -> Any:
    names = [name.strip() for name in given.split(",")] if isinstance(given, str) else given
    if isinstance(names, Sequence) and len(names) != 2:
        raise ValueError("give two columns, the time and then the event, such as futime,death")
    return names


class OutcomeOptions(Message):
    survival: Annotated[list[Text], BeforeValidator(_time_and_event)] | None = option(
        None,
        "Survival time and event",
        OUTCOMES,
        "names",
        "The length of follow-up, and a two-valued column whose higher value or later level is the event. It gives "
        "Kaplan-Meier curves, the log-rank test and hazard ratios. Under blurred, outcomes cost extra allowance.",
        "TIME,EVENT",
        never_with=_NEVER_WITH,
    )
    outcome: Annotated[ColumnNames, Field(max_length=limits.MAX_OUTCOMES)] | None = option(
        None,
        "Other outcomes",
        OUTCOMES,
        "columns",
        "A two-valued column gets odds ratios, and a numeric one differences. Every model allows for the site.",
        never_with=_NEVER_WITH,
    )
    adjust: ColumnNames | None = option(
        None,
        "Covariates to adjust for",
        OUTCOMES,
        "columns",
        "Numbers or categories for a second model of each outcome. They may be clustered on too.",
        never_with=_NEVER_WITH,
    )
    by: Text | None = option(
        None,
        "Treatment",
        OUTCOMES,
        "text",
        "A two-valued column. It gives the effect within each cluster, and the test that these differ.",
        "COLUMN",
        never_with=_NEVER_WITH,
    )


class Outcomes(Analysis):
    name = NAME
    Options = OutcomeOptions
    by_cluster = ("clusters",)
    files = files.OUTCOMES_FILE, files.SURVIVAL_FILE
    pictures = {"survival.svg": figures.survival_chart, "forest.svg": figures.forest_chart}  # noqa: RUF012

    @property
    def _named(self) -> list[tuple[str, str]]:
        """Each column, with the option that names it."""
        options = self.options
        lists = {"survival": options.survival, "outcome": options.outcome, "adjust": options.adjust}
        named = [(option, name) for option, names in lists.items() for name in names or ()]
        return [*named, ("by", options.by)] if options.by else named

    def is_asked(self) -> bool:
        return bool(self._named)

    def check(self) -> None:
        spec, first = self.spec, self._named[0][0]
        if first not in ("survival", "outcome"):
            raise OptionConflict(first, f"--{first} needs --survival or --outcome")
        if spec.privacy == "dp":
            raise OptionConflict(
                first,
                f"--{first} does not work under --privacy dp: one row can move a model's totals without a bound, and "
                "the budget would have to pay for every step of its fit. --profile compares an outcome under dp",
            )
        if spec.mode == "sealed":
            raise OptionConflict(
                first,
                f"--{first} does not work in sealed mode, which opens no totals to fit a model by. --profile compares "
                "an outcome there",
            )
        if spec.k_max > limits.MAX_OUTCOME_K:
            raise OptionConflict("k", f"--{first} takes k up to {limits.MAX_OUTCOME_K}")
        self._check_roles()

    def _check_roles(self) -> None:
        """A column has one role, but the event of --survival may be an --outcome too."""
        clustered, roles = set(map(column_key, self.spec.columns or ())), dict[str, str]()
        event = column_key(self.options.survival[1]) if self.options.survival else None
        for name_of_option, name in self._named:
            key = column_key(name)
            if name_of_option != "adjust" and key in clustered:
                cause = f"'{name}' is in both --{name_of_option} and --columns, and the clusters would differ in it by"
                raise OptionConflict(name_of_option, f"{cause} design; leave it out of --columns")
            if key in roles and (key, roles[key], name_of_option) != (event, "survival", "outcome"):
                where = "twice in" if roles[key] == name_of_option else f"in both --{roles[key]} and"
                raise OptionConflict(name_of_option, f"'{name}' is {where} --{name_of_option}; name it once")
            roles[key] = name_of_option

    def columns(self) -> Sequence[str]:
        return list({column_key(name): name for _, name in self._named}.values())

    def held_out(self) -> Sequence[str]:
        return [name for name_of_option, name in self._named if name_of_option != "adjust"]

    def needs_fine_noise(self) -> bool:
        return True

    def max_rounds(self) -> int:
        return 2 + self.spec.measuring_rounds + MOST_STEPS  # the survey, and the counts

    def reveals(self) -> str:
        options = self.options
        outcomes = dict.fromkeys([*(options.survival or ())[1:], *(options.outcome or ())])
        groups = ["by cluster", *(["by each level of the covariates"] if options.adjust else [])]
        groups += [f"by cluster and {options.by}"] if options.by else []
        told = [f"For {in_words(list(outcomes))}: the rows and events {in_words(groups)}."]
        if options.survival:
            told.append(f"Each cluster's events and censored rows in intervals of {options.survival[0]}, but no time.")
        adjusted = f", adjusted for {in_words(options.adjust)}" if options.adjust else ""
        told.append(f"Each step's score and information of the regression models{adjusted}.")
        told.append(
            "Also their numeric columns' means and spreads, and how many sites have rows in each model and level."
        )
        if self.spec.has_fine_noise:
            told.append("With no noise, whether each cluster has any gap in a model's columns.")
            told.append(f"The counts and the scores have {FINE_NOISE_IN_WORDS}.")
        return " ".join([*told, "No site's own rate or baseline is opened."])

    def check_table(self, columns: Sequence[Column]) -> None:
        options = self.options
        own = {key: column for key, column in by_key(columns, self.columns()).items() if not column.problem}
        for name_of_option, name in self._named:
            if (column := own.get(column_key(name))) is None or column.is_text:
                continue  # the offer of columns says what is wrong
            where = conditions_on(name, self.spec.where, columns)
            if name_of_option == "survival" and name == options.survival[0]:
                require_times(column, where)
            elif name_of_option in ("survival", "by"):
                require_two_values(column, where, name_of_option, "a treatment" if name == options.by else "an event")
            elif name_of_option == "outcome" and column.levels:
                require_two_values(column, where, name_of_option, "an outcome in categories")
            elif name_of_option == "outcome":
                require_no_stray_code(column, where)

    async def prepare(self, job: JobContext) -> None:
        layout = job.layout
        agreed = {column_key(column.name): column for column in layout.summarised.inputs}
        left_out = {column_key(name): reason for name, reason in layout.left_out.items()}
        if lacking := [name for name in self.columns() if column_key(name) not in agreed]:
            raise JobError(f"--adjust cannot use '{lacking[0]}': {left_out[column_key(lacking[0])]}", option="adjust")
        n_terms = sum(len(agreed[column_key(name)].levels) or 1 for name in self.options.adjust or ())
        if n_terms > limits.MAX_COVARIATE_TERMS:
            cause = f"--adjust has {n_terms} numbers and levels, and the limit is {limits.MAX_COVARIATE_TERMS}"
            raise JobError(cause, option="adjust")
        if job.host.n_rows * (n_terms + self.spec.k_max * (2 if self.options.by else 1)) > limits.MAX_OUTCOME_CELLS:
            cause = f"a site's rows × a model's terms come to over {limits.MAX_OUTCOME_CELLS:,}"
            raise JobError(f"{cause}; lower k, or adjust for fewer columns", option="adjust")
        own = Layout([agreed[column_key(name)] for name in self.columns()], min_sites=layout.min_sites)
        self._rows = await open_own_rows(job.rounds, own, job.open_rows, CaseRows)

    def _formulas(self) -> Iterator[Formula]:
        options, keys = self.options, list(map(column_key, self.columns()))

        def places(names: Sequence[str] | None) -> list[int]:
            return [keys.index(column_key(name)) for name in names or ()]

        outcomes: list[tuple[int, int | None]] = [(at, None) for at in places(options.outcome)]
        if options.survival:
            time, event = places(options.survival)
            outcomes.insert(0, (event, time))
        for outcome in outcomes:
            yield Formula("base", *outcome)
            if options.adjust:
                yield Formula("adjusted", *outcome, places(options.adjust))
            if options.by:
                yield Formula("by", *outcome, places(options.adjust), *places([options.by]))

    async def run(self, job: JobContext, fits: Sequence[Fit], models: list[Model]) -> list[Model]:
        self._rows.clustered = await job.labeller()
        result, sizes = await OutcomeProcedure(job, self._rows, list(self._formulas())).run(fits[0].centers)
        recommended = models[0].with_sizes(sizes) if self.spec.has_fine_noise else models[0]
        return [self.with_result(recommended, result), *(self.with_result(model, None) for model in models[1:])]

    @classmethod
    def files_of(cls, model: Model) -> Sequence[OutputFile]:
        if (result := outcomes_in(model)) is None:
            return ()
        return cls.files if result.survival else cls.files[:1]

    @classmethod
    def sections(cls, view: ModelView) -> Iterator[Section]:
        if (result := outcomes_in(view.model)) is None:
            text = f"only the recommended k = {view.model.recommended_k} has outcomes. For these clusters' outcomes, "
            yield Section("outcomes", display.TITLE, [Note(f"{text}apply the model of k = {view.model.k}", "note")])
        else:
            yield display.section(view, result)

    @classmethod
    def methods_text(cls, model: Model) -> Iterator[str]:
        if result := outcomes_in(model):
            yield from display.methods_text(model, result)
