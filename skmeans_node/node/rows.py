"""A dataset's rows as a job holds them, and the file in which a site keeps its labels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from skmeans_node import files
from skmeans_node.arrays import Floats, Labels
from skmeans_node.compute.cluster import open_cluster_table
from skmeans_node.compute.local import LocalPartition
from skmeans_node.compute.partition import Partition
from skmeans_node.features.feature import Feature
from skmeans_node.node.settings.config import Dataset
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.tables.load import load_table
from skmeans_node.tables.table import Column, Table


class Rows(Protocol):
    """A frozen snapshot. Its methods block."""

    @property
    def n_rows(self) -> int: ...

    @property
    def columns(self) -> Sequence[Column]: ...

    @property
    def digest(self) -> bytes: ...

    @property
    def id_name(self) -> str | None: ...

    @property
    def notes(self) -> Sequence[str]: ...

    def partition(self, features: Sequence[Feature]) -> Partition: ...

    def id_chunks(self) -> Iterator[pa.Array]:
        """In the table's order; nothing if there is no id column."""

    def close(self) -> None: ...


@dataclass
class LocalRows:
    table: Table
    scratch: Path | None = None
    threads: int = 1

    def __post_init__(self) -> None:
        table = self.table
        self.n_rows, self.columns, self.digest = table.n_rows, table.columns, table.digest
        self.id_name, self.notes = table.id_name, table.notes

    def partition(self, features: Sequence[Feature]) -> Partition:
        return LocalPartition(self.table.values, features, scratch=self.scratch, threads=self.threads)

    def id_chunks(self) -> Iterator[pa.Array]:
        ids = self.table.ids()
        return iter(() if ids is None else ids.chunks)

    def close(self) -> None:
        """The table's maps close with their last reference."""


def open_rows(
    folder: SiteFolder, name: str, dataset: Dataset, progress: Callable[[int], None], threads: int = 1
) -> Rows:
    if dataset.dealer:
        return LocalRows(Table.from_array(np.empty((0, 0)), []))
    if dataset.dask is None:
        table = load_table(dataset.source, folder.path, folder.private("tables") / name, progress)
        return LocalRows(table, folder.private("scratch"), threads)
    return open_cluster_table(dataset.source, folder.path, dataset.dask)


def write_labels(path: Path, rows: Rows, chunks: Iterable[tuple[Labels, Floats]]) -> None:
    """With the ids, since the table may have changed by the time that someone fetches them."""
    id_fields = [] if rows.id_name is None else [(rows.id_name, pa.string())]
    schema = pa.schema([*id_fields, ("cluster", pa.int32()), ("distance", pa.float64())])
    id_chunks, spare = rows.id_chunks(), pa.chunked_array([], pa.string())
    with files.replacing(path) as file, pa.ipc.new_stream(file, schema) as writer:
        for labels, distances in chunks:
            ids = []
            if id_fields:
                while len(spare) < len(labels):
                    spare = pa.chunked_array([*spare.chunks, next(id_chunks)])
                ids, spare = [spare[: len(labels)]], spare[len(labels) :]
            own = [pa.array(column, mask=labels < 0) for column in (labels, distances)]  # a blank row has neither
            writer.write_table(pa.Table.from_arrays([*ids, *own], schema=schema))


def write_joint_labels(path: Path, rows: Rows, labels: Labels) -> None:
    """With no distances, which would show other sites' columns. A row that took no part has a null."""
    columns = [pa.chunked_array(list(rows.id_chunks()), pa.string()), pa.array(labels, mask=labels < 0)]
    table = pa.Table.from_arrays(columns, names=[rows.id_name, "cluster"])
    with files.replacing(path) as file, pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
