"""The rounds of the outcomes, in order: the survey, the numbers' scales, the counts, and Newton's steps.

Every site works out each question for itself.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skmeans_node.analyses.context import JobContext
from skmeans_node.analyses.outcomes.cases import case_rows
from skmeans_node.analyses.outcomes.coding import HOW_TO_CODE, OutcomeSurvey, SurveyReading, allowed_codes
from skmeans_node.analyses.outcomes.curves import LADDER, interval_ends, kaplan_meier
from skmeans_node.analyses.outcomes.design import CodedColumn, Design, ModelName
from skmeans_node.analyses.outcomes.publish import ModelRun
from skmeans_node.analyses.outcomes.queries import AskedCurves, OutcomeCounts, OutcomeStep
from skmeans_node.analyses.outcomes.result import OutcomeResult, Survival
from skmeans_node.arrays import Floats, ordered_sum
from skmeans_node.content.view import value_name
from skmeans_node.features.columns import Layout
from skmeans_node.features.where import conditions_on
from skmeans_node.planning.plan import measure_columns, open_own_rows, warn_of_changed_values
from skmeans_node.planning.units import check_units
from skmeans_node.privacy.shared import FINE_NOISE, SPREADS_PER_ROW, FarValues
from skmeans_node.privacy.withholding import whole_counts_of
from skmeans_node.rounds.groups import Groups
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import packed
from skmeans_node.spec.errors import JobError
from skmeans_node.stats.moments import ProfileMoments
from skmeans_node.stats.row_sets import SetNames

_COVARIATE_UNIT = 1.5  # standard deviations


@dataclass(frozen=True)
class Formula:
    """A model's columns, as places among the inputs that the sites gather."""

    model: ModelName
    outcome: int
    time: int | None
    covariates: Sequence[int] = ()
    arm: int | None = None

    @property
    def places(self) -> list[int]:
        return [at for at in (self.outcome, self.time, *self.splits) if at is not None]

    @property
    def splits(self) -> list[int]:
        """Those that may have levels, by which rows and events are counted."""
        return [at for at in (*self.covariates, self.arm) if at is not None]


