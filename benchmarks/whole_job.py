"""The whole default job, from files to labels, against a script that has all the rows in one place.

Both sides are whole commands that read the same Parquet files, standardise, fit and write labels. Run it on an idle
machine. Times are medians of interleaved runs, after one run that fills the caches. Every inertia is measured on the
standardised pooled rows.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow.parquet
from sklearn.metrics import pairwise_distances_argmin_min

from benchmarks import study
from benchmarks.common import gaussians, print_machine, print_table, timed
from skmeans_node.arrays import Floats
from tests.datasets import as_arrow
from tests.support import SHARED_DATA, SKMEANS, Sites

CASES = {  # rows, columns, k, and the spread of the true centres
    "records": (1_000_000, 20, 10, 1.0),
    "locations": (1_000_000, 2, 100, 10.0),
    "embeddings": (200_000, 128, 100, 0.4),
    "no structure": (500_000, 20, 32, 0.0),
}
IDLE_SECONDS = 60
POOLED = """
import sys
import numpy as np, pyarrow as pa, pyarrow.csv, pyarrow.parquet
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

out, k, n_init, seed, *paths = sys.argv[1:]
table = pa.concat_tables(map(pyarrow.parquet.read_table, paths))
rows = StandardScaler(copy=False).fit_transform(np.column_stack(table.columns))
fitted = KMeans(int(k), n_init=int(n_init), random_state=int(seed), copy_x=False).fit(rows)
pyarrow.csv.write_csv(pa.table({"cluster": fitted.labels_}), out)
print(fitted.inertia_)
"""
MEASURES = "bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g"
POOLED_PENGUINS = """
import sys
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

