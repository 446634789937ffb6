"""Time and memory of converting a large table:  python -m tests.tables.benchmark ROWS FOLDER  (Linux)

Each conversion runs in a process of its own, whose anonymous memory is sampled. Mapped files do not count.
"""

import multiprocessing
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from skmeans_node.tables.load import load_table
from skmeans_node.tables.source import TableSource

N_COLUMNS = 20
BLOCK_ROWS = 100_000


def write(path, n_blocks):
    rows = np.random.default_rng(0).normal(size=(N_COLUMNS, BLOCK_ROWS)).round(4)
    block = pa.table({f"x{at}": cells for at, cells in enumerate(rows)})
    if path.suffix == ".parquet":
        group = pa.concat_tables([block] * 10).combine_chunks()
        with pq.ParquetWriter(path, block.schema) as writer:
            for done in range(0, n_blocks, 10):
                writer.write_table(group.slice(0, (n_blocks - done) * BLOCK_ROWS))
        return
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(block, sink)
    header, _, body = sink.getvalue().to_pybytes().partition(b"\n")
    with path.open("wb") as file:
        file.writelines([header + b"\n", *[body] * n_blocks])


def anonymous_mb():
    (line,) = [line for line in Path("/proc/self/status").read_text().splitlines() if "RssAnon" in line]
    return int(line.split()[1]) / 1024


def measure(path):
    source, cache, samples = TableSource(path=path.name), path.parent / "cache", []
    start = time.perf_counter()
    table = load_table(source, path.parent, cache, lambda _n_rows: samples.append(anonymous_mb()))
    converted = time.perf_counter()
    load_table(source, path.parent, cache)
    mapped = time.perf_counter()
    print(
        f"{path.suffix[1:]}, {table.n_rows:,} x {N_COLUMNS}: converted in {converted - start:.1f} s with "
        f"{max(*samples, anonymous_mb()):.0f} MB, mapped again in {(mapped - converted) * 1000:.1f} ms"
    )


def main(n_rows, parent):
    for name in ("rows.csv", "rows.parquet"):
        folder = Path(tempfile.mkdtemp(dir=parent))
        try:
            write(folder / name, n_rows // BLOCK_ROWS)
            process = multiprocessing.get_context("spawn").Process(target=measure, args=(folder / name,))
            process.start()
            process.join()
        finally:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
