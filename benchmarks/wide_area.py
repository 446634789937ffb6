"""The ring and the star, with a round trip of 50 ms on every link."""

from collections.abc import Iterator

import numpy as np

from benchmarks.common import gaussians, print_machine, print_table, real_nodes, round_seconds, timed_job
from skmeans_node.node.machine import usable_cores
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


if __name__ == "__main__":
    print_machine()
    print_table(["sites", "ring: a round", "ring: 10 iterations", "star: a round", "star: 10 iterations"], lines())
