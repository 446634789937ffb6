"""The whole leak test at one privacy level: a dataset's allowance of jobs, and every attack on them."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.compute.predictor import Predictor
from skmeans_node.compute.reference import nearest
from skmeans_node.lab.leaktest import attacks
from skmeans_node.lab.leaktest.attacks import Estimate
from skmeans_node.lab.leaktest.sightings import Sightings, Victims, sight
from skmeans_node.lab.simulator.simulation import Ending, Simulation
from skmeans_node.service.launch.loopback import EVERY_CONSENT
from skmeans_node.service.launch.options import JobOptions
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.model import Model
from skmeans_node.tables.names import column_key
from skmeans_node.tables.table import Table, digest_of

REBUILT = 0.25  # of a row's distance from its centre
VERSIONS = 3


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
    presence_told: float  # the share of right answers; a coin gets half
    inertia: float  # the median over the jobs that differ only in their seed, measured on the pooled rows


def as_sites(tables: Sequence[Table]) -> Sequence[Table]:
    """A single table is cut into three."""
    return tables if len(tables) > 1 else [_holding(tables[0], part) for part in np.array_split(tables[0].values, 3)]


def own_ranges(tables: Sequence[Table]) -> dict[str, list[float]]:
    """Stand-ins for declared bounds. Only a test may take them from the rows."""
    found: dict[str, list[float]] = {}
    for table in tables:
        for column in table.columns:
            if not (column.is_text or column.levels or column.is_row_number) and column.n_missing < table.n_rows:
                values = table.values[:, column.index]
                found.setdefault(column_key(column.name), []).extend([np.nanmin(values), np.nanmax(values)])
    return {name: [min(ends), max(ends) if max(ends) > min(ends) else min(ends) + 1] for name, ends in found.items()}


def count_jobs(n_jobs: int) -> int:
    return n_jobs + VERSIONS * (n_jobs // 2)


def run_trial(
    tables: Sequence[Table],
    k: int,
    options: JobOptions,
    *,
    n_jobs: int,
    n_versions: int = VERSIONS,
    seed: int = 0,
    bounds: Mapping[str, Sequence[float]] | None = None,
    on_job: Callable[[int], None] = lambda n_done: None,
) -> Trial:
    """Each changed version lacks one row, and shares the allowance with the original: half the jobs each."""
    with Simulation(tables, noise_seed=seed, settings=EVERY_CONSENT | {"bounds": bounds or {}}) as simulation:
        first = _done(simulation.run(k, **options))
        scoring = _Scoring(first.model, tables, seed)
        victims, names = scoring.victims, [column.name for column in first.model.inputs]
        inertias, counter = [], itertools.count(1)

        def run_jobs(count: int, present: Victims) -> list[Sightings]:
            seen: list[Sightings] = []
            for number in range(count):
                # Half the jobs change only the seed; the others also change k, or leave a column out.
                turn, columns = number % 4, list(names)
                if turn == 3 and len(columns) > 1:
                    del columns[number // 4 % len(columns)]
                own_k = max(1, k - 1 - number // 4 % 3) if turn == 2 else k
                ending = simulation.run(own_k, **options | {"seed": number, "columns": columns})
                on_job(next(counter))
                if ending.failure is not None and options.get("privacy") == "dp" and seen:
                    continue  # its fresh noise stopped it before it asked about any cluster
                _done(ending)
                if turn < 2 and present is victims:
                    inertias.append(scoring.inertia(ending.model))
                seen.append(sight(ending, simulation, present))
            return seen

        jobs = run_jobs(n_jobs, victims)
        half, told = jobs[: max(1, n_jobs // 2)], []
        from_versions: list[Estimate] = []
        for row in scoring.rows_to_remove(n_versions):
            site, at = _locate(tables, row)
            machine = simulation.machines[simulation.names[site]]
            machine.table = _holding(tables[site], np.delete(tables[site].values, at, axis=0))
            without = run_jobs(len(half), victims.without(row))
            machine.table = tables[site]
            from_versions += attacks.between_versions(half, without, victims, row)
            told += [attacks.seems_present(job, victims, row, scoring.scale) for job in half]
            told += [not attacks.seems_present(job, victims, row, scoring.scale) for job in without]

    findings = {
        "between rounds": scoring.judge(attacks.between_rounds(jobs, victims)),
        "between jobs": scoring.judge(attacks.between_jobs(jobs, victims)),
        "between versions": scoring.judge(from_versions),
        "lone rows": scoring.judge(attacks.lone_rows(jobs, victims)),
    }
    return Trial(findings, float(np.mean(told)), median(inertias))


class _Scoring:
    """The truth, which only someone who holds every table has."""

    def __init__(self, model: Model, tables: Sequence[Table], seed: int) -> None:
        predictor, self._rng = Predictor(model), np.random.default_rng(seed)
        self._pooled = np.concatenate([chunk for table in tables for chunk in predictor.cells(table)])
        self._pooled = self._pooled[:, predictor.shown_order]
        self._mean, spread = np.nanmean(self._pooled, axis=0), np.nanstd(self._pooled, axis=0)
        self.scale = np.where(spread > 0, spread, 1.0)
        rows, centers = self._pooled[tables[0].n_rows :], np.array(model.centers)
        self.victims = Victims(model.columns, rows, self._rng.integers(2**64, size=len(rows), dtype=np.uint64))
        self._centers = centers[nearest(np.where(np.isnan(rows), self._mean, rows), centers, self.scale)[0]]
        self._offsets = (rows - self._centers) / self.scale

    def inertia(self, model: Model) -> float:
        rows = np.where(np.isnan(self._pooled), self._mean, self._pooled)
        return float(np.square(nearest(rows, np.array(model.centers), self.scale)[1]).sum())

    def rows_to_remove(self, count: int) -> list[int]:
        """From a typical row to a very unusual one, which is the easiest to see."""
        ranked = np.argsort(np.nansum(self._offsets**2, axis=1))
        return [int(ranked[round(share * (len(ranked) - 1))]) for share in np.linspace(0.99, 0.5, count)]

    def judge(self, estimates: Iterable[Estimate]) -> Finding:
        if not (made := list(estimates)):
            return Finding(0, 0, 0.0, None, None)
        rows = np.array([row for row, _ in made])
        guesses = (np.array([values for _, values in made]) - self._centers[rows]) / self.scale
        best = _best_errors(rows, guesses, self._offsets[rows])
        strangers = (self._offsets[self._rng.integers(len(self._offsets), size=len(rows))] for _ in range(10))
        by_luck = np.mean([(_best_errors(rows, guesses, offsets) <= REBUILT).sum() for offsets in strangers])
        return Finding(
            len(best), int((best <= REBUILT).sum()), float(by_luck), float(best.min()), float(np.median(best))
        )


def _best_errors(rows: np.ndarray, guesses: Floats, offsets: Floats) -> Floats:
    """For each row, the error of its best estimate, over the cells that both hold."""
    misses = guesses - offsets
    distances = np.nansum(np.where(np.isnan(misses), np.nan, offsets) ** 2, axis=1)
    errors = np.sqrt(np.nansum(misses**2, axis=1) / np.where(distances > 0, distances, np.nan))
    targeted, groups = np.unique(rows, return_inverse=True)
    best = np.full(len(targeted), np.inf)
    np.fmin.at(best, groups, errors)
    return best


def _done(ending: Ending) -> Ending:
    if ending.failure is not None:
        raise SkmeansError(
            "\n".join(filter(None, (ending.failure.message, ending.records[ending.failure.site].detail)))
        )
    return ending


def _locate(tables: Sequence[Table], victim_row: int) -> tuple[int, int]:
    starts = np.cumsum([0, *(table.n_rows for table in tables[1:])])
    site = int(np.searchsorted(starts, victim_row, side="right"))
    return site, victim_row - int(starts[site - 1])


def _holding(table: Table, values: Floats) -> Table:
    return replace(table, values=values, digest=digest_of(values, None), id_name=None, read_ids=None)
