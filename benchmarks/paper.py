"""Experiments E1 to E3 of Gheid and Challal (2016), Table 1: as they measured them, and as whole jobs.

They time one cluster's mean, row by row in Python, with no network and no key agreement. So does the
first part, with our Π-sum and its pairwise masks. The second runs real nodes over TLS.
"""

import asyncio
import os
import time
from collections.abc import Iterator
from statistics import median

import numpy as np

from benchmarks.common import gaussians, print_machine, print_table, real_nodes, round_seconds, timed_job
from skmeans_node.arrays import Floats
from skmeans_node.crypto import words
from skmeans_node.node.settings.config import usable_cores
from skmeans_node.rounds.party import Party
from skmeans_node.rounds.pi_sum import masked, pi_sum
from skmeans_node.spec.job import JobSpec
from tests.datasets import as_arrow
from tests.parties import new_roster, parties_in_memory

# Rows, sites, columns, and the paper's seconds for k-means and for sk-means.
TABLE_1 = {
    "E1": [
        *[(100, 10, 20, 0.0016, 0.0017), (1_000, 10, 20, 0.017, 0.018)],
        *[(5_000, 10, 20, 0.081, 0.082), (10_000, 10, 20, 0.157, 0.159)],
    ],
    "E2": [
        *[(10_000, 20, 20, 0.17, 0.170), (10_000, 150, 20, 0.17, 0.173)],
        *[(10_000, 200, 20, 0.17, 0.177), (10_000, 250, 20, 0.17, 0.177)],
    ],
    "E3": [
        *[(1_000, 10, 50, 0.016, 0.017), (1_000, 10, 100, 0.017, 0.018)],
        *[(1_000, 10, 500, 0.018, 0.019), (1_000, 10, 5_000, 0.026, 0.028)],
    ],
}
K = 4
REPEATS = 5
_UNIT = 2.0**40


def sum_and_count(rows: Floats) -> Floats:
    total = np.zeros(rows.shape[1])
    for row in rows:
        total = total + row
    return np.append(total, len(rows))


async def one_mean(rows: Floats, n_sites: int) -> tuple[float, float]:
    """Seconds in the clear, and through Π-sum with all sites taking turns on one core."""
    parties = await parties_in_memory(*new_roster(n_sites), [JobSpec(dataset="data", k_min=1, k_max=1)] * n_sites)

    async def site(party: Party, own: Floats, context: bytes) -> list[words.Words] | None:
        return await pi_sum(party, [masked(party, words.from_floats(sum_and_count(own) * _UNIT), context)], context)

    plain, private, parts = [], [], np.array_split(rows, n_sites)
    for _ in range(REPEATS):
        began, context = time.perf_counter(), os.urandom(32)
        expected = sum_and_count(rows)
        plain.append(time.perf_counter() - began)
        (total,), *_ = await asyncio.gather(
            *(site(party, own, context) for party, own in zip(parties, parts, strict=True))
        )
        private.append(time.perf_counter() - began - plain[-1])
        np.testing.assert_allclose(words.to_floats(total) / _UNIT, expected, atol=1e-6)
    return median(plain), median(private)


def lines() -> Iterator[list[object]]:
    for name, settings in TABLE_1.items():
        for n_rows, n_sites, d, their_plain, their_private in settings:
            rows = gaussians(n_rows, d, K, 1)
            plain, private = asyncio.run(one_mean(rows, n_sites))
            options = {"init": as_arrow(rows[:K]), "privacy": "exact", "scale": "none", "tol": 0}
            with real_nodes(np.array_split(rows, n_sites), most_processes=usable_cores()) as sites:
                timed_job(sites, **options)  # this one converts the files
                seconds, model = timed_job(sites, **options)
            yield [
                *(name, f"{n_rows:,}", n_sites, f"{d:,}", f"{1e3 * their_plain:.4g} / {1e3 * their_private:.4g}"),
                *(f"{1e3 * plain:.3g} / {1e3 * private:.3g}", f"{seconds:.2f} s", model.n_rounds),
                f"{1e3 * round_seconds(model):.0f} ms",
            ]


if __name__ == "__main__":
    print_machine()
    print_table(
        ["", "rows", "sites", "columns", "paper: plain / private, ms", "ours, ms", "whole job", "rounds", "a round"],
        lines(),
    )
