"""How good the clusters are: against scikit-learn, under noise, and in the choice of k.

It runs the real protocol in the simulator. Every inertia is measured on the pooled rows.
"""

import argparse
from collections.abc import Iterator, Sequence
from itertools import chain
from statistics import median

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.preprocessing import StandardScaler

from benchmarks.common import print_table
from skmeans_node.arrays import Floats
from skmeans_node.lab.simulator.simulation import Simulation, simulate
from tests.datasets import BENCHMARK_KS, benchmark_set, cost_of_noise, hospitals, inertia

SEEDS = range(5)


def against_sklearn(names: Sequence[str]) -> Iterator[list[object]]:
    for name in names:
        (rows, classes), k = benchmark_set(name), BENCHMARK_KS[name]
        sites = np.array_split(rows, 3)
        endings = [simulate(sites, k, scale="none", seed=seed, noise_seed=seed) for seed in SEEDS]
        ours = median(inertia(rows, ending.centers) for ending in endings)
        theirs = median(KMeans(k, n_init=10, random_state=seed).fit(rows).inertia_ for seed in SEEDS)
        class_means = np.array([rows[classes == label].mean(axis=0) for label in np.unique(classes)])
        from_truth = KMeans(k, init=class_means, tol=0).fit(rows).inertia_
        n_rounds = median(ending.model.n_rounds for ending in endings)
        yield [name, k, f"{ours:.5e}", f"{ours / theirs:.4f}", f"{ours / from_truth:.4f}", n_rounds]


def standardised_digits() -> list[object]:
    rows = load_digits().data
    endings = (simulate(np.array_split(rows, 3), 10, scale="standard", seed=seed, noise_seed=seed) for seed in SEEDS)
    scaled = (scaler := StandardScaler()).fit_transform(rows)
    ours = median(inertia(scaled, scaler.transform(ending.centers)) for ending in endings)
    theirs = median(KMeans(10, n_init=10, random_state=seed).fit(scaled).inertia_ for seed in SEEDS)
    return ["digits, standardised", 10, f"{ours:.5e}", f"{ours / theirs:.4f}", "", ""]


def noise_line(title: str, sites: list[Floats], k: int) -> list[object]:
    return [title, len(sites), k, f"{cost_of_noise(sites, k):.4f}"]


def noise_cases() -> Iterator[list[object]]:
    yield noise_line("iris", np.array_split(load_iris().data, 3), 3)
    yield noise_line("the four hospitals", hospitals(), 4)
    yield noise_line("digits", np.array_split(load_digits().data, 3), 10)
    rows = make_blobs(20_000, 5, centers=5, cluster_std=2.0, random_state=0)[0]
    yield noise_line("19,975 rows beside 10 and 15", np.split(rows, [19_975, 19_985]), 5)


def choice_of_k() -> list[object]:
    with Simulation(np.array_split(benchmark_set("s1")[0], 3)) as simulation:
        together = simulation.run("2..25", scale="none").model
        slowest = max(simulation.run(k, scale="none").model.n_rounds for k in range(2, 26))
    return ["s1", "2..25", together.k, together.n_rounds, slowest]


def main() -> None:
    parts = ["sklearn", "noise", "k", "many-sites"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sets", nargs="+", choices=BENCHMARK_KS, default=list(BENCHMARK_KS))
    arguments = parser.parse_args()
    noise_titles = ["data", "sites", "k", "blurred ÷ exact"]
    if "sklearn" in arguments.only:
        titles = ["set", "k", "inertia", "÷ scikit-learn", "÷ Lloyd from the class means", "rounds"]
        print_table(titles, chain(against_sklearn(arguments.sets), [standardised_digits()]))
    if "noise" in arguments.only:
        print_table(noise_titles, noise_cases())
    if "k" in arguments.only:
        print_table(["set", "range", "recommended", "rounds", "rounds of the slowest single k"], [choice_of_k()])
    if "many-sites" in arguments.only:
        rows = make_blobs(10_000, 4, centers=4, cluster_std=2.0, random_state=0)[0]
        print_table(noise_titles, [noise_line("10,000 rows", np.array_split(rows, 250), 4)])


if __name__ == "__main__":
    main()
