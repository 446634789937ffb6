"""The whole leak test at one privacy level: a dataset's allowance of jobs, and every attack on them."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

import numpy as np

from skmeans_node.analyses.outcomes.analysis import OutcomeOptions
from skmeans_node.arrays import Bools, Floats
from skmeans_node.compute.reference import nearest
from skmeans_node.features.plan import FeaturePlan
from skmeans_node.lab.leaktest import attacks
from skmeans_node.lab.leaktest.analyses import ProfileAttack, ResampleAttack, secret_draws
from skmeans_node.lab.leaktest.applied import ModelAttack, count_made_up
from skmeans_node.lab.leaktest.attacks import Estimate, between_filters
from skmeans_node.lab.leaktest.outcomes import OutcomeAttack, SeenJob
from skmeans_node.lab.leaktest.sightings import Sightings, Victims, done, line_pairs, own_vectors, sight, with_values
from skmeans_node.lab.simulator.simulation import Ending, Simulation
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.service.options import JobOptions, make_spec
from skmeans_node.spec.job import FILTER_COST
from skmeans_node.spec.model import Model
from skmeans_node.spec.policy import Policy
from skmeans_node.spec.transform import parse_transform, parse_weight
from skmeans_node.tables.names import column_key
from skmeans_node.tables.table import Table

REBUILT = 0.25  # of a row's distance from its centre
VERSIONS = 3
FAR_DEVIATIONS = 1_000
_BLURRED: JobOptions = {"privacy": "blurred", "epsilon": None}
_NO_OUTCOMES: JobOptions = dict.fromkeys(OutcomeOptions.model_fields)
_RANKS = (0.99, 0.5)  # of the rows that are targeted, by their distance from their centre


@dataclass(frozen=True)
class Finding:
    """Errors are in units of the row's distance from its centre: at 1, the centre is as good a guess."""

    n_targeted: int
    n_rebuilt: int
    n_by_luck: float  # as many would count as rebuilt if each estimate were made for another row
    closest: float | None
    typical: float | None


@dataclass(frozen=True)
class Trial:
    findings: dict[str, Finding]
    presence_told: float | None  # the share of right answers; a coin gets half
    inertia: float  # the median over the jobs that differ only in their seed, measured on the pooled rows
    filter_told: float | None = None  # as `presence_told`, of whether a person meets a filter
    outcome_told: float | None = None  # of whether a row's value in a profile column is above its cluster's mean
    moved_told: float | None = None  # of whether a row that changed cluster between jobs had the event
    removed_told: float | None = None  # likewise, of a row that left the table
    n_trials: dict[str, int] = field(default_factory=dict)  # behind each of those shares, by its name


def as_sites(tables: Sequence[Table]) -> Sequence[Table]:
    """A single table is cut into three."""
    return tables if len(tables) > 1 else [with_values(tables[0], part) for part in np.array_split(tables[0].values, 3)]


def own_ranges(tables: Sequence[Table]) -> dict[str, list[float]]:
    """Stand-ins for declared bounds. Only a test may take them from the rows."""
    found: dict[str, list[float]] = {}
    for table in tables:
        for column in table.columns:
            if not (column.is_text or column.levels or column.is_row_number) and column.n_missing < table.n_rows:
                values = table.values[:, column.index]
                found.setdefault(column_key(column.name), []).extend([np.nanmin(values), np.nanmax(values)])
    return {name: [min(ends), max(ends) if max(ends) > min(ends) else min(ends) + 1] for name, ends in found.items()}


