"""Public data sets with declared bounds, as jobs under dp. The benchmark of accuracy uses these too."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.tables.load import load_table
from skmeans_node.tables.source import TableSource
from tests.datasets import BENCHMARK_KS, DATA, benchmark_set, column_names, inertia

# Round figures for what an instrument can read or the weather can do, and the square that a set was drawn in.
BEIJING_BOUNDS = {
    "PM2.5": (0, 1_000),
    "PM10": (0, 1_000),
    "SO2": (0, 500),
    "NO2": (0, 500),
    "CO": (0, 10_000),
    "O3": (0, 1_200),
    "TEMP": (-30, 45),
    "PRES": (950, 1_060),
    "DEWP": (-50, 35),
    "RAIN": (0, 100),
    "WSPM": (0, 20),
}
UPPER_BOUNDS = {"s1": 1e6, "s3": 1e6, "a3": 65_536, "unbalance": 6e5, "birch1": 1e6, "pendigits": 100, "yeast": 1}


@dataclass
class Case:
    sites: list[Floats]
    k: int
    bounds: Floats  # (d, 2)
    scale: Literal["standard", "none"]

    def __post_init__(self) -> None:
        pooled = np.concatenate(self.sites)
        self.mean = np.nanmean(pooled, axis=0)
        self.unit = np.nanstd(pooled, axis=0) if self.scale == "standard" else np.ones(len(self.mean))
        self.rows = np.nan_to_num((pooled - self.mean) / self.unit)

    def ours(self, epsilon: float, runs: int) -> list[float | None]:
        """None where the job stopped, saying that the noise would swamp the clusters."""
        bounds = dict(zip(column_names(len(self.bounds)), self.bounds.tolist(), strict=True))
        inertias: list[float | None] = []
        with Simulation(self.sites, settings=EVERY_CONSENT | {"bounds": bounds}) as simulation:
            for seed in range(runs):
                ending = simulation.run(self.k, privacy="dp", epsilon=epsilon, scale=self.scale, seed=seed)
                stopped = ending.failure is not None and "would swamp" in ending.failure.message
                inertias.append(None if stopped else inertia(self.rows, (ending.centers - self.mean) / self.unit))
        return inertias


def case_of(name: str) -> Case:
    if name != "beijing":
        rows = benchmark_set(name)[0]
        bounds = np.tile([0.0, UPPER_BOUNDS[name]], (rows.shape[1], 1))
        return Case(np.array_split(rows, 3), BENCHMARK_KS[name], bounds, "none")
    sources = [TableSource(path=str(path), columns=list(BEIJING_BOUNDS)) for path in sorted(DATA.glob("beijing/*.gz"))]
    sites = [np.array(load_table(source, Path()).values) for source in sources]
    return Case(sites, 8, np.array(list(BEIJING_BOUNDS.values()), float), "standard")
