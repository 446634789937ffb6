"""Estimates of single rows from sums over sets of rows.

The curious site is given more than a real one has: it is told which sums cover the same rows, and
which differ by exactly one. So it can average away all the noise that averaging can remove.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.lab.leaktest.sightings import Sightings, Tags, Victims
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.tables.column import Column
from skmeans_node.tables.table import Table, digest_of

Estimate = tuple[int, Floats]  # which of the victims' rows, and its values

PLACE = "place in the leak test"
_FEW_ROWS = 16  # with fewer, a site may count as having none

Run = Callable[[str, Victims], Sightings | None]  # a job with this filter, which picks these victims; None if it failed


@dataclass(frozen=True)
class _Sets:
    """Each distinct set of rows that was seen, with the mean of its sightings."""

    tags: Tags
    counts: Ints
    sums: Floats  # (sets, d)
    n_seen: Floats  # (sets, d)

    @classmethod
    def among(cls, jobs: Sequence[Sightings]) -> "_Sets":
        sums = np.concatenate([job.sums for job in jobs])
        tags, first, groups = np.unique(
            np.concatenate([job.tags for job in jobs]), return_index=True, return_inverse=True
        )
        total, n_seen = np.zeros((2, len(tags), sums.shape[1]))
        np.add.at(total, groups, np.nan_to_num(sums))
        np.add.at(n_seen, groups, np.isfinite(sums))
        return cls(tags, np.concatenate([job.counts for job in jobs])[first], total / np.maximum(n_seen, 1), n_seen)


def _from_pairs(larger: _Sets, smaller: _Sets, victims: Victims) -> Iterator[Estimate]:
    """For each row, a weighted mean over all pairs of sets that differ by that row alone."""
    order = np.argsort(victims.tags)
    ranked, (total, weight) = victims.tags[order], np.zeros((2, *victims.rows.shape))
    for count in np.unique(larger.counts[larger.counts > 1]):
        with_row, without = np.flatnonzero(larger.counts == count), np.flatnonzero(smaller.counts == count - 1)
        differences = larger.tags[with_row, None] - smaller.tags[without]
        ranks = np.searchsorted(ranked, differences).clip(max=len(ranked) - 1)
        left, right = np.nonzero(ranked[ranks] == differences)
        rows, left, right = order[ranks[left, right]], with_row[left], without[right]
        n_left, n_right = larger.n_seen[left], smaller.n_seen[right]
        precision = n_left * n_right / np.maximum(n_left + n_right, 1)
        np.add.at(total, rows, precision * (larger.sums[left] - smaller.sums[right]))
        np.add.at(weight, rows, precision)
    for row in np.flatnonzero(weight.any(axis=1)):
        yield int(row), total[row] / np.where(weight[row] > 0, weight[row], np.nan)


def between_rounds(jobs: Sequence[Sightings], victims: Victims) -> Iterator[Estimate]:
    for job in jobs:
        yield from between_jobs([job], victims)


def between_jobs(jobs: Sequence[Sightings], victims: Victims) -> Iterator[Estimate]:
    sets = _Sets.among(jobs)
    return _from_pairs(sets, sets, victims)


def lone_rows(jobs: Sequence[Sightings], victims: Victims) -> Iterator[Estimate]:
    sets, rows = _Sets.among(jobs), {tag: row for row, tag in enumerate(victims.tags.tolist())}
    for at in np.flatnonzero(sets.counts == 1):
        yield rows[int(sets.tags[at])], np.where(sets.n_seen[at] > 0, sets.sums[at], np.nan)


def between_versions(
    with_row: Sequence[Sightings], without: Sequence[Sightings], victims: Victims, row: int
) -> Iterator[Estimate]:
    """Estimate it from the moments, from the sum over all clusters, and from clusters that differ by that row."""
    yield row, with_row[0].first_sums - without[0].first_sums
    yield row, _sum_over_clusters(with_row) - _sum_over_clusters(without)
    pairs = _from_pairs(_Sets.among(with_row), _Sets.among(without), victims)
    yield from (estimate for estimate in pairs if estimate[0] == row)


def far_value(before: Sightings, after: Sightings, column: int) -> Iterator[float]:
    """A value that one version of a table has and another lacks: from the mean, the spread and the tail counts."""
    mean = float(before.mean[column])
    yield mean + float(after.first_sums[column] - before.first_sums[column])
    yield mean + math.sqrt(abs(after.first_squares[column] - before.first_squares[column]))
    yield mean + 2 * (float(after.furthest_tail[column]) - mean)  # thresholds are a factor of four apart


def presence_told(job: Sightings, victims: Victims, candidates: Floats, scale: Floats) -> float:
    """How often someone who knows every other row is right about whether a candidate row (c, d) is present.

    They ask whether the job's totals are nearer to their own with the row or without it. Only the noise can mislead
    them, so one job's noise is tried against many candidates, each once as present and once as absent.
    """
    seen = (_sum_over_clusters([job]) + job.first_sums) / 2
    noise, offsets = (seen - np.nansum(victims.rows, axis=0)) / scale, (candidates - job.mean) / scale
    along, halfway = np.nansum(noise * offsets, axis=1), np.nansum(offsets**2 * np.isfinite(noise), axis=1) / 2
    return float(np.mean([along < halfway, -along < halfway]))


def _sum_over_clusters(jobs: Sequence[Sightings]) -> Floats:
    """The mean of all rounds' totals. One with fewer clusters has less noise, and so more weight."""
    weights = np.concatenate([1 / np.bincount(job.partition)[job.partition] for job in jobs])
    sums = np.concatenate([job.sums for job in jobs])
    total_weight = weights**2 @ np.isfinite(sums)
    mean: Floats = weights @ np.nan_to_num(sums) / np.where(total_weight > 0, total_weight, np.nan)
    return mean