class OutcomeProcedure:
    def __init__(self, job: JobContext, rows: OwnRows, formulas: Sequence[Formula]) -> None:
        """An outcome's formulas are neighbours, and each adds columns to the one before. Survival comes first."""
        self._job, self._rounds, self._rows, self._formulas = job, job.rounds, case_rows(rows), formulas
        self._inputs, self._min_sites = rows.layout.inputs, rows.layout.min_sites
        self._noise = 0.0 if job.rounds.level.is_exact else FINE_NOISE
        self._fences: dict[int, list[float]] = {}  # of the numeric outcomes

    async def run(self, centers: Floats) -> tuple[OutcomeResult, list[int]]:
        """The result, and the clusters' sizes as they were counted again."""
        rounds, rows, k = self._rounds, self._rows, len(centers)
        await self._job.host.compute(lambda: rows.gather(centers, rounds.level.fewest_values))
        survey = await self._survey(centers)
        reasons = self._reasons_to_withhold(survey)
        columns = self._coded(survey)
        await self._measure(columns, [each for each, reason in zip(self._formulas, reasons, strict=True) if not reason])
        runs = [
            ModelRun(_design(formula, columns, survey, k), n_sites, reason)
            for formula, n_sites, reason in zip(self._formulas, survey.n_with_rows, reasons, strict=True)
        ]

        counted, first = [run for run in runs if not run.withheld], runs[0].design
        rungs = LADDER * (first.time.center if first.time.center > 0 else 1.0) if first.time else np.empty(0)
        counts = await rounds.agreed(OutcomeCounts(designs=[run.design for run in counted], rungs=packed(rungs)), rows)
        for run, own in zip(counted, counts.by_design, strict=True):
            run.start(own, self._noise)
        await self._job.host.compute(lambda: self._warn_of_no_events(counted))

        survival = None
        if first.time:
            n_events = float(ordered_sum(counts.by_design[0][1]))
            ends = interval_ends(rungs, counts.histogram, n_events, bool(self._noise))
            intervals = await self._step(runs, AskedCurves(design=first, ends=packed(ends)))
            survival = self._survival(runs[0], ends, intervals)
        while any(run.moving for run in runs):
            await self._step(runs, None)
        sizes = whole_counts_of(counts.sizes)
        regressions = [run.stored(sum(sizes), self._noise, self._fences.get(run.design.outcome.place)) for run in runs]
        return OutcomeResult(clusters=list(range(k)), regressions=regressions, survival=survival), sizes

    async def _survey(self, centers: Floats) -> SurveyReading:
        names = SetNames(
            groups=Groups.of([centers]),
            features=[block[0] for block in self._rows.layout.blocks],
            columns=[column.name for column in self._inputs],
            sets=[formula.places for formula in self._formulas],
        )
        earlier = [at - (formula.model != "base") for at, formula in enumerate(self._formulas)]
        split = sorted({at for formula in self._formulas for at in formula.splits})
        n_levels = [len(self._inputs[at].levels) for at in split]
        query = OutcomeSurvey(names=names, earlier=earlier, where=self._job.spec.where, split=split, n_levels=n_levels)
        return await self._rounds.agreed(query, self._rows)

    def _reasons_to_withhold(self, survey: SurveyReading) -> list[str | None]:
        """A model's totals, and what they lack of the model before, must each come from enough sites.

        So must those of a level that makes up much of a site, such as its country.
        """
        reasons: list[str | None] = []
        for formula, n_with_rows, n_lacking in zip(self._formulas, survey.n_with_rows, survey.n_lacking, strict=True):
            few, reason = f"fewer than {self._min_sites} sites", None
            if formula.model == "base" and n_with_rows < self._min_sites:
                names = " and ".join(f"'{self._inputs[at].name}'" for at in formula.places)
                among = " in the clusters that are large enough to show" if self._job.frozen and self._noise else ""
                cause = f"{few} have values in {names}{among}, so the totals would show theirs"
                raise JobError(cause, rule="min_sites", option="outcome" if formula.time is None else "survival")
            if n_with_rows < self._min_sites:
                reason = f"{few} have values in all of its columns, so its totals would show theirs (rule: min_sites)"
            elif 0 < n_lacking < self._min_sites:
                reason = (
                    f"one of its columns is all but empty at {few}, so it and the model without that column would "
                    "together show those sites' totals (rule: min_sites); leave the column out, or use a cohort "
                    "without those sites"
                )
            elif lone := [at for at in formula.splits if self._is_of_few_sites(survey, at)]:
                reason = (
                    f"a common level of '{self._inputs[lone[0]].name}' lies at {few}, so its counts would show theirs "
                    "(rule: min_sites). Every model allows for the site, so one needs no column that describes it"
                )
            reasons.append(reason or (reasons[-1] if formula.model != "base" else None))
        return reasons

    def _is_of_few_sites(self, survey: SurveyReading, at: int) -> bool:
        return bool(self._inputs[at].levels or survey.pairs[at]) and survey.n_sharing[at] < self._min_sites

    def _coded(self, survey: SurveyReading) -> list[CodedColumn]:
        times, columns = {formula.time for formula in self._formulas}, []
        for place, (column, pair) in enumerate(zip(self._inputs, survey.pairs, strict=True)):
            if column.levels:
                conditions = conditions_on(column.name, self._job.spec.where, self._job.host.columns)
                codes = allowed_codes(column, range(len(column.levels)), conditions)
                levels = [column.levels[int(code)] for code in codes]
            else:
                codes = list(pair) if pair and place not in times else []
                levels = list(map(value_name, codes))
            content = survey.names.contents[place]
            columns.append(CodedColumn(name=column.name, place=place, content=content, levels=levels, codes=codes))
        for formula in self._formulas:
            for option, at in (("survival", None if formula.time is None else formula.outcome), ("by", formula.arm)):
                if at is not None and len(columns[at].levels) != 2:
                    cause = f"the sites do not all use the same two values in '{columns[at].name}'; {HOW_TO_CODE}"
                    raise JobError(cause, option=option)
        return columns

    async def _measure(self, columns: list[CodedColumn], formulas: Sequence[Formula]) -> None:
        """It gives each number of these models its centre and its unit, in place."""
        if not (places := sorted({at for each in formulas for at in each.places if not columns[at].levels})):
            return
        layout, outcomes = Layout([self._inputs[at] for at in places]), {each.outcome for each in formulas}
        numbers = await open_own_rows(self._rounds, layout, self._job.open_rows)
        frame, far_values = await measure_columns(self._rounds, numbers, ProfileMoments, is_brief=True), {}
        await check_units(self._rounds, numbers, frame, layout.inputs)
        for at, (feature,) in zip(places, layout.blocks, strict=True):
            std = math.sqrt(frame.variance[feature]) or 1.0
            unit = std * (SPREADS_PER_ROW if at in outcomes else _COVARIATE_UNIT)
            columns[at] = columns[at].model_copy(update={"center": float(frame.plan.mean[feature]), "unit": unit})
            if at in outcomes and self._noise:
                self._fences[at] = [float(end[feature]) for end in (frame.plan.fences.low, frame.plan.fences.high)]
            if self._noise:
                secret = self._job.host.noise_secret
                far_values[columns[at].name] = FarValues.of(secret, numbers, [feature], np.array([std]), "far values")
        self._rows.far_values = far_values or None
        fenced = {columns[at].name for at in places if at != formulas[0].time}
        warn_of_changed_values(self._job.host, numbers, fenced)

    def _warn_of_no_events(self, runs: Sequence[ModelRun]) -> None:
        """For this site's own people: no other may know."""
        for design in (run.design for run in runs if run.design.model == "base" and run.design.outcome.levels):
            if len(events := self._rows.cases(design).outcomes) and not events.any():
                self._job.host.warn(
                    f"no row here has the event '{design.outcome.name}' = {design.outcome.levels[1]}, so this site "
                    "adds nothing to that outcome's ratios"
                )

    async def _step(self, runs: Sequence[ModelRun], curves: AskedCurves | None) -> Floats:
        fits = [fit for run in runs for fit in run.moving]
        query = OutcomeStep(fits=[fit.asked() for fit in fits], curves=curves)
        found, intervals = await self._rounds.agreed(query, self._rows)
        for fit, totals in zip(fits, found, strict=True):
            fit.take(totals)
        return intervals

    def _survival(self, run: ModelRun, ends: Floats, intervals: Floats) -> Survival:
        assert run.design.time and run.counts is not None
        sizes = list(map(round, run.counts[0].tolist()))
        counts = [*intervals.transpose(1, 0, 2), ordered_sum(intervals, axis=1)]
        curves = [kaplan_meier(own, n, bool(self._noise)) for own, n in zip(counts, [*sizes, sum(sizes)], strict=True)]
        column, length = self._inputs[run.design.time.place], max(len(curve.survival) for curve in curves)
        return Survival(time=column.name, unit=column.unit, times=ends.tolist()[:length], curves=curves)


def _design(formula: Formula, columns: Sequence[CodedColumn], survey: SurveyReading, k: int) -> Design:
    return Design(
        model=formula.model,
        k=k,
        outcome=columns[formula.outcome],
        time=None if formula.time is None else columns[formula.time],
        arm=None if formula.arm is None else columns[formula.arm],
        covariates=[columns[at] for at in formula.covariates],
        rows=survey.names.row_set(formula.places),
    )
