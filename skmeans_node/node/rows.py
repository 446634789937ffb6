"""A dataset's rows as a job holds them, and those among them that meet the job's filter."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import astuple, dataclass, replace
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
from skmeans_node.privacy.withholding import FEWEST_VALUES
from skmeans_node.spec.model import digest_of_json
from skmeans_node.spec.where import parse_where
from skmeans_node.spec.wire import digest
from skmeans_node.tables.load import load_table
from skmeans_node.tables.table import Table, digest_of

_SPARE_ROWS = 5  # at most; were the fewest rows a known number, a site's dropping out would give its count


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
        """Keep the rows that pass, for totals. Their digest is that of their cells, and they have no ids."""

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


@dataclass(frozen=True)
class ChosenRows:
    """The rows of a site that take part in a job, and the secret that their noise is drawn from.

    Every filter gets noise of its own, even if it picks the same rows as another. Were the noise that of the set of
    rows, `hiv == yes` and `hiv == yes and born != 1961` would give the same totals just when that one person is not
    among them.
    """

    rows: Rows
    noise_secret: bytes
    warning: str | None = None  # for this site alone
    filtered_out: Collection[int] = ()  # the places of the columns in which enough values are left out to count

    def for_chosen_models(self, models: Sequence[str]) -> "ChosenRows":
        """So does every model that someone may have made up. Else equal totals would show a slab that holds no row."""
        return replace(self, noise_secret=digest("chosen models", self.noise_secret, *map(digest_of_json, models)))


def select(rows: Rows, where: str | None, secret: bytes, fewest_rows: int) -> ChosenRows:
    """It blocks. A site that has too few such rows goes on with none, since to refuse would tell the others so."""
    if where is None:
        return ChosenRows(rows, secret)
    row_filter = RowFilter(where, rows.columns)
    kept = rows.selected(row_filter)
    conditions = (part for condition in parse_where(where) for part in astuple(condition))
    secret = digest("selected rows", secret, rows.digest, *conditions)
    warning = None if kept.n_rows else "none of its rows meets --where"
    if fewest_rows:
        fewest_rows += digest("fewest rows", secret)[0] % (_SPARE_ROWS + 1)
    if 0 < kept.n_rows < fewest_rows:
        warning = f"only {kept.n_rows} of its rows meet --where, too few to hide; they got labels, but are in no total"
        kept = rows.selected(row_filter.closed())
    if rows.n_rows - kept.n_rows < fewest_rows:
        return ChosenRows(kept, secret, warning)  # the noise hides so few rows, wherever they are
    fewest_values = FEWEST_VALUES if fewest_rows else 1
    filtered_out = [
        at
        for at, (whole, part) in enumerate(zip(rows.columns, kept.columns, strict=True))
        if (rows.n_rows - whole.n_missing) - (kept.n_rows - part.n_missing) >= fewest_values
    ]
    return ChosenRows(kept, secret, warning, filtered_out)
