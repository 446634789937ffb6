"""One site with a table far larger than its memory cap, beside two small ones. Linux only.

The larger default needs about 20 GB of disk, in TMPDIR.
"""

import argparse
import resource
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow.parquet

from benchmarks.common import print_machine, print_table, timed_job
from skmeans_node.service.local.consortium import consortium
from tests.datasets import as_arrow

CAP_BYTES = 2 * 10**9
D, K = 20, 10
ITERATIONS = 8  # so few that neither size converges, and both do the same rounds
REPEATS = 3
CENTERS = np.random.default_rng(0).normal(size=(K, D))
_BATCH_ROWS = 500_000


def write_table(path: Path, n_rows: int) -> None:
    rng = np.random.default_rng(n_rows)
    schema = as_arrow(CENTERS.astype(np.float32)).schema
    with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=False, compression="none") as writer:
        for first in range(0, n_rows, _BATCH_ROWS):
            size = min(_BATCH_ROWS, n_rows - first)
            rows = rng.standard_normal((size, D), np.float32) + CENTERS.astype(np.float32)[rng.integers(K, size=size)]
            writer.write_table(as_arrow(rows))


def own_bytes(pid: int) -> int:
    """Anonymous memory. Pages of mapped files are the kernel's to take back."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return 1024 * int(status["RssAnon"].split()[0])


def measure(n_rows: int) -> list[float]:
    with tempfile.TemporaryDirectory(prefix="skmeans-benchmark-") as folder:
        paths = [Path(folder, f"{number}.parquet") for number in range(3)]
        for path, size in zip(paths, (n_rows, 1_000, 1_001), strict=True):
            write_table(path, size)
        with consortium([{"path": path} for path in paths]) as sites:
            pid, peak, ended = sites.clients[0].process.pid, [0], threading.Event()
            resource.prlimit(pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))

            def watch() -> None:
                while not ended.wait(0.05):
                    peak[0] = max(peak[0], own_bytes(pid))

            threading.Thread(target=watch, daemon=True).start()
            options = {"init": as_arrow(CENTERS[::-1] / 2 + 0.3), "tol": 0, "max_iter": ITERATIONS}
            loading = timed_job(sites, 1, privacy="exact", max_iter=1)[1].seconds.load
            times = [
                median(timed_job(sites, privacy=level, **options)[0] for _ in range(REPEATS))
                for level in ("exact", "blurred")
            ]
            ended.set()
            time.sleep(0.1)
    return [loading, *times, peak[0] / 1e6]


def lines(sizes: list[int]) -> Iterator[list[object]]:
    measured = []
    for n_rows in sizes:
        measured.append(measure(n_rows))
        yield [f"{n_rows:,}", *(f"{seconds:.1f} s" for seconds in measured[-1][:-1]), f"{measured[-1][-1]:.0f} MB"]
    yield ["growth", *(f"{last / first:.1f}×" for first, last in zip(measured[0], measured[-1], strict=True))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[5_000_000, 50_000_000])
    print_machine()
    titles = ["rows × 20", "converting, once", "an exact job", "a blurred job", "the node's own memory, at most"]
    print_table(titles, lines(parser.parse_args().rows))
