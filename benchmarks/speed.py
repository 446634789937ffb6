"""Lloyd's loop in three node processes over TLS, against the fastest library with all the rows in one place.

Run it on an idle machine, with the `bench` extra. Every ratio is of medians of interleaved runs.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import faiss
import numpy as np
from sklearn.cluster import KMeans

from benchmarks.common import gaussians, print_machine, print_table, real_nodes, round_seconds, timed_job
from skmeans_node.arrays import Floats
from skmeans_node.compute.local import LocalPartition, Work
from skmeans_node.crypto import words
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import Feature
from skmeans_node.node.settings.config import usable_cores
from skmeans_node.report.result import Result
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.rounds.terms import mean_and_variance
from skmeans_node.service.local.consortium import Consortium
from skmeans_node.service.options import JobOptions
from skmeans_node.spec.model import Input, Model
from tests.datasets import as_arrow

ITERATIONS = 50


@dataclass(frozen=True)
class Case:
    n_rows: int
    d: int
    k: int
    spread: float

    def rows_and_start(self) -> tuple[Floats, Floats]:
        """The start is the first run of k rows from which Lloyd needs all the iterations."""
        rows = gaussians(self.n_rows, self.d, self.k, self.spread)
        starts = (rows[first : first + self.k].copy() for first in range(0, self.n_rows, self.k))
        return rows, next(start for start in starts if kernel_alone(rows, start).n_iter == ITERATIONS)


class Alone(NamedTuple):
    work: Work
    n_iter: int


CASES = {
    "records": Case(1_000_000, 20, 10, 1),
    "locations": Case(1_000_000, 2, 100, 10),
    "embeddings": Case(200_000, 128, 100, 0.4),
    "no structure": Case(500_000, 20, 32, 0),
}


def from_start(start: Floats) -> JobOptions:
    return {"init": as_arrow(start), "privacy": "exact", "scale": "none", "tol": 0, "max_iter": ITERATIONS}


def clocked(work: Callable[[], object]) -> float:
    time.sleep(0.3)  # the last contender's threads stop spinning
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def peers(rows: Floats, start: Floats, n_iter: int) -> dict[str, Callable[[], object]]:
    """None does more iterations than we did. The float32 copy is made outside their time."""
    narrow = rows.astype(np.float32)

    def sklearn(data: np.ndarray, algorithm: str) -> Callable[[], object]:
        return lambda: KMeans(len(start), init=start, max_iter=n_iter, tol=0, algorithm=algorithm).fit(data)

    def with_faiss() -> None:
        fitted = faiss.Kmeans(rows.shape[1], len(start), niter=n_iter, max_points_per_centroid=len(rows))
        fitted.train(narrow, init_centroids=start.astype(np.float32))

    return {
        "scikit-learn, float64": sklearn(rows, "lloyd"),
        "scikit-learn, float32": sklearn(narrow, "lloyd"),
        "Elkan, float64": sklearn(rows, "elkan"),
        "Elkan, float32": sklearn(narrow, "elkan"),
        "faiss": with_faiss,
    }


def race(sites: Consortium, rows: Floats, start: Floats, repeats: int) -> tuple[list[tuple[float, Model]], str, float]:
    """Our runs, the fastest peer and its median. A peer over twice as slow as the best is timed only once.

    Our time ends when every row has its final cluster, so it leaves out the profile, which no peer makes.
    """
    _, model = timed_job(sites, **from_start(start))  # this one converts the files
    contenders, ours = peers(rows, start, model.n_iter), []
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, fit in contenders.items():
            if not times[name] or min(times[name]) < 2 * min(min(each) for each in times.values() if each):
                times[name].append(clocked(fit))
        time.sleep(0.3)
        seconds, model = timed_job(sites, **from_start(start))
        ours.append((seconds - model.seconds.finish, model))
    fastest = min(times, key=lambda name: median(times[name]))
    return ours, fastest, median(times[fastest])


def kernel_alone(rows: Floats, start: Floats) -> Alone:
    """The same passes over the pooled rows, with no protocol."""
    d = rows.shape[1]
    partition = LocalPartition(rows, [Feature(index) for index in range(d)])
    moments = partition.moments(None)
    means, variances = zip(*map(mean_and_variance, moments.counts, moments.sums, moments.squares), strict=True)
    opened = np.array([len(rows), *moments.counts, *means, *variances])
    grid = PooledScale.of(Layout([Input(name=f"{index:05}") for index in range(d)]), opened, "none").grid
    partition.prepare(grid, None)
    centers, previous, n_iter = start, None, 0
    while n_iter < ITERATIONS and not np.array_equal(centers, previous):
        tally, previous, n_iter = partition.tally({0: centers})[0], centers, n_iter + 1
        sums = words.to_floats(words.from_int128s(tally.sums)).reshape(centers.shape)
        shifts = np.floor(sums / np.maximum(tally.counts, 1)[:, None] + 0.5)
        centers = grid.origin + grid.step * (grid.anchors(centers) + shifts)
    partition.tally({0: centers})
    return Alone(partition.work, n_iter)


def machine_peaks() -> tuple[float, float]:
    """Bytes read and float32 operations a second, on all cores."""
    blocks = np.array_split(np.ones(2**27, np.int64), usable_cores())
    square = np.ones((3_000, 3_000), np.float32)
    with ThreadPoolExecutor(len(blocks)) as pool:
        reading = min(clocked(lambda: list(pool.map(np.max, blocks))) for _ in range(3))
    return 2**30 / reading, 2 * 3_000**3 / min(clocked(lambda: square @ square) for _ in range(3))


def cost_of_blurring(sites: Consortium, start: Floats, repeats: int) -> float:
    """Per round, over the same number of iterations from the same start."""

    def per_round(options: JobOptions) -> tuple[float, int]:
        model = timed_job(sites, **options)[1]
        return round_seconds(model), model.n_iter

    n_iter = per_round(from_start(start) | {"privacy": "blurred"})[1]
    options = from_start(start) | {"max_iter": n_iter}
    pairs = [(per_round(options | {"privacy": "blurred"})[0], per_round(options)[0]) for _ in range(repeats)]
    return median(blurred for blurred, _ in pairs) / median(exact for _, exact in pairs)


def same_labels(sites: Consortium, rows: Floats, start: Floats) -> bool:
    job_id = sites.clients[0].status()["jobs"][-1]["id"]
    labels = Result.fetch(job_id, sites.clients).labels.values()
    ours = np.concatenate([batch["cluster"].to_numpy() for batches in labels for batch in batches()])
    return bool((ours == KMeans(len(start), init=start, max_iter=ITERATIONS, tol=0).fit(rows).labels_).all())


def against_peers(names: Sequence[str], repeats: int, bandwidth: float, peak: float) -> Iterator[list[object]]:
    for name in names:
        case = CASES[name]
        rows, start = case.rows_and_start()
        with real_nodes(np.array_split(rows, 3)) as sites:
            runs, fastest, theirs = race(sites, rows, start, repeats)
            agrees, blurring = same_labels(sites, rows, start), cost_of_blurring(sites, start, repeats)
        ours, n_iter = median(seconds for seconds, _ in runs), runs[0][1].n_iter
        work = kernel_alone(rows, start).work
        # The table is read for the moments, the first round and the labels; then bounds, and rows that need it.
        n_bytes = 3 * rows.nbytes + 4 * work.rows_seen + case.d * (4 * work.rows_scored + 8 * work.rows_moved)
        yield [
            *(name, n_iter, f"{ours:.2f} s", f"{theirs:.2f} s ({fastest})", f"{theirs / ours:.1f}×"),
            *(f"{2 * case.d * work.distances / ours / peak:.0%}", f"{n_bytes / ours / bandwidth:.0%}"),
            *("yes" if agrees else "NO", f"{blurring:.2f}×"),
        ]


def one_round(repeats: int) -> list[object]:
    rows, start = Case(300_000, 20, 10, 1).rows_and_start()
    with real_nodes(np.array_split(rows, 3)) as sites:
        runs, _, theirs = race(sites, rows, start, repeats)
    ours = median(round_seconds(model) for _, model in runs)
    theirs /= runs[0][1].n_iter
    title = "a round on 300,000 × 20, against an iteration of the fastest peer"
    return [title, f"{1e3 * ours:.1f} ms", f"{1e3 * theirs:.1f} ms", f"{ours / theirs:.2f}"]


def main() -> None:
    parts = [*CASES, "round"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    only, repeats = arguments.only, arguments.repeats
    print_machine()
    if names := [name for name in CASES if name in only]:
        bandwidth, peak = machine_peaks()
        print(f"Memory is read at {bandwidth / 1e9:.0f} GB/s; float32 peaks at {peak / 1e9:.0f} GFLOP/s")
        titles = ["case", "iterations", "skmeans", "fastest peer", "speed", "of float32 peak"]
        titles += ["of bandwidth", "labels equal float64's", "blurred round ÷ exact"]
        print_table(titles, against_peers(names, repeats, bandwidth, peak))
    if "round" in only:
        print_table(["what", "skmeans", "compared with", "ratio"], [one_round(repeats)])


if __name__ == "__main__":
    main()
