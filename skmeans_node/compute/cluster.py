"""A table that outgrows one machine: a folder of Parquet files, held by the site's own Dask workers.

Each file is read once and stays on a worker. In a round, only integer totals come back to the node,
so every answer equals that of `LocalPartition` on the same rows. If a worker dies, Dask reads its
files again on another. One file must fit in a worker's memory.
"""

import copy
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute import remote
from skmeans_node.compute.partition import Fence, Grid, Moments, Partition, Spread, Tally, add_moments, add_tallies
from skmeans_node.compute.remote import Future, Scheduler
from skmeans_node.compute.scan import ChunkWork, add_scans
from skmeans_node.compute.spread import add_ends, spread_of
from skmeans_node.features.feature import Feature
from skmeans_node.features.where import RowFilter
from skmeans_node.spec.errors import TableError
from skmeans_node.tables.cells.extremes import Extremes
from skmeans_node.tables.cells.meanings import added_counts, no_quantity
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import column_key, unit_key
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.store.repeats import find_repeats, joined_ids, refuse_repeats

T = TypeVar("T")

FAN_IN = 16  # answers added by one task, and the most that come back to the node


@dataclass(frozen=True)
class _File:
    scheduler: Scheduler
    rows: Future
    summary: remote.Summary

    @cached_property
    def columns(self) -> dict[str, Column]:
        """They go by key, since files may hold their columns in different orders."""
        return {column_key(column.name): column for column in self.summary.columns}

    def submit(self, task: Callable[..., Any], *rest: Any) -> Future:
        return self.scheduler.submit(task, self.rows, self.summary.digest, *rest)

    def fetch(self, task: Callable[..., Any], *rest: Any) -> Any:
        return self.scheduler.fetch(self.submit(task, *rest))


def _summarised(scheduler: Scheduler, loaded: list[Future]) -> list[_File]:
    summaries = scheduler.gather([scheduler.submit(remote.summarise, rows) for rows in loaded])
    return [_File(scheduler, rows, summary) for rows, summary in zip(loaded, summaries, strict=True)]


def open_cluster_table(source: TableSource, base: Path, address: str) -> "ClusterTable":
    """Have the workers of the scheduler at `address` read the folder that `source.path` names."""
    if source.path is None:
        raise TableError("a dataset on a cluster needs a path: a folder of Parquet files")
    settings = source.model_dump(include=set(TableSource.model_fields))  # without a subclass's policy
    folder = Path(source.path) if source.path.startswith("~") else base.absolute() / source.path
    scheduler = Scheduler(address)
    try:
        paths = scheduler.fetch(scheduler.submit(remote.list_files, folder))
        loaded = [scheduler.submit(remote.load, TableSource(**settings | {"path": path}), base) for path in paths]
        files = [file for file in _summarised(scheduler, loaded) if file.summary.n_rows]
        if not files:
            raise TableError(f"the files of {folder} hold no rows", public="its table has no rows")
        table = ClusterTable(scheduler, files, source)
        if table.id_name is not None and not source.repeated_ids:
            refuse_repeats(table.id_chunks, table.id_name, str(folder), files[0].columns)
        return table
    except BaseException:
        scheduler.close()
        raise


