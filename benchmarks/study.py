"""A whole study, from three CSV files to labels and a profile, against a script that has all the rows in one place.

The table has a text id, 12 measurements of which one has gaps, four amounts, four flags and a column to profile. Both
sides are whole commands. Run it on an idle machine. Times are medians of interleaved runs, after one that fills the
caches.
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.common import timed
from tests.support import SKMEANS

N_ROWS = 1_000_000
GROUP_SHARES = (0.4, 0.25, 0.2, 0.1, 0.05)
SITE_SHARES = (0.5, 0.3, 0.2)
AMOUNTS = [f"amount{number}" for number in range(4)]
OPTIONS = ["--id", "id", "--profile", "score", *(f"--transform={name}=log" for name in AMOUNTS)]
POOLED = """
import sys
import numpy as np, pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

out, k_first, k_last, seed, *paths = sys.argv[1:]
table = pd.concat([pd.read_csv(path, engine="pyarrow") for path in paths], ignore_index=True)
features = table.drop(columns=["id", "score"])
amounts = [name for name in features if name.startswith("amount")]
features[amounts] = np.log(features[amounts])
rows = np.nan_to_num(StandardScaler().fit_transform(features), copy=False)
ks = range(int(k_first), int(k_last) + 1)
fits = {k: KMeans(k, n_init=1, random_state=int(seed), copy_x=False).fit(rows) for k in ks}
table["cluster"] = fits[5].labels_
table[["id", "cluster"]].to_csv(f"{out}/labels.csv", index=False)
table.drop(columns="id").groupby("cluster").describe().to_csv(f"{out}/profile.csv")
"""


def study_table(n_rows: int, seed: int = 0) -> pa.Table:
    rng, k = np.random.default_rng(seed), len(GROUP_SHARES)
    groups = rng.choice(k, n_rows, p=GROUP_SHARES)

    def around_centers(spread: float) -> np.ndarray:
        return np.asarray(rng.normal(0, spread, k)[groups] + rng.standard_normal(n_rows))

    columns = {"id": pa.array(np.char.add("P", np.char.zfill(rng.permutation(n_rows).astype(str), 8)))}
    for number in range(12):
        is_missing = rng.random(n_rows) < (0.1 if number == 0 else 0.0)
        columns[f"measure{number}"] = pa.array(np.round(50 + 8 * around_centers(1.0), 2), mask=is_missing)
    columns |= {name: pa.array(np.round(np.exp(6 + 0.8 * around_centers(1.0)), 2) + 1) for name in AMOUNTS}
    for number in range(4):
        columns[f"flag{number}"] = pa.array((rng.random(n_rows) < rng.uniform(0.05, 0.6, k)[groups]).astype(np.int8))
    return pa.table(columns | {"score": pa.array(np.round(20 + 3 * around_centers(0.3), 1))})


def written(folder: Path, table: pa.Table) -> list[Path]:
    folder.mkdir()
    ends = np.rint(np.cumsum([0, *SITE_SHARES]) * len(table)).astype(int)
    for number in range(len(SITE_SHARES)):
        options = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
        pyarrow.csv.write_csv(table[ends[number] : ends[number + 1]], folder / f"{number}.csv", options)
    return sorted(folder.glob("*.csv"))


def _ours(paths: Sequence[Path], k: str, seed: int, *more: object) -> float:
    return timed(SKMEANS, "local", *paths, "-k", k, *OPTIONS, *more, "--seed", seed, "--out", paths[0].parent / "out")[
        0
    ]


def _pooled(paths: Sequence[Path], k: str, seed: int) -> float:
    (out := paths[0].parent / "pooled").mkdir(exist_ok=True)
    ks = k.split("..")
    return timed(sys.executable, "-c", POOLED, out, ks[0], ks[-1], seed, *paths)[0]


TITLES = ["the study", "skmeans", "compared with", "ratio"]


def lines(folder: Path, repeats: int) -> Iterator[list[object]]:
    paths = written(folder / "study", study_table(N_ROWS))
    _ours(paths, "5", 0, "--stability", 2)
    for k in ("5", "2..10"):
        pairs = [(_ours(paths, k, seed), _pooled(paths, k, seed)) for seed in range(repeats)]
        ours, theirs = map(median, zip(*pairs, strict=True))
        yield [f"k={k}", f"{ours:.1f} s", f"{theirs:.1f} s, the script", f"{theirs / ours:.2f}× as fast"]
    pairs = [(_ours(paths, "2..10", seed, "--stability", 20), _ours(paths, "2..10", seed)) for seed in range(repeats)]
    resampled, plain = map(median, zip(*pairs, strict=True))
    title = "k=2..10 with `--stability 20`"
    yield [title, f"{resampled:.1f} s", f"{plain:.1f} s, without", f"{resampled / plain:.2f}× as long"]
