"""Attacks on the outcomes: whether one row had the event, and when.

The curious site is told which rows are in each total, and knows the recipe of the noise. It is told no outcome, time
or covariate. A model's scores carry the draws of its counts and more, so it reads only the counts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from skmeans_node.analyses.outcomes.curves import AT_EACH_TIME, WANDERING
from skmeans_node.analyses.outcomes.design import CodedColumn, Design
from skmeans_node.analyses.outcomes.queries import OutcomeCounts
from skmeans_node.arrays import Bools, Floats
from skmeans_node.features.agreement import input_of
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import features_of
from skmeans_node.lab.leaktest.sightings import Line, Victims
from skmeans_node.lab.simulator.simulation import Ending
from skmeans_node.report.transcript import stored_queries
from skmeans_node.stats.row_sets import by_cluster
from skmeans_node.tables.names import column_key
from skmeans_node.tables.table import Table

_SURE = 0.9  # the chance that its range of times holds the true one
_RIDGE = 1e-4  # totals with the same draws would make the covariance singular


@dataclass(frozen=True)
class _SeenModel:
    """One model's counts in one job, less the curious site's part. Shapes: k clusters, n victims, j times."""

    design: Design
    members: Bools  # (k, n)
    surplus: Floats  # (k,): the events less half the rows, which takes off the noise of the rows
    times: Floats  # (j,), or empty
    events_so_far: Floats  # (k, j)


SeenJob = list[_SeenModel]


class OutcomeAttack:
    def __init__(self, tables: Sequence[Table], victims: Victims) -> None:
        """`tables` are the victims'."""
        self._tables, self._victims = tables, victims
        self._read: dict[str, Floats] = {}

    def _cells(self, coded: CodedColumn) -> Floats:
        if coded.name not in self._read:
            self._read[coded.name] = self._read_cells(coded)
        return self._read[coded.name]

    def _read_cells(self, coded: CodedColumn) -> Floats:
        """A column's numbers, or 1 for its last level and 0 for any other. A gap is NaN."""
        column = next(each for each in self._tables[0].columns if column_key(each.name) == column_key(coded.name))
        layout = Layout([input_of(column)])
        cells = layout.shown(
            np.concatenate([features_of(each.values, layout.features_in(each.columns)) for each in self._tables])
        )
        if column.levels:
            return cells[:, column.levels.index(coded.levels[-1])]
        return np.where(np.isnan(cells), np.nan, cells == coded.codes[-1])[:, 0] if coded.levels else cells[:, 0]

    def _events(self, design: Design) -> Bools:
        return np.asarray(self._cells(design.outcome) == 1)

    def watch(self, ending: Ending, pairs: Sequence[tuple[Line, Line]], present: Victims) -> SeenJob:
        """The models of two-valued outcomes, in a job that ran on the `present` rows."""
        labels = self._victims.labels_by(ending.model, present)
        at, query = next(
            (at, query)
            for at, (query, _) in enumerate(stored_queries(ending.rounds))
            if isinstance(query, OutcomeCounts)
        )
        curves = next((pair for pair in pairs[at:] if "censored" in pair[0]), None)
        seen = []
        for design, line, own in zip(query.designs, *(each["regressions"] for each in pairs[at]), strict=True):
            if not design.outcome.levels:
                continue
            is_complete = np.isfinite(list(map(self._cells, design.columns))).all(axis=0)
            rows, events = (np.subtract(line[name], own[name])[: design.n_groups] for name in ("rows", "events"))
            times, so_far = np.empty(0), np.empty((design.k, 0))
            if curves and design is query.designs[0]:
                times, so_far = curves[0]["times"], (curves[0]["events"] - curves[1]["events"]).cumsum(axis=1)[:, :-1]
            members = (labels == np.arange(design.k)[:, None]) & is_complete
            seen.append(
                _SeenModel(design, members, (events - rows / 2).reshape(design.k, -1).sum(axis=1), times, so_far)
            )
        return seen

    def repeated(
        self, run_allowance: Callable[[Victims], list[SeenJob]], n_repeats: int, seed: int
    ) -> tuple[list[float], list[float], list[float]]:
        """The guesses about rows that changed cluster and about rows that left, and the errors in the latter's times.

        One allowance gives few trials. So a row with an event leaves, again and again, and each version of the table
        gets a whole allowance. Two versions are compared by half of each one's jobs.
        """
        present, rng = self._victims, np.random.default_rng(seed)
        moved, removed, time_errors = list[float](), list[float](), []
        jobs = run_allowance(present)
        if not jobs[0]:
            return [], [], []
        with_event = np.flatnonzero(jobs[0][0].members.any(axis=0) & self._events(jobs[0][0].design))
        for row in rng.permutation(with_event)[: min(n_repeats, len(with_event) // 3)].tolist():
            present = present.without(int(np.argmax(present.tags == self._victims.tags[row])))
            with_row, jobs = jobs[: len(jobs) // 2], run_allowance(present)
            moved += self._events_told(jobs)
            removed += self._events_told(with_row + jobs[: len(with_row)], row)
            time_errors += [self._time_error(with_row, jobs[: len(with_row)], row)]
        return moved, removed, [error for error in time_errors if error is not None]

    def _events_told(self, jobs: Sequence[SeenJob], only_row: int | None = None) -> Iterator[float]:
        """For each outcome and each row that these totals single out, how often its best linear estimate is right.

        Only the noise can mislead it. So the same noise is tried once with the event and once without, and a coin
        gets half however rare the event is.
        """
        by_outcome = defaultdict(list)
        for model in (model for job in jobs for model in job):
            by_outcome[model.design.outcome.name].append(model)
        for models in by_outcome.values():
            members = np.concatenate([model.members for model in models])
            noise = np.concatenate([model.surplus for model in models]) - members @ (
                self._events(models[0].design) - 0.5
            )
            # Rows that are in the very same totals cannot be told apart, so each such group is one unknown.
            groups, firsts, sizes = np.unique(members * 1.0, axis=1, return_index=True, return_counts=True)
            weighted = np.linalg.solve(_covariance(models) + _RIDGE * np.eye(len(noise)), groups)
            weights = np.linalg.pinv(groups.T @ weighted, rcond=1e-11, hermitian=True) @ weighted.T
            is_target = (sizes == 1) & np.isclose(np.diag(weights @ groups), 1, atol=1e-4)
            # A row that only a gap singles out has not moved.
            clusters = np.concatenate([model.members[:, firsts] for model in models if model.design.model == "base"])
            is_target &= firsts == only_row if only_row is not None else _is_unique(clusters)
            yield from (1.0 if abs(error) < 0.5 else 0.5 for error in weights[is_target] @ noise)

    def _time_error(self, with_row: Sequence[SeenJob], without: Sequence[SeenJob], row: int) -> float | None:
        """How far from the row's time reaches the range of which it is sure, in that time's distance from the mean."""
        if not (with_row[0] and (time := with_row[0][0].design.time)):
            return None
        design, times = with_row[0][0].design, self._cells(time)
        ends = np.unique(np.concatenate([[0, np.nanmax(times)], *(job[0].times for job in with_row)]))
        likelihoods, n_looks = np.zeros(len(ends) - 1), 0
        for common, gain in self._gains(with_row, without, row):
            steps = np.arange(1, len(common) + 1)
            covariance = WANDERING**2 * np.minimum.outer(steps, steps) + AT_EACH_TIME**2 * np.eye(len(steps))
            misses = gain[:, None] - (ends[1:] <= common[:, None])
            squares = (misses * np.linalg.solve(covariance, misses)).sum(axis=0)
            likelihoods -= len(common) / 2 * np.log(squares + _RIDGE**2)
            n_looks += 1
        if not n_looks:
            return None
        chances = np.exp(likelihoods - likelihoods.max()) * np.diff(ends)
        first, last = np.searchsorted(np.cumsum(chances) / chances.sum(), [(1 - _SURE) / 2, (1 + _SURE) / 2])
        distance = abs(times[row] - np.nanmean(times[self._events(design)]))
        return float(np.abs(ends[[first, last + 1]] - times[row]).max() / distance) if distance else None

    def _gains(
        self, with_row: Sequence[SeenJob], without: Sequence[SeenJob], row: int
    ) -> Iterator[tuple[Floats, Floats]]:
        """The times, and the row's running count at them, from each pair of curves that differ by it alone."""
        tags = self._victims.tags

        def curves(jobs: Sequence[SeenJob]) -> dict[int, list[tuple[Floats, Floats]]]:
            found = defaultdict(list)
            for model in (job[0] for job in jobs):
                members = [*model.members, model.members.any(axis=0)]
                for own, counts in zip(members, [*model.events_so_far, model.events_so_far.sum(axis=0)], strict=True):
                    found[int(tags[own].sum())].append((model.times, counts))
            return found

        for (larger, ones), (smaller, others) in product(curves(with_row).items(), curves(without).items()):
            if (larger - smaller) % 2**64 == int(tags[row]):
                common = np.array(sorted(set.intersection(*(set(times) for times, _ in ones + others))))
                one, other = (
                    np.mean([counts[np.isin(times, common)] for times, counts in each], axis=0)
                    for each in (ones, others)
                )
                if len(common):
                    yield common, one - other


def _is_unique(columns: Bools) -> Bools:
    _, inverse, counts = np.unique(columns, axis=1, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse] == 1)


def _covariance(models: Sequence[_SeenModel]) -> Floats:
    """Of the noise in all their clusters' counts. The product's own recipe gives it, from a unit for each draw."""
    places: dict[bytes, int] = {}
    n_draws = sum(2 * (model.design.k + 1) for model in models)

    def unit(label: bytes, count: int) -> Floats:
        return np.eye(1, n_draws, places.setdefault(label, len(places)))

    loads = np.concatenate([by_cluster(model.design.rows.sum_draws(unit, "events")) for model in models])
    return loads @ loads.T