columns, *paths = sys.argv[1:]
rows = pd.concat(map(pd.read_csv, paths))[columns.split(",")].dropna()
print(KMeans(3, n_init=1).fit(StandardScaler().fit_transform(rows)).inertia_)
"""


def written(folder: Path, rows: Floats) -> list[Path]:
    folder.mkdir()
    for number, part in enumerate(np.array_split(rows, 3)):
        pyarrow.parquet.write_table(as_arrow(part), folder / f"{number}.parquet")
    return sorted(folder.glob("*.parquet"))


def ours(paths: Sequence[Path], k: int, seed: int) -> tuple[float, dict[str, Any]]:
    out = paths[0].parent / "result"
    seconds, _ = timed(SKMEANS, "local", *paths, "-k", k, "--seed", seed, "--out", out)
    return seconds, json.loads((out / "model.json").read_text())


def pooled(paths: Sequence[Path], k: int, n_init: int, seed: int) -> tuple[float, float]:
    seconds, printed = timed(sys.executable, "-c", POOLED, paths[0].with_name("labels.csv"), k, n_init, seed, *paths)
    return seconds, float(printed)


def inertia(rows: Floats, model: dict[str, Any]) -> float:
    std = rows.std(axis=0)
    return float(np.square(pairwise_distances_argmin_min(rows / std, np.array(model["centers"]) / std)[1]).sum())


def against_the_script(folder: Path, names: Sequence[str], repeats: int) -> Iterator[list[object]]:
    for name in names:
        n_rows, d, k, spread = CASES[name]
        rows = gaussians(n_rows, d, k, spread)
        paths = written(folder / name, rows)
        ours(paths, k, 0)
        runs = [(*ours(paths, k, seed), *pooled(paths, k, 1, seed)) for seed in range(repeats)]
        our_seconds, models, their_seconds, their_inertias = zip(*runs, strict=True)
        ten_seconds, best = pooled(paths, k, 10, 0)
        yield [
            f"{name}: {n_rows:,} × {d}, k={k}",
            *(f"{seconds:.1f} s" for seconds in (median(our_seconds), median(their_seconds), ten_seconds)),
            f"{median(their_seconds) / median(our_seconds):.2f}×",
            f"{median(inertia(rows, model) for model in models) / best:.4f}",
            f"{median(their_inertias) / best:.4f}",
            max(model["n_rounds"] for model in models),
            f"{median(sum(model['seconds'].values()) for model in models):.1f} s",
        ]


def against_itself(folder: Path, repeats: int) -> Iterator[list[object]]:
    n_rows, d, k, spread = CASES["records"]
    rows = gaussians(n_rows, d, k, spread)
    tables = {
        "30% of the cells missing": lambda: np.where(np.random.default_rng(1).random(rows.shape) < 0.3, np.nan, rows),
        "ten times the rows": lambda: gaussians(10 * n_rows, d, k, spread),
    }
    plain = written(folder / "plain", rows)
    for title, make in tables.items():
        changed = written(folder / title, make())
        ours(changed, k, 0)
        pairs = [(ours(changed, k, seed)[0], ours(plain, k, seed)[0]) for seed in range(repeats)]
        slow, usual = map(median, zip(*pairs, strict=True))
        yield [title, f"{slow:.1f} s", f"{usual:.1f} s", f"{slow / usual:.2f}×"]


def starting_up(folder: Path, repeats: int) -> Iterator[list[object]]:
    paths = sorted((SHARED_DATA / "penguins").glob("*.csv"))
    local = (SKMEANS, "local", *paths, "-k", 3, "--columns", MEASURES, "--out", folder / "penguins")
    script = (sys.executable, "-c", POOLED_PENGUINS, MEASURES, *paths)
    pairs = [(timed(*local)[0], timed(*script)[0]) for _ in range(3 * repeats + 1)][1:]
    own, theirs = map(median, zip(*pairs, strict=True))
    yield [
        "`local` on the penguins",
        f"{own:.2f} s",
        f"{theirs:.2f} s",
        f"{theirs / own:.2f}×",
    ]
    with Sites(folder, dict(zip("abc", np.array_split(gaussians(900, 10, 4, 2), 3), strict=True))) as sites:
        sites.start()
        sites.await_links()
        seconds = median(timed(SKMEANS, "status", "--site", sites.folder("a").path)[0] for _ in range(3 * repeats))
    yield ["`status`", f"{seconds:.2f} s", "", ""]


def after_an_install(folder: Path) -> Iterator[list[object]]:
    """An empty folder for the compiled kernels stands for a new install. Each job has a seed of its own."""

    def first_and_later(title: str, *command: object) -> list[object]:
        first, *later = (timed(*command, "-k", 4, "--seed", seed, "--out", folder / "out")[0] for seed in range(4))
        return [title, f"{first:.2f} s", f"{median(later):.2f} s", f"{first / median(later):.2f}×"]

    tables = dict(zip("abc", np.array_split(gaussians(3_000, 10, 4, 2), 3), strict=True))
    with Sites(folder, tables) as sites:
        for name in tables:
            sites.wrappers[name] = ["env", f"NUMBA_CACHE_DIR={folder / name / 'kernels'}"]
        sites.start()
        time.sleep(IDLE_SECONDS)
        run = (SKMEANS, "run", "data", "--site", sites.folder("a").path)
        yield first_and_later("`run`, at nodes that have been up for a minute", *run)
    paths = [folder / name / "data.csv" for name in tables]
    yield first_and_later("`local`", "env", f"NUMBA_CACHE_DIR={folder / 'kernels'}", SKMEANS, "local", *paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["study", "script", "itself", "start-up", "install"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory(prefix="skmeans-benchmark-") as folder:
        if "study" in arguments.only:
            print_table(study.TITLES, study.lines(Path(folder), arguments.repeats))
        if "script" in arguments.only:
            titles = ["table", "skmeans", "`n_init=1`", "`n_init=10`", "speed against `n_init=1`"]
            titles += ["inertia ÷ `n_init=10`", "that of `n_init=1`", "rounds", "`seconds` in the model"]
            print_table(titles, against_the_script(Path(folder), arguments.cases, arguments.repeats))
        if "itself" in arguments.only:
            titles = ["records, with", "time", "the plain table", "ratio"]
            print_table(titles, against_itself(Path(folder), arguments.repeats))
        if "start-up" in arguments.only:
            print_table(["command", "skmeans", "the script", "speed"], starting_up(Path(folder), arguments.repeats))
        if "install" in arguments.only:
            (installed := Path(folder, "installed")).mkdir()
            print_table(["command", "the first job", "a later one", "ratio"], after_an_install(installed))


if __name__ == "__main__":
    main()
