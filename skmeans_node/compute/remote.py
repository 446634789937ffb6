"""The link to a site's Dask cluster, and what runs on its workers: one task per file of the table.

Dask may rerun a task, or copy its inputs to another worker, at any time. That is safe because every
answer depends only on the rows and the question, and each use of the rows checks their digest.
"""

import asyncio
import concurrent.futures
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.local import LocalPartition
from skmeans_node.compute.partition import Fence, Grid, Moments, Tally
from skmeans_node.compute.scan import ChunkWork, add_scans, chunks_of
from skmeans_node.compute.spread import Ends, ends_of
from skmeans_node.compute.workspace import Workspace, recounted, selected, transformed
from skmeans_node.features.feature import Feature, features_of
from skmeans_node.features.where import RowFilter
from skmeans_node.spec.errors import ConfigError, SkmeansError, TableError
from skmeans_node.tables.column import Column
from skmeans_node.tables.load import load_table
from skmeans_node.tables.readers.files import parquet_files
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.store.repeats import Keys, number_keys
from skmeans_node.tables.table import digest_of, row_slices

PATIENCE_SECONDS = 30.0  # for the scheduler to answer, and for a worker to appear
_POLL_SECONDS = 0.5

Future = Any  # distributed's own, which is imported only when a cluster is used


class Scheduler:
    """No wait is endless, and every failure is a SkmeansError.

    Dask itself waits for ever for a worker. Its errors name addresses, which stay at the site.
    """

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ModuleNotFoundError:
            raise ConfigError("a Dask cluster needs an extra; in the checkout: pip install '.[dask]'") from None
        self._address = address
        with self._explained("cannot be reached"):
            self._client: Any = distributed.Client(address, timeout=PATIENCE_SECONDS, set_as_default=False)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future:
        with self._explained("was lost"):
            return self._client.submit(function, *arguments, pure=False)

    def gather(self, futures: Sequence[Future]) -> list[Any]:
        with self._explained("failed"):
            fetch = asyncio.run_coroutine_threadsafe(self._results(futures), self._client.loop.asyncio_loop)
            last_staffed = time.monotonic()
            while not concurrent.futures.wait([fetch], _POLL_SECONDS).done:
                if self._client.nthreads(callback_timeout=PATIENCE_SECONDS):
                    last_staffed = time.monotonic()
                elif time.monotonic() - last_staffed > PATIENCE_SECONDS:
                    fetch.cancel()
                    raise SkmeansError(
                        f"the Dask cluster at {self._address} has no workers; start some, and rerun the job",
                        public="its compute cluster has no workers",
                    )
            return list(fetch.result())

    def fetch(self, future: Future) -> Any:
        return self.gather([future])[0]

    def close(self) -> None:
        with suppress(TimeoutError):  # a scheduler that does not answer cannot be said goodbye to
            self._client.close(timeout=PATIENCE_SECONDS)

    async def _results(self, futures: Sequence[Future]) -> Any:
        """Dask's `gather` logs a traceback for each future that it still waited for when it was given up on."""
        for future in futures:
            await future.exception()  # which waits for it
            if future.status != "finished":
                await future  # which raises what went wrong
        return await self._client.gather(list(futures), asynchronous=True)

    @contextmanager
    def _explained(self, trouble: str) -> Iterator[None]:
        try:
            yield
        except SkmeansError:
            raise
        except Exception as error:
            raise SkmeansError(
                f"the Dask cluster at {self._address} {trouble} ({type(error).__name__}); check that its "
                "scheduler runs, and that its workers have enough memory and this version of skmeans-node",
                public=f"its compute cluster {trouble}",
            ) from error


@dataclass(frozen=True)
class Summary:
    """All that the node learns of a file."""

    path: str
    n_rows: int
    columns: tuple[Column, ...]
    digest: bytes
    notes: tuple[str, ...]
    counts_from: dict[int, float]  # by index, where a column rises by one in every row: its first value


@dataclass(frozen=True, repr=False)  # a worker logs the arguments of a task that fails
class LoadedFile:
    summary: Summary
    values: Floats
    carried: Any  # a PyArrow table, or None

    def __sizeof__(self) -> int:
        """Dask runs a task where its largest input already is."""
        return self.values.nbytes + int(0 if self.carried is None else self.carried.nbytes)

    def unchanged(self, digest: bytes) -> "LoadedFile":
        if self.summary.digest != digest:
            raise TableError(
                f"{self.summary.path} changed during the job, and a worker had to read it again; rerun the job",
                public="its table changed during the job",
            )
        return self