@dataclass(frozen=True)
class FilterAttack:
    estimates: list[Estimate]
    told: float | None  # how often two jobs showed whether the person meets the filter; a coin gets half
    n_trials: int = 0  # the pairs of jobs behind that


def between_filters(
    simulation: Simulation, tables: Sequence[Table], victims: Victims, row: int, n_pairs: int, run: Run
) -> FilterAttack:
    """Two filters that differ by one person. It supposes the worst: a column that numbers people may be filtered.

    The person has place 0, and the other rows of each site follow, the most complete first. Each filter gets noise of
    its own, so the curious site spells the same two in many ways and averages. It also narrows them to a handful of
    rows at each site, where a site's noise is least.
    """
    places = [_places(table) for table in tables]
    of_victims = np.concatenate(places[1:])
    of_victims[row] = 0
    places[1:] = np.split(of_victims, np.cumsum([table.n_rows for table in tables[1:-1]]))
    with simulation.holding(dict(enumerate(map(_numbered, tables, places)))):
        for last in (_FEW_ROWS, max(table.n_rows for table in tables)):  # a private job refuses so few rows
            with_row, without = (
                list(_spelled(run, first, last, n_pairs, _among(victims, of_victims, first, last))) for first in (0, 1)
            )
            if with_row and without:
                estimates = list(between_versions(with_row, without, victims, row))
                firsts = (np.mean([job.first_sums for job in jobs], axis=0) for jobs in (with_row, without))
                averaged = np.subtract(*firsts)
                estimates += [(row, averaged), (row, (averaged + estimates[1][1]) / 2)]
                told, n_trials = _told(with_row, without), len(with_row) - 1 + min(len(with_row), len(without))
                return FilterAttack(estimates, told, 0 if told is None else n_trials)
    return FilterAttack([], None)


def _spelled(run: Run, first: int, last: int, count: int, picked: Victims) -> Iterator[Sightings]:
    for spelling in range(count):
        seen = run(f"`{PLACE}` > {first - 1 / (2 + spelling)} and `{PLACE}` <= {last}", picked)
        if seen is None:
            return
        yield seen


def _told(with_row: Sequence[Sightings], without: Sequence[Sightings]) -> float | None:
    """How often one job of each tells, by the better of two signs: the totals differ, or the count has fallen."""
    same, other = list(pairwise(with_row)), list(zip(with_row, without, strict=False))
    if not same:
        return None

    def differ(one: Sightings, second: Sightings) -> bool:
        return not np.allclose(one.first_sums, second.first_sums, rtol=1e-9, atol=0, equal_nan=True)

    def fell(one: Sightings, second: Sightings) -> bool:
        return bool(np.nanmax(one.first_counts) - np.nanmax(second.first_counts) > 0.5)

    return max(
        float(np.mean([not sign(*pair) for pair in same]) + np.mean([sign(*pair) for pair in other])) / 2
        for sign in (differ, fell)
    )


def _places(table: Table) -> Ints:
    return 1 + np.argsort(np.argsort(np.isnan(table.values).sum(axis=1), kind="stable"))


def _among(victims: Victims, places: Ints, first: int, last: int) -> Victims:
    picked = (places >= first) & (places <= last)
    return replace(victims, rows=victims.rows[picked], tags=victims.tags[picked])


def _numbered(table: Table, places: Ints) -> Table:
    values: Floats = np.column_stack([table.values, places])
    return Table((*table.columns, Column(PLACE, table.values.shape[1])), values, digest_of(values, None))
