"""What differential privacy costs in inertia, over epsilon, beside scikit-learn and diffprivlib.

It runs the real protocol in the simulator, with OpenDP's fresh noise, so no two runs agree. Every inertia is
measured on the pooled rows, unclipped, and divided by scikit-learn's with `n_init=10`.
"""

import argparse
import io
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Literal

import numpy as np
from sklearn.cluster import KMeans

from benchmarks.common import BENCHMARK_KS, DATA, benchmark_set, column_names, inertia, print_table
from skmeans_node.arrays import Floats
from skmeans_node.lab.simulator.simulation import Simulation
from skmeans_node.service.launch.loopback import EVERY_CONSENT
from skmeans_node.tables.load import load_table
from skmeans_node.tables.source import TableSource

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
DIFFPRIVLIB = ["diffprivlib==0.6.6", "scikit-learn==1.8.*"]  # it does not import beside a later scikit-learn
_DIFFPRIVLIB_FITS = """
import io, sys, numpy as np
from diffprivlib.models import KMeans
given = np.load(io.BytesIO(sys.stdin.buffer.read()))
k, epsilon, bounds = int(given["k"]), float(given["epsilon"]), tuple(given["bounds"].T)
fits = [KMeans(k, epsilon=epsilon, bounds=bounds, random_state=seed) for seed in range(int(given["runs"]))]
centers = io.BytesIO()
np.save(centers, [fit.fit(given["rows"]).cluster_centers_ for fit in fits])
sys.stdout.buffer.write(centers.getvalue())
"""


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

    def diffprivlib(self, python: Path, epsilon: float, runs: int) -> list[float]:
        """On the pooled rows, with the true means and scales given to it for nothing."""
        bounds, given = (self.bounds - self.mean[:, None]) / self.unit[:, None], io.BytesIO()
        np.savez(given, rows=self.rows, k=self.k, epsilon=epsilon, bounds=bounds, runs=runs)
        command = [str(python), "-I", "-c", _DIFFPRIVLIB_FITS]
        done = subprocess.run(command, input=given.getvalue(), stdout=subprocess.PIPE, check=True)
        return [inertia(self.rows, centers) for centers in np.load(io.BytesIO(done.stdout))]


def case_of(name: str) -> Case:
    if name != "beijing":
        rows = benchmark_set(name)[0]
        bounds = np.tile([0.0, UPPER_BOUNDS[name]], (rows.shape[1], 1))
        return Case(np.array_split(rows, 3), BENCHMARK_KS[name], bounds, "none")
    sources = [TableSource(path=str(path), columns=list(BEIJING_BOUNDS)) for path in sorted(DATA.glob("beijing/*.gz"))]
    sites = [np.array(load_table(source, Path()).values) for source in sources]
    return Case(sites, 8, np.array(list(BEIJING_BOUNDS.values()), float), "standard")


def summary(inertias: Sequence[float | None], reference: float) -> str:
    """The median, and the worst run."""
    ratios = [each / reference for each in inertias if each is not None]
    if not ratios:
        return "stops"
    n_stopped = len(inertias) - len(ratios)
    return f"{median(ratios):.3f} ({max(ratios):.3f})" + (f", {n_stopped} stop" if n_stopped else "")


def line(name: str, epsilons: Sequence[float], runs: int, python: Path) -> list[object]:
    case = case_of(name)
    reference = median(KMeans(case.k, n_init=10, random_state=seed).fit(case.rows).inertia_ for seed in range(3))
    ours = [summary(case.ours(epsilon, runs), reference) for epsilon in epsilons]
    theirs = [each / reference for each in case.diffprivlib(python, 1.0, runs)]
    return [name, len(case.sites), case.k, *ours, f"{median(theirs):.2f} (best {min(theirs):.2f})"]


def main() -> None:
    names = ["beijing", *BENCHMARK_KS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=names, default=names)
    parser.add_argument("--epsilons", nargs="+", type=float, default=[0.25, 0.5, 1.0, 2.0, 4.0])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--diffprivlib", type=Path, metavar="PYTHON", help="of an environment that has it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="skmeans-diffprivlib-") as folder:
        python = arguments.diffprivlib or Path(folder, "bin", "python")
        if arguments.diffprivlib is None:
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", *DIFFPRIVLIB], check=True)
        titles = ["set", "sites", "k", *(f"ε={epsilon:g}" for epsilon in arguments.epsilons), "diffprivlib, ε=1"]
        print_table(titles, (line(name, arguments.epsilons, arguments.runs, python) for name in arguments.sets))


if __name__ == "__main__":
    main()
