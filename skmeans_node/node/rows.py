"""A dataset's rows as a job holds them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.compute.cluster import open_cluster_table
from skmeans_node.compute.labels import Labellable, TableRows
from skmeans_node.compute.local import LocalPartition
from skmeans_node.compute.partition import Partition
from skmeans_node.compute.workspace import Workspace, recounted, selected, transformed
from skmeans_node.features.feature import Feature
from skmeans_node.features.where import RowFilter
from skmeans_node.node.settings.config import Dataset
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.tables.load import load_table
from skmeans_node.tables.table import Table, digest_of


class Rows(Labellable, Protocol):
    """A frozen snapshot. Its methods block."""

    @property
    def n_rows(self) -> int: ...

    @property
    def digest(self) -> bytes: ...

    @property
    def id_name(self) -> str | None: ...

    @property
    def notes(self) -> Sequence[str]: ...

    @property
    def cautions(self) -> Sequence[str]: ...

    def partition(self, features: Sequence[Feature]) -> Partition: ...

    def selected(self, row_filter: RowFilter) -> "Rows":
        """Only the rows that pass, for totals. Their digest is that of their cells, and they have no ids."""

    def close(self) -> None: ...


class LocalRows(TableRows):
    def __init__(self, table: Table, scratch: Path | None = None, threads: int = 1) -> None:
        super().__init__(table)
        self._scratch, self._threads = scratch, threads

    def partition(self, features: Sequence[Feature]) -> Partition:
        return LocalPartition(self.table.values, features, scratch=self._scratch, threads=self._threads)

    def transformed(self, features: Sequence[Feature]) -> tuple[Floats, Sequence[Feature]]:
        return transformed(self.table.values, features, Workspace(self._scratch))

    def selected(self, row_filter: RowFilter) -> "LocalRows":
        table, workspace = self.table, Workspace(self._scratch)
        values = selected(table.values, lambda rows: row_filter.keeps(rows, row_filter.features), workspace)
        part = Table(recounted(table.columns, values), values, digest_of(values, None))
        return LocalRows(part, self._scratch, self._threads)

    def close(self) -> None:
        """The table's maps close with their last reference."""


def open_rows(
    folder: SiteFolder,
    name: str,
    dataset: Dataset,
    progress: Callable[[int], None],
    threads: int = 1,
    *,
    durable: bool = True,
) -> Rows:
    if not dataset.has_table:
        return LocalRows(Table.from_array(np.empty((0, 0)), []))
    if dataset.dask is None:
        table = load_table(dataset.source, folder.path, folder.private("tables") / name, progress, durable=durable)
        return LocalRows(table, folder.private("scratch"), threads)
    return open_cluster_table(dataset.source, folder.path, dataset.dask)
