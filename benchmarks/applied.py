"""How often `predict` warns of drift, and what applying a model costs and gives away: python -m benchmarks.applied

The customers are those of `tests/applied_studies.py`.
"""

import argparse
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.common import print_machine, print_table
from skmeans_node.lab.leaktest.applied import signed_model
from tests.applied_studies import CHANGES, PREPARING, UNDER_DP, customers, drift_of, run
from tests.support import SHARED_DATA

SIZES = (1, 5, 30, 100, 1_000, 30_000)
MODELS = {
    "exact, 300 rows": (300, PREPARING | {"privacy": "exact"}),
    "blurred, 300 rows": (300, PREPARING),
    "blurred, 5,000 rows": (5_000, PREPARING),
    "dp at ε = 3, 20,000 rows": (20_000, UNDER_DP),
}
SAMPLES = 10  # of each size, for each model


def warned(name: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """By size: the fresh samples with any warning, and for each change whether its column was named."""
    n_rows, options = MODELS[name]
    model = run(customers(n_rows, seed), 3, noise_seed=seed, **options).model
    seeds = range(10**6 + seed * SAMPLES, 10**6 + (seed + 1) * SAMPLES)
    false = [np.mean([bool(drift_of(model, customers(n, each))["warnings"]) for each in seeds]) for n in SIZES]
    found = [
        [bool(drift_of(model, change(customers(n, seeds[0])))["columns"][column]["changes"]) for n in SIZES]
        for column, change in CHANGES.values()
    ]
    return np.array(false), np.array(found)


def rounds() -> Iterator[list[object]]:
    flchain = pd.concat(map(pd.read_csv, sorted(SHARED_DATA.glob("survival/flchain*"))))
    penguins = pd.concat(map(pd.read_csv, sorted(SHARED_DATA.glob("penguins/*.csv"))))
    cases = {
        "penguins": (penguins.select_dtypes("number").drop(columns="year"), {}),
        "flchain": (flchain[["age", "sex", "kappa", "lambda", "creatinine"]], {}),
        "customers, with transforms": (customers(5_000, 0), PREPARING),
    }
    for name, (rows, options) in cases.items():
        for privacy in ("exact", "blurred"):
            made = [run(rows, 3, noise_seed=seed, privacy=privacy, **options) for seed in range(5)]
            applied = [run(rows, apply=signed_model(each).to_json(), privacy=privacy) for each in made]
            counts = [np.median([each.model.n_rounds for each in endings]) for endings in (made, applied)]
            yield [name, privacy, *(f"{count:.0f}" for count in counts), f"{counts[1] / counts[0]:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=20, help="of each kind")
    n_models = parser.parse_args().models
    print_machine()
    sizes = [f"{n:,} rows" for n in SIZES]
    with ProcessPoolExecutor() as pool:
        results = {name: list(pool.map(partial(warned, name), range(n_models))) for name in MODELS}
    shares = {name: [np.mean(each, axis=0) for each in zip(*found, strict=True)] for name, found in results.items()}
    print_table(
        ["false alarms, by model", *sizes], [[name, *map("{:.1%}".format, own[0])] for name, own in shares.items()]
    )
    for name, own in shares.items():
        lines = [[change, *map("{:.0%}".format, line)] for change, line in zip(CHANGES, own[1], strict=True)]
        print_table([f"named: {name}", *sizes], lines)
    print_table(["table", "privacy", "rounds to cluster", "rounds to apply", "ratio"], rounds())


if __name__ == "__main__":
    main()
