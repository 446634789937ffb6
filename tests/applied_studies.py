"""Made-up customers, and the pooled figures that applying a model must give. The benchmarks use these too."""

import warnings

import numpy as np
import pandas as pd

from skmeans_node.api import FittedModel
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.service.local.sites import EVERY_CONSENT
from tests.groups import as_sites

COLUMNS = ["age", "income", "balance", "claims", "fraud", "hour", "visits", "region"]
PREPARING = {
    "columns": COLUMNS,
    "transform": {"balance": "asinh", "hour": "cycle:24", "visits": ["clip:1,99", "sqrt"]},
    "weight": {"age": 2},
}
BOUNDS = {"age": [18, 100], "income": [0, 4e5], "balance": [-1e6, 1e6], "claims": [0, 2e4], "fraud": [0, 1]}
BOUNDS |= {"hour": [0, 24], "visits": [0, 40], "left": [0, 1], "time": [0, 10]}
UNDER_DP = PREPARING | {"transform": {"balance": "asinh", "hour": "cycle:24"}, "privacy": "dp", "epsilon": 3}
SHARES = (5, 3, 1)


def customers(n, seed, shares=(0.5, 0.35, 0.15)):
    """Three groups, with gaps, heavy tails, a column that is mostly zero, a rare flag and a rare level."""
    rng = np.random.default_rng(seed)
    group = rng.choice(3, n, p=shares)
    rows = pd.DataFrame(
        {
            "age": np.rint(np.array([32, 50, 72])[group] + rng.normal(0, 5, n)).clip(18),
            "income": np.exp(np.array([10.2, 11.0, 10.0])[group] + rng.normal(0, 0.6, n)),
            "balance": np.array([-2e3, 9e3, 3e4])[group] + 2e3 * rng.standard_t(2, n).clip(-400, 400),
            "claims": (rng.random(n) < 0.12) * np.exp(rng.normal(6, 1.3, n)),
            "fraud": 1.0 * (rng.random(n) < 0.03),
            "hour": (np.array([22, 18, 10])[group] + rng.normal(0, 2, n)) % 24,
            "visits": rng.poisson(np.array([1, 3, 7])[group]) + 0.0,
            "region": rng.choice(["east", "north", "west"], n, p=[0.6, 0.37, 0.03]),
            "left": 1.0 * (rng.random(n) < np.array([0.3, 0.1, 0.2])[group]),
            "time": rng.uniform(0.1, 10, n),
        }
    )
    for name, share in (("income", 0.15), ("visits", 0.02), ("region", 0.03)):
        rows.loc[rng.random(n) < share, name] = None
    return rows


def simulation_of(rows, shares=SHARES, noise_seed=0, **settings):
    tables = as_sites(rows, shares)
    bounds = {name: pair for name, pair in BOUNDS.items() if name in rows}
    return Simulation(tables, noise_seed=noise_seed, settings=EVERY_CONSENT | {"bounds": bounds} | settings)


def run(rows, k=None, noise_seed=0, shares=SHARES, **options):
    with simulation_of(rows, shares, noise_seed) as simulation:
        return simulation.run(k, **options)


def labelled(model, rows):
    """By `predict`, which may rightly warn that the rows differ."""
    with warnings.catch_warnings(action="ignore"):
        return FittedModel(model).predict_table(rows, reading={"missing": {"*": []}})


def drift_of(model, rows):
    return FittedModel(model).drift(rows, reading={"missing": {"*": []}})


def in_thousands(rows):
    return rows.assign(income=rows.income / 1_000)


CHANGES = {
    "incomes in thousands": ("income", in_thousands),
    "an empty column": ("income", lambda rows: rows.assign(income=np.nan)),
    "ages 15 years higher": ("age", lambda rows: rows.assign(age=rows.age + 15)),
    "a flag coded 1 and 2": ("fraud", lambda rows: rows.assign(fraud=rows.fraud + 1)),
    "one region only": ("region", lambda rows: rows.assign(region="north")),
}
