"""The default on messy tables: a sweep of generated ones against `exact`, and heavy tails against the best found.

It runs the real protocol in the simulator. Every inertia is measured on the standardised pooled rows.
"""

import argparse
import itertools
from collections.abc import Iterator

import numpy as np

from benchmarks.common import print_table
from skmeans_node.lab.simulator.simulation import simulate
from tests import messy


def sweep(n_tables: int) -> list[object]:
    costs = np.array([messy.cost_against_exact(seed) for seed in range(n_tables)])
    compared = costs[np.isfinite(costs)]
    return [n_tables, len(compared), *(f"{cost:.4f}" for cost in np.quantile(compared, [0.5, 0.9, 1]))]


def heavy_tails() -> Iterator[list[object]]:
    for kind, n_rows in itertools.product(("log-normal", "Pareto"), (300, 1_000, 5_000)):
        ratios, n_whole = [], 0
        for seed, k in enumerate((3, 5, 8, 3, 5, 8), 10):
            rows = messy.heavy_tailed(kind, n_rows, seed)
            centers = simulate(np.array_split(rows, 3), k, noise_seed=seed).centers
            restarts, held = messy.best_by_restarts(rows, k, 3), messy.best_publishable(rows, k, 3)
            ours = messy.true_inertia(rows, centers)
            ratios.append([ours / restarts or np.nan, ours / min(restarts, held)])
            n_whole += len(centers) == k
        figures = (f"{np.nanmedian(each):.3f}, {np.nanmax(each):.3f}" for each in np.transpose(ratios))
        yield [kind, f"{n_rows:,}", f"{n_whole} of {len(ratios)}", *figures]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["sweep", "tails"], default=["sweep", "tails"])
    parser.add_argument("--tables", type=int, default=200)
    arguments = parser.parse_args()
    if "sweep" in arguments.only:
        print_table(["tables", "compared", "median ÷ exact", "90th percentile", "worst"], [sweep(arguments.tables)])
    if "tails" in arguments.only:
        titles = ["tails", "rows", "k clusters", "÷ best of 200 restarts (median, worst)", "÷ best with held centres"]
        print_table(titles, heavy_tails())
