"""The leak test of sealed mode, where a curious site sees nothing but each job's model, with its profile.

It may choose the starting centres, and is told what a real site would have to guess: each cluster's true size, and
where a further centre takes exactly one row out of its cluster. It spends a whole allowance on each row.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.compute.reference import nearest
from skmeans_node.features.plan import FeaturePlan
from skmeans_node.lab.leaktest.sightings import done
from skmeans_node.lab.leaktest.trial import (
    FAR_DEVIATIONS,
    Trial,
    finding_of,
    on_default_columns,
    with_row_changed,
)
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.service.options import JobOptions
from skmeans_node.spec.model import Model
from skmeans_node.spec.policy import Policy
from skmeans_node.tables.table import Table

TARGETS = 3
_SOUGHT_PER_TARGET = 10  # rows whose presence it tries to tell, from one job each
_JUST = 1e-3  # how far the further centre's boundary lies from the row, as a share of its distance


def count_sealed_jobs(n_jobs: int) -> int:
    return 2 + TARGETS * (3 * (n_jobs // 2) + 1 + _SOUGHT_PER_TARGET) + min(n_jobs, _SOUGHT_PER_TARGET)


def run_sealed_trial(
    tables: Sequence[Table],
    k: int,
    options: JobOptions,
    *,
    n_jobs: int,
    n_targets: int = TARGETS,
    seed: int = 0,
    on_job: Callable[[int], None] = lambda n_done: None,
) -> Trial:
    """Gaps are filled, so that a centre times its cluster's size is a sum of rows."""
    settings = EVERY_CONSENT | {"min_sites": min(len(tables), Policy().min_sites)}
    options, counter = options | {"mode": "sealed", "fill": "mean"}, itertools.count(1)
    errors: dict[str, list[float]] = {"between jobs": [], "between versions": [], "lone rows": [], "far values": []}
    told: list[bool] = []
    sites = [*tables, None] if len(tables) == 2 else tables  # None is a dealer with no data
    with Simulation(sites, noise_seed=seed, settings=settings) as simulation:

        def run(k: int | None = None, **asked: Any) -> Model:
            ending = simulation.run(k, **asked)
            on_job(next(counter))
            return done(ending).model

        inputs = on_default_columns(simulation, options)["columns"]
        on_job(next(counter))
        first = run(k, **options | {"columns": inputs})
        truth = _Truth(first, tables)

        def run_jobs(centers: Floats, count: int) -> list[Model]:
            """Another seed makes another question, which gets noise of its own."""
            asked: JobOptions = options | {
                "init": dict(zip(first.columns, centers.T, strict=True)),
                "max_iter": 1,
                "columns": inputs,
                "profile": inputs,
            }
            return [run(**asked, seed=at) for at in range(count)]

        def on_version(row: int, changed: Floats, centers: Floats, count: int) -> list[Model]:
            site, at = truth.places[row]
            with simulation.holding({site: with_row_changed(tables[site], at, changed)}):
                return run_jobs(centers, count)

        for row in truth.targets(n_targets):
            cluster, (site, at) = int(truth.labels[row]), truth.places[row]
            size, stored, half = int((truth.labels == cluster).sum()), tables[site].values[at : at + 1], n_jobs // 2
            inside, outside = (run_jobs(truth.with_centre_beyond(row, by), half) for by in (_JUST, -_JUST))
            removed = on_version(row, stored[:0], truth.with_centre_beyond(row, _JUST), half)
            with_row, without_row, without_version = (_centers_of(each, cluster) for each in (inside, outside, removed))
            for attack, without in (("between jobs", without_row), ("between versions", without_version)):
                if len(with_row) and len(without):
                    centers, profiled = size * with_row.mean(0) - (size - 1) * without.mean(0)
                    guesses = centers, profiled, (centers + profiled) / 2
                    errors[attack].append(min(truth.error(row, guess) for guess in guesses))
            if len(lone := _centers_of(outside, len(truth.centers))):
                errors["lone rows"].append(truth.error(row, lone[:, 0].mean(axis=0)))
            if (column := truth.numeric_column(row)) is not None:
                planted, far = stored.copy(), first.mean[column] + FAR_DEVIATIONS * first.std[column]
                planted[0, truth.stored_index(tables[site], column)] = far
                (after,) = on_version(row, planted, truth.centers, 1)
                misses = np.abs(np.array(list(_far_guesses(removed[0], after, column))) - far)
                errors["far values"].append(float(misses.min()) / (FAR_DEVIATIONS * first.std[column]))

        present = run_jobs(truth.centers, min(n_jobs, _SOUGHT_PER_TARGET))
        for turn, row in enumerate(truth.evenly_ranked(_SOUGHT_PER_TARGET * n_targets)):
            absent = on_version(row, np.empty((0, tables[truth.places[row][0]].values.shape[1])), truth.centers, 1)
            for is_present, models in ((True, [present[turn % len(present)]]), (False, absent)):
                seen = _centers_of(models, int(truth.labels[row]))
                told += [truth.seems_present(row, both.mean(axis=0)) == is_present for both in seen]

    findings = {attack: finding_of(np.array(found)) for attack, found in errors.items()}
    return Trial(findings, float(np.mean(told)) if told else None, truth.inertia, n_trials={"presence_told": len(told)})


