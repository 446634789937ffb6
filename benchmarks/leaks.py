"""The leak test on three public data sets, over a dataset's whole default allowance. `exact` needs far less."""

import argparse
from collections.abc import Iterator

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.common import print_table
from skmeans_node.lab.leaktest.trial import run_trial
from skmeans_node.lab.simulator.simulation import as_table
from skmeans_node.spec.policy import Policy
from tests.datasets import benchmark_set, hospitals

SETS = {
    "hospitals": lambda: (hospitals(), 4),
    "digits": lambda: (np.array_split(load_digits().data, 3), 10),
    "pendigits": lambda: (np.array_split(benchmark_set("pendigits")[0], 3), 10),
}


def lines(seed: int) -> Iterator[list[object]]:
    for name, load in SETS.items():
        sites, k = load()
        for privacy, n_jobs in (("exact", 4), ("blurred", Policy().max_jobs)):
            trial = run_trial(list(map(as_table, sites)), k, {"privacy": privacy}, n_jobs=n_jobs, seed=seed)
            found = [
                f"{each.n_rebuilt} of {each.n_targeted}, {each.closest:.0%}" if each.n_targeted else "none arose"
                for each in trial.findings.values()
            ]
            yield [name, privacy, *found, f"{trial.presence_told:.0%} in {trial.n_trials['presence_told']} jobs"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    titles = ["data", "level", "between rounds", "between jobs", "between versions", "lone rows"]
    titles += ["gaps", "far values", "between filters", "between profiles", "signed models", "made-up models"]
    titles += ["presence told"]
    print_table(titles, lines(parser.parse_args().seed))
