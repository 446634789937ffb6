"""What the benchmarks share: Markdown tables, and real nodes behind slow links."""

import asyncio
import platform
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from skmeans_node.arrays import Floats
from skmeans_node.crypto.roster import Route
from skmeans_node.node.settings.config import usable_cores
from skmeans_node.report.result import Result
from skmeans_node.service.local.consortium import Consortium, consortium
from skmeans_node.service.local.processes import MOST_PROCESSES
from skmeans_node.service.local.sites import DATASET
from skmeans_node.service.options import K, make_spec
from skmeans_node.spec.model import Model
from tests.datasets import as_arrow


def print_table(titles: Sequence[str], rows: Iterator[Sequence[object]] | Sequence[Sequence[object]]) -> None:
    """As Markdown, a line as soon as it is measured."""
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_machine() -> None:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine())
    print(f"{usable_cores()} cores of {name}, Python {platform.python_version()}", flush=True)


def timed(*command: object) -> tuple[float, str]:
    """A whole command's seconds, and what it printed."""
    began = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return time.perf_counter() - began, done.stdout


def timed_job(sites: Consortium, k: K = None, **options: Any) -> tuple[float, Model]:
    """From the submission until every site has stored the signed model and its labels."""
    spec = make_spec(DATASET, k, options)
    began = time.perf_counter()
    job_id = sites.run(spec)
    seconds = time.perf_counter() - began
    return seconds, Result.fetch(job_id, sites.clients[:1]).models[0]


def round_seconds(model: Model) -> float:
    """One of Lloyd's rounds, in a job with one start."""
    return model.seconds.lloyd / len(model.history)


def gaussians(n_rows: int, d: int, k: int, spread: float, seed: int = 0) -> Floats:
    """Unit Gaussians around k centres drawn from N(0, spread²)."""
    rng = np.random.default_rng(seed)
    rows: Floats = rng.standard_normal((n_rows, d))
    rows += rng.normal(0, spread, (k, d))[rng.integers(k, size=n_rows)]
    return rows


class SlowLinks:
    """Loopback proxies that hold every byte for half a round trip in each direction."""

    def __init__(self, round_trip_seconds: float) -> None:
        self._delay = round_trip_seconds / 2
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._servers: list[asyncio.Server] = []
        self._thread.start()

    def in_front_of(self, port: int) -> int:
        async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            try:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            except OSError:
                writer.close()
                return
            await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

        starting = asyncio.start_server(forward, "127.0.0.1", 0, family=socket.AF_INET, limit=2**22)
        self._servers.append(asyncio.run_coroutine_threadsafe(starting, self._loop).result())
        return int(self._servers[-1].sockets[0].getsockname()[1])

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def write(data: bytes) -> None:
            if not writer.is_closing():
                writer.write(data)

        try:
            while data := await reader.read(2**22):
                self._loop.call_later(self._delay, write, data)
        except OSError:
            pass
        await asyncio.sleep(2 * self._delay)
        writer.close()

    def close(self) -> None:
        async def finish() -> None:
            for server in self._servers:
                server.close()
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others, timeout=5)

        asyncio.run_coroutine_threadsafe(finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


@contextmanager
def real_nodes(
    tables: Sequence[Floats | pa.Table],
    *,
    settings: Mapping[str, Any] | None = None,
    route: Route = "ring",
    round_trip_seconds: float = 0.0,
    most_processes: int = MOST_PROCESSES,
) -> Iterator[Consortium]:
    """One node for each table, over TLS on loopback."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="skmeans-benchmark-")))
        datasets = []
        for number, table in enumerate(tables):
            path = folder / f"{number}.parquet"
            pyarrow.parquet.write_table(as_arrow(table) if isinstance(table, np.ndarray) else table, path)
            datasets.append({"path": path, **(settings or {})})
        options: dict[str, Any] = {"most_processes": most_processes}
        if round_trip_seconds:
            links = SlowLinks(round_trip_seconds)
            stack.callback(links.close)
            options["public_port"] = links.in_front_of
        yield stack.enter_context(consortium(datasets, route, **options))
