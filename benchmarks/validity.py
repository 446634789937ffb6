"""What the checks of the clusters cost, as a share of a default job's processor time at all sites together."""

import time
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.common import gaussians, print_machine, print_table
from skmeans_node.analyses.validity.analysis import _Checks
from skmeans_node.analyses.validity.query import ValidityTotals
from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.node import warm_up
from skmeans_node.rounds.own_rows import OwnRows

SHAPES = [(1_000_000, 20, 10), (1_000_000, 2, 100), (200_000, 128, 100)]


def cost(n_rows: int, d: int, k: int) -> list[object]:
    """The rows are labelled beforehand, since the job needs those labels anyway."""
    spent, measure = [], ValidityTotals.measure

    def timed(work: Any) -> Any:
        def run(*arguments: Any) -> Any:
            began = time.process_time()
            found = work(*arguments)
            spent.append(time.process_time() - began)
            return found

        return run

    def labelled_first(query: ValidityTotals, rows: OwnRows) -> Any:
        rows.partition.scan(lambda chunk: [], [model.table(model.centers) for model in query.checked])
        return timed(measure)(query, rows)

    sites = np.array_split(gaussians(n_rows, d, k, spread=4.0), 3)
    with (
        patch.object(ValidityTotals, "measure", labelled_first),
        patch.multiple(_Checks, __init__=timed(_Checks.__init__), validities=timed(_Checks.validities)),
    ):
        began = time.process_time()
        simulate(sites, k)
        whole = time.process_time() - began
    return [f"{n_rows:,} × {d}", k, f"{sum(spent):.2f}", f"{whole:.1f}", f"{sum(spent) / whole:.0%}"]


def lines() -> Iterator[list[object]]:
    warm_up.for_common_jobs()
    simulate(np.array_split(gaussians(300, 2, 2, spread=4.0), 3), 2)
    return (cost(*shape) for shape in SHAPES)


if __name__ == "__main__":
    print_machine()
    print_table(["table", "k", "checks, s", "job, s", "share"], lines())
