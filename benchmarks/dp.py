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
from pathlib import Path
from statistics import median

import numpy as np
from sklearn.cluster import KMeans

from benchmarks.common import print_table
from tests.datasets import BENCHMARK_KS, inertia
from tests.methods.dp.cases import Case, case_of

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


def diffprivlib(case: Case, python: Path, epsilon: float, runs: int) -> list[float]:
    """On the pooled rows, with the true means and scales given to it for nothing."""
    bounds, given = (case.bounds - case.mean[:, None]) / case.unit[:, None], io.BytesIO()
    np.savez(given, rows=case.rows, k=case.k, epsilon=epsilon, bounds=bounds, runs=runs)
    command = [str(python), "-I", "-c", _DIFFPRIVLIB_FITS]
    done = subprocess.run(command, input=given.getvalue(), stdout=subprocess.PIPE, check=True)
    return [inertia(case.rows, centers) for centers in np.load(io.BytesIO(done.stdout))]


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
    theirs = [each / reference for each in diffprivlib(case, python, 1.0, runs)]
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
