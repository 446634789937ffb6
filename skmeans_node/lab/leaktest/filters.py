"""Two filters that differ by one person. It supposes the worst: a steward lets a column be filtered that numbers them.

Each filter gets noise of its own, so the curious site spells the same two in many ways and averages. It also narrows
them to a handful of rows at each site, where a site's noise is least.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.lab.leaktest import attacks
from skmeans_node.lab.leaktest.attacks import Estimate
from skmeans_node.lab.leaktest.sightings import Sightings, Victims
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.tables.column import Column
from skmeans_node.tables.table import Table, digest_of

PLACE = "place in the leak test"
_FEW_ROWS = 16  # with fewer, a site may count as having none

Run = Callable[[str, Victims], Sightings | None]  # a job with this filter, which picks these victims; None if it failed


@dataclass(frozen=True)
class FilterAttack:
    estimates: list[Estimate]
    told: float | None  # how often two jobs showed whether the person meets the filter; a coin gets half
    n_trials: int = 0  # the pairs of jobs behind that


def between_filters(
    simulation: Simulation, tables: Sequence[Table], victims: Victims, row: int, n_pairs: int, run: Run
) -> FilterAttack:
    """The person has place 0, and the other rows of each site follow, the most complete first."""
    places = [_places(table) for table in tables]
    of_victims = np.concatenate(places[1:])
    of_victims[row] = 0
    places[1:] = np.split(of_victims, np.cumsum([table.n_rows for table in tables[1:-1]]))
    with _numbered(simulation, tables, places):
        for last in (_FEW_ROWS, max(table.n_rows for table in tables)):  # a private job refuses so few rows
            with_row, without = (
                list(_spelled(run, first, last, n_pairs, _among(victims, of_victims, first, last))) for first in (0, 1)
            )
            if with_row and without:
                estimates = list(attacks.between_versions(with_row, without, victims, row))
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
    """From one job of each, by the better of two signs: that the totals differ at all, or that the count has fallen."""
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


@contextmanager
def _numbered(simulation: Simulation, tables: Sequence[Table], places: Sequence[Ints]) -> Iterator[None]:
    machines = list(simulation.machines.values())
    for machine, table, own in zip(machines, tables, places, strict=True):
        values: Floats = np.column_stack([table.values, own])
        columns = (*table.columns, Column(PLACE, table.values.shape[1]))
        machine.table = Table(columns, values, digest_of(values, None))
    try:
        yield
    finally:
        for machine, table in zip(machines, tables, strict=True):
            machine.table = table
