"""The public data, and measures on it. The benchmarks use these too."""

from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from skmeans_node.arrays import Floats
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.privacy.withholding import FEWEST_VALUES
from skmeans_node.tables.load import load_table
from skmeans_node.tables.source import TableSource
from tests.messy import true_inertia

DATA = Path(__file__).parents[2] / "shared" / "data"
BENCHMARK_KS = {"s1": 15, "s3": 15, "a3": 50, "unbalance": 8, "birch1": 100, "pendigits": 10, "yeast": 10}


def benchmark_set(name: str) -> tuple[Floats, Any]:
    """The rows, in the file's order, and their published classes."""
    table = pa.csv.read_csv(DATA / "benchmarks" / f"{name}.csv.gz")
    columns = [column.to_numpy() for column in table.drop_columns("label").columns]
    return np.column_stack(columns).astype(np.float64), table["label"].to_numpy()


def hospitals() -> list[Floats]:
    paths = sorted((DATA / "heart").glob("*.data"))
    return [np.array(load_table(TableSource(path=str(path), header=False), Path()).values) for path in paths]


def penguins() -> list[Floats]:
    """Their four measurements, by island."""
    columns = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
    tables = (pa.csv.read_csv(path).select(columns) for path in sorted((DATA / "penguins").glob("*.csv")))
    return [np.column_stack([column.to_numpy() for column in table.columns]).astype(np.float64) for table in tables]


def inertia(rows: Floats, centers: Floats) -> float:
    return float(np.min([np.square(rows - center).sum(axis=1) for center in centers], axis=0).sum())


def cost_of_noise(sites: list[Floats], k: int) -> float:
    """The inertia under the default noise over that of `exact`, each the median of five seeds."""
    n_filling = sum(np.isfinite(rows).sum(axis=0) >= FEWEST_VALUES for rows in sites)
    sites = [rows[:, n_filling >= 3] for rows in sites]  # the default leaves any other column out
    rows, medians = np.concatenate(sites), {}
    with Simulation(sites) as simulation:
        for privacy in ("blurred", "exact"):
            endings = [simulation.run(k, privacy=privacy, seed=seed) for seed in range(5)]
            medians[privacy] = median(true_inertia(rows, ending.centers) for ending in endings)
    return medians["blurred"] / medians["exact"]


def column_names(n_columns: int) -> list[str]:
    return [f"c{number}" for number in range(1, n_columns + 1)]


def as_arrow(rows: Floats) -> pa.Table:
    return pa.table(dict(zip(column_names(rows.shape[1]), np.ascontiguousarray(rows.T), strict=True)))