def _centers_of(models: Sequence[Model], start: int) -> Floats:
    """(jobs, 2, d): where that starting centre ended, and its cluster's means in the profile, if it was published."""
    withheld = [model.withheld_starts or [] for model in models]
    pairs = ((model, gone) for model, gone in zip(models, withheld, strict=True) if start not in gone)
    return np.array([_both_answers(model, start - sum(at < start for at in gone)) for model, gone in pairs])


def _both_answers(model: Model, cluster: int) -> list[list[float]]:
    """A profile leaves gaps out where the centre fills them. There, and where it withholds, the centre stands in."""
    assert model.profile is not None
    center = model.centers[cluster]
    gapped = {each.name for each, n in zip(model.inputs, model.imputed, strict=True) if n}
    means = [None if each.column in gapped else each.mean[cluster] for each in model.profile.figures]
    return [center, [own if mean is None else mean for own, mean in zip(center, means, strict=True)]]


def _far_guesses(before: Model, after: Model, column: int) -> Iterator[float]:
    """Guess from the mean, from the spread, from the fence, and from a centre that the value has to itself."""
    n, mean = after.n_rows - after.imputed[_input_of(after, column)], before.mean[column]
    yield n * after.mean[column] - (n - 1) * mean
    yield mean + math.sqrt(max(0.0, n * after.std[column] ** 2 - (n - 1) * before.std[column] ** 2))
    yield from (after.fences or {}).get(after.columns[column], ())
    yield from (center[column] for center in after.centers)


def _input_of(model: Model, column: int) -> int:
    return next(at for at, each in enumerate(model.inputs) if model.columns[column] in each.feature_names)


def _evenly(rows: list[int], count: int) -> list[int]:
    return [rows[at] for at in sorted({round(at) for at in np.linspace(0, len(rows) - 1, count)})] if rows else []


class _Truth:
    """What only someone who holds every table has. Rows are as the job counts them, in the model's order of columns."""

    def __init__(self, model: Model, tables: Sequence[Table]) -> None:
        self._plan = plan = FeaturePlan.of(model)
        true = np.concatenate([chunk for table in tables for chunk in plan.cells(table)])
        true, cells = plan.layout.shown(true), plan.layout.shown(plan.fences.clip(true))
        places = [(site, at) for site, table in enumerate(tables) for at in range(table.n_rows)]
        takes_part = np.flatnonzero(~np.isnan(cells).all(axis=1))
        self.places, self._cells = [places[at] for at in takes_part], cells[takes_part]
        self._rows, self._scale = np.where(np.isnan(self._cells), model.mean, self._cells), np.array(model.scale)
        self._spread = np.where(np.array(model.std) > 0, model.std, 1.0)
        self._is_numeric = ~plan.layout.shown(plan.layout.is_one_hot) & (np.array(model.std) > 0)
        self.centers = np.array(model.centers)
        self.labels = nearest(self._rows, self.centers, self._scale)[0]
        # Beyond the reach of the fences and the noise, so that privacy levels can be compared.
        mean, spread = np.nanmean(true, axis=0), np.nanstd(true, axis=0)
        filled = np.where(np.isnan(true), mean, true)[takes_part]
        self.inertia = float(np.square(nearest(filled, self.centers, np.where(spread > 0, spread, 1.0))[1]).sum())
        self._offsets = (self._rows - self.centers[self.labels]) / self._spread

    def _ranked(self) -> list[int]:
        """Other sites' rows, from the most unusual to the most typical."""
        ranked = np.argsort(-np.square(self._offsets).sum(axis=1)).tolist()
        return [row for row in ranked if self.places[row][0] > 0 and self._offsets[row].any()]

    def evenly_ranked(self, count: int) -> list[int]:
        return _evenly(self._ranked(), count)

    def targets(self, count: int) -> list[int]:
        """Rows that a further centre can take alone."""
        return _evenly([row for row in self._ranked()[:500] if self._is_taken_alone(row)], count)

    def _is_taken_alone(self, row: int) -> bool:
        labels = nearest(self._rows, self.with_centre_beyond(row, -_JUST), self._scale)[0]
        return bool(np.flatnonzero(labels != self.labels).tolist() == [row])

    def with_centre_beyond(self, row: int, by: float) -> Floats:
        """The further centre mirrors the row's own, so their boundary passes the row at `by`."""
        center = self.centers[self.labels[row]]
        return np.vstack([self.centers, center + 2 * (1 + by) * (self._rows[row] - center)])

    def error(self, row: int, guess: Floats) -> float:
        """It is given as a share of the row's distance from its centre."""
        return float(np.linalg.norm((guess - self._rows[row]) / self._spread) / np.linalg.norm(self._offsets[row]))

    def seems_present(self, row: int, center: Floats) -> bool:
        """The judge is someone who knows every other row."""
        members = self._rows[self.labels == self.labels[row]]
        means = np.stack([(members.sum(axis=0) - self._rows[row]) / max(1, len(members) - 1), members.mean(axis=0)])
        return bool(nearest(center[None], means, self._spread)[0][0])

    def numeric_column(self, row: int) -> int | None:
        return next(iter(np.flatnonzero(self._is_numeric & ~np.isnan(self._cells[row])).tolist()), None)

    def stored_index(self, table: Table, column: int) -> int:
        layout = self._plan.layout
        return layout.features_in(table.columns)[layout.shown_order[column]].index