class ClusterTable:
    """Like `Table`, without its values. Its digest also depends on how the rows are cut into files."""

    def __init__(self, scheduler: Scheduler, files: list[_File], source: TableSource) -> None:
        self._scheduler = scheduler
        self._files = files
        self._carries = bool(source.carried_columns)
        self.id_name = source.id_name
        self.n_id_columns = len(source.id_columns)
        self.cautions = ()
        self.columns = tuple(
            column.with_repeats(self._count_repeats(column), self.n_rows) if column.may_identify else column
            for column in _merged_columns(files)
        )
        notes = dict.fromkeys(note for file in files for note in file.summary.notes)
        self.notes = (f"{len(files):,} files on a Dask cluster", *notes)

    @property
    def n_rows(self) -> int:
        return sum(file.summary.n_rows for file in self._files)

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(file.summary.digest for file in self._files)).digest()

    def _count_repeats(self, column: Column) -> int:
        key = column_key(column.name)
        return find_repeats(file.fetch(remote.keys, file.columns[key].index) for file in self._files)[0]

    def partition(self, features: Sequence[Feature]) -> Partition:
        return _ClusterPartition(self._scheduler, self._files, features, self._by_file)

    def selected(self, row_filter: RowFilter) -> "ClusterTable":
        """It lasts until this table is closed."""
        by_file = zip(self._files, self._by_file(row_filter.features), strict=True)
        files = _summarised(self._scheduler, [file.submit(remote.select, own, row_filter) for file, own in by_file])
        part = copy.copy(self)
        part._files = files
        part.columns = tuple(
            replace(column, n_missing=sum(file.columns[column_key(column.name)].n_missing for file in files))
            for column in self.columns
        )
        return part

    def map_chunks(self, work: Callable[[Floats, Sequence[Feature]], T], features: Sequence[Feature]) -> Iterator[T]:
        for file, own in zip(self._files, self._by_file(features), strict=True):
            yield from file.fetch(remote.map_chunks, own, work)

    def _by_file(self, features: Sequence[Feature]) -> list[list[Feature]]:
        keys = {column.index: column_key(column.name) for column in self.columns}
        return [
            [replace(feature, index=file.columns[keys[feature.index]].index) for feature in features]
            for file in self._files
        ]

    def carried_chunks(self) -> Iterator[Any]:
        """`Table.carried` as PyArrow record batches in the table's order, fetched a file at a time."""
        for file in self._files if self._carries else ():
            yield from file.fetch(remote.carried).to_batches()

    def id_chunks(self) -> Iterator[Any]:
        """PyArrow arrays in the table's order; nothing if there is no id column."""
        for rows in self.carried_chunks() if self.n_id_columns else ():
            yield joined_ids(rows.columns[: self.n_id_columns])

    def close(self) -> None:
        self._scheduler.close()


def _merged_columns(files: list[_File]) -> tuple[Column, ...]:
    for file in files:
        if file.columns.keys() != files[0].columns.keys():
            raise TableError(
                f"{file.summary.path} and {files[0].summary.path} have different columns; a folder must hold one table",
                public="the files of its table have different columns",
            )
    merged: list[Column] = []
    for key in files[0].columns:
        index = sum(not column.is_text for column in merged)
        merged.append(_merged_column(files, [file.columns[key] for file in files], index))
    return tuple(merged)


def _merged_column(files: list[_File], parts: list[Column], index: int) -> Column:
    filled = [part for part, file in zip(parts, files, strict=True) if part.n_missing < file.summary.n_rows]
    first = (filled or parts)[0]
    problem = next((part.problem for part in parts if part.problem), None)
    if any(part.is_text for part in parts) and not all(part.is_text for part in filled):
        problem = TableError(
            f"column {first.name!r} holds numbers in some files and text in others",
            public=f"its column {first.name!r} is not all numbers",
        )
    elif len({unit_key(part.unit or "") for part in filled}) > 1:
        problem = TableError(
            f"column {first.name!r} has a unit in some files, and another or none in others; write it in one",
            public=f"its column {first.name!r} mixes units",
        )
    starts = [file.summary.counts_from.get(part.index) for part, file in zip(parts, files, strict=True)]
    expected = list(accumulate((file.summary.n_rows for file in files[:-1]), initial=starts[0] or 0))
    is_row_number = parts[0].is_row_number and starts == expected
    extremes = sum((part.extremes for part in parts), Extremes())
    return replace(
        first,
        index=-1 if first.is_text else index,
        n_missing=sum(part.n_missing for part in parts),
        n_limits=sum(part.n_limits for part in parts),
        problem=problem,
        reading="numbers" if first.is_row_number and not is_row_number else first.reading,
        is_row_number=is_row_number,
        is_identifier=False,
        may_identify=all(part.may_identify for part in parts),
        extremes=extremes,
        n_values=sum(part.n_values for part in parts),
        no_quantity=first.no_quantity if first.is_text else no_quantity(first.name, extremes.values),
        ages=added_counts(part.ages for part in parts if part.ages),
    )