def count_jobs(k: int, options: JobOptions, allowance: int, n_repeats: int) -> int:
    n_jobs, has_outcomes = _jobs_within(allowance, k, options), options.get("survival") or options.get("outcome")
    n_repeated = (n_repeats + 1) * n_jobs if has_outcomes else 0
    n_applied = n_jobs + VERSIONS * (n_jobs // 2 + 2 * count_made_up(options, allowance))
    return n_jobs + VERSIONS * (n_jobs // 2 + 1 + 2 * _filter_pairs(allowance)) + n_repeated + n_applied


def _jobs_within(allowance: int, k: int, options: JobOptions) -> int:
    """At the default level's price, so that all levels face the same attack."""
    return max(2, allowance // make_spec("data", k, options | _BLURRED).cost)


def _filter_pairs(allowance: int) -> int:
    return max(2, math.ceil(allowance / 2 / (1 + FILTER_COST)))


def on_default_columns(simulation: Simulation, options: JobOptions) -> JobOptions:
    """The default may leave out a column that other levels keep, and they are compared on the same ones."""
    quick: JobOptions = _BLURRED | {"stability": None, "max_iter": 1, "starts": 1}
    return options | {"columns": [each.name for each in done(simulation.run(1, **options | quick)).model.inputs]}


def run_trial(
    tables: Sequence[Table],
    k: int,
    options: JobOptions,
    *,
    n_jobs: int,
    n_versions: int = VERSIONS,
    n_repeats: int = 0,
    seed: int = 0,
    bounds: Mapping[str, Sequence[float]] | None = None,
    on_job: Callable[[int], None] = lambda n_done: None,
) -> Trial:
    """`n_jobs` is the allowance. Each changed version lacks one row, and shares that with the original, half each."""
    allowance, n_jobs = n_jobs, _jobs_within(n_jobs, k, options)
    settings = EVERY_CONSENT | {"bounds": bounds or {}, "min_sites": min(len(tables), Policy().min_sites)}
    with (
        Simulation(tables, noise_seed=seed, settings=settings) as simulation,
        own_vectors() as sent,
        secret_draws() as drawn,
    ):
        options = on_default_columns(simulation, options) | (_NO_OUTCOMES if options.get("epsilon") else {})
        first = done(simulation.run(k, **options))
        scoring = _Scoring(first.model, tables, seed)
        victims, names = scoring.victims, [column.name for column in first.model.inputs]
        inertias, counter, resamples = [], itertools.count(1), ResampleAttack(victims)
        signed: list[Ending] = []
        profiles, outcomes = ProfileAttack(first.model, tables[1:], victims), OutcomeAttack(tables[1:], victims)

        def run_varied(number: int) -> Ending:
            """Half the jobs change only the seed; the others also change k, or leave a column out."""
            turn, columns = number % 4, list(names)
            if turn == 3 and len(columns) > 1:
                del columns[number // 4 % len(columns)]
            own_k = max(1, k - 1 - number // 4 % 3) if turn == 2 else k
            own = _on_columns(options, columns) | {"seed": number}
            ending = simulation.run(own_k, **(own if own_k > 1 else own | {"stability": None}))
            on_job(next(counter))
            return ending

        def run_jobs(count: int, present: Victims, is_planted: bool = False) -> list[Sightings]:
            seen: list[Sightings] = []
            for number in range(count):
                ending = run_varied(number)
                if ending.failure is not None and options.get("epsilon") and seen:
                    continue  # its fresh noise stopped it before it asked about any cluster
                done(ending)
                if present is victims:
                    signed.append(ending)
                if number % 4 < 2 and present is victims:
                    inertias.append(scoring.inertia(ending.model))
                seen.append(sight(ending, pairs := line_pairs(ending, simulation, sent), present))
                if not is_planted:
                    profiles.watch(ending.model, pairs, present)
                if ending.model.validity and ending.model.validity.stability and present is victims:
                    machines = list(simulation.machines.values())[1:]
                    resamples.watch(ending.model, pairs, [drawn[machine.noise_secret] for machine in machines])
            return seen

        def run_filtered(where: str, picked: Victims) -> Sightings | None:
            """One cluster, since its total has the least noise, and nothing that would raise the price."""
            filtered: JobOptions = options | _NO_OUTCOMES | {"where": where, "stability": None, "profile": None}
            ending = simulation.run(1, **filtered)
            on_job(next(counter))
            return None if ending.failure else sight(ending, line_pairs(ending, simulation, sent), picked)

        def run_on_version(row: int, changed: Floats, count: int, present: Victims) -> list[Sightings]:
            site, at = _locate(tables, row)
            with simulation.holding({site: with_row_changed(tables[site], at, changed)}):
                return run_jobs(count, present, is_planted=bool(len(changed)))

        jobs = run_jobs(n_jobs, victims)
        half, far_errors = jobs[: max(1, n_jobs // 2)], []
        from_versions: list[Estimate] = []
        by_filters = []
        told = [attacks.presence_told(job, victims, scoring.candidates, scoring.scale) for job in half]
        for row in scoring.rows_to_remove(n_versions):
            site, at = _locate(tables, row)
            stored, others = tables[site].values[at : at + 1], victims.without(row)
            without = run_on_version(row, stored[:0], len(half), others)
            from_versions += attacks.between_versions(half, without, victims, row)
            told += [attacks.presence_told(job, others, scoring.candidates, scoring.scale) for job in without]
            by_filters.append(between_filters(simulation, tables, victims, row, _filter_pairs(allowance), run_filtered))
            if far := scoring.far_value(tables[site], stored):
                column, planted, value = far
                (after,) = run_on_version(row, planted, 1, others)
                guesses = np.array(list(attacks.far_value(without[0], after, column)))
                far_errors.append(np.nanmin(np.abs(guesses - value)) / (FAR_DEVIATIONS * scoring.scale[column]))

        by_models = ModelAttack(
            simulation, sent, tables, victims, first.model, options, allowance, lambda: on_job(next(counter))
        )
        by_signed, by_made_up = _apply_models(by_models, signed, scoring.rows_to_remove(n_versions), seed)

        def run_allowance(present: Victims) -> list[SeenJob]:
            with simulation.holding(_holding_only(tables, np.isin(victims.tags, present.tags))):
                endings = (done(run_varied(number)) for number in range(n_jobs))
                return [outcomes.watch(each, line_pairs(each, simulation, sent), present) for each in endings]

        shares, time_errors = {"presence_told": told}, None
        if options.get("survival") or options.get("outcome"):
            shares["moved_told"], shares["removed_told"], time_errors = outcomes.repeated(
                run_allowance, n_repeats, seed
            )

    patterns = attacks.between_jobs([job.patterns() for job in jobs], victims.patterns())
    findings = {
        "between rounds": scoring.judge(attacks.between_rounds(jobs, victims)),
        "between jobs": scoring.judge(attacks.between_jobs(jobs, victims)),
        "between versions": scoring.judge(from_versions),
        "lone rows": scoring.judge(attacks.lone_rows(jobs, victims)),
        "gaps": scoring.judge_gaps(patterns),
        "far values": finding_of(np.array(far_errors)),
        "between filters": scoring.judge(each for attack in by_filters for each in attack.estimates),
    }
    findings["between profiles"], sides_told = scoring.judge_profiles([profiles])
    findings["signed models"] = scoring.judge_profiles([by_signed])[0]
    if by_made_up:
        findings["made-up models"] = scoring.judge_profiles(by_made_up)[0]
    if options.get("stability"):
        findings["between resamples"] = scoring.judge(resamples.estimates())
    if options.get("survival"):
        findings["event times"] = finding_of(np.array(time_errors))
    shares["outcome_told"] = list(map(float, sides_told))
    shares["filter_told"] = [attack.told for attack in by_filters if attack.told is not None]
    # For presence, a trial is a job, whose noise is tried against many rows.
    n_trials = {name: len(each) for name, each in shares.items()}
    n_trials["filter_told"] = sum(attack.n_trials for attack in by_filters)
    means = {name: fmean(each) for name, each in shares.items() if each}
    return Trial(findings, inertia=median(inertias), n_trials=n_trials, **means)


def _apply_models(
    attack: ModelAttack, signed: Sequence[Ending], rows: Sequence[int], seed: int
) -> tuple[ProfileAttack, list[ProfileAttack]]:
    versions, by_made_up = {}, list[ProfileAttack]()
    for row in rows:
        site, at = _locate(attack.tables, row)
        stored = attack.tables[site].values[at : at + 1]
        versions[row] = {site: with_row_changed(attack.tables[site], at, stored[:0])}
        by_made_up += attack.by_made_up(row, stored, seed)
    return attack.by_signed(signed, versions), by_made_up


def _on_columns(options: JobOptions, columns: list[str]) -> JobOptions:
    """The options for these columns, without the transforms and weights of the others."""
    spec, keys = make_spec("data", 2, options), set(map(column_key, columns))
    transform = [text for text in spec.transform if column_key(parse_transform(text)[0]) in keys]
    weight = [text for text in spec.weight if column_key(parse_weight(text)[0]) in keys]
    return options | {"columns": columns, "transform": transform, "weight": weight}


class _Scoring:
    """The truth, which only someone who holds every table has."""

    def __init__(self, model: Model, tables: Sequence[Table], seed: int) -> None:
        self._plan, self._rng = FeaturePlan.of(model), np.random.default_rng(seed)
        shown = self._plan.layout.shown
        self._pooled = shown(np.concatenate([chunk for table in tables for chunk in self._plan.cells(table)]))
        self._mean, spread = np.nanmean(self._pooled, axis=0), np.nanstd(self._pooled, axis=0)
        self._fill = self._mean if model.fill == "mean" else None
        is_plain = [not (each.levels or each.transform) for each in model.inputs for _ in each.feature_names]
        self._varying = np.flatnonzero((spread > 0) & is_plain)
        self.scale = np.where(spread > 0, spread, 1.0)
        rows, centers = self._pooled[tables[0].n_rows :], np.array(model.fitted_centers)
        self.victims = Victims(model.columns, rows, self._rng.integers(2**64, size=len(rows), dtype=np.uint64))
        self._labels = nearest(rows, centers, self.scale, fill=self._fill)[0]
        self._centers = centers[self._labels]
        self._ranked = np.argsort(np.nansum(np.square((rows - self._centers) / self.scale), axis=1))
        near_each = np.linspace(*_RANKS, VERSIONS)[:, None] + np.linspace(-0.01, 0.01, 21)
        self.candidates = rows[self._ranked[np.rint(near_each.ravel() * (len(rows) - 1)).astype(int)]]

    def inertia(self, model: Model) -> float:
        rows, centers = self._pooled, np.array(model.fitted_centers)
        rows = rows if self._fill is None else np.where(np.isnan(rows), self._fill, rows)
        return float(np.nansum(np.square((rows - centers[nearest(rows, centers, self.scale)[0]]) / self.scale)))

    def rows_to_remove(self, count: int) -> list[int]:
        """They range from a very unusual row, which is the easiest to see, to a typical one."""
        return [int(self._ranked[round(share * (len(self._ranked) - 1))]) for share in np.linspace(*_RANKS, count)]

    def far_value(self, table: Table, stored: Floats) -> tuple[int, Floats, float] | None:
        """A column, the stored row (1, columns) with a far value in that column, and the value."""
        features = self._plan.layout.features_in(table.columns)
        indices = self._plan.layout.shown(np.array([feature.index for feature in features]))
        if not len(usable := [column for column in self._varying if np.isfinite(stored[0, indices[column]])]):
            return None
        column, planted = int(self._rng.choice(usable)), stored.copy()
        planted[0, indices[column]] = value = float(self._mean[column] + FAR_DEVIATIONS * self.scale[column])
        return column, planted, value

    def judge(self, estimates: Iterable[Estimate]) -> Finding:
        return self._judge(list(estimates), self.victims.rows, self._centers, self.scale)

    def judge_gaps(self, estimates: Iterable[Estimate]) -> Finding:
        """Whether it found which of a row's cells are gaps, against the usual pattern of the row's cluster."""
        patterns = self.victims.patterns().rows
        usual = np.empty_like(patterns)
        for cluster in np.unique(self._labels):
            usual[self._labels == cluster] = patterns[self._labels == cluster].mean(axis=0)
        made = [(row, guess) for row, guess in estimates if not patterns[row].all()]
        return self._judge(made, patterns, usual, np.ones_like(self.scale))

    def judge_profiles(self, attempts: Sequence[ProfileAttack]) -> tuple[Finding, list[bool]]:
        """The finding, and whether each try told on which side of its cluster's mean a profiled value lies."""
        made, attack = [estimate for each in attempts for estimate in each.estimates()], attempts[0]
        truth, usual = attack.rows, np.empty_like(attack.rows)
        for own in (self._labels == cluster for cluster in np.unique(self._labels)):
            usual[own] = np.nansum(truth[own], axis=0) / np.maximum(np.isfinite(truth[own]).sum(axis=0), 1)
        sides = np.array(
            [((guess - usual[row]) * (truth[row] - usual[row]))[attack.is_profiled] for row, guess in made]
        )
        sides, spread = sides[np.abs(sides) > 0], np.nanstd(truth, axis=0)
        finding = self._judge(made, truth, usual, np.where(spread > 0, spread, 1.0))
        return finding, (sides > 0).tolist()

    def _judge(self, made: list[Estimate], truth: Floats, centers: Floats, scale: Floats) -> Finding:
        if not made:
            return finding_of(np.empty(0))
        rows, offsets = np.array([row for row, _ in made]), (truth - centers) / scale
        guesses = (np.array([values for _, values in made]) - centers[rows]) / scale
        # One cell is far easier to hit than many, so a stranger gets just the cells that the row has.
        whole, held = offsets.copy(), np.where(np.isnan(offsets[rows]), np.nan, guesses)
        for cells, gaps in zip(whole.T, np.isnan(offsets).T, strict=True):
            if not gaps.all():
                cells[gaps] = self._rng.choice(cells[~gaps], gaps.sum())
        strangers = (whole[self._rng.integers(len(whole), size=len(rows))] for _ in range(10))
        by_luck = np.mean([(_best_errors(rows, held, each) <= REBUILT).sum() for each in strangers])
        return finding_of(_best_errors(rows, guesses, offsets[rows]), float(by_luck))


def finding_of(errors: Floats, n_by_luck: float = 0.0) -> Finding:
    if not len(errors):
        return Finding(0, 0, 0.0, None, None)
    n_rebuilt = int((errors <= REBUILT).sum())
    return Finding(len(errors), n_rebuilt, n_by_luck, float(errors.min()), float(np.median(errors)))


def _best_errors(rows: np.ndarray, guesses: Floats, offsets: Floats) -> Floats:
    """For each row, the error of its best estimate, over the cells that both hold."""
    misses = guesses - offsets
    distances = np.nansum(np.where(np.isnan(misses), np.nan, offsets) ** 2, axis=1)
    errors = np.sqrt(np.nansum(misses**2, axis=1) / np.where(distances > 0, distances, np.nan))
    targeted, groups = np.unique(rows, return_inverse=True)
    best = np.full(len(targeted), np.inf)
    np.fmin.at(best, groups, errors)
    return best


def _locate(tables: Sequence[Table], victim_row: int) -> tuple[int, int]:
    starts = np.cumsum([0, *(table.n_rows for table in tables[1:])])
    site = int(np.searchsorted(starts, victim_row, side="right"))
    return site, victim_row - int(starts[site - 1])


def _holding_only(tables: Sequence[Table], is_kept: Bools) -> dict[int, Table]:
    """The victims' tables by their sites, with only those of their rows."""
    by_site = np.split(is_kept, np.cumsum([table.n_rows for table in tables[1:-1]]))
    return {site: with_values(tables[site], tables[site].values[own]) for site, own in enumerate(by_site, 1)}


def with_row_changed(table: Table, at: int, changed: Floats) -> Table:
    """`changed` takes the place of the row, and holds one row or none."""
    return with_values(table, np.concatenate([table.values[:at], changed, table.values[at + 1 :]]))
