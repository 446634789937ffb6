"""Sealed mode: time, traffic and memory on real nodes over TLS, against MPyC, and the quality of the start.

The cost of an iteration is the difference between a job of one iteration and a longer one, from the same centres.
"""

import argparse
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from benchmarks.common import print_machine, print_table, real_nodes
from skmeans_node.arrays import Floats
from skmeans_node.lab.simulator.simulation import simulate
from skmeans_node.node.store.accounts import read_entries
from skmeans_node.report.result import Result
from skmeans_node.service.local.consortium import Consortium
from skmeans_node.service.local.sites import DATASET
from skmeans_node.service.options import make_spec
from skmeans_node.spec.model import Model
from skmeans_node.tables.load import load_table
from skmeans_node.tables.source import TableSource
from tests.datasets import BENCHMARK_KS, DATA, as_arrow, benchmark_set, hospitals, inertia

SEEDS = range(5)
N_COLUMNS = 10
PENGUIN_COLUMNS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


@dataclass(frozen=True)
class Cost:
    """Arrays have an entry for each node."""

    model: Model
    seconds: float
    cpu_seconds: Floats
    sent_bytes: Floats


def run(sites: Consortium, k: int, **options: Any) -> Cost:
    def cpu_seconds() -> Floats:
        return np.array([sum(psutil.Process(node.process.pid).cpu_times()[:2]) for node in sites.clients])

    cpu_before, began = cpu_seconds(), time.perf_counter()
    job_id = sites.run(make_spec(DATASET, k, {"mode": "sealed", **options}))
    seconds, cpu = time.perf_counter() - began, cpu_seconds() - cpu_before
    sent = []
    for node in sites.clients:
        database = node.folder.database
        entries = (json.loads(text) for text, _ in read_entries(database))
        sent += [entry["bytes_sent"] for entry in entries if entry.get("job") == job_id and entry["event"] == "done"]
    return Cost(Result.fetch(job_id, sites.clients).models[0], seconds, cpu, np.array(sent))


def peak_gigabytes(sites: Consortium) -> float:
    """Of the largest node, as Linux has recorded it."""
    statuses = (Path(f"/proc/{node.process.pid}/status").read_text() for node in sites.clients)
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * 1024 / 1e9


def blobs(n_rows: int, k: int) -> Floats:
    return make_blobs(n_rows, N_COLUMNS, centers=k, cluster_std=3.0, random_state=0)[0]


def iteration(
    n_rows: int, k: int, n_more: int, round_trip_seconds: float = 0.0, n_sites: int = 3
) -> tuple[float, list[object]]:
    """Two sites have no dealer."""
    rows = blobs(n_rows, k)
    with real_nodes(np.array_split(rows, n_sites), round_trip_seconds=round_trip_seconds) as sites:
        run(sites, 1, max_iter=1, init=as_arrow(rows[:1]), privacy="exact")  # it loads the tables and the kernels
        short, long = (run(sites, k, init=as_arrow(rows[:k]), max_iter=n, privacy="exact") for n in (1, 1 + n_more))
        gigabytes = peak_gigabytes(sites)
    seconds = (long.model.seconds.lloyd - short.model.seconds.lloyd) / n_more
    return seconds, [
        f"{n_rows:,} × {N_COLUMNS}, k={k}",
        "yes" if n_sites > 2 else "no",
        f"{round_trip_seconds * 1e3:.0f} ms",
        f"{seconds:.3f}",
        " / ".join(f"{cpu / n_more:.3f}" for cpu in long.cpu_seconds - short.cpu_seconds),
        " / ".join(f"{sent / n_more / 1e6:.1f}" for sent in long.sent_bytes - short.sent_bytes),
        (long.model.n_rounds - short.model.n_rounds) // n_more,
        f"{gigabytes:.2f}",
    ]


def whole_job(n_rows: int, split: str, round_trip_seconds: float = 0.0) -> list[object]:
    """With every default: the secret start, 10 iterations, blurred, and labels."""
    rows, settings = blobs(n_rows, 8), {}
    tables: Sequence[Any] = np.array_split(rows, 3)
    if split == "columns":
        table, settings = as_arrow(rows), {"id": "id"}
        ids = pa.array([f"customer {number}" for number in range(n_rows)])
        parts = np.array_split(np.arange(N_COLUMNS), 3)
        tables = [table.select(part.tolist()).append_column("id", ids) for part in parts]
    with real_nodes(tables, settings=settings, round_trip_seconds=round_trip_seconds) as sites:
        cost, gigabytes = run(sites, 8, split=split), peak_gigabytes(sites)
    return [
        f"{n_rows:,} × {N_COLUMNS}, k=8",
        split,
        f"{round_trip_seconds * 1e3:.0f} ms",
        f"{cost.seconds:.1f}",
        f"{cost.model.seconds.init:.1f}",
        f"{cost.cpu_seconds.max():.1f}",
        f"{cost.sent_bytes.max() / 1e9:.2f}",
        f"{gigabytes:.2f}",
    ]