class _ClusterPartition:
    n_threads = 1

    def __init__(
        self,
        scheduler: Scheduler,
        files: list[_File],
        features: Sequence[Feature],
        by_file: Callable[[Sequence[Feature]], list[list[Feature]]],
    ) -> None:
        self._scheduler = scheduler
        self._files = files
        self._by_file = by_file
        self._features = by_file(features)
        *self._firsts, self.n_rows = accumulate((file.summary.n_rows for file in files), initial=0)
        self._prepared: list[Future] = []

    def spread(self, rank: int) -> Spread:
        parts = self._reduced(add_ends, self._on_each_file(remote.ends, rank), rank)
        spread: Spread = self._scheduler.fetch(self._scheduler.submit(spread_of, parts, rank))
        return spread

    def positions_beyond(self, low: Floats, high: Floats) -> Ints:
        by_file = self._scheduler.gather(self._on_each_file(remote.positions_beyond, low, high))
        return np.concatenate([first + positions for first, positions in zip(self._firsts, by_file, strict=True)])

    def rows_at(self, positions: Ints) -> Floats:
        answers = []
        for file, features, first in zip(self._files, self._features, self._firsts, strict=True):
            own = positions[(first <= positions) & (positions < first + file.summary.n_rows)] - first
            if len(own):
                answers.append(file.submit(remote.rows_at, features, own))
        return np.concatenate([np.empty((0, len(self._features[0]))), *self._scheduler.gather(answers)])

    def moments(self, fence: Fence | None) -> Moments:
        return self._total(add_moments, self._on_each_file(remote.moments, fence))

    def prepare(self, grid: Grid, fence: Fence | None) -> None:
        self._prepared = [
            file.submit(remote.prepare, features, grid, fence, first)
            for file, features, first in zip(self._files, self._features, self._firsts, strict=True)
        ]

    def tally(self, models: Mapping[int, Floats]) -> dict[int, Tally]:
        answers = [self._scheduler.submit(remote.tally, file, dict(models)) for file in self._prepared]
        return self._total(add_tallies, answers)

    def label(self, centers: Floats) -> Iterator[tuple[Labels, Floats]]:
        for answer in [self._scheduler.submit(remote.label, file, centers) for file in self._prepared]:
            yield self._scheduler.fetch(answer)

    def scan(
        self, work: ChunkWork, models: Sequence[Floats] = (), features: Sequence[Feature] | None = None
    ) -> list[Ints]:
        by_file = self._features if features is None else self._by_file(features)
        if models:
            answers = [
                self._scheduler.submit(remote.scan_labelled, file, own, work, list(models))
                for file, own in zip(self._prepared, by_file, strict=True)
            ]
        else:
            answers = [
                file.submit(remote.scan, own, work, first)
                for file, own, first in zip(self._files, by_file, self._firsts, strict=True)
            ]
        return self._total(add_scans, answers)

    def close(self) -> None:
        self._prepared = []  # the workers drop what no future refers to

    def _on_each_file(self, task: Callable[..., Any], *rest: Any) -> list[Future]:
        return [file.submit(task, features, *rest) for file, features in zip(self._files, self._features, strict=True)]

    def _total(self, add: Callable[[list[T]], T], answers: list[Future]) -> T:
        return add(self._scheduler.gather(self._reduced(add, answers)))

    def _reduced(self, add: Callable[..., Any], answers: list[Future], *rest: Any) -> list[Future]:
        while len(answers) > FAN_IN:
            starts = range(0, len(answers), FAN_IN)
            answers = [self._scheduler.submit(add, answers[start : start + FAN_IN], *rest) for start in starts]
        return answers
