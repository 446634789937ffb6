"""The ring and the star, with a round trip of 50 ms on every link."""

from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks import study
from benchmarks.common import gaussians, print_machine, print_table, real_nodes, round_seconds, timed_job
from benchmarks.whole_job import CASES
from skmeans_node.node.settings.config import usable_cores
from tests.datasets import as_arrow

ROUND_TRIP_SECONDS = 0.05


def lines() -> Iterator[list[object]]:
    rows = gaussians(10_000, 20, 10, 0)
    options = {"init": as_arrow(rows[:10]), "privacy": "exact", "tol": 0, "max_iter": 10}
    for n_sites in (3, 12, 50):
        line: list[object] = [n_sites]
        for route in ("ring", "star"):
            tables = np.array_split(rows, n_sites)
            with real_nodes(
                tables, route=route, round_trip_seconds=ROUND_TRIP_SECONDS, most_processes=usable_cores()
            ) as sites:
                timed_job(sites, **options | {"max_iter": 1})  # this one converts the files
                seconds, model = timed_job(sites, **options)
            line += [f"{1e3 * round_seconds(model):.0f} ms", f"{seconds:.1f} s"]
        yield line


def default_jobs() -> Iterator[list[object]]:
    """At three running nodes that have read their tables before."""
    n_rows, d, k, spread = CASES["records"]
    transforms = [f"{name}=log" for name in study.AMOUNTS]
    cases: dict[str, tuple[pa.Table, int, dict[str, Any]]] = {
        "the records": (as_arrow(gaussians(n_rows, d, k, spread)), k, {}),
        "the study": (study.study_table(n_rows).drop_columns("id"), 5, {"transform": transforms, "profile": ["score"]}),
    }
    for name, (table, k, options) in cases.items():
        tables, times = [table[n_rows * at // 3 : n_rows * (at + 1) // 3] for at in range(3)], []
        for route, round_trip in (("ring", 0.0), ("ring", ROUND_TRIP_SECONDS), ("star", ROUND_TRIP_SECONDS)):
            with real_nodes(tables, route=route, round_trip_seconds=round_trip) as sites:
                _, *runs = [timed_job(sites, k, **options) for _ in range(4)]
            times.append(f"{median(seconds for seconds, _ in runs):.1f} s")
        yield [name, runs[0][1].n_rounds, *times]


if __name__ == "__main__":
    print_machine()
    print_table(["default job", "rounds", "no delay", "ring", "star"], default_jobs())
    print_table(["sites", "ring: a round", "ring: 10 iterations", "star: a round", "star: 10 iterations"], lines())