def hospital_job(n_sites: int, round_trip_seconds: float) -> list[object]:
    """With every default and k=4: as the four hospitals with a dealer, or cut by column between two parties."""
    tables: Sequence[Any] = hospitals()
    split, settings = "rows", {"missing": {"*": []}}
    if n_sites == 2:
        table, split = as_arrow(np.concatenate(tables)), "columns"
        ids, settings = pa.array(map(str, range(len(table)))), settings | {"id": "id"}
        parts = np.array_split(np.arange(table.num_columns), 2)
        tables = [table.select(part.tolist()).append_column("id", ids) for part in parts]
    with real_nodes(tables, settings=settings, round_trip_seconds=round_trip_seconds) as sites:
        run(sites, 1, split=split, max_iter=1, starts=1)  # it loads the tables and the kernels
        cost = run(sites, 4, split=split)
    return [
        split,
        "yes" if n_sites > 2 else "no",
        f"{round_trip_seconds * 1e3:.0f} ms",
        f"{cost.seconds:.1f}",
        f"{cost.cpu_seconds.sum():.1f}",
        f"{cost.sent_bytes.sum() / 1e9:.2f}",
        cost.model.n_rounds,
    ]


def mpyc_seconds(n_rows: int) -> float:
    """Of one iteration with k=4, among three processes."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "benchmarks.mpyc_iteration", str(n_rows), "--no-log", "-M3", "-B", str(port)]
    parties = [subprocess.Popen([*command, f"-I{party}"], stdout=subprocess.PIPE, text=True) for party in range(3)]
    try:
        return max(float(party.communicate(timeout=600)[0]) for party in parties)
    finally:
        for party in parties:
            party.kill()


def against_mpyc() -> Iterator[list[object]]:
    for n_rows, n_more in ((1_000, 100), (10_000, 30)):
        theirs = mpyc_seconds(n_rows)
        ours = iteration(n_rows, 4, n_more)[0], iteration(n_rows, 4, n_more // 10, n_sites=2)[0]
        yield [f"{n_rows:,} × {N_COLUMNS}, k=4", f"{theirs:.2f}", *(f"{s:.4f} ({theirs / s:.0f}×)" for s in ours)]


def quality_case(name: str) -> tuple[list[Floats], int, str]:
    if name == "hospitals":
        return hospitals(), 4, "standard"
    if name == "penguins":
        sources = [TableSource(path=str(path), columns=PENGUIN_COLUMNS) for path in (DATA / "penguins").glob("*.csv")]
        return [np.array(load_table(source, Path()).values) for source in sorted(sources, key=str)], 3, "standard"
    return np.array_split(benchmark_set(name)[0], 3), BENCHMARK_KS[name], "none"


def quality(name: str) -> list[object]:
    """In the simulator, which runs the same code. Inertia is measured on the pooled rows, with gaps filled."""
    sites, k, scale = quality_case(name)
    pooled = np.concatenate(sites)
    mean, std = np.nanmean(pooled, axis=0), np.nanstd(pooled, axis=0) if scale == "standard" else 1.0
    rows = np.nan_to_num((pooled - mean) / std)
    theirs = median(KMeans(k, n_init=10, random_state=seed).fit(rows).inertia_ for seed in SEEDS)
    endings = [
        simulate(sites, k, mode="sealed", scale=scale, fill="mean", seed=seed, noise_seed=seed) for seed in SEEDS
    ]
    ratios = [inertia(rows, (ending.centers - mean) / std) / theirs for ending in endings]
    return [name, k, f"{median(ratios):.4f}", f"{max(ratios):.4f}", endings[0].model.n_rounds]


def main() -> None:
    parts, sets = (
        ["iteration", "two", "million", "hospitals", "mpyc", "jobs", "quality"],
        ["hospitals", "penguins", "pendigits", "s1", "a3"],
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sets", nargs="+", choices=["hospitals", "penguins", *BENCHMARK_KS], default=sets)
    arguments = parser.parse_args()
    print_machine()
    titles = [
        "table",
        "dealer",
        "round trip",
        "s",
        "CPU s (holder / holder / dealer)",
        "MB sent",
        "exchanges",
        "peak GB",
    ]
    if "iteration" in arguments.only:
        print_table(titles, (iteration(100_000, 8, 5, delay)[1] for delay in (0.0, 0.05)))
    if "two" in arguments.only:
        print_table(titles, [iteration(100_000, 8, 1, n_sites=2)[1]])
    if "hospitals" in arguments.only:
        cases = ((4, 0.0), (4, 0.05), (2, 0.0), (2, 0.05))
        print_table(
            ["split", "dealer", "round trip", "s", "CPU s", "GB sent", "exchanges"], starmap(hospital_job, cases)
        )
    if "million" in arguments.only:
        print_table(titles, [iteration(1_000_000, 8, 2)[1]])
    if "mpyc" in arguments.only:
        print_table(["table", "MPyC, s", "with a dealer, s", "with none, s"], against_mpyc())
    if "jobs" in arguments.only:
        titles = ["table", "split", "round trip", "s", "s before Lloyd", "most CPU s", "most GB sent", "peak GB"]
        print_table(titles, (whole_job(100_000, split) for split in ("rows", "columns")))
    if "quality" in arguments.only:
        print_table(["set", "k", "median ÷ scikit-learn", "worst", "exchanges"], map(quality, arguments.sets))


if __name__ == "__main__":
    main()