@dataclass(repr=False)
class PreparedFile:
    """A file's rows in one job's frame. What it keeps between rounds is left behind when it is copied."""

    values: Floats
    features: Sequence[Feature]
    grid: Grid
    fence: Fence | None
    first_row: int
    _partition: LocalPartition | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return PreparedFile, (self.values, self.features, self.grid, self.fence, self.first_row)

    def __sizeof__(self) -> int:
        return len(self.values) * 4 * (len(self.features) + 2)  # besides the values, which the file holds

    @contextmanager
    def partition(self) -> Iterator[LocalPartition]:
        with self._lock:  # a task that was given up on may still be running
            if self._partition is None:
                self._partition = LocalPartition(self.values, self.features)
                self._partition.prepare(self.grid, self.fence, self.first_row)
            yield self._partition


def list_files(folder: Path) -> list[str]:
    if not folder.expanduser().is_dir():
        raise TableError(f"the workers see no folder {folder}", public="its table's folder is missing")
    return [str(path) for path in parquet_files(folder.expanduser())]


def load(source: TableSource, base: Path) -> LoadedFile:
    table = load_table(source, base)
    counts_from = {
        index: float(column[0])
        for index, column in enumerate(table.values.T)
        if len(column) and column[-1] - column[0] == len(column) - 1 and (np.diff(column) == 1).all()
    }
    summary = Summary(str(source.path), table.n_rows, table.columns, table.digest, table.notes, counts_from)
    return LoadedFile(summary, table.values, table.carried())


def select(file: LoadedFile, digest: bytes, features: Sequence[Feature], row_filter: RowFilter) -> LoadedFile:
    whole = file.unchanged(digest).summary
    values = selected(file.values, lambda rows: row_filter.keeps(rows, features), Workspace(None))
    columns, digest = recounted(whole.columns, values), digest_of(values, None)
    return LoadedFile(replace(whole, n_rows=len(values), columns=columns, digest=digest), values, None)


def summarise(file: LoadedFile) -> Summary:
    return file.summary


def carried(file: LoadedFile, digest: bytes) -> Any:
    return file.unchanged(digest).carried


def keys(file: LoadedFile, digest: bytes, index: int) -> Keys:
    return number_keys(file.unchanged(digest).values[:, index])


def map_chunks(file: LoadedFile, digest: bytes, features: Sequence[Feature], work: Callable[..., Any]) -> list[Any]:
    return [work(rows, features) for rows in row_slices(file.unchanged(digest).values)]


def ends(file: LoadedFile, digest: bytes, features: Sequence[Feature], rank: int) -> list[Ends]:
    return ends_of(*transformed(file.unchanged(digest).values, features, Workspace(None)), rank)


def positions_beyond(file: LoadedFile, digest: bytes, features: Sequence[Feature], low: Floats, high: Floats) -> Ints:
    return LocalPartition(file.unchanged(digest).values, features).positions_beyond(low, high)


def rows_at(file: LoadedFile, digest: bytes, features: Sequence[Feature], positions: Ints) -> Floats:
    return features_of(file.unchanged(digest).values[positions], features)


def moments(file: LoadedFile, digest: bytes, features: Sequence[Feature], fence: Fence | None) -> Moments:
    return LocalPartition(file.unchanged(digest).values, features).moments(fence)


def prepare(
    file: LoadedFile, digest: bytes, features: Sequence[Feature], grid: Grid, fence: Fence | None, first_row: int
) -> PreparedFile:
    return PreparedFile(file.unchanged(digest).values, features, grid, fence, first_row)


def tally(file: PreparedFile, models: Mapping[int, Floats]) -> dict[int, Tally]:
    with file.partition() as partition:
        return partition.tally(models)


def label(file: PreparedFile, centers: Floats) -> tuple[Labels, Floats]:
    with file.partition() as partition:
        labels, distances = zip(*partition.label(centers), strict=True)
    return np.concatenate(labels), np.concatenate(distances)


def scan(file: LoadedFile, digest: bytes, features: Sequence[Feature], work: ChunkWork, first_row: int) -> list[Ints]:
    return add_scans(map(work, chunks_of(file.unchanged(digest).values, first_row, features, [])))


def scan_labelled(
    file: PreparedFile, features: Sequence[Feature], work: ChunkWork, models: Sequence[Floats]
) -> list[Ints]:
    with file.partition() as partition:
        return partition.scan(work, models, features, file.first_row)
