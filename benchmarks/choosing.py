"""How often each rule recommends the true k, and what flags do to the clusters: python -m benchmarks.choosing"""

import argparse
from itertools import count, islice

import numpy as np
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.report.choice import stands_out
from skmeans_node.spec.model import Model
from tests.datasets import BENCHMARK_KS, DATA, benchmark_set, penguins
from tests.groups import as_sites, beside_idle_flags, clear_groups, cloud, in_flags_alone


def choices(model: Model) -> dict[str, int]:
    """By rule. The plain elbow goes by the sum of all columns, and cannot judge the largest k."""
    scores, first = model.scores, model.n_rows * float(np.sum(np.square(np.divide(model.std, model.scale))))
    gains = -np.diff(np.log([first, *(each.inertia for each in scores)]))
    return {
        "elbow by column": model.k,
        "plain elbow": scores[int(np.argmax(gains[:-1] / np.maximum(gains[1:], 1e-3)))].k,
        "silhouette": max(scores, key=lambda each: each.silhouette or -1).k,
        "Calinski-Harabasz": max(scores, key=lambda each: each.calinski_harabasz or 0).k,
    }


def fitted(rows: np.ndarray, ks: str, seed: int = 0) -> Model:
    return simulate(np.array_split(np.random.default_rng(seed).permutation(rows), 3), ks, noise_seed=seed).model


def generated(n_tables: int) -> None:
    tables = list(islice(filter(None, map(clear_groups, count(1_000))), n_tables))
    for ks in ("2..10", "2..8"):
        models = [(fitted(rows, ks, seed), k) for seed, (rows, k) in enumerate(tables)]
        right = {rule: sum(choices(model)[rule] == k for model, k in models) for rule in choices(models[0][0])}
        clear = sum(bool(stands_out(model)) for model, _ in models)
        print(f"-k {ks}: the true k of {n_tables} tables, by rule: {right}; a k stands out in {clear}")
    clear = sum(bool(stands_out(fitted(cloud(seed), "2..10", seed))) for seed in range(n_tables))
    print(f"a k stands out in {clear} of {n_tables} clouds")


def public() -> None:
    sets = {"wine": (load_wine().data, 3), "iris": (load_iris().data, 3)}
    if DATA.is_dir():
        sets["penguins"] = np.concatenate(penguins()), 3
        sets |= {name: (benchmark_set(name)[0], BENCHMARK_KS[name]) for name in ("s1", "s3", "unbalance", "pendigits")}
    for name, (rows, k) in sets.items():
        model = fitted(rows, "2..25" if k > 10 else "2..14" if k > 3 else "2..8")
        print(f"{name}, with {k} classes: {choices(model)}; standing out: {stands_out(model)}")


def flags() -> None:
    for make in (beside_idle_flags, in_flags_alone):
        for scale in ("standard", "balanced"):
            found = []
            for seed in range(10):
                rows, group = make(seed)
                labels = simulate(as_sites(rows), 3, scale=scale, noise_seed=seed).labels
                found.append(adjusted_rand_score(group, labels))
            print(f"{make.__name__}, --scale {scale}: adjusted Rand index {np.mean(found):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=100)
    generated(parser.parse_args().tables)
    public()
    flags()
